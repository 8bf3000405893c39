//! Running a sync without changing a cluster: on files, against an API server in memory, or as a dry run.

#[cfg(feature = "sandbox")]
mod built_in_schemas;
mod dry_run;
#[cfg(feature = "sandbox")]
mod fake_api_server;
#[cfg(feature = "sandbox")]
mod fake_clusters;
#[cfg(feature = "sandbox")]
mod fixture;
#[cfg(feature = "sandbox")]
mod ready_status;
#[cfg(feature = "sandbox")]
mod simulation;
#[cfg(feature = "sandbox")]
mod step;

pub use dry_run::DryRun;
#[cfg(feature = "sandbox")]
pub use fixture::Fixture;
#[cfg(feature = "sandbox")]
pub use simulation::Simulation;

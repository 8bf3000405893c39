//! Running a sync without changing a cluster: on files, against an API server in memory, or as a dry run.

mod dry_run;
#[cfg(feature = "sandbox")]
mod fake_api_server;
#[cfg(feature = "sandbox")]
mod fixture;

pub use dry_run::DryRun;
#[cfg(feature = "sandbox")]
pub use fixture::Fixture;

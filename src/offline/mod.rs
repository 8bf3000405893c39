//! Running a sync without changing a cluster: on files, against an API server in memory, or as a dry run.

#[cfg(feature = "sandbox")]
mod fake_api_server;
#[cfg(feature = "sandbox")]
mod fixture;

#[cfg(feature = "sandbox")]
pub use fixture::Fixture;

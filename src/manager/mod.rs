//! Starts, restarts and stops controllers as their objects change, and writes their status.
//!
//! The `Manager` has one `Supervisor` for each version of each controller. A supervisor retries a start that fails.

mod parent_crd;
mod reporter;
mod rollout_gauges;
mod slots;
mod status;
mod supervisor;

pub use slots::Manager;
pub use supervisor::Supervisor;

//! Keeps the CRD of a controller that has `parentResource.schema`.
//!
//! Before such a controller starts, its CRD is created or updated. If the schema is refused, the controller runs on
//! its last good spec, which its status keeps. That is the whole spec, since a new script may need the new schema.

mod compatibility;
mod server_errors;
mod upkeep;

pub use upkeep::{CrdProblem, ParentCrd};

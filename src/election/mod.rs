//! Leases: which replica leads, or how the replicas split the parents.

mod leader;
mod shards;

pub use leader::{Candidate, Trouble};
pub use shards::Member;

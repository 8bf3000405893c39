//! The decisions about children in other clusters.
//!
//! Such a child is like any other in a ledger, except that its `Resource` names a cluster. So most of the planner does
//! not know about clusters. What is particular to them is here:
//!
//! | File | Decides |
//! |---|---|
//! | `placement` | Which cluster a child in a reply is in, and which clusters a parent has abandoned |
//! | `outage` | That nothing is deleted while a cluster is unavailable |
//! | `access` | That remote children go before the local children that give access to them |
//! | `moves` | That a child which changes its cluster is created before it is deleted |

pub mod access;
pub mod moves;
pub mod outage;
pub mod placement;
mod unavailable;

pub use unavailable::{Unavailability, UnavailableClusters};

#[cfg(test)]
mod tests;

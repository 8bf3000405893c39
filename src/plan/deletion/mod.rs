//! The deletion guard: `confirmDeletion` and `deletionLimit`.
//!
//! `guard` turns the deletions that need approval into *holds*. Two kinds of stored record carry its decisions to
//! other replicas and across restarts: a *hold list* for each parent that has holds, and one *counter* of recent
//! deletions for each controller.

pub mod approval;
pub mod counter;
pub mod guard;
pub mod records;

//! The execute stage. Every write of a sync is an action in a plan, and is made here.

mod phases;
mod requests;
mod update;

pub use phases::Executor;

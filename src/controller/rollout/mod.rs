//! Carries out rollouts of hooks. `plan::hook_rollout` has the terms, and makes the decisions.
//!
//! ```text
//! start ─▶ declare ─▶ records ◀─ driver      writes moves and the next step
//!                        │         ▲
//!                        ▼         │
//!                     tracker ─────┘         says which version serves a parent, and keeps each parent's health
//!                        ▲
//!              syncs ─▶ observation
//! ```

mod declare;
mod driver;
mod observation;
mod open;
mod records;
mod tracker;

pub use driver::{TICK, drive};
pub use observation::observe;
pub use open::{Opened, open};
pub use records::{Records, Snapshot};
pub use tracker::{Outdated, Tracker};

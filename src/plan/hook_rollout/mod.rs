//! Rollouts of a new version of a controller's hooks to its parents. Rolling updates of one parent's children are in
//! `plan::rollout`.
//!
//! A *version* is `spec.hooks` together with the code of its scripts. The *stable* version has reached all parents. A
//! parent *moves* to the new version by being entered in a stored page of moves, so that no change of its labels, of
//! the fleet or of the replica that syncs it can send it back.
//!
//! ```text
//! syncs ─▶ health ─▶ survey ─▶ pages      which parents move now
//!                       └────▶ lifecycle  whether the step is over, or the rollout has failed
//! ```

pub mod health;
pub mod lifecycle;
pub mod pages;
pub mod progress;
pub mod strategy;
pub mod survey;

#[cfg(test)]
mod tests;

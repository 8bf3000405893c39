//! Decides what a sync writes. Everything here takes values and returns values.
//!
//! A `ResolvedSpec` is a controller's spec with its resources resolved; it is all that tells a composite
//! from a decorator. A `Family` is that policy applied to one parent. What was observed and what
//! the hook answered become a list of `Action`s, which someone else executes.

mod action;
mod amendment;
pub mod children;
pub mod claims;
mod desired;
pub mod events;
mod family;
pub mod health;
pub mod ledger;
pub mod marks;
pub mod order;
mod policy;
pub mod readiness;
pub mod related;
pub mod replacement;
pub mod request;
pub mod revision;
pub mod rollout;
pub mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use action::{Action, Change, Verb, Verdict, Write};
pub use amendment::{Amendment, MetadataEdit, Outdated};
pub use desired::{Answer, Desired};
pub use family::{Family, Phase, UID_LABEL};
pub use policy::{ChildKind, ParentKind, ResolvedSpec};

use crate::object::{Key, Object};

/// Objects of one resource.
pub type Objects = BTreeMap<Key, Arc<Object>>;

/// Something that a user should know, and that does not fail the sync.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Warning {
    pub reason: &'static str,
    pub message: String,
}

/// The first few of `items`, and the count of the rest.
pub fn abridged(items: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 5;
    let rest = (items.len() > SHOWN).then(|| format!("and {} more", items.len() - SHOWN));
    Vec::from_iter(items.take(SHOWN).chain(rest)).join("; ")
}

#[cfg(test)]
mod fixtures;

//! What a controller remembers of one parent between syncs. Losing it costs requests, never objects.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::breaker::Breaker;
use super::related::Rules;
use crate::hook::Tagged;
use crate::merge::content_fingerprint;
use crate::object::{Key, Object, Resource, fingerprint};

/// Events expire after an hour, so a lasting one is repeated.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);

/// An object that the cache may be wrong about.
pub type Doubt = (Arc<Resource>, Key);

#[derive(Default)]
pub struct Memory {
    /// The fingerprint of the parent's UID.
    pub parent: u64,
    pub doubts: Vec<Doubt>,
    /// Sorted by child.
    matches: Vec<Match>,
    /// The fingerprints of the status that was last sent, and of what the server made of it.
    pub status: Option<(u64, u64)>,
    /// By hook and revision.
    pub tagged: BTreeMap<(&'static str, Option<Key>), Tagged>,
    pub rules: Option<Arc<Rules>>,
    pub breaker: Option<Box<Breaker>>,
    pub warnings: Said,
    pub hook_events: Said,
    pub is_waiting: bool,
    pub has_canary: bool,
}

/// Fingerprints of an answer and of a child that needs no write for it.
#[derive(Clone, Copy)]
pub struct Match {
    child: u64,
    version: u64,
    content: u64,
    pub answer: u64,
    /// It also stays the same when the hook echoes a new status, or orders its keys differently.
    pub clean_answer: Option<u64>,
}

impl Match {
    pub fn new(child: &Object, answer: u64, clean_answer: Option<u64>) -> Result<Self> {
        let content = content_fingerprint(child)?;
        Ok(Self { child: fingerprint(child.uid()), version: child.version(), content, answer, clean_answer })
    }
}

impl Memory {
    /// The last match of this child, if it is still as it was then.
    pub fn last_match(&mut self, child: &Object) -> Option<Match> {
        let index = self.matches.binary_search_by_key(&fingerprint(child.uid()), |it| it.child).ok()?;
        let known = &mut self.matches[index];
        if child.version() == 0 || child.version() != known.version {
            content_fingerprint(child).ok().filter(|content| *content == known.content)?;
            known.version = child.version();
        }
        Some(*known)
    }

    pub fn remember(&mut self, mut matches: Vec<Match>) {
        if !matches.is_empty() {
            // The sort is stable, so the newer of two for one child comes first and stays.
            matches.append(&mut self.matches);
            matches.sort_by_key(|it| it.child);
            matches.dedup_by_key(|it| it.child);
            matches.shrink_to_fit();
            self.matches = matches;
        }
    }

    pub fn forget_children_except<'a>(&mut self, children: impl Iterator<Item = &'a Object> + Clone) {
        if self.matches.len() > children.clone().count() {
            let mut kept: Vec<_> = children.map(|child| fingerprint(child.uid())).collect();
            kept.sort_unstable();
            self.matches.retain(|it| kept.binary_search(&it.child).is_ok());
        }
    }
}

/// What the last sync had to say, and when each was last recorded as an Event.
#[derive(Default)]
pub struct Said(BTreeMap<u64, Instant>);

impl Said {
    /// Those of the current remarks that are due an Event.
    pub fn news<'a, T: Hash>(&mut self, remarks: &'a [T]) -> Vec<&'a T> {
        let before = std::mem::take(&mut self.0);
        let is_due = |remark: &&T| {
            let id = fingerprint(remark);
            let recorded = before.get(&id).filter(|time| time.elapsed() < REPEAT_INTERVAL);
            self.0.insert(id, recorded.copied().unwrap_or_else(Instant::now));
            recorded.is_none()
        };
        remarks.iter().filter(is_due).collect()
    }
}

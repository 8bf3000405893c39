//! Counts deletions against a `deletionLimit`, in a window that slides.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::api::controller::{DeletionLimit, HIGHEST_DELETION_LIMIT};
use crate::api::deletions::{self, Counter, FORMAT};
use crate::api::duration;
use crate::object::Object;

/// A controller's `deletionLimit`, checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    count: usize,
    period: Duration,
}

/// The deletions of one sync that count against the limit, by the UID of each child.
pub struct Reservation {
    pub limit: Limit,
    pub now: Timestamp,
    /// Those that the sync is about to make.
    pub immediate: Vec<String>,
    /// Those that wait for another child. They must fit as well, but are counted only when they are made.
    pub waiting: Vec<String>,
}

impl Limit {
    pub fn new(written: &DeletionLimit) -> Result<Self> {
        ensure!(
            (0..=HIGHEST_DELETION_LIMIT).contains(&written.count),
            "deletionLimit.count must be from 0 to {HIGHEST_DELETION_LIMIT}"
        );
        let period = duration::parse(&written.period).context("deletionLimit.period")?;
        ensure!(!period.is_zero(), "deletionLimit.period must be longer than zero, such as 10m");
        Ok(Self { count: written.count as usize, period })
    }
}

impl Reservation {
    /// The `stored` counter with these deletions added, or `None` if they do not all fit.
    pub fn added_to(&self, stored: Option<&Object>) -> Result<Option<Counter>> {
        let mut deletions = match stored {
            Some(stored) => deletions::read::<Counter>(stored)?.deletions,
            None => BTreeMap::new(),
        };
        // A time in the future is from a replica whose clock is ahead, and counts too.
        let period = SignedDuration::try_from(self.limit.period)?;
        deletions.retain(|_, time| self.now.duration_since(time.0) < period);
        deletions.extend(self.immediate.iter().map(|uid| (uid.clone(), MicroTime(self.now))));
        let to_come = self.waiting.iter().filter(|uid| !deletions.contains_key(*uid)).count();
        if deletions.len() + to_come > self.limit.count {
            return Ok(None);
        }
        Ok(Some(Counter { format: FORMAT, deletions }))
    }
}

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

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::json;

    use super::*;

    const LIMIT: Limit = Limit { count: 3, period: Duration::from_secs(60) };

    fn reserve(stored: Option<&Counter>, second: i64, immediate: &[&str], waiting: &[&str]) -> Option<Counter> {
        let stored = stored.map(|counter| Object::from_tree(&json!({"metadata": {}, "parentPatch": counter})).unwrap());
        let uids = |names: &[&str]| names.iter().map(ToString::to_string).collect();
        let now = Timestamp::from_second(second).unwrap();
        let reservation = Reservation { limit: LIMIT, now, immediate: uids(immediate), waiting: uids(waiting) };
        reservation.added_to(stored.as_ref()).unwrap()
    }

    #[test]
    fn deletions_fit_whole_or_not_at_all() {
        let stored = reserve(None, 100, &["a", "b"], &[]).unwrap();
        // (second, immediate, waiting) and how many are counted afterwards
        let rows: [((_, &[_], &[_]), _); _] = [
            ((100, &["c"], &[]), Some(3)),
            ((100, &["c", "d"], &[]), None),
            ((100, &["c"], &["d"]), None),
            ((100, &["a", "b", "c"], &[]), Some(3)),
            ((100, &["c"], &["a"]), Some(3)),
            ((159, &["c", "d"], &[]), None),
            ((160, &["c", "d"], &["e"]), Some(2)),
            ((0, &["c", "d"], &[]), None),
        ];
        for (input @ (second, immediate, waiting), expected) in rows {
            let counted = reserve(Some(&stored), second, immediate, waiting).map(|counter| counter.deletions.len());
            assert_eq!(counted, expected, "{input:?}");
        }
    }

    #[test]
    fn no_period_ever_has_more_deletions_than_the_limit() {
        for seed in 0..50 {
            let mut rng = Rng::with_seed(seed);
            let (mut counter, mut second, mut times) = (None, 0, Vec::new());
            for step in 0..60 {
                second += rng.i64(..).rem_euclid(40);
                let uids = Vec::from_iter((0..rng.usize(1..4)).map(|number| format!("{step}-{number}")));
                if let Some(counted) =
                    reserve(counter.as_ref(), second, &Vec::from_iter(uids.iter().map(String::as_str)), &[])
                {
                    counter = Some(counted);
                    times.extend(uids.iter().map(|_| second));
                }
            }
            assert!(times.len() > 20, "seed {seed}: only {} deletions went ahead", times.len());
            assert!(times.windows(4).all(|four| four[3] - four[0] >= 60), "seed {seed}: {times:?}");
        }
    }
}

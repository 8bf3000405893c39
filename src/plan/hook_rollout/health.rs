//! What the syncs of one parent under one version have shown, and since when.
//!
//! Times count from the controller's start. They are not stored: a time in which no process was watching must neither
//! pass for a soak nor make a parent fail.

use std::time::Duration;

use super::strategy::Strategy;
use crate::api::rollout_records::Baseline;

/// Before a move, an error must last this long to count. Otherwise a hiccup of the API server would exempt a whole
/// step from being judged.
const LASTING: Duration = Duration::from_secs(5);
/// A cause is stored with each ignored parent, and a page of moves must fit into one object.
const LONGEST_CAUSE: usize = 300;
const NO_CHILDREN: &str = "it had children, and the new version wants none";

/// What one sync has shown.
pub struct Observation {
    pub finding: Finding,
    /// The parent's `metadata.generation`.
    pub generation: i64,
    pub has_children: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Healthy,
    /// Nothing is wrong, but the sync has written. Only a further sync shows whether that settles.
    StillWriting,
    /// A child is not up to date and ready, or a deletion is held.
    NotReady(String),
    /// The sync has failed, or the parent is in a loop.
    Failing(String),
    /// The sync has failed while the hook was down, which says nothing about this parent.
    HookDown(String),
}

/// The default is a parent that has had no sync yet.
#[derive(Default)]
pub struct Health {
    last: Option<Observation>,
    healthy_since: Option<Duration>,
    /// When the parent was first not healthy. It is cleared only by a whole soak, so a parent that flaps times out.
    troubled_since: Option<Duration>,
    /// The present trouble began with an edit of the parent.
    follows_an_edit: bool,
}

/// How a moved parent counts.
#[derive(Debug, PartialEq)]
pub enum Verdict<'a> {
    Healthy { has_soaked: bool },
    Unhealthy { cause: &'a str, has_failed: bool },
}

impl Observation {
    /// The observation of a moved parent. Without children it would pass for healthy, so a version that deletes
    /// everything would reach all. An edit of the parent may be why it has none, and lifts this rule.
    pub fn compared_with(mut self, before: &Baseline) -> Self {
        if self.finding.is_good() && !self.has_children && before.had_children_at == Some(self.generation) {
            self.finding = Finding::NotReady(NO_CHILDREN.into());
        }
        self
    }
}

impl Finding {
    fn is_good(&self) -> bool {
        matches!(self, Self::Healthy | Self::StillWriting)
    }

    fn cause(&self) -> Option<&str> {
        let cause = match self {
            Self::Healthy => return None,
            Self::StillWriting => "its syncs are still writing",
            Self::NotReady(cause) | Self::Failing(cause) | Self::HookDown(cause) => cause,
        };
        Some(&cause[..cause.floor_char_boundary(LONGEST_CAUSE)])
    }
}

impl Health {
    pub fn observe(&mut self, mut observation: Observation, soak: Duration, now: Duration) {
        let was_healthy = self.is_healthy();
        if was_healthy && observation.finding == Finding::StillWriting {
            observation.finding = Finding::Healthy;
        }
        if was_healthy && self.has_soaked(soak, now) {
            self.troubled_since = None;
        }
        if observation.finding == Finding::Healthy {
            self.healthy_since.get_or_insert(now);
        } else {
            if was_healthy {
                self.follows_an_edit = self.last.as_ref().is_some_and(|last| last.generation != observation.generation);
            }
            // In a large fleet some parent is always being edited. That must not keep a step from ever soaking.
            if !self.follows_an_edit {
                self.healthy_since = None;
            }
            self.troubled_since.get_or_insert(now);
        }
        self.last = Some(observation);
    }

    /// Starts both clocks again, after a time in which syncs could not see the cluster.
    pub fn restart_clocks(&mut self, now: Duration) {
        for since in [&mut self.healthy_since, &mut self.troubled_since].into_iter().flatten() {
            *since = now;
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.finding == Finding::Healthy)
    }

    fn has_soaked(&self, soak: Duration, now: Duration) -> bool {
        self.healthy_since.is_some_and(|since| now.saturating_sub(since) >= soak)
    }

    fn has_been_troubled_for(&self, duration: Duration, now: Duration) -> bool {
        self.troubled_since.is_some_and(|since| now.saturating_sub(since) >= duration)
    }

    /// The verdict on a parent that the new version serves.
    pub fn verdict(&self, strategy: &Strategy, now: Duration) -> Verdict<'_> {
        let Some(last) = &self.last else {
            return Verdict::Unhealthy { cause: "the new version has not synced it yet", has_failed: false };
        };
        match last.finding.cause() {
            None => Verdict::Healthy { has_soaked: self.has_soaked(strategy.soak, now) },
            Some(cause) => Verdict::Unhealthy { cause, has_failed: self.has_been_troubled_for(strategy.timeout, now) },
        }
    }

    /// How a parent is doing under the old version. `None` while that is not certain, and the parent cannot move yet.
    pub fn baseline(&self, now: Duration) -> Option<Baseline> {
        let last = self.last.as_ref()?;
        let trouble = match &last.finding {
            Finding::Healthy => None,
            Finding::NotReady(_) => last.finding.cause(),
            _ if !self.has_been_troubled_for(LASTING, now) => return None,
            Finding::Failing(_) => last.finding.cause(),
            // If an old hook that is down exempted its parents, nothing would check the new one.
            Finding::HookDown(_) | Finding::StillWriting => None,
        };
        Some(Baseline {
            trouble: trouble.map(String::from),
            had_children_at: last.has_children.then_some(last.generation),
        })
    }
}

//! Treats a hook that is down as one fault, and not as a fault of each parent.
//!
//! While a hook is down, syncs do not call it, and their parents wait in the queue. One of them at a time is let
//! through as a *probe*. The first usable reply ends the outage, and all who wait are synced.
//!
//! A hook counts as down when no connection to it can be opened, or when many parents in a row begin to fail. Those
//! may also be parents that fail on their own. So the first probe is a parent that the hook last answered for, and
//! an outage is reported only once it has lasted.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tracing::info;

use super::origin::Origin;
use super::queue::{HookId, Queue, Requeue, WorkItem};
use crate::hook::HookName;
use crate::object::ParentId;
use crate::pace::backoff;
use crate::sync::caller::{CallGate, CallOutcome};
use crate::sync::error::SyncError;

/// So many parents must begin to fail, with no usable reply in between.
const NEW_FAILURES: u32 = 10;
const FIRST_PROBE_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PROBE_PAUSE: Duration = Duration::from_secs(1);
/// An outage has lasted, and is no false alarm, when it is this old and so many probes have failed.
const LASTING_AGE: Duration = Duration::from_secs(5);
const LASTING_PROBES: u32 = 3;

/// The outages of one version of a controller's hooks.
pub struct Outages {
    version: u8,
    /// By `HookName`. A channel fires only when an outage begins or ends.
    states: [watch::Sender<State>; 3],
}

#[derive(Default)]
struct State {
    /// How many parents have begun to fail since the last usable reply.
    new_failures: u32,
    last_answered: Option<ParentId>,
    outage: Option<Outage>,
}

struct Outage {
    since: Instant,
    failed_probes: u32,
    /// What the last call failed with.
    cause: String,
}

impl Outage {
    fn has_lasted(&self) -> bool {
        self.since.elapsed() >= LASTING_AGE && self.failed_probes >= LASTING_PROBES
    }
}

impl Outages {
    pub fn new(version: u8) -> Self {
        Self { version, states: Default::default() }
    }

    fn state(&self, hook: HookName) -> &watch::Sender<State> {
        &self.states[hook as usize]
    }

    fn id(&self, name: HookName) -> HookId {
        HookId { version: self.version, name }
    }

    pub fn is_down(&self, hook: HookName) -> bool {
        self.state(hook).borrow().outage.is_some()
    }

    /// The message for the controller's status, if a hook has been down for long enough.
    pub fn report(&self) -> Option<String> {
        HookName::ALL.into_iter().find_map(|hook| self.report_of(hook))
    }

    fn report_of(&self, hook: HookName) -> Option<String> {
        let state = self.state(hook).borrow();
        let outage = state.outage.as_ref().filter(|outage| outage.has_lasted())?;
        Some(format!("the {hook} hook is down: {}", outage.cause))
    }

    /// Probes `hook` whenever it is down, and never returns.
    pub async fn probe(&self, hook: HookName, queue: &Queue, origin: &Origin) {
        let mut changes = self.state(hook).subscribe();
        loop {
            let last_answered =
                changes.wait_for(|state| state.outage.is_some()).await.map(|it| it.last_answered.clone());
            if let Ok(Some(id)) = last_answered {
                queue.probe_with(id);
            }
            let mut is_reported = false;
            let mut probes = 0;
            while timeout(backoff(FIRST_PROBE_PAUSE, probes, LONGEST_PROBE_PAUSE), changes.changed()).await.is_err() {
                probes = probes.saturating_add(1);
                if !queue.probe_with_a_waiting_parent(self.id(hook)) {
                    // Nobody needs the hook, so there is no way to learn more, and no reason to.
                    self.end(hook, queue);
                } else if let Some(message) = self.report_of(hook).filter(|_| !is_reported) {
                    origin.warn("HookDown", &format!("Parents wait, since {message}"));
                    is_reported = true;
                }
            }
            if is_reported {
                info!(controller = origin.name(), "the {hook} hook no longer counts as down");
            }
        }
    }

    fn end(&self, hook: HookName, queue: &Queue) {
        let mut ended = None;
        self.state(hook).send_if_modified(|state| {
            ended = state.outage.take();
            ended.is_some()
        });
        let Some(outage) = ended else { return };
        if outage.has_lasted() {
            queue.forget_slowness(self.id(hook));
        }
        queue.wake_waiting(self.id(hook));
    }
}

/// One sync's view of the outages.
pub struct OutageGate<'a> {
    outages: &'a Outages,
    queue: &'a Queue,
    item: &'a WorkItem,
    /// Set when the sync has met an outage.
    requeue: Mutex<Option<Requeue>>,
}

impl<'a> OutageGate<'a> {
    pub fn new(outages: &'a Outages, queue: &'a Queue, item: &'a WorkItem) -> Self {
        Self { outages, queue, item, requeue: Mutex::default() }
    }

    /// Hands the item back to the queue: to wait for the hook if the sync met an outage, or else with `requeue`.
    pub fn finish(self, requeue: Requeue) {
        let requeue = self.requeue.into_inner().unwrap_or(requeue);
        self.queue.finish(self.item, requeue);
        // The outage may have ended just before the parent began to wait.
        if let Requeue::WhenHookAnswers { hook, .. } = requeue
            && !self.outages.is_down(hook.name)
        {
            self.queue.wake_waiting(hook);
        }
    }

    fn record_failure(&self, hook: HookName, cause: &SyncError, is_unreachable: bool) {
        self.outages.state(hook).send_if_modified(|state| {
            state.new_failures += u32::from(self.item.failures == 0);
            let begins = state.outage.is_none() && (is_unreachable || state.new_failures >= NEW_FAILURES);
            if begins {
                state.outage = Some(Outage { since: Instant::now(), failed_probes: 0, cause: String::new() });
            }
            if let Some(outage) = &mut state.outage {
                state.new_failures = 0;
                outage.failed_probes += u32::from(self.item.is_probe);
                outage.cause = cause.to_string();
                *self.requeue.lock() = Some(Requeue::WhenHookAnswers { hook: self.outages.id(hook), was_called: true });
            }
            begins
        });
    }
}

impl CallGate for OutageGate<'_> {
    fn admit(&self, hook: HookName) -> Result<(), SyncError> {
        match &self.outages.state(hook).borrow().outage {
            Some(outage) if !self.item.is_probe => {
                *self.requeue.lock() =
                    Some(Requeue::WhenHookAnswers { hook: self.outages.id(hook), was_called: false });
                Err(SyncError::HookDown(format!("it waits for the {hook} hook, which is down: {}", outage.cause)))
            }
            _ => Ok(()),
        }
    }

    fn record(&self, hook: HookName, outcome: CallOutcome) {
        match outcome {
            CallOutcome::Failed(cause) => self.record_failure(hook, cause, false),
            CallOutcome::Unreachable(cause) => self.record_failure(hook, cause, true),
            CallOutcome::Answered => {
                self.outages.state(hook).send_if_modified(|state| {
                    state.new_failures = 0;
                    state.last_answered = Some(self.item.id.clone());
                    false
                });
                self.outages.end(hook, self.queue);
            }
        }
    }
}

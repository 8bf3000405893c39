//! The one place that turns the outcome of a sync into a requeue, Events, log lines and the controller's status.

use std::time::Duration;

use tracing::warn;

use super::instance::Controller;
use super::parent_states::{HeldDeletions, ParentState};
use super::queue::{Requeue, WorkItem};
use crate::api::deletions::{self, HoldList};
use crate::api::protocol::EventKind;
use crate::object::ParentId;
use crate::plan::applied::Effect;
use crate::plan::output::{Failure, Wait, Warning, abridged};
use crate::plan::parent::Lifecycle;
use crate::plan::readiness;
use crate::sync::error::SyncError;
use crate::sync::report::SyncReport;

/// The reason of the Event and of the log line about a failed sync.
pub const SYNC_ERROR_REASON: &str = "SyncError";
/// Goes before the cause of a failed sync, in an Event and in the controller's status. `boathook status` looks for it.
pub const SYNC_ERROR_PREFIX: &str = "Sync error";
/// A sync that loses so many races in a row is reported after all.
const QUIET_CONFLICTS: u32 = 10;
/// A problem is kept for as long as its parent fails, and the server's message may quote megabytes of a child.
const LONGEST_PROBLEM: usize = 16 << 10;

pub enum Outcome {
    /// The parent is gone, no longer of interest, or another replica's.
    NoParent,
    /// The sync did not get as far as having a report.
    Aborted(SyncError),
    /// The hot-loop detector put the sync off.
    Slowed(Duration),
    /// The sync ran. It may have failed.
    Synced(Box<SyncReport>),
}

/// Reports `outcome`, gives the parent's state back, and says when the parent is due again.
pub fn conclude(controller: &Controller, item: &WorkItem, mut state: Box<ParentState>, outcome: &Outcome) -> Requeue {
    let requeue = match outcome {
        Outcome::NoParent => {
            controller.triggers.interests.forget(&item.id);
            controller.states.forget(&item.id);
            controller.targets.remotes.forget(&item.id);
            if let Some(tracker) = &controller.rollout {
                tracker.forget(state.parent_uid);
            }
            return Requeue::Forget;
        }
        Outcome::Slowed(pause) => Requeue::After(*pause),
        Outcome::Aborted(error) => {
            let (requeue, failure) = judge(Some(error), item.failures);
            if let Some(failure) = failure {
                report_failure(controller, &item.id, failure);
            }
            requeue
        }
        Outcome::Synced(report) => conclude_sync(controller, item, &mut state, report),
    };
    if controller.spec.reports_readiness {
        note_readiness(controller, &item.id);
    }
    note_holds(controller, &item.id);
    controller.states.put_back(&item.id, state);
    requeue
}

/// Takes note of whether the parent is ready now. Each change of a parent ends here, so the count needs no scan.
fn note_readiness(controller: &Controller, id: &ParentId) {
    let cache = &controller.targets.workload.parents[id.kind];
    if let Ok(Some(parent)) = cache.get(&id.key) {
        controller.states.set_ready(id, readiness::reports_ready(&parent));
    }
}

/// Copies the parent's held deletions into its state, for the controller's status. They are read from the stored hold
/// list, since a sync's report has no holds while the hook is down.
pub(super) fn note_holds(controller: &Controller, id: &ParentId) {
    let Ok(stored) = controller.reader(id).stored_hold_list() else { return };
    let summarize = |list: HoldList| {
        let first = list.holds.first()?;
        let example = format!("{} {}: {}: {}", list.parent.kind, id.key, first.child(), first.reason());
        Some(HeldDeletions { count: list.total, example })
    };
    controller.states.set_held(id, stored.and_then(|stored| summarize(deletions::read(&stored).ok()?)));
}

/// When to sync again after `error`, and the failure to report, if it is one.
fn judge(error: Option<&SyncError>, earlier_failures: u32) -> (Requeue, Option<Failure>) {
    match error {
        None | Some(SyncError::Stopped | SyncError::HookWithheld | SyncError::Postponed(_)) => (Requeue::Never, None),
        Some(SyncError::CacheNotSynced) => (Requeue::WhenCacheSynced, None),
        // The outage gate, which refused the call, decides when the parent is due.
        Some(SyncError::HookDown(_)) => (Requeue::AfterHookFailure, None),
        Some(SyncError::Throttled(Duration::ZERO)) => (Requeue::AfterHookFailure, None),
        Some(SyncError::Throttled(pause)) => (Requeue::After(*pause), None),
        Some(SyncError::Conflict(_)) if earlier_failures < QUIET_CONFLICTS => (Requeue::AfterConflict, None),
        Some(SyncError::Conflict(message)) => {
            (Requeue::AfterConflict, Some(Failure { message: message.clone(), is_forbidden: false }))
        }
        Some(SyncError::Failed(failure)) if failure.is_forbidden => (Requeue::AfterForbidden, Some(failure.clone())),
        Some(SyncError::Failed(failure)) => (Requeue::AfterFailure, Some(failure.clone())),
    }
}

fn conclude_sync(controller: &Controller, item: &WorkItem, state: &mut ParentState, report: &SyncReport) -> Requeue {
    for write in report.writes.iter().filter(|write| write.effect == Effect::Written) {
        controller.writes.count(&write.action);
    }
    if let Some(delay) = report.resync_after {
        controller.triggers.queue.add_after(&item.id, delay);
    }
    if report.response.is_some() {
        for event in state.hook_events.due(&report.events) {
            controller.targets.workload.cluster.events.relay(&report.resource, &report.parent, event);
        }
    }
    if let Some(waits) = &report.waits {
        report_waits(controller, &item.id, report, waits);
    }

    let (requeue, failure) = judge(report.error.as_ref(), item.failures);
    // A sync that was merely interrupted has learnt nothing new, so the parent's earlier problem still stands.
    if requeue == Requeue::Never || failure.is_some() || !report.warnings.is_empty() {
        let blocking = report_warnings(controller, &item.id, state, report);
        match failure {
            Some(failure) => report_failure(controller, &item.id, failure),
            None => set_problem(controller, &item.id, blocking.map(|message| Failure { message, is_forbidden: false })),
        }
    }
    // The parent counts as failing, but the outage is reported once, on the controller.
    if let Some(SyncError::HookDown(message)) = &report.error {
        set_problem(controller, &item.id, Some(Failure { message: message.clone(), is_forbidden: false }));
    }
    match (requeue, report.lifecycle) {
        (Requeue::AfterFailure, lifecycle) if lifecycle.calls_a_hook() && report.response.is_none() => {
            Requeue::AfterHookFailure
        }
        // The name is looked at again: a new parent may have it by now, and otherwise its state can be forgotten.
        (Requeue::Never, Lifecycle::Gone | Lifecycle::Unselected) => Requeue::AfterConflict,
        _ => requeue,
    }
}

/// Records a `Waiting` Event when something new waits.
fn report_waits(controller: &Controller, id: &ParentId, report: &SyncReport, waits: &[Wait]) {
    let earlier = controller.states.replace_waits(id, waits);
    let summary = |waits: &[Wait]| abridged(waits.iter().map(Wait::title));
    if !waits.is_empty() && summary(waits) != summary(&earlier) {
        let events = &controller.targets.workload.cluster.events;
        events.record(&report.resource, &report.parent, EventKind::Normal, "Waiting", &summary(waits));
    }
}

/// Logs and records the warnings that are new. Returns the message of one that counts the parent as failing.
fn report_warnings(
    controller: &Controller,
    id: &ParentId,
    state: &mut ParentState,
    report: &SyncReport,
) -> Option<String> {
    let hot_loop = state.hot_loop.as_ref().and_then(|detector| detector.warning());
    let warnings = Vec::from_iter(report.warnings.iter().chain(hot_loop));
    for Warning { reason, message } in state.warnings.due(&warnings) {
        warn!(controller = controller.spec.name, parent = %id.key, reason = reason.as_str(), "{message}");
        let events = &controller.targets.workload.cluster.events;
        events.record(&report.resource, &report.parent, reason.event_kind(), reason.as_str(), message);
    }
    let lasting = warnings.iter().filter(|warning| !warning.reason.counts_as_failing());
    controller.states.set_warnings(id, lasting.map(|warning| (*warning).clone()).collect());
    warnings.into_iter().find(|warning| warning.reason.counts_as_failing()).map(|warning| warning.message.clone())
}

fn report_failure(controller: &Controller, id: &ParentId, failure: Failure) {
    let failure = failure.context(SYNC_ERROR_PREFIX);
    let message = &failure.message;
    warn!(controller = controller.spec.name, parent = %id.key, reason = SYNC_ERROR_REASON, "{message}");
    let workload = &controller.targets.workload;
    let cache = &workload.parents[id.kind];
    match cache.get(&id.key) {
        Ok(Some(parent)) if controller.triggers.is_parent(id.kind, &parent) => {
            workload.cluster.events.record(&cache.resource, &parent, EventKind::Warning, SYNC_ERROR_REASON, message)
        }
        // The parent is gone, or it is another controller's, and was queued only because its child changed.
        Ok(_) => {}
        // While the parents cannot be read, the Event goes on the controller.
        Err(_) => controller.origin.record(EventKind::Warning, SYNC_ERROR_REASON, message),
    }
    set_problem(controller, id, Some(failure));
}

fn set_problem(controller: &Controller, id: &ParentId, problem: Option<Failure>) {
    let kind = &controller.spec.parents[id.kind].resource.kind;
    let problem = problem.map(|Failure { message, is_forbidden }| Failure {
        message: format!("{kind} {}: {}", id.key, &message[..message.floor_char_boundary(LONGEST_PROBLEM)]),
        is_forbidden,
    });
    controller.states.set_problem(id, problem);
}

//! What the outcome of a sync says about its parent's health.

use crate::controller::instance::Controller;
use crate::controller::outcome::Outcome;
use crate::controller::versions::LoadedVersion;
use crate::hook::HookName;
use crate::object::ParentId;
use crate::plan::action::Role;
use crate::plan::applied::{AppliedWrite, Effect};
use crate::plan::hook_rollout::health::{Finding, Observation};
use crate::sync::error::SyncError;
use crate::sync::report::SyncReport;

/// Tells the controller's rollout, if it has one. The parent's problem must have been set from `outcome` already.
pub fn observe(controller: &Controller, version: &LoadedVersion, id: &ParentId, outcome: &Outcome) {
    let Some(tracker) = &controller.rollout else { return };
    let (parent, report) = match outcome {
        Outcome::Synced(report) if report.lifecycle.calls_a_hook() => (Some(report.parent.clone()), Some(&**report)),
        Outcome::Aborted(_) => (controller.reader(id).cached_parent().ok().flatten(), None),
        Outcome::Synced(_) | Outcome::NoParent | Outcome::Slowed(_) => return,
    };
    let finding = problem(controller, version, id).or_else(|| finding(controller, id, report?));
    if let (Some(parent), Some(finding)) = (parent, finding) {
        let has_children = report.is_some_and(has_children);
        tracker.observe(version, &parent, Observation { finding, generation: parent.generation(), has_children });
    }
}

/// The error, the name conflict or the loop that makes the parent count as failing.
fn problem(controller: &Controller, version: &LoadedVersion, id: &ParentId) -> Option<Finding> {
    let problem = controller.states.problem(id)?;
    let (_parent, cause) = problem.message.split_once(": ")?;
    let is_hook_down = HookName::ALL.into_iter().any(|hook| version.outages.is_down(hook));
    Some(if is_hook_down { Finding::HookDown(cause.into()) } else { Finding::Failing(cause.into()) })
}

/// `None` if the sync was interrupted, and has shown nothing.
fn finding(controller: &Controller, id: &ParentId, report: &SyncReport) -> Option<Finding> {
    match &report.error {
        Some(error @ SyncError::Throttled(_)) => return Some(Finding::HookDown(error.to_string())),
        Some(_) => return None,
        None => {}
    }
    let waits = report.waits.as_ref()?;
    if let Some(reason) = report.not_ready_reason.clone().or_else(|| Some(waits.first()?.title())) {
        return Some(Finding::NotReady(reason));
    }
    // Only these writes cause a further sync, and so only they can loop.
    let causes_a_sync = |write: &AppliedWrite| match write.action.role {
        Role::Child => true,
        Role::Parent => !controller.spec.parents[id.kind].ignores_status_changes,
        _ => false,
    };
    let has_written = report.writes.iter().any(|write| write.effect == Effect::Written && causes_a_sync(write));
    Some(if has_written { Finding::StillWriting } else { Finding::Healthy })
}

/// Whether the hook wants children, or else, if it gave no reply, whether there are any.
fn has_children(report: &SyncReport) -> bool {
    match (&report.response, &report.observed) {
        (Some(response), _) => !response.latest.children.is_empty(),
        (None, observed) => observed.as_ref().is_some_and(|observed| observed.all_children().next().is_some()),
    }
}

//! The last plan of a sync. It has the writes that depend on how the main plan went: a composite's status, the UIDs
//! of new children in the ledger, and the removal of finalizers.

use std::collections::{HashMap, HashSet};

use super::action::{Action, Phase, Precondition};
use super::applied::AppliedWrite;
use super::child::{Child, IN_UNAVAILABLE_CLUSTER, MISSING};
use super::clusters::UnavailableClusters;
use super::environment::Environment;
use super::observed::Observed;
use super::output::{Plan, RolloutProgress, Wait};
use super::parent::ParentContext;
use super::patch::Patch;
use super::ready_condition::{self, SyncFailure};
use super::response::Response;
use super::{children, containers, status, teardown};
use crate::api::deletions::Hold;
use crate::object::ObjectRef;

/// What the main plan decided, and what came of its actions.
pub struct Executed<'a> {
    pub rollout: Option<&'a RolloutProgress>,
    pub waits: &'a [Wait],
    pub holds: &'a [Hold],
    pub writes: &'a [AppliedWrite],
    /// Set if a child could not be compared or written.
    pub failure: Option<SyncFailure>,
    /// Unlike those in `Observed`, these include the clusters that were too slow for the writes.
    pub(crate) unavailable_clusters: &'a UnavailableClusters,
}

pub fn plan(
    parent: &ParentContext,
    observed: &Observed,
    response: &Response,
    children: &[Child],
    executed: Executed,
    environment: &Environment,
) -> Plan {
    let mut plan = Plan::default();
    let not_ready =
        if parent.spec.judges_readiness() { not_ready(children, &executed, environment) } else { Vec::new() };
    plan.not_ready_reason = not_ready.first().cloned();
    if parent.spec.is_composite() {
        let mut conditions = Vec::from_iter(executed.rollout.map(|rollout| rollout.condition.clone()));
        if parent.spec.reports_readiness {
            conditions.push(match executed.failure.as_ref().filter(|_| !parent.is_terminating()) {
                Some(failure) => ready_condition::after_failure(parent, failure, not_ready),
                None if !executed.unavailable_clusters.is_empty() && !parent.is_terminating() => {
                    ready_condition::while_unavailable(parent, not_ready)
                }
                None if executed.holds.is_empty() => ready_condition::after_success(parent, not_ready),
                None => ready_condition::while_held(parent, not_ready),
            });
        }
        plan = status::with_status(plan, Phase::Report, parent, observed, &response.latest, &conditions, environment);
    }
    match observed.ledger_after(executed.writes) {
        Ok(ledger) => plan.add(ledger.map_or(Ok(None), |ledger| ledger.save(Phase::Finish))),
        Err(error) => plan.failures.push(error.into()),
    }
    plan.actions.extend(teardown::end_if_needless(parent, observed, &response.latest.children));
    // A hook that is not sent a cluster's children may take them for gone.
    let is_finalized = response.is_finalized(executed.rollout) && executed.unavailable_clusters.is_empty();
    if is_finalized && parent.has_hook_finalizer() && !has_deletions_left(parent, &executed) {
        plan = end_finalization(plan, parent, observed);
    }
    plan
}

/// Whether a parent that is no longer selected needs more syncs for its guarded deletions. Without its finalizer it
/// would get none, and an approval would have no effect.
fn has_deletions_left(parent: &ParentContext, executed: &Executed) -> bool {
    let is_guarded = parent.spec.guards_deletions() && !parent.is_terminating();
    is_guarded && (!executed.holds.is_empty() || executed.waits.iter().any(|wait| wait.is_deletion))
}

/// The plan of a sync that failed before its status was stored. The `Ready` condition of an earlier generation must
/// not stand for this one. A generation that was synced before keeps its condition, since the failure may pass,
/// unless a cluster is unavailable too.
pub fn plan_after_failure(parent: &ParentContext, failure: &SyncFailure, environment: &Environment) -> Plan {
    if !parent.spec.reports_readiness
        || !parent.lifecycle.calls_a_hook()
        || (ready_condition::has_been_synced(&parent.object) && failure.unavailable_clusters.is_empty())
    {
        return Plan::default();
    }
    status::only_condition(
        parent,
        ready_condition::after_failure(parent, failure, failure.unavailable_clusters.messages()),
        environment,
    )
}

/// What the parent waits for after the writes, in words. An update that takes effect at once leaves it ready.
fn not_ready(children: &[Child], executed: &Executed, environment: &Environment) -> Vec<String> {
    let written = executed.writes.iter();
    let written: HashMap<_, _> =
        written.filter_map(|write| Some((write.action.object.identity(), write.child_brought_up_to_date()?))).collect();
    // A child whose write is held or has failed is named once, with that as the better reason.
    let held = Vec::from_iter(executed.holds.iter().map(Hold::child));
    let mut named: HashSet<_> = held.iter().map(ObjectRef::identity).collect();
    if executed.failure.is_some() {
        let failed_writes = executed.writes.iter().filter(|write| write.has_failed());
        named.extend(failed_writes.map(|write| write.action.object.identity()));
    }
    let mut reasons = Vec::new();
    for (position, Child { latest, .. }) in children.iter().enumerate() {
        let is_held_back = executed.rollout.is_some_and(|rollout| rollout.held_back.contains(&position));
        let reason = match (written.get(&latest.desired.identity()), &latest.desired.kind) {
            (Some(live), Some(kind)) if !is_held_back => environment.ready_parents.child_not_ready_reason(kind, live),
            _ => latest.not_ready_reason.clone(),
        };
        if !named.contains(&latest.desired.identity()) {
            reasons.extend(reason.map(|reason| (latest.desired, reason)));
        }
    }
    // Children that exist come first, since the missing ones mostly wait for them.
    reasons.sort_by_key(|(_, reason)| reason == MISSING);
    // An unavailable cluster is named once, and not with each of its children.
    reasons.retain(|(_, reason)| reason != IN_UNAVAILABLE_CLUSTER);
    let holds = executed.holds.iter().map(|hold| ready_condition::entry(hold.child(), &hold.reason()));
    let children = reasons.into_iter().map(|(child, reason)| ready_condition::entry(child, &reason));
    executed.unavailable_clusters.messages().into_iter().chain(holds).chain(children).collect()
}

/// Removes the finalizer, since the finalize hook is done.
fn end_finalization(mut plan: Plan, parent: &ParentContext, observed: &Observed) -> Plan {
    let removal = Action::patch_parent(Phase::Finish, parent, Patch::RemoveFinalizer(parent.spec.finalizer.clone()));
    if !parent.is_terminating() {
        // Without the finalizer, a parent that lives on is never synced again. So its last writes must succeed.
        plan.actions.push(removal.only_if(Precondition::NothingFailed));
        return plan;
    }
    // Children outside the namespace that were made when it was too late to add the teardown finalizer.
    if !parent.has_teardown_finalizer() {
        let stranded = observed.distinct_children().filter(|(resource, child)| {
            !parent.can_own_child(resource, child.key()) && !child.is_kept() && !child.is_terminating()
        });
        let kept = containers::Contents::kept(observed, std::iter::empty());
        let deletable = stranded.filter(|(resource, child)| kept.inside(resource, child.key()).is_none());
        plan.actions.extend(deletable.map(|(resource, child)| children::delete(Phase::Finish, resource, child)));
    }
    plan.actions.push(removal);
    plan
}

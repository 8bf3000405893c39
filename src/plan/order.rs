//! The guard for `boathook/depends-on`: it puts off the writes and removals that must wait for another child.

use std::collections::{HashMap, HashSet};

use super::action::{Follows, Phase};
use super::child::{Child, ChildState, Diff};
use super::dependencies::{self, LiveChild, Order};
use super::desired::Desired;
use super::observed::Observed;
use super::output::{Plan, Wait};
use super::parent::ParentContext;
use super::response::Response;
use super::rollout;
use crate::api::controller::Method;
use crate::object::{Identity, ObjectRef};

/// Puts off the removal of each child that another live child still depends on.
pub fn guard_removals(mut plan: Plan, parent: &ParentContext, observed: &Observed, desired: &[Desired]) -> Plan {
    let removals = plan.actions.iter().filter(|action| action.phase == Phase::Remove);
    let leaving: HashSet<_> = removals.map(|action| action.object.identity()).collect();
    if leaving.is_empty() {
        return plan;
    }
    let live = Vec::from_iter(observed.distinct_children().map(|(resource, object)| LiveChild {
        resource,
        object,
        is_leaving: leaving.contains(&Identity::new(resource, object.key())),
    }));
    let dependents = dependencies::dependents_of_leaving(parent, &live);
    // The deletion guard counts each planned deletion as made, and other clusters have an order of their own.
    let is_counted = parent.spec.guards_deletions() && !parent.is_terminating();
    let lookahead =
        if is_counted || parent.spec.reaches_other_clusters() { 0 } else { observed.streak.lookahead(desired) };
    let waves = dependencies::waves(&dependents, |child| live[child].is_leaving, lookahead);

    let reference = |child: &usize| ObjectRef::new(live[*child].resource, live[*child].object.key());
    let blocked = dependents.iter().enumerate().filter_map(|(child, dependents)| {
        let blocker = reference(dependents.first()?);
        let cause = "it is still there, and depends on it".into();
        let wait = Wait { child: reference(&child), blocker, cause, is_deletion: true };
        Some((wait, waves[child].map(|wave| Follows { wave, blockers: dependents.iter().map(reference).collect() })))
    });
    put_off_or_run_ahead(&mut plan, blocked.collect());
    plan
}

/// Puts off the write of each child that has a dependency which is not up to date and ready.
pub fn guard_writes(mut plan: Plan, observed: &Observed, response: &Response, children: &[Child]) -> Plan {
    if response.order.is_empty() {
        return plan;
    }
    let held_back = plan.rollout.as_ref().map(|rollout| rollout.held_back.clone()).unwrap_or_default();
    let turns = Turns::new(observed, response, children, &held_back);
    let writes = plan.actions.iter().filter(|action| action.phase == Phase::Write);
    let written: HashSet<_> = writes.map(|action| action.object.identity()).collect();

    let reference = |child: &usize| children[*child].latest.desired.object.clone();
    let mut blocked = Vec::new();
    for (position, child) in children.iter().enumerate() {
        let needs_a_write = written.contains(&child.latest.desired.identity())
            || child.version(held_back.contains(&position)).is_outdated();
        let blockers = &turns.blockers[position];
        let Some(first) = blockers.first().filter(|_| needs_a_write) else { continue };
        let cause = blocking_reason(children, &held_back, position, *first).unwrap_or_default().into();
        let wait = Wait { child: reference(&position), blocker: reference(first), cause, is_deletion: false };
        let follows = |wave| Follows { wave, blockers: blockers.iter().map(reference).collect() };
        blocked.push((wait, turns.waves[position].map(follows)));
    }
    put_off_or_run_ahead(&mut plan, blocked);
    plan
}

/// The positions of the `Diff::Outdated` children that this sync's plan would write. They must be compared first.
pub fn outdated_and_due(
    parent: &ParentContext,
    observed: &Observed,
    response: &Response,
    children: &[Child],
) -> Vec<usize> {
    let mut due = Vec::from_iter((0..children.len()).filter(|position| children[*position].latest.is_outdated()));
    if due.is_empty() {
        return due;
    }
    let step = |revisions| rollout::step::step(parent, revisions, &response.order, children).held_back();
    let held_back = observed.revisions.as_ref().map(step).unwrap_or_default();
    let turns = Turns::new(observed, response, children, &held_back);
    due.retain(|position| !held_back.contains(position) && turns.waves[*position].is_some());
    due
}

/// When each desired child may be written, by its position in the reply.
struct Turns {
    /// The dependencies that are not up to date and ready.
    blockers: Vec<Vec<usize>>,
    /// `None` for a child that must wait for a later sync.
    waves: Vec<Option<usize>>,
}

impl Turns {
    fn new(observed: &Observed, response: &Response, children: &[Child], held_back: &HashSet<usize>) -> Self {
        let blockers =
            Vec::from_iter((0..children.len()).map(|child| blockers_of(&response.order, children, held_back, child)));
        let lookahead = observed.streak.lookahead(&response.latest.children);
        let can_run_ahead = |child: usize| !held_back.contains(&child) && can_run_ahead(&children[child]);
        Self { waves: dependencies::waves(&blockers, can_run_ahead, lookahead), blockers }
    }
}

fn blockers_of(order: &Order, children: &[Child], held_back: &HashSet<usize>, child: usize) -> Vec<usize> {
    let dependencies = order.dependencies_of(child).iter().copied();
    dependencies.filter(|dependency| blocking_reason(children, held_back, child, *dependency).is_some()).collect()
}

/// Why `child` must wait for `dependency`, if it must. What replaces a lost child at an older revision need not wait
/// for its dependencies to be rolled.
fn blocking_reason<'a>(
    children: &'a [Child],
    held_back: &HashSet<usize>,
    child: usize,
    dependency: usize,
) -> Option<&'a str> {
    children[dependency].version(held_back.contains(&child) && held_back.contains(&dependency)).blocks_dependents()
}

/// Whether the child needs one creation or update, which a later sync can correct. A child cannot be corrected if it runs
/// once, has create-only fields, or is of a kind that is never updated. The hook always sees its dependencies first.
fn can_run_ahead(Child { latest, .. }: &Child) -> bool {
    let needs_one_write = match &latest.state {
        ChildState::Missing | ChildState::Observed(_, Diff::Outdated) => true,
        ChildState::Observed(_, Diff::Differs(change)) => !change.recreates,
        _ => false,
    };
    let annotations = &latest.desired.annotations;
    let is_updated = latest.desired.kind.as_ref().is_some_and(|kind| kind.method != Method::OnDelete);
    needs_one_write && is_updated && !annotations.runs_once() && annotations.create_only().is_none()
}

/// Adds the waits. The action of a child stays only if it has other actions to follow.
fn put_off_or_run_ahead(plan: &mut Plan, blocked: Vec<(Wait, Option<Follows>)>) {
    let (waits, mut follows): (Vec<_>, Vec<_>) = blocked.into_iter().unzip();
    let positions: HashMap<_, _> = waits.iter().map(|wait| wait.child.identity()).zip(0..).collect();
    plan.actions.retain_mut(|action| {
        let Some(&position) = positions.get(&action.object.identity()) else { return true };
        action.follows = follows[position].take().map(Box::new);
        action.follows.is_some()
    });
    plan.waits.extend(waits);
}

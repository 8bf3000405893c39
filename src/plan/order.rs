//! The guard for `boathook/depends-on`: it puts off the writes and removals that must wait for another child.

use std::collections::{HashMap, HashSet};

use super::action::Phase;
use super::child::Child;
use super::dependencies::{self, LiveChild, Order};
use super::observed::Observed;
use super::output::{Plan, Wait};
use super::parent::ParentContext;
use crate::object::{Identity, ObjectRef};

/// Puts off the removal of each child that another live child still depends on.
pub fn guard_removals(mut plan: Plan, parent: &ParentContext, observed: &Observed) -> Plan {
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
    let reference = |child: &LiveChild| ObjectRef::new(child.resource, child.object.key());
    let waits = dependencies::blocked_removals(parent, &live).into_iter().map(|(child, dependent)| Wait {
        child: reference(&live[child]),
        blocker: reference(&live[dependent]),
        cause: "it is still there, and depends on it".into(),
        is_deletion: true,
    });
    plan.put_off(waits.collect());
    plan
}

/// Puts off the write of each child that has a dependency which is not up to date and ready.
pub fn guard_writes(mut plan: Plan, order: &Order, children: &[Child]) -> Plan {
    if order.is_empty() {
        return plan;
    }
    let is_held_back = |position| plan.rollout.as_ref().is_some_and(|rollout| rollout.held_back.contains(&position));
    let positions: HashMap<_, _> = children.iter().map(|child| child.latest.desired.identity()).zip(0..).collect();
    let mut waits = Vec::new();
    for action in plan.actions.iter().filter(|action| action.phase == Phase::Write) {
        let Some(&position) = positions.get(&action.object.identity()) else { continue };
        // What replaces a lost child at an older revision need not wait for its dependencies to be rolled.
        let not_ready_reason = |dependency: usize| {
            let version = children[dependency].version(is_held_back(position) && is_held_back(dependency));
            version.blocks_dependents()
        };
        if let Some((blocker, cause)) = order.blocker(position, not_ready_reason) {
            let blocker = children[blocker].latest.desired.object.clone();
            waits.push(Wait { child: action.object.clone(), blocker, cause: cause.into(), is_deletion: false });
        }
    }
    plan.put_off(waits);
    plan
}

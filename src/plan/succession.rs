//! The guard for `boathook/replaces`: a child that the reply has dropped stays until its *successor* is ready.

use std::collections::HashSet;

use super::action::Phase;
use super::annotations::LifecycleAnnotations;
use super::child::Child;
use super::output::{Plan, Wait};
use super::parent::ParentContext;
use super::siblings::Siblings;

/// Puts off the removal of each child that is replaced by one which is not up to date and ready.
pub fn guard(mut plan: Plan, parent: &ParentContext, children: &[Child]) -> Plan {
    let removals = Vec::from_iter(plan.actions.iter().filter(|action| action.phase == Phase::Remove));
    if removals.is_empty() {
        return plan;
    }
    let leaving = Siblings::new(parent, removals.iter().map(|action| (&*action.object.resource, &action.object.key)));
    let mut staying = HashSet::new();
    let mut waits = Vec::new();
    for Child { latest: successor, .. } in children {
        let Some(reason) = &successor.not_ready_reason else { continue };
        // After two renames in a row, the child that still serves is named only by the one in between.
        let mut naming = vec![(successor.desired.annotations.clone(), &successor.desired.object)];
        while let Some((annotations, from)) = naming.pop() {
            for position in annotations.replaced().filter_map(|entry| leaving.find(entry, from).ok()?) {
                let removal = removals[position];
                if staying.insert(position) {
                    naming.extend(removal.live().map(|live| (LifecycleAnnotations::of(live), &removal.object)));
                    waits.push(Wait {
                        child: removal.object.clone(),
                        blocker: successor.desired.object.clone(),
                        cause: reason.clone(),
                        is_deletion: true,
                    });
                }
            }
        }
    }
    plan.put_off(waits);
    plan
}

//! The guard for `--namespace`: a reply that cannot be applied whole deletes nothing.

use super::child::Child;
use super::output::Plan;
use super::parent::ParentContext;

/// Drops the plan's deletions if a desired child is in a namespace that Boathook may not use. That child may be the
/// successor of one that the plan deletes. Its own creation stays in the plan, and fails the sync.
pub fn guard(mut plan: Plan, parent: &ParentContext, children: &[Child]) -> Plan {
    let namespaces = &parent.spec.namespaces;
    let mut local = children.iter().map(|child| child.latest.desired).filter(|child| child.cluster().is_none());
    if local.any(|child| namespaces.check(child.key().namespace()).is_err()) {
        plan.actions.retain(|action| !action.deletes_a_child());
    }
    plan
}

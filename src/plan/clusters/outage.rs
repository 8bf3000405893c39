//! The guard for unavailable clusters: a sync that cannot see all of a parent's children deletes none of them.

use crate::plan::action::Phase;
use crate::plan::child::{Child, ChildState, Unreachable};
use crate::plan::observed::Observed;
use crate::plan::output::Plan;

/// Whether the hook was not sent some children, or its reply has a child that cannot be looked for.
pub fn may_have_unseen_children(observed: &Observed, children: &[Child]) -> bool {
    let is_unknown = |child: &Child| {
        matches!(
            child.latest.state,
            ChildState::Unreachable(Unreachable::ClusterUnavailable | Unreachable::Unlisted(_))
        )
    };
    !observed.unavailable_clusters.is_empty() || children.iter().any(is_unknown)
}

/// Drops the plan's deletions and recreations, in every cluster. No child is let go either, since that cannot be undone.
pub fn guard(mut plan: Plan, observed: &Observed, children: &[Child]) -> Plan {
    if may_have_unseen_children(observed, children) {
        plan.actions.retain(|action| action.phase != Phase::Remove && !action.deletes_a_child());
        plan.waits.retain(|wait| !wait.is_deletion);
    }
    plan
}

//! The first plan of a sync: it adds or removes the finalizer of the finalize hook, before any hook is called.

use super::action::{Action, Phase};
use super::output::Plan;
use super::parent::{Lifecycle, ParentContext};
use super::patch::Patch;

/// Adds the finalizer to an active parent, or removes it if the controller no longer has a finalize hook.
pub fn plan(parent: &ParentContext) -> Plan {
    let name = || parent.spec.finalizer.clone();
    let patch = match (parent.spec.has_finalize_hook, parent.has_hook_finalizer()) {
        _ if parent.lifecycle == Lifecycle::Paused => None,
        (true, false) if parent.lifecycle == Lifecycle::Active => Some(Patch::AddFinalizer(name())),
        (false, true) => Some(Patch::RemoveFinalizer(name())),
        _ => None,
    };
    Plan::of(patch.map(|patch| Action::patch_parent(Phase::Prepare, parent, patch)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::action::Operation::{AddFinalizer, RemoveFinalizer};
    use crate::plan::fixtures::*;
    use crate::plan::parent::Lifecycle::*;

    #[test]
    fn the_finalizer_and_the_life_cycle_follow_the_parent() {
        const OURS: &str = "metacontroller.io/compositecontroller-test";
        const TEARDOWN: &str = "boathook/compositecontroller-test";
        // (has a finalize hook, is selected, is terminating, finalizers) and (change, life cycle)
        for (input, expected) in [
            ((true, true, false, &[][..]), (Some(AddFinalizer), Active)),
            ((true, true, false, &[OURS]), (None, Active)),
            ((true, false, false, &[OURS]), (None, Finalizing { writes_children: true })),
            ((true, true, true, &[OURS]), (None, Finalizing { writes_children: true })),
            ((true, true, true, &[OURS, "foregroundDeletion"]), (None, Finalizing { writes_children: false })),
            ((true, true, true, &[OURS, "orphan"]), (None, Finalizing { writes_children: false })),
            ((true, true, true, &["other"]), (None, Finalizing { writes_children: false })),
            ((true, true, true, &[OURS, TEARDOWN]), (None, Finalizing { writes_children: true })),
            ((true, true, true, &[TEARDOWN]), (None, TearingDown)),
            ((true, false, false, &[TEARDOWN]), (None, TearingDown)),
            ((true, false, false, &[]), (None, Unselected)),
            ((false, true, false, &[OURS]), (Some(RemoveFinalizer), Active)),
            ((false, false, false, &[OURS]), (Some(RemoveFinalizer), Unselected)),
            ((false, true, true, &["other"]), (None, Terminating)),
        ] {
            let (has_hook, is_selected, is_terminating, finalizers) = input;
            let spec = composite(json!({
                "parentResource": {"labelSelector": {"matchLabels": {"selected": "true"}}},
                "hooks": {"finalize": if has_hook { json!({"webhook": {}}) } else { json!({}) }},
            }));
            let metadata = json!({
                "labels": {"selected": is_selected.to_string()},
                "finalizers": finalizers,
                "deletionTimestamp": is_terminating.then_some("now"),
            });
            let parent = parent(&spec, json!({"metadata": metadata}));
            let change = plan(&parent).actions.first().map(Action::operation);
            assert_eq!((change, parent.lifecycle), expected, "{input:?}");
        }
    }
}

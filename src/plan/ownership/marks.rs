//! The plan that comes between the hook's reply and the comparison. It *marks* each child: it gives the child its
//! lifecycle annotations, and the ownership that they imply. So the comparison never sees a difference in either.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use super::{takeover, transitions};
use crate::api::annotations::DELETION_POLICY;
use crate::object::{Identity, ObjectGroup, fingerprint};
use crate::plan::action::{Action, Phase, Precondition, Verb};
use crate::plan::annotations::LifecycleAnnotations;
use crate::plan::containers::Contents;
use crate::plan::desired::{Desired, Ownership};
use crate::plan::observed::Observed;
use crate::plan::output::Plan;
use crate::plan::parent::ParentContext;
use crate::plan::patch::Patch;
use crate::plan::response::Response;
use crate::plan::teardown;

/// Whether there may be anything to mark. It is quick, and false for a parent that uses none of these features.
pub fn may_be_needed(parent: &ParentContext, observed: &Observed, response: &Response) -> bool {
    parent.lifecycle.writes_children()
        && (observed.ledger.is_some()
            || !observed.kept_in_containers.is_empty()
            || parent.spec.children.iter().any(|kind| kind.any_namespace || kind.adopts_existing)
            || response.all_children().any(|child| !child.annotations.is_empty())
            || observed.all_children().any(|(_, child)| child.body().is_ok_and(LifecycleAnnotations::may_be_in)))
}

/// Completes the ownership of each desired child with what the reply cannot know. `free_holders` are the objects
/// that may be taken over.
pub fn assign_ownership(
    parent: &ParentContext,
    observed: &Observed,
    free_holders: &[ObjectGroup],
    mut response: Response,
) -> Result<Response> {
    // Someone other than the hook may have set the deletion policy on the live object.
    for child in &mut response.latest.children {
        let live = child.find_in(&observed.children).or_else(|| child.find_in(free_holders));
        if let Some(live) = live.filter(|live| live.is_kept()) {
            let patch = child.annotations.patch_for(live, &parent.spec.apply_strategy)?;
            child.is_kept |= !patch.contains_key(DELETION_POLICY);
        }
    }
    // A container with an owner reference would be deleted with the parent, and take what is kept in it along.
    let kept = Contents::kept(observed, response.latest.children.iter());
    for child in response.latest.children.iter_mut().filter(|child| child.is_managed) {
        child.holds_kept_object = kept.inside(&child.object.resource, &child.object.key).is_some();
    }
    // None of this rolls: a child at an older revision is marked as the latest reply says.
    if !response.older.is_empty() {
        let latest: HashMap<_, _> = response.latest.children.iter().map(|child| (child.identity(), child)).collect();
        for child in response.older.values_mut().flat_map(|reply| &mut reply.children) {
            if let Some(latest) = latest.get(&child.identity()).copied() {
                child.annotations = latest.annotations.clone();
                child.is_kept = latest.is_kept;
                child.holds_kept_object = latest.holds_kept_object;
            }
        }
    }
    Ok(response)
}

/// Whether some child is to be in the parent's ledger.
pub fn needs_ledger(observed: &Observed, response: &Response) -> bool {
    let kept = Contents::kept(observed, response.latest.children.iter());
    response.latest.children.iter().any(|child| child.ownership() == Ownership::Ledger)
        || observed.all_children().any(|(resource, child)| kept.inside(resource, child.key()).is_some())
}

pub fn plan(
    parent: &ParentContext,
    observed: &Observed,
    free_holders: &[ObjectGroup],
    response: &Response,
) -> Result<Plan> {
    let desired = &response.latest.children;
    let mut plan = Plan::of(teardown::prepare(parent, observed, desired));
    for child in desired {
        plan.add(mark_or_take_over(parent, observed, free_holders, child));
    }
    // A container that the reply has dropped stays while it holds a kept object, so it must lose its owner too.
    let kept = Contents::kept(observed, desired.iter());
    let wanted: HashSet<_> = desired.iter().map(Desired::identity).collect();
    for (resource, live) in observed.distinct_children() {
        if kept.inside(resource, live.key()).is_some() && !wanted.contains(&Identity::new(resource, live.key())) {
            plan.add(transitions::mark(parent, resource, live, &LifecycleAnnotations::of(live), Ownership::Ledger));
        }
    }
    secure_transitions(plan, observed)
}

fn mark_or_take_over(
    parent: &ParentContext,
    observed: &Observed,
    free_holders: &[ObjectGroup],
    child: &Desired,
) -> Result<Option<Action>> {
    let Some(kind) = &child.kind else { return Ok(None) };
    let action = match (child.find_in(&observed.children), child.find_in(free_holders)) {
        (Some(live), _) => transitions::mark(parent, &kind.resource, live, &child.annotations, child.ownership())?,
        (None, Some(holder)) => {
            Some(takeover::action(parent, observed.selector.as_ref(), child, &kind.resource, holder)?)
        }
        (None, None) => None,
    };
    Ok(action.map(|action| Action { fingerprint: fingerprint(&child.annotations), ..action }))
}

/// Makes the planned changes of ownership safe. A child is entered in the ledger before it loses its owner
/// reference, and the parent is confirmed before a child gains one.
fn secure_transitions(mut plan: Plan, observed: &Observed) -> Result<Plan> {
    let mut entered = Vec::new();
    for action in &mut plan.actions {
        match &action.verb {
            Verb::Patch { live, patch: Patch::Mark { owner: None, .. } } => {
                entered.push((action.object.resource.clone(), live.clone()));
            }
            Verb::Patch { live, patch: Patch::Mark { owner: Some(_), .. } } if live.controller().is_none() => {
                action.precondition = Some(Precondition::ParentIsLive);
            }
            _ => {}
        }
    }
    if !entered.is_empty() {
        let mut ledger = observed.ledger.clone().context("no child is changed while the ledger cannot be read")?;
        for (resource, child) in entered {
            ledger.enter(&resource, &child);
        }
        plan.actions.extend(ledger.save(Phase::Prepare)?);
    }
    Ok(plan)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::merge::managers::FIELD_MANAGER;
    use crate::plan::action::Role;
    use crate::plan::fixtures::*;

    #[test]
    fn only_an_annotation_of_ours_goes_and_the_owner_follows_the_policy() {
        let spec = composite(json!({}));
        let parent = parent(&spec, json!({}));
        // (desired policy, who set Orphan on the live child) and (is kept, is owned)
        for (input, expected) in [
            ((Some("Orphan"), None), (true, false)),
            ((None, Some(FIELD_MANAGER)), (false, true)),
            ((None, Some("kubectl")), (true, false)),
            ((Some("Delete"), Some("kubectl")), (false, true)),
        ] {
            let (desired_policy, manager) = input;
            let fields = json!({"f:metadata": {"f:annotations": {"f:boathook/deletion-policy": {}}}});
            let metadata = json!({
                "annotations": {DELETION_POLICY: manager.map(|_| "Orphan")},
                "managedFields": [{"manager": manager, "fieldsV1": fields}],
            });
            let live = live(owned(&parent, patched(pod("a"), json!({"metadata": metadata}))));
            let child = patched(pod("a"), json!({"metadata": {"annotations": {DELETION_POLICY: desired_policy}}}));
            let before = observed(&parent, [live]);
            let response = assign_ownership(&parent, &before, &[], response(&parent, &[child])).unwrap();

            let actions = plan(&parent, &before, &[], &response).unwrap().actions;

            let marked = after_patch(actions.iter().find(|action| action.role == Role::Child).unwrap());
            assert_eq!((marked.is_kept(), marked.controller().is_some()), expected, "{input:?}");
            assert_eq!(actions.iter().any(|action| action.role == Role::Ledger), marked.is_kept(), "{input:?}");
            assert_eq!(lines(&plan(&parent, &observed(&parent, [marked]), &[], &response).unwrap()), [""; 0]);
        }
    }
}

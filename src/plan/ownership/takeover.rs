//! An object that has a desired child's name, and no controller, becomes that child. Either its kind has
//! `adoptExisting`, or `boathook adopt` has labelled it for this parent.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::transitions::index_patch;
use crate::api::annotations::ADOPTED_BY_LABEL;
use crate::api::protocol::MetadataPatch;
use crate::merge::last_applied;
use crate::object::selector::Selector;
use crate::object::{DECORATOR_ANNOTATION, Object, Resource};
use crate::plan::action::{Action, Phase, Role};
use crate::plan::desired::{Desired, Ownership};
use crate::plan::parent::{ParentContext, UID_LABEL};
use crate::plan::patch::{MarkPurpose, MetadataEdit, Patch};

/// Whether `holder`, which has the name of `child`, may be taken over if no ledger lists it.
pub fn is_allowed(parent: &ParentContext, child: &Desired, holder: &Object) -> bool {
    child
        .managed_kind()
        .is_some_and(|kind| kind.adopts_existing || holder.label(ADOPTED_BY_LABEL) == Some(parent.uid()))
        && !parent.is_terminating()
        && holder.controller().is_none()
        && !holder.is_terminating()
        && holder.uid() != parent.uid()
}

/// Makes a child of `holder`. It loses any last-applied record, so all its fields count as other actors'.
pub fn action(
    parent: &ParentContext,
    selector: Option<&Selector>,
    child: &Desired,
    resource: &Arc<Resource>,
    holder: &Arc<Object>,
) -> Result<Action> {
    let mut annotations = child.annotations.patch_for(holder, &parent.spec.apply_strategy)?;
    annotations.insert(last_applied::ANNOTATION.into(), None);
    let decorator = if parent.spec.is_composite() { None } else { Some(parent.spec.name.clone()) };
    annotations.insert(DECORATOR_ANNOTATION.into(), decorator);

    let gets_owner = child.ownership() == Ownership::OwnerReference;
    let mut labels = index_patch(parent, gets_owner);
    if let Some(selector) = selector.filter(|selector| !selector.selects(holder)) {
        labels = labels_to_match(parent, selector, child, holder)?.into_iter().chain(labels).collect();
    }
    let edit = MetadataEdit { paths: Vec::new(), ..MetadataEdit::unmet(holder, labels, annotations)? };
    let patch =
        Patch::Mark { purpose: MarkPurpose::TakeOver, edit, owner: gets_owner.then(|| parent.owner_reference()) };
    Ok(Action::patch(Phase::Mark, Role::Child, resource, holder, patch))
}

/// The labels that make `selector` match `holder`, so that it is not released again at once.
fn labels_to_match(
    parent: &ParentContext,
    selector: &Selector,
    child: &Desired,
    holder: &Object,
) -> Result<MetadataPatch> {
    let mut labels = child.labels.clone();
    labels.retain(|_, value| value.is_some());
    if parent.spec.generates_selector {
        labels = [(UID_LABEL.into(), Some(parent.uid().into()))].into();
    }
    let matches = selector.matches(|key| labels.get(key).and_then(Option::as_deref).or(holder.label(key)));
    ensure!(matches, "cannot adopt {child}: it has a label that the parent's selector rules out");
    Ok(labels)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::fixtures::*;

    #[test]
    fn only_a_free_object_of_an_adopting_kind_is_taken_over() {
        let foreign = json!({"metadata": {"ownerReferences": [{"uid": "other", "controller": true}]}});
        let shared = json!({"metadata": {"ownerReferences": [{"uid": "other"}]}});
        // (adoptExisting, the parent, the holder)
        for (adopts, parent_patch, holder_patch, expected) in [
            (true, json!({}), json!({}), true),
            (true, json!({}), shared, true),
            (true, json!({}), kept(json!({})), true),
            (false, json!({}), json!({}), false),
            (true, json!({}), foreign, false),
            (true, json!({}), terminating(json!({})), false),
            (true, terminating(json!({})), json!({}), false),
            (true, json!({}), json!({"metadata": {"uid": PARENT_UID}}), false),
        ] {
            let case = format!("{adopts} {parent_patch} {holder_patch}");
            let spec = composite_with_rule(json!({"adoptExisting": adopts}));
            let parent = parent(&spec, parent_patch);
            let child = &desire(&parent, &[pod("a")]).unwrap()[0];
            assert_eq!(is_allowed(&parent, child, &live(patched(pod("a"), holder_patch))), expected, "{case}");
        }
    }

    #[test]
    fn a_takeover_leaves_an_object_that_the_parent_observes() {
        let spec = composite(json!({"generateSelector": false}));
        let not_old = json!([{"key": "old", "operator": "DoesNotExist"}]);
        let parent =
            parent(&spec, json!({"spec": {"selector": {"matchLabels": {"app": "a"}, "matchExpressions": not_old}}}));
        let selector = parent.child_selector().unwrap();
        let labelled = |labels: Value| patched(pod("a"), json!({"metadata": {"labels": labels}}));
        // (the desired child, the holder's labels) and (has an owner, labels), or `None` for a refusal
        let indexed = json!({"app": "a", "boathook/controller": spec.label, "boathook/parent": PARENT_UID});
        for (child, labels, expected) in [
            (labelled(json!({"app": "a"})), json!({"team": "x"}), Some((true, json!({"app": "a", "team": "x"})))),
            (labelled(json!({"app": "a"})), json!({"boathook/controller": "old"}), Some((true, json!({"app": "a"})))),
            (kept(labelled(json!({"app": "a"}))), json!({}), Some((false, indexed))),
            (labelled(json!({"app": "a"})), json!({"old": "yes"}), None),
        ] {
            let holder = live(annotated(labelled(labels.clone()), last_applied::ANNOTATION, "{}"));
            let child = &desire(&parent, &[child]).unwrap()[0];
            let action = action(&parent, selector.as_ref(), child, &spec.children[0].resource, &holder);
            let found = action.ok().map(|action| {
                let mut taken = after_patch(&action).tree().unwrap();
                assert_eq!(last_applied::text(&taken), None);
                (taken["metadata"]["ownerReferences"][0]["uid"] == PARENT_UID, taken["metadata"]["labels"].take())
            });
            assert_eq!(found, expected, "{labels}");
        }
    }
}

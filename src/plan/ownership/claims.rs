//! Which objects a parent claims by owner reference and selector, as client-go's ControllerRefManager does.

use crate::api::annotations::ADOPTED_BY_LABEL;
use crate::api::ledger::PARENT_LABEL;
use crate::object::selector::Selector;
use crate::object::{Object, Owner, Query};
use crate::plan::parent::ParentContext;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    /// The object is the parent's.
    Observe,
    Ignore,
    Transfer(Transfer),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transfer {
    Adopt,
    Release,
}

/// Everything that tells whose an object is, and whether it may be deleted. A write that was planned for one key must
/// not be made on another.
#[derive(PartialEq)]
pub struct OwnershipKey<'a> {
    uid: &'a str,
    controller: Option<Owner<'a>>,
    decorator: Option<&'a str>,
    ledger_parent: Option<&'a str>,
    adopted_by: Option<&'a str>,
    is_kept: bool,
}

pub fn ownership_key(object: &Object) -> OwnershipKey<'_> {
    OwnershipKey {
        uid: object.uid(),
        controller: object.controller(),
        decorator: object.decorator(),
        ledger_parent: object.label(PARENT_LABEL),
        adopted_by: object.label(ADOPTED_BY_LABEL),
        is_kept: object.is_kept(),
    }
}

/// Whether a selector may adopt the object. One that is kept, or is in a ledger, has no owner on purpose.
pub fn is_adoptable(object: &Object) -> bool {
    object.controller().is_none()
        && !object.is_terminating()
        && !object.is_kept()
        && object.label(PARENT_LABEL).is_none()
}

/// The objects that the parent would adopt.
pub fn orphans(parent: &ParentContext, selector: &Selector) -> Query {
    Query { selector: selector.clone(), orphans_only: true, ..Query::within(parent.namespace()) }
}

/// What the parent does about an object of a child kind. A decorator has no `selector`.
pub fn claim_child(parent: &ParentContext, object: &Object, selector: Option<&Selector>) -> Claim {
    let is_ours = object.is_controlled_by(&parent.object);
    let Some(selector) = selector else {
        let is_attached = is_ours && object.decorator() == Some(&parent.spec.name);
        return if is_attached { Claim::Observe } else { Claim::Ignore };
    };
    match (is_ours, selector.selects(object)) {
        (true, true) => Claim::Observe,
        _ if parent.is_terminating() || !parent.lifecycle.calls_a_hook() => Claim::Ignore,
        (true, false) if !is_anothers_attachment(parent, object) => Claim::Transfer(Transfer::Release),
        (false, true) if is_adoptable(object) => Claim::Transfer(Transfer::Adopt),
        _ => Claim::Ignore,
    }
}

/// Unlike a child, a ControllerRevision is never released: its labels are set once, and the selector may change.
pub fn claim_revision(parent: &ParentContext, revision: &Object) -> Claim {
    if revision.is_controlled_by(&parent.object) {
        Claim::Observe
    } else if revision.controller().is_some() || revision.is_terminating() || parent.is_terminating() {
        Claim::Ignore
    } else {
        Claim::Transfer(Transfer::Adopt)
    }
}

/// Whether a decorator attached the object to this composite's parent. If the parent has the same annotation, it is
/// itself an attachment, and its hook merely copies its annotations.
pub fn is_anothers_attachment(parent: &ParentContext, object: &Object) -> bool {
    parent.spec.is_composite() && object.decorator().is_some_and(|name| parent.object.decorator() != Some(name))
}

/// Whether an observed child is deleted or let go if the reply drops it.
pub fn is_removable(parent: &ParentContext, child: &Object) -> bool {
    !child.is_terminating() && !is_anothers_attachment(parent, child)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::DECORATOR_ANNOTATION;
    use crate::plan::fixtures::*;

    #[test]
    fn claims_follow_owner_and_labels() {
        let spec = composite(json!({}));
        // (owner, matches, attachment, child terminating, parent terminating)
        for (input, expected) in [
            ((Some("other"), true, false, false, false), Claim::Ignore),
            ((Some(PARENT_UID), true, false, true, true), Claim::Observe),
            ((Some(PARENT_UID), false, false, false, false), Claim::Transfer(Transfer::Release)),
            ((Some(PARENT_UID), false, false, false, true), Claim::Ignore),
            ((Some(PARENT_UID), false, true, false, false), Claim::Ignore),
            ((None, true, false, false, false), Claim::Transfer(Transfer::Adopt)),
            ((None, true, false, true, false), Claim::Ignore),
            ((None, true, false, false, true), Claim::Ignore),
            ((None, false, false, false, false), Claim::Ignore),
        ] {
            let (owner, matches, attached, terminating, parent_terminating) = input;
            let parent = parent(&spec, json!({"metadata": {"deletionTimestamp": parent_terminating.then_some("x")}}));
            let child = object(json!({"metadata": {
                "name": "c",
                "ownerReferences": owner.map(|uid| json!([{"uid": uid, "controller": true}])),
                "labels": matches.then(|| json!({"controller-uid": PARENT_UID})),
                "annotations": attached.then(|| json!({DECORATOR_ANNOTATION: "d"})),
                "deletionTimestamp": terminating.then_some("x"),
            }}));
            let selector = parent.child_selector().unwrap();
            assert_eq!(claim_child(&parent, &child, selector.as_ref()), expected, "{input:?}");
        }
    }
}

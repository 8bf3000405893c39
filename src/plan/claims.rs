//! Which objects are a parent's children.

use std::sync::Arc;

use super::{Action, Amendment, Family};
use crate::api::ledger::PARENT_LABEL;
use crate::object::selector::Selector;
use crate::object::{Object, Owner, Query, Resource};

pub enum Claim {
    Observe,
    Ignore,
    /// Adopts or releases. The object is observed if the parent controls it afterwards.
    Transfer(Box<Action>),
}

/// Whether a selector may take the object. One that is kept, or is in a ledger, has no owner on purpose.
pub fn is_adoptable(object: &Object) -> bool {
    object.controller().is_none()
        && !object.is_terminating()
        && !object.is_kept()
        && object.label(PARENT_LABEL).is_none()
}

/// All that tells whose the object is, and whether it may be deleted.
pub fn tenure(object: &Object) -> (&str, Option<Owner<'_>>, [Option<&str>; 2], bool) {
    (object.uid(), object.controller(), [object.decorator(), object.label(PARENT_LABEL)], object.is_kept())
}

impl Family<'_> {
    /// The objects that the parent would adopt.
    pub fn orphans(&self, selector: &Selector) -> Query {
        Query { selector: selector.clone(), orphans_only: true, ..Query::within(self.namespace()) }
    }

    pub fn claim(&self, resource: &Arc<Resource>, object: &Arc<Object>, selector: Option<&Selector>) -> Claim {
        let is_ours = object.is_controlled_by(&self.parent);
        let Some(selector) = selector else {
            let is_attached = is_ours && object.decorator() == Some(&self.policy.name);
            return if is_attached { Claim::Observe } else { Claim::Ignore };
        };
        let transfer = |amendment| Claim::Transfer(Action::amend(resource, object, amendment).into());
        match (is_ours, selector.selects(object)) {
            (true, true) => Claim::Observe,
            _ if self.parent.is_terminating() => Claim::Ignore,
            (true, false) if !self.is_anothers_attachment(object) => {
                transfer(Amendment::Release { owner_uid: self.parent.uid().to_owned(), selector: selector.clone() })
            }
            (false, true) if is_adoptable(object) => {
                transfer(Amendment::Adopt { owner: self.owner_reference(), selector: selector.clone() })
            }
            _ => Claim::Ignore,
        }
    }

    /// Whether a decorator attached the object to this composite's parent. If the parent has the
    /// same mark, it is itself an attachment, and its hook merely copies its annotations.
    pub fn is_anothers_attachment(&self, object: &Object) -> bool {
        self.policy.is_composite() && object.decorator().is_some_and(|name| self.parent.decorator() != Some(name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::fixtures::*;
    use super::*;
    use crate::object::DECORATOR_ANNOTATION;

    #[test]
    fn claims_follow_owner_and_labels() {
        let policy = composite(json!({}));
        // (owner, matches, attachment, child terminating, parent terminating)
        for (input, expected) in [
            ((Some("other"), true, false, false, false), "ignore"),
            ((Some(PARENT_UID), true, false, true, true), "observe"),
            ((Some(PARENT_UID), false, false, false, false), "release"),
            ((Some(PARENT_UID), false, false, false, true), "ignore"),
            ((Some(PARENT_UID), false, true, false, false), "ignore"),
            ((None, true, false, false, false), "adopt"),
            ((None, true, false, true, false), "ignore"),
            ((None, true, false, false, true), "ignore"),
            ((None, false, false, false, false), "ignore"),
        ] {
            let (owner, matches, attached, terminating, parent_terminating) = input;
            let family = family(&policy, json!({"metadata": {"deletionTimestamp": parent_terminating.then_some("x")}}));
            let child = object(json!({"metadata": {
                "name": "c",
                "ownerReferences": owner.map(|uid| json!([{"uid": uid, "controller": true}])),
                "labels": matches.then(|| json!({"controller-uid": PARENT_UID})),
                "annotations": attached.then(|| json!({DECORATOR_ANNOTATION: "d"})),
                "deletionTimestamp": terminating.then_some("x"),
            }}));
            let selector = family.child_selector().unwrap();
            let claim = match family.claim(&policy.children[0].resource, &child, selector.as_ref()) {
                Claim::Observe => "observe",
                Claim::Ignore => "ignore",
                Claim::Transfer(action) => action.verb_name(),
            };
            assert_eq!(claim, expected, "{input:?}");
        }
    }
}

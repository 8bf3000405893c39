//! A policy applied to one parent: how its children are marked, and which hook it is due.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Action, Amendment, ParentKind, ResolvedSpec};
use crate::object::selector::{LabelSelector, Selector};
use crate::object::{Key, Object};

pub const UID_LABEL: &str = "controller-uid";

pub struct Family<'a> {
    pub policy: &'a ResolvedSpec,
    pub kind: &'a ParentKind,
    pub parent: Arc<Object>,
}

/// What a sync is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Phase {
    /// The finalize hook is called instead of sync.
    pub finalizing: bool,
    pub writes_children: bool,
}

impl Family<'_> {
    pub fn namespace(&self) -> &str {
        self.parent.key().namespace()
    }

    /// Whether an owner reference to the parent is valid on an object with this key.
    pub fn can_own(&self, key: &Key) -> bool {
        self.parent.key().can_own(key)
    }

    pub fn owner_reference(&self) -> Value {
        json!({
            "apiVersion": self.kind.resource.api_version,
            "kind": self.kind.resource.kind,
            "name": self.parent.key().name(),
            "uid": self.parent.uid(),
            "controller": true,
            "blockOwnerDeletion": true,
        })
    }

    /// The labels that make an object a child. A decorator has none: it goes by an annotation.
    pub fn child_selector(&self) -> Result<Option<Selector>> {
        #[derive(Deserialize)]
        struct Parent {
            spec: Option<Spec>,
        }
        #[derive(Deserialize)]
        struct Spec {
            selector: Option<LabelSelector>,
        }
        if !self.policy.is_composite() {
            return Ok(None);
        }
        if self.policy.generates_selector {
            return Ok(Some(Selector::default().and(UID_LABEL, self.parent.uid())));
        }
        let selector = self.parent.decode::<Parent>().map(|parent| parent.spec?.selector);
        let selector =
            selector.and_then(|it| Selector::for_labels(&it.unwrap_or_default())).context("invalid spec.selector")?;
        ensure!(
            !selector.is_empty(),
            "the parent needs a spec.selector with matchLabels or matchExpressions, or the controller generateSelector"
        );
        Ok(Some(selector))
    }

    pub fn is_of_interest(&self) -> bool {
        self.policy.is_of_interest(self.kind, &self.parent)
    }

    /// Whether the parent is selected, and not being deleted.
    fn is_active(&self) -> bool {
        !self.parent.is_terminating() && self.kind.selects(&self.parent)
    }

    pub fn has_teardown_finalizer(&self) -> bool {
        self.parent.has_finalizer(&self.policy.teardown_finalizer)
    }

    /// Whether the hooks are done with the parent, and only the teardown is left.
    pub fn is_past_hooks(&self) -> bool {
        self.has_teardown_finalizer() && !self.is_active() && !self.parent.has_finalizer(&self.policy.finalizer)
    }

    /// What must happen to the finalizer before any hook is called.
    pub fn finalizer_change(&self) -> Option<Action> {
        let name = || self.policy.finalizer.clone();
        match (self.policy.has_finalize_hook, self.parent.has_finalizer(&self.policy.finalizer)) {
            (true, false) if self.is_active() => Some(self.amend(Amendment::AddFinalizer(name()))),
            (false, true) => Some(self.amend(Amendment::RemoveFinalizer(name()))),
            _ => None,
        }
    }

    pub fn phase(&self) -> Phase {
        let (policy, parent) = (self.policy, &self.parent);
        // With either of these, the garbage collector is dealing with the children.
        let is_collected = parent.has_finalizer("foregroundDeletion") || parent.has_finalizer("orphan");
        let is_held = policy.has_finalize_hook && parent.has_finalizer(&policy.finalizer) && !is_collected;
        Phase {
            finalizing: policy.has_finalize_hook && (parent.is_terminating() || !self.kind.selects(parent)),
            writes_children: !parent.is_terminating() || is_held,
        }
    }

    pub fn amend(&self, amendment: Amendment) -> Action {
        Action::amend(&self.kind.resource, &self.parent, amendment)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn the_finalizer_and_the_phase_follow_the_parent() {
        const OURS: &str = "metacontroller.io/compositecontroller-test";
        // (hook, selected, terminating, finalizers) and (change, finalizing, writes children)
        for (input, expected) in [
            ((true, true, false, &[][..]), (Some("add"), false, true)),
            ((true, true, false, &[OURS]), (None, false, true)),
            ((true, false, false, &[OURS]), (None, true, true)),
            ((true, true, true, &[OURS]), (None, true, true)),
            ((true, true, true, &[OURS, "foregroundDeletion"]), (None, true, false)),
            ((true, true, true, &[OURS, "orphan"]), (None, true, false)),
            ((true, true, true, &["other"]), (None, true, false)),
            ((false, true, false, &[OURS]), (Some("remove"), false, true)),
            ((false, true, true, &["other"]), (None, false, false)),
        ] {
            let (has_hook, selected, terminating, finalizers) = input;
            let policy = composite(json!({
                "parentResource": {"labelSelector": {"matchLabels": {"selected": "true"}}},
                "hooks": {"finalize": if has_hook { json!({"webhook": {}}) } else { json!({}) }},
            }));
            let metadata = json!({
                "labels": {"selected": selected.to_string()},
                "finalizers": finalizers,
                "deletionTimestamp": terminating.then_some("now"),
            });
            let family = family(&policy, json!({"metadata": metadata}));
            let change = family.finalizer_change().map(|action| action.to_string());
            let Phase { finalizing, writes_children } = family.phase();
            let verb = change.as_ref().and_then(|text| text.split(' ').next());
            assert_eq!((verb, finalizing, writes_children), expected, "{input:?}");
        }
    }

    #[test]
    fn a_selector_that_would_match_everything_is_refused() {
        let policy = composite(json!({"generateSelector": false}));
        for spec in [json!(null), json!({}), json!({"selector": {}}), json!({"selector": {"app": "flat"}})] {
            assert!(family(&policy, json!({"spec": spec})).child_selector().is_err(), "{spec}");
        }
    }
}

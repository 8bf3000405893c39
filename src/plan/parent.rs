//! One parent together with its controller's spec, and where it is in its life cycle.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::spec::{ParentKind, ResolvedSpec};
use crate::object::selector::{LabelSelector, Selector};
use crate::object::{Key, Object, Resource};

/// The label by which `generateSelector` selects children. Its value is the parent's UID.
pub const UID_LABEL: &str = "controller-uid";

/// The finalizers with which the garbage collector holds an object while it deals with the dependents.
pub const ORPHAN_FINALIZER: &str = "orphan";
const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

#[derive(Clone)]
pub struct ParentContext<'a> {
    pub spec: &'a ResolvedSpec,
    pub kind: &'a ParentKind,
    pub object: Arc<Object>,
    pub lifecycle: Lifecycle,
}

/// What a sync of a parent is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifecycle {
    /// The sync hook is called, and its reply is applied.
    Active,
    /// Nothing is done: the parent has `boathook/paused`, or one of the controller's child kinds is not installed.
    Paused,
    /// Nothing is done: the controller does not select the object, and has no finalizer on it.
    Unselected,
    /// The parent is being deleted, and there is no finalize hook. The sync hook only gives its status.
    Terminating,
    /// The parent is being deleted or is no longer selected, and the finalize hook is called.
    Finalizing {
        /// It is false if the garbage collector is dealing with the children, or our finalizer is gone.
        writes_children: bool,
    },
    /// The hooks are done with the parent. Boathook removes what the garbage collector would miss or misorder.
    TearingDown,
    /// The parent no longer exists, but its ledger does.
    Gone,
}

impl<'a> ParentContext<'a> {
    pub fn new(spec: &'a ResolvedSpec, kind: &'a ParentKind, object: Arc<Object>) -> Self {
        Self { spec, kind, lifecycle: Lifecycle::of(spec, kind, &object), object }
    }

    /// Stands in for a deleted parent, of which only the name and the UID are known.
    pub fn gone(spec: &'a ResolvedSpec, kind: &'a ParentKind, key: &Key, uid: &str) -> Result<Self> {
        let metadata = json!({"name": key.name(), "namespace": key.namespace(), "uid": uid});
        let tree = json!({"apiVersion": kind.resource.api_version, "kind": kind.resource.kind, "metadata": metadata});
        Ok(Self { spec, kind, object: Arc::new(Object::from_tree(&tree)?), lifecycle: Lifecycle::Gone })
    }

    pub fn key(&self) -> &Key {
        self.object.key()
    }

    pub fn uid(&self) -> &str {
        self.object.uid()
    }

    pub fn namespace(&self) -> &str {
        self.key().namespace()
    }

    pub fn is_terminating(&self) -> bool {
        self.object.is_terminating()
    }

    /// Whether the parent has the finalizer that holds it for the finalize hook.
    pub fn has_hook_finalizer(&self) -> bool {
        self.object.has_finalizer(&self.spec.finalizer)
    }

    pub fn has_teardown_finalizer(&self) -> bool {
        self.object.has_finalizer(&self.spec.teardown_finalizer)
    }

    /// Whether an owner reference to the parent is valid on an object with this key.
    pub fn can_own(&self, key: &Key) -> bool {
        self.key().can_own(key)
    }

    /// As `can_own`, for a child that may be in another cluster, where no owner reference reaches.
    pub(crate) fn can_own_child(&self, resource: &Resource, key: &Key) -> bool {
        !resource.is_remote() && self.can_own(key)
    }

    pub fn owner_reference(&self) -> Value {
        json!({
            "apiVersion": self.kind.resource.api_version,
            "kind": self.kind.resource.kind,
            "name": self.key().name(),
            "uid": self.uid(),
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
        if !self.spec.is_composite() {
            return Ok(None);
        }
        if self.spec.generates_selector {
            return Ok(Some(Selector::default().and(UID_LABEL, self.uid())));
        }
        let written = self.object.decode::<Parent>().map(|parent| parent.spec?.selector);
        let selector = written.and_then(|written| Selector::for_labels(&written.unwrap_or_default()));
        let selector = selector.context("invalid spec.selector")?;
        ensure!(
            !selector.is_empty(),
            "the parent needs a spec.selector with matchLabels or matchExpressions, or the controller generateSelector"
        );
        Ok(Some(selector))
    }
}

impl Lifecycle {
    fn of(spec: &ResolvedSpec, kind: &ParentKind, parent: &Object) -> Self {
        let is_terminating = parent.is_terminating();
        if spec.is_paused(parent) || (!spec.uninstalled.is_empty() && !is_terminating) {
            return Self::Paused;
        }
        let is_selected = kind.selects(parent);
        if is_selected && !is_terminating {
            return Self::Active;
        }
        let has_hook_finalizer = parent.has_finalizer(&spec.finalizer);
        if !has_hook_finalizer && parent.has_finalizer(&spec.teardown_finalizer) {
            return Self::TearingDown;
        }
        let awaits_finalize_hook = has_hook_finalizer && spec.has_finalize_hook;
        if !is_selected && !awaits_finalize_hook {
            return Self::Unselected;
        }
        if !spec.has_finalize_hook {
            return Self::Terminating;
        }
        let is_collected = parent.has_finalizer(FOREGROUND_FINALIZER) || parent.has_finalizer(ORPHAN_FINALIZER);
        Self::Finalizing { writes_children: !is_terminating || (has_hook_finalizer && !is_collected) }
    }

    pub fn calls_a_hook(self) -> bool {
        matches!(self, Self::Active | Self::Terminating | Self::Finalizing { .. })
    }

    pub fn is_finalizing(self) -> bool {
        matches!(self, Self::Finalizing { .. })
    }

    /// Whether the children in the hook's reply are applied.
    pub fn writes_children(self) -> bool {
        matches!(self, Self::Active | Self::Finalizing { writes_children: true })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::plan::fixtures::*;

    #[test]
    fn a_selector_that_would_match_everything_is_refused() {
        let controller = composite(json!({"generateSelector": false}));
        for spec in [json!(null), json!({}), json!({"selector": {}}), json!({"selector": {"app": "flat"}})] {
            assert!(parent(&controller, json!({"spec": spec})).child_selector().is_err(), "{spec}");
        }
    }
}

//! The *orphan marker*: an empty ControllerRevision that the parent owns, stored as `boathook-canary-…`.
//!
//! `kubectl delete --cascade=orphan` leaves no lasting trace on the parent, but it strips the marker's owner
//! reference. That tells Boathook, however much later, not to delete the children outside the parent's namespace.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::revision::name_digest;
use crate::api::{API_VERSION, revision};
use crate::merge::Packed;
use crate::object::{Key, Object, ObjectRef, Resource};
use crate::plan::action::{Action, Phase, Role, Verb};
use crate::plan::change::Write;
use crate::plan::parent::{ORPHAN_FINALIZER, ParentContext};
use crate::plan::rollout;

pub fn resource() -> Arc<Resource> {
    Arc::new(revision::resource())
}

/// Whether the parent can have a child outside its namespace or its cluster, and so a marker.
pub fn may_exist(parent: &ParentContext) -> bool {
    parent.spec.reaches_other_clusters() || (parent.spec.reaches_outside() && !parent.namespace().is_empty())
}

/// The marker is beside the parent's ControllerRevisions.
pub fn key(parent: &ParentContext) -> Key {
    let controller = parent.spec.kind.qualified_name(&parent.spec.name);
    Key::new(
        rollout::revision::namespace(parent),
        &format!("boathook-canary-{}", name_digest(&[&controller, parent.uid()])),
    )
}

pub fn create(parent: &ParentContext) -> Action {
    let key = key(parent);
    let resource = &parent.kind.resource;
    // Without `controller`, no rollout takes it for a revision. Without `blockOwnerDeletion`, it delays nothing.
    let owner = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "name": parent.key().name(),
        "uid": parent.uid(),
    });
    let metadata = json!({"name": key.name(), "namespace": key.namespace(), "ownerReferences": [owner]});
    let body = json!({"apiVersion": API_VERSION, "kind": revision::KIND, "metadata": metadata, "parentPatch": {}});
    let object = ObjectRef { resource: self::resource(), key };
    Action::new(Phase::Prepare, Role::OrphanMarker, object, Verb::Create(Write::Exact(Packed::new(&body))))
}

pub fn delete(marker: &Arc<Object>) -> Action {
    Action::delete(Phase::Finish, Role::OrphanMarker, &resource(), marker)
}

/// The `apiVersion` in the marker's owner reference, unless that has been stripped.
pub fn owner_api_version(marker: &Object) -> Result<Option<String>> {
    let metadata: Value = marker.fields()?.get("metadata")?;
    Ok(metadata["ownerReferences"][0]["apiVersion"].as_str().map(String::from))
}

/// Whether the parent was deleted with orphan propagation, which the garbage collector may have finished long ago.
pub fn is_orphaning(parent: &ParentContext, marker: Option<&Object>) -> Result<bool> {
    Ok(match marker {
        _ if !parent.is_terminating() => false,
        _ if parent.object.has_finalizer(ORPHAN_FINALIZER) => true,
        Some(marker) => owner_api_version(marker)?.is_none(),
        None => false,
    })
}

//! The actions that change one child's lifecycle annotations, index labels and owner reference.

use std::sync::Arc;

use anyhow::Result;

use crate::api::ledger::{self, CLAIM_LABEL, CONTROLLER_LABEL, PARENT_LABEL};
use crate::api::protocol::MetadataPatch;
use crate::merge::{Path, last_applied};
use crate::object::{Object, Resource};
use crate::plan::action::{Action, Phase, Role};
use crate::plan::annotations::LifecycleAnnotations;
use crate::plan::body::index_labels;
use crate::plan::desired::Ownership;
use crate::plan::parent::ParentContext;
use crate::plan::patch::{MarkPurpose, MetadataEdit, Patch};

/// Gives an observed child these annotations and this ownership, unless it has them.
pub fn mark(
    parent: &ParentContext,
    resource: &Arc<Resource>,
    live: &Arc<Object>,
    annotations: &LifecycleAnnotations,
    ownership: Ownership,
) -> Result<Option<Action>> {
    let has_owner = live.controller().is_some();
    // A parent that is being deleted takes nothing more with it.
    let gets_owner = ownership == Ownership::OwnerReference && (has_owner || !parent.is_terminating());
    let is_indexed = gets_owner || index_labels(parent).into_iter().all(|(key, value)| live.label(key) == Some(value));
    let is_as_desired = gets_owner == has_owner && is_indexed && LifecycleAnnotations::of(live) == *annotations;
    if is_as_desired || live.is_terminating() {
        return Ok(None);
    }
    let annotations = annotations.patch_for(live, &parent.spec.apply_strategy)?;
    let mut edit = MetadataEdit::unmet(live, index_patch(parent, gets_owner), annotations)?;
    if gets_owner != has_owner {
        edit.paths.push(Path::parse("metadata.ownerReferences"));
    }
    if edit.paths.is_empty() {
        return Ok(None);
    }
    // After a hand-back, Metacontroller would take a record that lacks the annotations for a changed reply.
    if !edit.annotations.is_empty()
        && let Some(record) = last_applied::with_annotations(&live.tree()?, &edit.annotations)
    {
        edit.annotations.insert(last_applied::ANNOTATION.into(), Some(record));
    }
    let patch = Patch::Mark { purpose: MarkPurpose::Update, edit, owner: gets_owner.then(|| parent.owner_reference()) };
    Ok(Some(Action::patch(Phase::Mark, Role::Child, resource, live, patch)))
}

/// Sets the index labels on a child without an owner reference, and removes them from a child with one.
pub fn index_patch(parent: &ParentContext, has_owner: bool) -> MetadataPatch {
    if has_owner {
        ledger::LABELS.map(|key| (key.into(), None)).into()
    } else {
        index_labels(parent).map(|(key, value)| (key.into(), Some(value.into()))).into()
    }
}

/// Cuts a child's ties to its parent.
///
/// Its deletion policy stays, so that no selector adopts it again. It also has the controller's label afterwards. By
/// that label Boathook knows not to delete the Namespace around it, and finds the ledger again after a crash.
pub fn let_go(phase: Phase, parent: &ParentContext, resource: &Arc<Resource>, live: &Arc<Object>) -> Action {
    let labels = [(PARENT_LABEL, None), (CLAIM_LABEL, None), (CONTROLLER_LABEL, Some(parent.spec.label.clone()))];
    let edit =
        MetadataEdit { labels: labels.map(|(key, value)| (key.into(), value)).into(), ..MetadataEdit::default() };
    Action::patch(phase, Role::Child, resource, live, Patch::Mark { purpose: MarkPurpose::LetGo, edit, owner: None })
}

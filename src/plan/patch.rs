//! Small edits of an object's metadata or status. Unlike an update, a patch can be made again on a newer version
//! of the object after a conflict.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;

use super::deletion::counter::Reservation;
use super::ownership::claims::{is_adoptable, ownership_key};
use crate::api::protocol::MetadataPatch;
use crate::merge::Path;
use crate::object::selector::Selector;
use crate::object::{Fields, Object};

pub enum Patch {
    /// Adds the owner reference `owner`, if the object is still an orphan that `selector` matches.
    Adopt {
        owner: Value,
        selector: Selector,
    },
    /// Removes the owner reference, if `selector` still does not match the object.
    Release {
        owner_uid: String,
        selector: Selector,
    },
    /// Makes the owner reference name the API version that the parent is now served in.
    OwnerVersion {
        owner_uid: String,
        api_version: String,
    },
    AddFinalizer(String),
    RemoveFinalizer(String),
    Status {
        status: Value,
        paths: Vec<Path>,
        /// No one else writes this status, so it replaces whatever was written since it was observed.
        is_ours_alone: bool,
    },
    /// Sets a decorator's labels and annotations on its target.
    Decorate(MetadataEdit),
    /// Sets a child's lifecycle annotations, index labels and owner in one write, since they depend on each other.
    Mark {
        purpose: MarkPurpose,
        edit: MetadataEdit,
        /// The parent's owner reference, or `None` if the child is to have no controller.
        owner: Option<Value>,
    },
    /// Enters deletions in a controller's counter, if they still fit.
    CountDeletions(Reservation),
}

#[derive(Clone, Copy)]
pub enum MarkPurpose {
    /// The object is a child, and stays one.
    Update,
    /// The object has a desired name, and becomes that child.
    TakeOver,
    /// The object is kept, and is no child afterwards.
    LetGo,
}

#[derive(Default)]
pub struct MetadataEdit {
    pub labels: MetadataPatch,
    pub annotations: MetadataPatch,
    /// What logs and plans show of the edit.
    pub paths: Vec<Path>,
}

/// The result of applying a patch to the current version of an object.
pub enum Patched<'a> {
    /// The body to send.
    Body(Fields<'a>),
    Needless,
    /// What the decision for the patch rested on has changed, so the sync must start again.
    Conflict,
}

impl Patch {
    /// Applies the patch to `current`. `observed` is the version for which the patch was planned.
    pub fn apply<'a>(&self, observed: &Object, current: &'a Object) -> Result<Patched<'a>> {
        if self.is_needless(current) {
            return Ok(Patched::Needless);
        }
        if self.conflicts(observed, current)? {
            return Ok(Patched::Conflict);
        }
        let mut fields = current.fields()?;
        match self {
            Self::Adopt { owner, .. } => add_owner(&mut fields, owner)?,
            Self::Release { owner_uid, .. } => remove_owner(&mut fields, owner_uid)?,
            Self::OwnerVersion { owner_uid, api_version } => {
                fields.edit_metadata("ownerReferences", |owners: &mut Vec<Value>| {
                    for owner in owners.iter_mut().filter(|owner| owner["uid"] == *owner_uid) {
                        owner["apiVersion"] = api_version.as_str().into();
                    }
                })?;
            }
            Self::AddFinalizer(name) => {
                fields.edit_metadata("finalizers", |names: &mut Vec<String>| names.push(name.clone()))?;
            }
            Self::RemoveFinalizer(name) => {
                fields.edit_metadata("finalizers", |names: &mut Vec<String>| names.retain(|other| other != name))?;
            }
            Self::Status { status, .. } => fields.set("status", status)?,
            Self::Decorate(edit) => edit.apply(&mut fields)?,
            Self::Mark { edit, owner, .. } => {
                edit.apply(&mut fields)?;
                match (owner, current.controller()) {
                    (Some(owner), None) => add_owner(&mut fields, owner)?,
                    (None, Some(controller)) => remove_owner(&mut fields, controller.uid)?,
                    _ => {}
                }
            }
            Self::CountDeletions(reservation) => match reservation.added_to(Some(current))? {
                Some(counter) => fields.set("parentPatch", &counter)?,
                None => return Ok(Patched::Conflict),
            },
        }
        Ok(Patched::Body(fields))
    }

    fn is_needless(&self, current: &Object) -> bool {
        match self {
            Self::Adopt { selector, .. } => !is_adoptable(current) || !selector.selects(current),
            Self::Release { owner_uid, selector } => {
                current.controller().is_none_or(|owner| owner.uid != owner_uid) || selector.selects(current)
            }
            Self::AddFinalizer(name) => current.has_finalizer(name),
            Self::RemoveFinalizer(name) => !current.has_finalizer(name),
            Self::OwnerVersion { .. }
            | Self::Status { .. }
            | Self::Decorate(_)
            | Self::Mark { .. }
            | Self::CountDeletions(_) => false,
        }
    }

    fn conflicts(&self, observed: &Object, current: &Object) -> Result<bool> {
        Ok(match self {
            // The server allows no new finalizer on an object that is being deleted.
            Self::AddFinalizer(_) => current.is_terminating(),
            Self::Status { is_ours_alone: false, .. } => {
                let (before, now) = (observed.fields()?, current.fields()?);
                before.raw("status").map(|raw| raw.get()) != now.raw("status").map(|raw| raw.get())
            }
            Self::Decorate(edit) => edit.overwrites_newer_values(observed, current)?,
            Self::Mark { edit, .. } => {
                ownership_key(current) != ownership_key(observed) || edit.overwrites_newer_values(observed, current)?
            }
            _ => false,
        })
    }
}

impl MetadataEdit {
    /// Sets one annotation, or removes it.
    pub fn of_annotation(key: &str, value: Option<String>) -> Self {
        let paths = vec![Path::parse(&format!("metadata.annotations[{key}]"))];
        Self { labels: MetadataPatch::new(), annotations: [(key.to_owned(), value)].into(), paths }
    }

    /// The part of `labels` and `annotations` that `object` does not have yet.
    pub fn unmet(object: &Object, mut labels: MetadataPatch, mut annotations: MetadataPatch) -> Result<Self> {
        let present = object.annotations()?;
        labels.retain(|key, value| object.label(key) != value.as_deref());
        annotations.retain(|key, value| present.get(key) != value.as_ref());
        let keys = labels.keys().map(|key| ("labels", key)).chain(annotations.keys().map(|key| ("annotations", key)));
        let paths = keys.map(|(map, key)| Path::parse(&format!("metadata.{map}[{key}]"))).collect();
        Ok(Self { labels, annotations, paths })
    }

    fn overwrites_newer_values(&self, observed: &Object, current: &Object) -> Result<bool> {
        let (before, now) = (observed.annotations()?, current.annotations()?);
        Ok(self.labels.keys().any(|key| observed.label(key) != current.label(key))
            || self.annotations.keys().any(|key| before.get(key) != now.get(key)))
    }

    fn apply(&self, fields: &mut Fields) -> Result<()> {
        fields.edit_metadata("labels", |map| patch_map(map, &self.labels))?;
        Ok(fields.edit_metadata("annotations", |map| patch_map(map, &self.annotations))?)
    }
}

fn add_owner(fields: &mut Fields, owner: &Value) -> serde_json::Result<()> {
    fields.edit_metadata("ownerReferences", |owners: &mut Vec<Value>| {
        owners.retain(|other| other["uid"] != owner["uid"]);
        owners.push(owner.clone());
    })
}

fn remove_owner(fields: &mut Fields, uid: &str) -> serde_json::Result<()> {
    fields.edit_metadata("ownerReferences", |owners: &mut Vec<Value>| owners.retain(|owner| owner["uid"] != uid))
}

fn patch_map(map: &mut BTreeMap<String, String>, patch: &MetadataPatch) {
    for (key, value) in patch {
        match value {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(key),
        };
    }
}

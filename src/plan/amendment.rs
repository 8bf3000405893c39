//! Small edits to an object that can be made again on a newer version of it after a conflict.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::claims::{is_adoptable, tenure};
use crate::api::protocol::MetadataPatch;
use crate::merge::Path;
use crate::object::selector::Selector;
use crate::object::{Fields, Object};

pub enum Amendment {
    Adopt {
        owner: Value,
        selector: Selector,
    },
    Release {
        owner_uid: String,
        selector: Selector,
    },
    AddFinalizer(String),
    RemoveFinalizer(String),
    /// With `alone`, the status is ours alone, and replaces whatever was written since it was observed.
    Status {
        status: Value,
        paths: Vec<Path>,
        alone: bool,
    },
    Decorate(MetadataEdit),
    /// Changes a child's marks, and with them whose it is. `owner` is the parent's reference.
    Mark {
        verb: &'static str,
        edit: MetadataEdit,
        owner: Value,
        is_owned: bool,
    },
}

#[derive(Default)]
pub struct MetadataEdit {
    pub labels: MetadataPatch,
    pub annotations: MetadataPatch,
    pub paths: Vec<Path>,
}

impl MetadataEdit {
    /// The part of these two patches that `object` does not meet yet.
    pub fn unmet(object: &Object, mut labels: MetadataPatch, mut annotations: MetadataPatch) -> Result<Self> {
        let present = object.annotations()?;
        labels.retain(|key, value| object.label(key) != value.as_deref());
        annotations.retain(|key, value| present.get(key) != value.as_ref());
        let keys = labels.keys().map(|key| ("labels", key)).chain(annotations.keys().map(|key| ("annotations", key)));
        let paths = keys.map(|(map, key)| Path::parse(&format!("metadata.{map}[{key}]"))).collect();
        Ok(Self { labels, annotations, paths })
    }

    fn apply(&self, observed: &Object, current: &Object, fields: &mut Fields) -> Result<()> {
        let (before, now) = (observed.annotations()?, current.annotations()?);
        let is_untouched = self.labels.keys().all(|key| observed.label(key) == current.label(key))
            && self.annotations.keys().all(|key| before.get(key) == now.get(key));
        ensure!(is_untouched, Outdated);
        fields.edit_metadata("labels", |map| patch(map, &self.labels))?;
        Ok(fields.edit_metadata("annotations", |map| patch(map, &self.annotations))?)
    }
}

impl Amendment {
    /// The edited `current`, or `None` if it needs no edit. `observed` is what the decision rests on.
    pub fn apply<'a>(&self, observed: &Object, current: &'a Object) -> Result<Option<Fields<'a>>> {
        let mut fields = current.fields()?;
        match self {
            Self::Adopt { owner, selector } => {
                if !is_adoptable(current) || !selector.selects(current) {
                    return Ok(None);
                }
                fields.edit_metadata("ownerReferences", |owners: &mut Vec<Value>| {
                    owners.retain(|other| other["uid"] != owner["uid"]);
                    owners.push(owner.clone());
                })?;
            }
            Self::Release { owner_uid, selector } => {
                if current.controller().is_none_or(|owner| owner.uid != owner_uid) || selector.selects(current) {
                    return Ok(None);
                }
                fields.edit_metadata("ownerReferences", |owners: &mut Vec<Value>| {
                    owners.retain(|owner| owner["uid"] != *owner_uid);
                })?;
            }
            Self::AddFinalizer(name) if current.has_finalizer(name) || current.is_terminating() => return Ok(None),
            Self::AddFinalizer(name) => {
                fields.edit_metadata("finalizers", |names: &mut Vec<String>| names.push(name.clone()))?;
            }
            Self::RemoveFinalizer(name) if !current.has_finalizer(name) => return Ok(None),
            Self::RemoveFinalizer(name) => {
                fields.edit_metadata("finalizers", |names: &mut Vec<String>| names.retain(|other| other != name))?;
            }
            Self::Status { status, alone, .. } => {
                let text = |fields: &Fields| fields.raw("status").map(|raw| raw.get().to_owned());
                ensure!(*alone || text(&fields) == text(&observed.fields()?), Outdated);
                fields.set("status", status)?;
            }
            Self::Decorate(edit) => edit.apply(observed, current, &mut fields)?,
            Self::Mark { edit, owner, is_owned, .. } => {
                ensure!(tenure(current) == tenure(observed), Outdated);
                edit.apply(observed, current, &mut fields)?;
                if *is_owned != current.controller().is_some() {
                    fields.edit_metadata("ownerReferences", |owners: &mut Vec<Value>| {
                        owners.retain(|other| other["uid"] != owner["uid"]);
                        owners.extend(is_owned.then(|| owner.clone()));
                    })?;
                }
            }
        }
        Ok(Some(fields))
    }
}

fn patch(map: &mut BTreeMap<String, String>, patch: &MetadataPatch) {
    for (key, value) in patch {
        match value {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(key),
        };
    }
}

/// The sync rests on something that has changed since. That is no failure: it runs again.
#[derive(Debug, thiserror::Error)]
#[error("the object changed during the sync")]
pub struct Outdated;

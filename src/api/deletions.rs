//! What the deletion guard stores. Like a ledger, each record is the `parentPatch` of a ControllerRevision in
//! `kube-system`, where every replica sees it and tenants cannot change it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::ledger::Place;
use super::revision;
use crate::object::{ClusterName, Key, Object, ObjectRef, Resource};

pub const FORMAT: u32 = 1;
/// On each record: `holds` or `counter`.
pub const RECORD_LABEL: &str = "boathook/record";
/// On a hold list that has a deletion which the limit holds: the controller, as in `boathook/controller`. The limit is
/// tripped for as long as any list has this label.
pub const TRIPS_LABEL: &str = "boathook/trips-limit";

/// The *hold list*: the held deletions of one parent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HoldList {
    pub format: u32,
    /// The controller, as `KIND/NAME`.
    pub controller: String,
    pub parent: Place,
    pub parent_uid: String,
    /// How many deletions are held. It is more than `holds` has if they do not all fit into one object.
    pub total: u64,
    pub holds: Vec<Hold>,
}

/// The deletion or recreation of one child, which waits for approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub api_version: String,
    pub kind: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterName>,
    pub uid: String,
    /// The child is to be created again afterwards.
    pub recreates: bool,
    pub cause: HoldCause,
}

/// The setting that holds a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HoldCause {
    ConfirmDeletion,
    DeletionLimit,
}

/// The *deletion counter*: the recent deletions of one controller that count against its limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub format: u32,
    /// When each child was deleted, by its UID. So a deletion that is tried twice counts once.
    pub deletions: BTreeMap<String, MicroTime>,
}

/// Reads a stored `HoldList` or `Counter`.
pub fn read<T: DeserializeOwned>(stored: &Object) -> Result<T> {
    revision::read_record(stored, FORMAT).with_context(|| format!("cannot read ControllerRevision {}", stored.key()))
}

impl Hold {
    pub fn child(&self) -> ObjectRef {
        let resource = Resource::new(&self.api_version, &self.kind, &self.resource, !self.namespace.is_empty());
        let resource = Resource { cluster: self.cluster.clone(), ..resource };
        ObjectRef { resource: Arc::new(resource), key: Key::new(&self.namespace, &self.name) }
    }

    /// The write that is held, such as `delete ConfigMap shop/settings`. Users' test cases store this text.
    pub fn title(&self) -> String {
        format!("{} {}", if self.recreates { "recreate" } else { "delete" }, self.child())
    }

    /// Why the child stays, in words that follow its name.
    pub fn reason(&self) -> String {
        format!("its {} is held by {}", if self.recreates { "recreation" } else { "deletion" }, self.cause)
    }
}

impl fmt::Display for HoldCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ConfirmDeletion => "confirmDeletion",
            Self::DeletionLimit => "deletionLimit",
        })
    }
}

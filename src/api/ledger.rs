//! The stored form of a ledger.
//!
//! A ledger proves which objects are a parent's children where an owner reference cannot: children that are kept, or
//! that are outside the parent's namespace. It is stored as the `parentPatch` of a ControllerRevision that no
//! rollout uses.

use serde::{Deserialize, Serialize};

use crate::object::{Key, Resource};

pub const FORMAT: u32 = 1;
/// Where ledgers are kept. Tenants cannot write there, and it exists in every cluster.
pub const NAMESPACE: &str = "kube-system";
/// On a ledger and on each child in it: the parent's UID. The label only helps to find them, and does not make an
/// object a child.
pub const PARENT_LABEL: &str = "boathook/parent";
/// On a ledger and on each child in it: the controller. The label tells which controllers have ledgers to look for.
pub const CONTROLLER_LABEL: &str = "boathook/controller";
/// On a child: the random token that was entered in the ledger before the child was created.
pub const CLAIM_LABEL: &str = "boathook/claim";
pub const LABELS: [&str; 3] = [PARENT_LABEL, CONTROLLER_LABEL, CLAIM_LABEL];

#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    pub format: u32,
    /// The controller, as `KIND/NAME`.
    pub controller: String,
    pub parent: Entry,
    pub children: Vec<Entry>,
}

/// One object in a ledger.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub place: Place,
    #[serde(flatten)]
    pub proof: Proof,
}

/// Where an object is, in any version of its kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    pub api_group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Place {
    pub fn new(resource: &Resource, key: &Key) -> Self {
        Self {
            api_group: resource.group().into(),
            kind: resource.kind.clone(),
            namespace: key.namespace().into(),
            name: key.name().into(),
        }
    }

    pub fn group_kind(&self) -> (&str, &str) {
        (&self.api_group, &self.kind)
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

/// What shows that the object at a place is the object that was entered, and not another of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Proof {
    Uid(String),
    /// The value of the child's `CLAIM_LABEL`, which serves until its UID is known.
    Claim(String),
}

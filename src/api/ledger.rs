//! The stored form of a ledger.
//!
//! A ledger proves which objects are a parent's children where an owner reference cannot: children that are kept,
//! outside the parent's namespace, or in another cluster. It is stored as the `parentPatch` of a ControllerRevision that
//! no rollout uses.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::object::{ClusterName, Key, Resource};

/// The format of a ledger whose children are all in the parent's cluster.
pub const FORMAT: u32 = 1;
/// The format of a ledger that has a child in another cluster. A release that knows only format 1 must refuse it, since
/// it would look for that child in the parent's cluster, and take it for gone.
pub(crate) const FORMAT_WITH_CLUSTERS: u32 = 2;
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
    /// Which cluster each name stood for when its children were made.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub clusters: BTreeMap<ClusterName, ClusterIdentity>,
}

/// What tells one cluster from another, and can be learnt without any permission.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterIdentity {
    /// The UID of the cluster's PriorityLevelConfiguration `exempt`. It outlasts a new address, a new CA and a restore
    /// of etcd. It is `None` if priority and fairness is off, or a proxy drops the header that has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// A digest of the server's URL and CA.
    pub endpoint: String,
}

impl ClusterIdentity {
    pub(crate) fn is_same_cluster_as(&self, other: &Self) -> bool {
        match (&self.uid, &other.uid) {
            (Some(own), Some(other)) => own == other,
            _ => self.endpoint == other.endpoint,
        }
    }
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<RemotePlace>,
}

/// The part of a place that only an object in another cluster has.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RemotePlace {
    pub cluster: ClusterName,
    /// The plural. It leads to the controller's rule also while the cluster cannot be asked about the kind.
    pub resource: String,
}

impl Place {
    pub fn new(resource: &Resource, key: &Key) -> Self {
        Self {
            api_group: resource.group().into(),
            kind: resource.kind.clone(),
            namespace: key.namespace().into(),
            name: key.name().into(),
            remote: resource.cluster.clone().map(|cluster| RemotePlace { cluster, resource: resource.plural.clone() }),
        }
    }

    pub(crate) fn cluster(&self) -> Option<&ClusterName> {
        self.remote.as_ref().map(|remote| &remote.cluster)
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

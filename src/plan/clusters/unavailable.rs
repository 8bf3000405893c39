//! The clusters that a sync cannot read, and what users are told about them.

use std::collections::BTreeMap;

use crate::api::annotations::ABANDON_CLUSTERS;
use crate::api::status::shorten;
use crate::object::ClusterName;
use crate::plan::output::{Warning, WarningReason};

#[derive(Clone, Debug, Default)]
pub struct UnavailableClusters(pub BTreeMap<ClusterName, Unavailability>);

#[derive(Clone, Debug)]
pub struct Unavailability {
    /// In words that follow "cluster NAME is unavailable:".
    pub cause: String,
    /// The parent's ledger has children in the cluster, so the parent cannot simply stop asking for it.
    pub has_children: bool,
    /// It is expected to end by itself in a moment, and so earns no warning.
    pub is_passing: bool,
}

impl UnavailableClusters {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, cluster: &ClusterName) -> bool {
        self.0.contains_key(cluster)
    }

    pub fn names(&self) -> Vec<ClusterName> {
        self.0.keys().cloned().collect()
    }

    /// Whether a name of the form `…@cluster` is in one of these clusters.
    pub fn has_object_named(&self, name: &str) -> bool {
        name.rsplit_once('@').is_some_and(|(_, cluster)| self.0.keys().any(|name| name.as_str() == cluster))
    }

    /// One entry for each cluster, for the parent's `Ready` condition.
    pub fn messages(&self) -> Vec<String> {
        self.0.iter().map(|(cluster, unavailability)| unavailability.message(cluster)).collect()
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let lasting = self.0.iter().filter(|(_, unavailability)| !unavailability.is_passing);
        lasting.map(|(cluster, it)| Warning { reason: WarningReason::ClusterUnavailable, message: it.message(cluster) })
    }
}

impl Unavailability {
    fn message(&self, cluster: &ClusterName) -> String {
        // A server words part of the cause. A semicolon would start another entry of the condition's message.
        let message = format!("cluster {cluster} is unavailable: {}", shorten(&self.cause).replace("; ", ", "));
        if !self.has_children || self.is_passing {
            return message;
        }
        format!("{message}. If it is gone for good, add {cluster} to the annotation {ABANDON_CLUSTERS} of this parent")
    }
}

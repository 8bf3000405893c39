//! Which Jobs and Pods have run to a successful end: by their status, and by the record on their parent.

use std::collections::HashSet;

use anyhow::Result;

use super::annotations::LifecycleAnnotations;
use super::parent::ParentContext;
use crate::api::annotations::{COMPLETED, entries};
use crate::object::{Key, Object, Resource};

/// The entries of a parent's `boathook/completed`.
#[derive(Clone, Default)]
pub struct Completed {
    /// The oldest first.
    pub in_order: Vec<String>,
    all: HashSet<String>,
}

impl Completed {
    pub fn of(parent: &Object) -> Result<Self> {
        if !LifecycleAnnotations::may_be_in(parent.body()?) {
            return Ok(Self::default());
        }
        let list = parent.annotations()?.remove(COMPLETED).unwrap_or_default();
        let in_order = Vec::from_iter(entries(&list).map(String::from));
        Ok(Self { all: in_order.iter().cloned().collect(), in_order })
    }

    pub fn has(&self, parent: &ParentContext, resource: &Resource, child: &Key) -> bool {
        self.all.contains(&entry(parent, resource, child))
    }
}

/// `Kind/name`, or `Kind/name@cluster`. The parent's own namespace is left out, so that a backup can be restored
/// into another namespace.
pub fn entry(parent: &ParentContext, resource: &Resource, child: &Key) -> String {
    format!("{}/{}{}", resource.kind, child.relative_to(parent.key()), resource.cluster_suffix())
}

/// Whether a Job or a Pod has run to a successful end.
pub fn has_succeeded(child: &Object) -> bool {
    let status = child.status();
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    status["phase"] == "Succeeded" || conditions.any(|it| it["type"] == "Complete" && it["status"] == "True")
}

//! Reads the two annotations that say where children are: `boathook/cluster` and `boathook/abandon-clusters`.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use crate::api::annotations::{ABANDON_CLUSTERS, CLUSTER, entries};
use crate::api::ledger::PARENT_LABEL;
use crate::api::protocol::{Child, ChildHead};
use crate::object::ClusterName;
use crate::plan::annotations::LifecycleAnnotations;
use crate::plan::parent::ParentContext;
use crate::plan::spec::{ChildKind, ResolvedSpec};

/// The other cluster that a child in a reply is in. A child that was meant for another cluster must never be created in
/// this one, so any doubt is an error.
pub fn cluster_of(parent: &ParentContext, child: &Child) -> Result<Option<ClusterName>> {
    let ChildHead { api_version, kind, metadata } = &child.head;
    let Some(Some(value)) = metadata.annotations.as_ref().and_then(|all| all.get(CLUSTER)) else { return Ok(None) };
    let is_allowed = candidate_rules(parent.spec, &child.head).next().is_some();
    // The parent may itself be the child of a parent in another cluster, and many hooks copy all annotations.
    let is_inherited = || {
        parent.object.label(PARENT_LABEL).is_some() && LifecycleAnnotations::of(&parent.object).cluster() == Some(value)
    };
    if !is_allowed && is_inherited() {
        return Ok(None);
    }
    ensure!(is_allowed, not_allowed(api_version, kind));
    ClusterName::parse(value, parent.key()).map(Some).with_context(|| format!("{CLUSTER} is {value:?}"))
}

pub fn not_allowed(api_version: &str, kind: &str) -> String {
    format!("{CLUSTER} is on a {kind} in {api_version}: the controller needs a rule for that with anyCluster: true")
}

/// The rules with `anyCluster` that may be for this child. A rule has only the plural, so if this cluster does not
/// serve the child's kind, each rule for such a kind in its `apiVersion` may be.
pub fn candidate_rules<'a>(spec: &'a ResolvedSpec, child: &'a ChildHead) -> impl Iterator<Item = &'a ChildKind> {
    let kind = if spec.declared(&child.api_version, &child.kind).is_some() { &*child.kind } else { "" };
    let rules = spec.remote_rules.iter().map(|rule| &**rule);
    rules.filter(move |rule| rule.resource.api_version == child.api_version && rule.resource.kind == kind)
}

/// The entries of the parent's `boathook/abandon-clusters`.
#[derive(Default)]
pub struct Abandoned(HashSet<String>);

impl Abandoned {
    pub fn of(parent: &ParentContext) -> Self {
        if !parent.spec.reaches_other_clusters() || !parent.object.body().is_ok_and(LifecycleAnnotations::may_be_in) {
            return Self::default();
        }
        let list = parent.object.annotations().unwrap_or_default().remove(ABANDON_CLUSTERS).unwrap_or_default();
        Self(entries(&list).map(String::from).collect())
    }

    pub fn has(&self, cluster: &ClusterName) -> bool {
        self.0.contains(cluster.as_str())
    }
}

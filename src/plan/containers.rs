//! The guard for *containers*: children whose deletion takes other objects with it. Those are Namespaces and CRDs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::action::Verb;
use super::desired::Desired;
use super::observed::Observed;
use super::output::{Plan, Wait, WarningReason};
use crate::object::{ClusterName, Key, ObjectGroup, ObjectRef, Resource};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Container {
    Namespace(String),
    /// By the name of the CRD, which is `plural.group`.
    Definition(String),
}

impl Container {
    /// The container that an object is, if it is one.
    pub fn of(resource: &Resource, key: &Key) -> Option<Self> {
        Self::at(resource.group_kind(), key.name())
    }

    pub(crate) fn at(group_kind: (&str, &str), name: &str) -> Option<Self> {
        match group_kind {
            ("", "Namespace") => Some(Self::Namespace(name.into())),
            ("apiextensions.k8s.io", "CustomResourceDefinition") => Some(Self::Definition(name.into())),
            _ => None,
        }
    }

    /// The CRD of a resource, if a CRD defines it.
    pub fn defining(resource: &Resource) -> Self {
        Self::Definition(format!("{}.{}", resource.plural, resource.group()))
    }
}

/// One object in each container that has any, by the cluster of the container.
pub struct Contents(HashMap<(Option<ClusterName>, Container), ObjectRef>);

impl Contents {
    pub fn of<'a>(objects: impl Iterator<Item = (&'a Arc<Resource>, &'a Key)>) -> Self {
        let mut first = HashMap::new();
        for (resource, key) in objects {
            for container in [Container::Namespace(key.namespace().into()), Container::defining(resource)] {
                first.entry((resource.cluster.clone(), container)).or_insert_with(|| ObjectRef::new(resource, key));
            }
        }
        Self(first)
    }

    /// The kept objects: those among the observed and desired children, and those that were let go earlier.
    pub fn kept<'a>(observed: &'a Observed, desired: impl Iterator<Item = &'a Desired>) -> Self {
        let live = observed.all_children().chain(observed.kept_in_containers.iter().flat_map(ObjectGroup::iter));
        let live = live.filter(|(_, object)| object.is_kept() && !object.is_terminating());
        let desired = desired.filter(|child| child.is_kept).map(|child| (&child.object.resource, child.key()));
        Self::of(live.map(|(resource, object)| (resource, object.key())).chain(desired))
    }

    /// An object that is inside the object with this resource and key.
    pub fn inside(&self, resource: &Resource, key: &Key) -> Option<&ObjectRef> {
        self.0.get(&(resource.cluster.clone(), Container::of(resource, key)?))
    }
}

/// Drops the deletion of a container that holds a kept object, and puts off that of one which holds another child.
pub fn guard<'a>(mut plan: Plan, observed: &'a Observed, desired: &'a [Desired]) -> Plan {
    let deletions = plan.actions.iter().filter(|action| matches!(action.verb, Verb::Delete { .. }));
    let deleted = deletions.map(|action| &action.object);
    let containers =
        Vec::from_iter(deleted.filter(|object| Container::of(&object.resource, &object.key).is_some()).cloned());
    if containers.is_empty() {
        return plan;
    }
    let kept = Contents::kept(observed, desired.iter());
    let live = observed.all_children().map(|(resource, child)| (resource, child.key()));
    let wanted = desired.iter().filter(|child| child.is_managed).map(|child| (&child.object.resource, child.key()));
    let children = Contents::of(live.chain(wanted));

    let mut spared = HashSet::new();
    let mut waits = Vec::new();
    for container in &containers {
        if let Some(content) = kept.inside(&container.resource, &container.key) {
            plan.warn(WarningReason::NotDeleted, not_deleted(container, content));
            spared.insert(container.identity());
        } else if let Some(content) = children.inside(&container.resource, &container.key) {
            let cause = "it is still there, and would be deleted with it".into();
            waits.push(Wait { child: container.clone(), blocker: content.clone(), cause, is_deletion: true });
        }
    }
    plan.actions.retain(|action| !spared.contains(&action.object.identity()));
    plan.put_off(waits);
    plan
}

pub fn not_deleted(container: &ObjectRef, content: &ObjectRef) -> String {
    format!("{container} is not deleted, since {content} would go with it and has the deletion policy Orphan")
}

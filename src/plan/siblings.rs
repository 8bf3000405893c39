//! Finds the child that an entry of `boathook/depends-on` or `boathook/replaces` names.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::desired::Desired;
use super::parent::ParentContext;
use crate::api::annotations::REPLACES;
use crate::object::{ClusterName, Key, ObjectRef, Resource};

/// A child's kind, cluster and key.
type Name<'a> = (&'a str, &'a str, Key);

/// The children of one parent by name, each with its API group and position.
pub struct Siblings<'a> {
    index: HashMap<Name<'a>, Vec<(&'a str, usize)>>,
    parent_namespace: &'a str,
    /// Whether an entry may end in `@cluster`.
    has_clusters: bool,
}

/// The name of the cluster that a resource is in, as an entry spells it. It is empty for the parent's own cluster.
fn cluster_of(resource: &Resource) -> &str {
    resource.cluster.as_ref().map_or("", ClusterName::as_str)
}

impl<'a> Siblings<'a> {
    pub fn new(parent: &'a ParentContext, all: impl Iterator<Item = (&'a Resource, &'a Key)>) -> Self {
        let mut index = HashMap::<_, Vec<_>>::new();
        for (position, (resource, key)) in all.enumerate() {
            let name = (&*resource.kind, cluster_of(resource), key.clone());
            index.entry(name).or_default().push((resource.group(), position));
        }
        Self { index, parent_namespace: parent.namespace(), has_clusters: parent.spec.reaches_other_clusters() }
    }

    pub fn of_desired(parent: &'a ParentContext, desired: &'a [Desired]) -> Self {
        Self::new(parent, desired.iter().map(|child| (&*child.object.resource, child.key())))
    }

    /// The position of the sibling that an entry of the child `from` names. An entry without `@cluster` is sought in
    /// that child's cluster, and then in the parent's.
    pub fn find(&self, entry: &str, from: &ObjectRef) -> Result<Option<usize>> {
        if let Some((sibling, cluster)) = entry.rsplit_once('@').filter(|_| self.has_clusters) {
            let found = self.find_in_cluster(sibling, cluster, &from.key)?;
            // The name of an RBAC object may itself have an `@`, but no name has a slash.
            if found.is_some() || cluster.contains('/') {
                return Ok(found);
            }
        }
        if from.resource.is_remote() {
            let own_cluster = cluster_of(&from.resource);
            let itself = self.index.get(&(&*from.resource.kind, own_cluster, from.key.clone()));
            let is_itself = |found: &usize| itself.is_some_and(|it| it.contains(&(from.resource.group(), *found)));
            // A child that gives its own name means its namesake in the parent's cluster.
            if let Some(found) = self.find_in_cluster(entry, own_cluster, &from.key)?.filter(|found| !is_itself(found))
            {
                return Ok(Some(found));
            }
        }
        self.find_in_cluster(entry, "", &from.key)
    }

    /// A name without a namespace is sought in the namespace of `from`, in the parent's, and then at cluster scope.
    fn find_in_cluster(&self, entry: &str, cluster: &str, from: &Key) -> Result<Option<usize>> {
        let (kind, keys) = match entry.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => (kind, [from.namespace(), self.parent_namespace, ""].map(|it| Key::new(it, name)).to_vec()),
            [kind, namespace, name] => (kind, vec![Key::new(namespace, name)]),
            _ => bail!("it is not Kind[.group]/[namespace/]name"),
        };
        let (kind, group) = kind.split_once('.').map_or((kind, None), |(kind, group)| (kind, Some(group)));
        for candidates in keys.into_iter().filter_map(|key| self.index.get(&(kind, cluster, key))) {
            let in_group = candidates.iter().find(|(other, _)| *other == group.unwrap_or_default());
            match (in_group, group, &candidates[..]) {
                (Some((_, position)), ..) | (None, None, [(_, position)]) => return Ok(Some(*position)),
                (None, None, _) => bail!("several groups have such a child, so write {kind}.GROUP"),
                _ => {}
            }
        }
        Ok(None)
    }
}

/// Fails on an entry of `boathook/replaces` that is malformed, or is on a child that could never be ready. An entry may
/// name a child that does not exist, since a hook goes on returning the annotation after the old child has gone.
pub fn check_replaces(parent: &ParentContext, desired: &[Desired]) -> Result<()> {
    for child in desired {
        for entry in child.annotations.replaced() {
            let check_entry = || {
                // A search among no siblings can fail only on the form of the entry.
                Siblings::of_desired(parent, &[]).find(entry, &child.object)?;
                ensure!(child.can_become_ready(), "this child is not observed, so it never counts as ready");
                Ok(())
            };
            check_entry().with_context(|| format!("{REPLACES} of {child} has {entry:?}"))?;
        }
    }
    Ok(())
}

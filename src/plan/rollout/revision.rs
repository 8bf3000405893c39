//! ControllerRevisions: their names, labels and bodies, and the parent as each one remembers it.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use sha1::{Digest, Sha1};

use crate::api::revision::{Claims, ControllerRevision, KIND};
use crate::api::{API_VERSION, GROUP};
use crate::merge::canonical;
use crate::object::selector::Selector;
use crate::object::{Key, Object, ObjectGroup, Query, Resource};
use crate::plan::desired::Desired;
use crate::plan::parent::{ParentContext, UID_LABEL};
use crate::plan::spec::CLUSTER_PARENTS_NAMESPACE;

/// Leaves room for the digest in a name of 253 characters.
const LONGEST_NAME_PREFIX: usize = 212;
/// Under `hookRollout`, on a revision: the version of the hooks that made its children.
const HOOK_VERSION_LABEL: &str = "boathook/hook-version";

/// The revisions of one parent.
#[derive(Clone)]
pub struct Revisions {
    pub resource: Arc<Resource>,
    /// The revision that the parent is at now.
    pub latest: Revision,
    pub older: Vec<Revision>,
}

#[derive(Clone)]
pub struct Revision {
    pub key: Key,
    /// `None` until the revision is first written.
    pub stored: Option<Arc<Object>>,
    /// The parent, cut down to `revisionHistory.fieldPaths`.
    pub patch: Value,
    pub claims: Vec<Claims>,
}

/// A child as a revision claims it: its group, its kind, and its name relative to the parent. The name of a child in
/// another cluster is `namespace/name@cluster`.
pub type ClaimedName<'a> = (&'a str, &'a str, &'a str);

/// The name under which a revision claims `child`, or `None` if the child does not roll.
pub fn claimed_name<'a>(parent: &ParentContext, child: &'a Desired) -> Option<ClaimedName<'a>> {
    let (group, kind) = child.object.resource.group_kind();
    let rolls = child.managed_kind()?.method.is_rolling();
    rolls.then(|| (group, kind, child.remote_name.as_deref().unwrap_or(child.key().relative_to(parent.key()))))
}

impl Revisions {
    /// `current` is `Revision::current`. A stored revision with the same patch and hooks takes its place, whatever its
    /// name.
    pub fn new(parent: &ParentContext, current: Revision, stored: ObjectGroup) -> Result<Self> {
        let mut older = Vec::new();
        for (key, object) in stored.objects {
            let ControllerRevision { parent_patch, children } = object.decode()?;
            older.push(Revision { key, stored: Some(object), patch: parent_patch.into(), claims: children });
        }
        let is_current = |revision: &Revision| revision.patch == current.patch && !revision.is_of_other_hooks(parent);
        let latest = match older.iter().position(is_current) {
            Some(position) => older.remove(position),
            None => current,
        };
        Ok(Self { resource: stored.resource, latest, older })
    }

    /// All revisions, the latest first.
    pub fn iter(&self) -> impl Iterator<Item = &Revision> {
        [&self.latest].into_iter().chain(&self.older)
    }
}

impl Revision {
    /// The revision that the parent is at now, as it would be created. Without `hookRollout`, its name is the one that
    /// Metacontroller gives.
    pub fn current(parent: &ParentContext) -> Result<Self> {
        let mut patch = json!({});
        copy_field_paths(parent, &parent.object.tree()?, &mut patch)?;
        let resource = &parent.kind.resource;
        let group = if resource.group().is_empty() { "core" } else { resource.group() };
        let mut prefix = format!("{}.{group}", resource.plural);
        prefix.truncate(LONGEST_NAME_PREFIX);
        let digest = Sha1::new()
            .chain_update(parent.uid())
            .chain_update(canonical::to_string(&patch))
            .chain_update(parent.spec.hook_version.as_deref().unwrap_or_default())
            .finalize();
        let key = Key::new(namespace(parent), &format!("{prefix}-{}", hex::encode(digest)));
        Ok(Self { key, stored: None, patch, claims: Vec::new() })
    }

    /// Whether another version of the hooks made this revision's children. That version may be broken or gone, so it is
    /// not called. The children stay as they are until their turn, and so a new version rolls like an edit.
    pub fn is_of_other_hooks(&self, parent: &ParentContext) -> bool {
        let versions = self.stored.as_ref().zip(parent.spec.hook_version.as_deref());
        versions.is_some_and(|(stored, version)| stored.label(HOOK_VERSION_LABEL) != Some(version))
    }

    /// Today's parent, with the fields that this revision remembers set back.
    pub fn parent(&self, parent: &ParentContext) -> Result<Box<RawValue>> {
        let mut tree = parent.object.tree()?;
        copy_field_paths(parent, &self.patch, &mut tree)?;
        Ok(to_raw_value(&tree)?)
    }

    pub fn claimed_names(&self) -> impl Iterator<Item = ClaimedName<'_>> {
        self.claims
            .iter()
            .flat_map(|claims| claims.names.iter().map(|name| (&*claims.api_group, &*claims.kind, &**name)))
    }

    /// The object to store for this revision, with `claims` in place of its own.
    pub fn body(&self, parent: &ParentContext, claims: &[Claims]) -> Result<Value> {
        let mut body = match &self.stored {
            Some(stored) => stored.tree()?,
            None => json!({
                "apiVersion": API_VERSION,
                "kind": KIND,
                "metadata": {
                    "name": self.key.name(),
                    "namespace": self.key.namespace(),
                    "labels": labels(parent)?,
                    "ownerReferences": [parent.owner_reference()],
                },
                "parentPatch": self.patch,
            }),
        };
        // Metacontroller leaves out an empty list. The server drops a null, which gives the same object.
        body["children"] = if claims.is_empty() { Value::Null } else { json!(claims) };
        Ok(body)
    }
}

/// Where the parent's revisions are.
pub fn namespace<'a>(parent: &'a ParentContext) -> &'a str {
    if parent.namespace().is_empty() { CLUSTER_PARENTS_NAMESPACE } else { parent.namespace() }
}

/// The revisions that the parent would adopt: those with its children's labels, and one with the current name.
pub fn orphans(parent: &ParentContext, children: Option<&Selector>, current: &Revision) -> Vec<Query> {
    let by_labels = children.map(|children| {
        let selector = type_labels(parent).iter().fold(children.clone(), |all, (key, value)| all.and(key, value));
        Query { selector, orphans_only: true, ..Query::within(namespace(parent)) }
    });
    by_labels.into_iter().chain([Query { orphans_only: true, ..Query::named(&current.key) }]).collect()
}

fn type_labels<'a>(parent: &'a ParentContext) -> [(String, &'a str); 2] {
    let resource = &parent.kind.resource;
    [(format!("{GROUP}/apiGroup"), resource.group()), (format!("{GROUP}/resource"), &resource.plural)]
}

fn labels(parent: &ParentContext) -> Result<Map<String, Value>> {
    let mut labels = Map::new();
    if parent.spec.generates_selector {
        labels.insert(UID_LABEL.into(), parent.uid().into());
    } else {
        let tree = parent.object.tree()?;
        for pointer in ["/spec/template/metadata/labels", "/spec/selector/matchLabels"] {
            labels.extend(tree.pointer(pointer).and_then(Value::as_object).cloned().unwrap_or_default());
        }
    }
    labels.extend(type_labels(parent).map(|(key, value)| (key, value.into())));
    if let Some(version) = &parent.spec.hook_version {
        labels.insert(HOOK_VERSION_LABEL.into(), version.as_str().into());
    }
    Ok(labels)
}

fn copy_field_paths(parent: &ParentContext, from: &Value, to: &mut Value) -> Result<()> {
    for path in &parent.spec.field_paths {
        let Some(value) = lookup(from, path)? else { continue };
        let mut place = &mut *to;
        for name in path.split('.') {
            if !place.is_object() && !place.is_null() {
                bail!("the field path {path} crosses a value that is not an object");
            }
            place = &mut place[name];
        }
        *place = value.clone();
    }
    Ok(())
}

fn lookup<'a>(root: &'a Value, path: &str) -> Result<Option<&'a Value>> {
    path.split('.').try_fold(Some(root), |value, name| match value {
        None | Some(Value::Null) => Ok(None),
        Some(Value::Object(fields)) => Ok(fields.get(name)),
        Some(_) => bail!("the field path {path} crosses a value that is not an object"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fixtures::*;

    #[test]
    fn the_name_is_the_one_that_metacontroller_computes() {
        let spec = composite(json!({}));
        let revision = Revision::current(&parent(&spec, json!({"spec": {"n": 1, "a": "x<y"}}))).unwrap();
        assert_eq!(revision.key.as_str(), "ns/things.example.com-44a680e2efbfe5eb52af30decefe9d3681b70610");
    }

    #[test]
    fn an_old_revision_sets_back_only_the_paths_that_it_has() {
        let paths = |paths: Value| composite(json!({"parentResource": {"revisionHistory": {"fieldPaths": paths}}}));
        let spec = paths(json!(["spec.image", "spec.extra.x"]));
        let old = Revision::current(&parent(&spec, json!({"spec": {"image": 1, "replicas": 1}}))).unwrap();
        assert_eq!(old.patch, json!({"spec": {"image": 1}}));
        let now = parent(&spec, json!({"spec": {"image": 2, "replicas": 2, "extra": {"x": 2}}}));
        let then: Value = serde_json::from_str(old.parent(&now).unwrap().get()).unwrap();
        assert_eq!(then["spec"], json!({"image": 1, "replicas": 2, "extra": {"x": 2}}));
        assert!(Revision::current(&parent(&paths(json!(["spec.a.b"])), json!({"spec": {"a": 1}}))).is_err());
    }
}

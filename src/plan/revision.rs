//! ControllerRevisions: their names, labels and bodies, and the parent as each one remembers it.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use sha1::{Digest, Sha1};

use super::claims::Claim;
use super::family::UID_LABEL;
use super::{Action, Amendment, Family};
use crate::api::revision::{Claims, ControllerRevision, KIND};
use crate::api::{API_VERSION, GROUP};
use crate::merge::canonical;
use crate::object::selector::Selector;
use crate::object::{Key, Object, Query, Resource};

/// Where the revisions of a parent without a namespace live. It exists in every cluster.
pub const CLUSTER_PARENTS_NAMESPACE: &str = "kube-system";
const LONGEST_NAME_PREFIX: usize = 212;

pub struct Revision {
    pub key: Key,
    /// `None` until it is first written.
    pub stored: Option<Arc<Object>>,
    pub patch: Value,
    pub claims: Vec<Claims>,
}

impl Family<'_> {
    /// The revision that the parent is at now, as it would be created.
    pub fn current_revision(&self) -> Result<Revision> {
        let parent = self.parent.tree()?;
        let mut patch = json!({});
        self.copy_field_paths(&parent, &mut patch)?;
        let resource = &self.kind.resource;
        let group = if resource.group().is_empty() { "core" } else { resource.group() };
        let mut prefix = format!("{}.{group}", resource.plural);
        prefix.truncate(LONGEST_NAME_PREFIX);
        let digest = Sha1::new().chain_update(self.parent.uid()).chain_update(canonical::to_string(&patch)).finalize();
        let key = Key::new(self.revision_namespace(), &format!("{prefix}-{}", hex::encode(digest)));
        Ok(Revision { key, stored: None, patch, claims: Vec::new() })
    }

    /// The latest revision first. It is the stored one with the current patch, whatever its name.
    pub fn revisions(&self, current: Revision, stored: Vec<Arc<Object>>) -> Result<Vec<Revision>> {
        let mut revisions = Vec::new();
        for object in stored {
            let ControllerRevision { parent_patch, children } = object.decode()?;
            let key = object.key().clone();
            revisions.push(Revision { key, stored: Some(object), patch: parent_patch.into(), claims: children });
        }
        match revisions.iter().position(|revision| revision.patch == current.patch) {
            Some(latest) => revisions[..=latest].rotate_right(1),
            None => revisions.insert(0, current),
        }
        Ok(revisions)
    }

    /// Today's parent, with the paths that `revision` remembers set back.
    pub fn parent_at(&self, revision: &Revision) -> Result<Box<RawValue>> {
        let mut parent = self.parent.tree()?;
        self.copy_field_paths(&revision.patch, &mut parent)?;
        Ok(to_raw_value(&parent)?)
    }

    fn copy_field_paths(&self, from: &Value, to: &mut Value) -> Result<()> {
        for path in &self.policy.field_paths {
            if let Some(value) = lookup(from, path)? {
                let mut place = &mut *to;
                for name in path.split('.') {
                    if !place.is_object() && !place.is_null() {
                        bail!("the field path {path} crosses a value that is not an object");
                    }
                    place = &mut place[name];
                }
                *place = value.clone();
            }
        }
        Ok(())
    }

    pub fn revision_namespace(&self) -> &str {
        if self.namespace().is_empty() { CLUSTER_PARENTS_NAMESPACE } else { self.namespace() }
    }

    fn type_labels(&self) -> [(String, &str); 2] {
        let resource = &self.kind.resource;
        [(format!("{GROUP}/apiGroup"), resource.group()), (format!("{GROUP}/resource"), &resource.plural)]
    }

    pub fn orphan_revisions(&self, children: &Selector) -> Query {
        let selector = self.type_labels().iter().fold(children.clone(), |all, (key, value)| all.and(key, value));
        Query { selector, orphans_only: true, ..Query::within(self.revision_namespace()) }
    }

    /// Unlike a child, a revision is never released: its labels are set once, and the selector may change.
    pub fn claim_revision(&self, resource: &Arc<Resource>, revision: &Arc<Object>) -> Claim {
        if revision.is_controlled_by(&self.parent) {
            Claim::Observe
        } else if revision.controller().is_some() || revision.is_terminating() || self.parent.is_terminating() {
            Claim::Ignore
        } else {
            let adoption = Amendment::Adopt { owner: self.owner_reference(), selector: Selector::default() };
            Claim::Transfer(Action::amend(resource, revision, adoption).into())
        }
    }

    pub fn revision_body(&self, revision: &Revision) -> Result<Value> {
        let mut body = match &revision.stored {
            Some(stored) => stored.tree()?,
            None => json!({
                "apiVersion": API_VERSION,
                "kind": KIND,
                "metadata": {
                    "name": revision.key.name(),
                    "namespace": revision.key.namespace(),
                    "labels": self.revision_labels()?,
                    "ownerReferences": [self.owner_reference()],
                },
                "parentPatch": revision.patch,
            }),
        };
        // The server drops a null, as Metacontroller drops an empty list.
        body["children"] = json!((!revision.claims.is_empty()).then_some(&revision.claims));
        Ok(body)
    }

    fn revision_labels(&self) -> Result<Map<String, Value>> {
        let mut labels = Map::new();
        if self.policy.generates_selector {
            labels.insert(UID_LABEL.into(), self.parent.uid().into());
        } else {
            let parent = self.parent.tree()?;
            for pointer in ["/spec/template/metadata/labels", "/spec/selector/matchLabels"] {
                labels.extend(parent.pointer(pointer).and_then(Value::as_object).cloned().unwrap_or_default());
            }
        }
        labels.extend(self.type_labels().map(|(key, value)| (key, value.into())));
        Ok(labels)
    }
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
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn the_name_is_the_one_that_metacontroller_computes() {
        let policy = composite(json!({}));
        let revision = family(&policy, json!({"spec": {"n": 1, "a": "x<y"}})).current_revision().unwrap();
        assert_eq!(revision.key.as_str(), "ns/things.example.com-44a680e2efbfe5eb52af30decefe9d3681b70610");
    }

    #[test]
    fn an_old_revision_sets_back_only_the_paths_that_it_has() {
        let paths = |paths: Value| composite(json!({"parentResource": {"revisionHistory": {"fieldPaths": paths}}}));
        let policy = paths(json!(["spec.image", "spec.extra.x"]));
        let old = family(&policy, json!({"spec": {"image": 1, "replicas": 1}})).current_revision().unwrap();
        assert_eq!(old.patch, json!({"spec": {"image": 1}}));
        let now = family(&policy, json!({"spec": {"image": 2, "replicas": 2, "extra": {"x": 2}}}));
        let then: Value = serde_json::from_str(now.parent_at(&old).unwrap().get()).unwrap();
        assert_eq!(then["spec"], json!({"image": 1, "replicas": 2, "extra": {"x": 2}}));
        assert!(family(&paths(json!(["spec.a.b"])), json!({"spec": {"a": 1}})).current_revision().is_err());
    }
}

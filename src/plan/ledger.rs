//! The proof that an object without an owner reference is a parent's child. It is kept where tenants cannot write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::revision::CLUSTER_PARENTS_NAMESPACE;
use super::{Family, ResolvedSpec};
use crate::api::ledger::{CLAIM_LABEL, CONTROLLER_LABEL, Contents, Entry, FORMAT, PARENT_LABEL, Place, Proof};
use crate::api::{API_VERSION, revision};
use crate::object::{Key, Object, Resource};

pub const NAMESPACE: &str = CLUSTER_PARENTS_NAMESPACE;
/// A ledger is one object, and etcd limits its size.
const MOST_ENTRIES: usize = 5000;

pub struct Ledger {
    pub key: Key,
    /// `None` while the ledger is empty.
    pub stored: Option<Arc<Object>>,
    head: Contents,
    labels: Value,
    saved: BTreeMap<Place, Proof>,
    entries: BTreeMap<Place, Proof>,
    /// Entries that have no child. They go with the next save, unless the child is wanted again.
    void: BTreeSet<Place>,
}

pub fn place(resource: &Resource, key: &Key) -> Place {
    Place::new(resource, key)
}

impl ResolvedSpec {
    fn title(&self) -> String {
        format!("{}/{}", self.kind.name(), self.name)
    }

    /// It does not depend on the parent's UID, so that a parent finds what its predecessor left.
    pub fn ledger_key(&self, parent: &Place) -> Key {
        Key::new(
            NAMESPACE,
            &format!(
                "boathook-ledger-{}",
                digest(&[&self.title(), &parent.api_group, &parent.kind, parent.key().as_str()])
            ),
        )
    }
}

fn digest(parts: &[&str]) -> String {
    hex::encode(&Sha256::digest(parts.join(" "))[..20])
}

impl Family<'_> {
    pub fn place(&self) -> Place {
        place(&self.kind.resource, self.parent.key())
    }

    /// The labels of the ledger, and of each child in it.
    pub fn index(&self) -> [(&'static str, &str); 2] {
        [(PARENT_LABEL, self.parent.uid()), (CONTROLLER_LABEL, &self.policy.label)]
    }

    pub fn empty_ledger(&self) -> Ledger {
        let parent = Entry { place: self.place(), proof: Proof::Uid(self.parent.uid().into()) };
        let head = Contents { format: FORMAT, controller: self.policy.title(), parent, children: Vec::new() };
        Ledger {
            labels: json!(BTreeMap::from(self.index())),
            ..Ledger::new(self.policy.ledger_key(&self.place()), None, head)
        }
    }

    /// A dependent that does nothing. Orphan propagation strips its owner, and leaves no other trace that lasts.
    pub fn canary(&self) -> (Key, Value) {
        let name = format!("boathook-canary-{}", digest(&[&self.policy.title(), self.parent.uid()]));
        let mut owner = self.owner_reference();
        owner.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_boolean()));
        let metadata = json!({"name": name, "namespace": self.namespace(), "ownerReferences": [owner]});
        let body = json!({"apiVersion": API_VERSION, "kind": revision::KIND, "metadata": metadata, "parentPatch": {}});
        (Key::new(self.namespace(), &name), body)
    }
}

impl Ledger {
    fn new(key: Key, stored: Option<Arc<Object>>, mut head: Contents) -> Self {
        let entries: BTreeMap<_, _> = head.children.drain(..).map(|entry| (entry.place, entry.proof)).collect();
        Self { key, stored, head, labels: Value::Null, saved: entries.clone(), entries, void: BTreeSet::new() }
    }

    pub fn read(stored: Arc<Object>) -> Result<Self> {
        let read = || {
            let contents: Value = stored.fields()?.get("parentPatch")?;
            ensure!(
                contents["format"] == FORMAT,
                "it has the format {}, and this release knows {FORMAT}",
                contents["format"]
            );
            Ok(serde_json::from_value(contents)?)
        };
        let contents = read().with_context(|| format!("cannot read the ledger {}", stored.key()))?;
        Ok(Self {
            labels: json!(BTreeMap::from_iter(stored.labels())),
            ..Self::new(stored.key().clone(), Some(stored.clone()), contents)
        })
    }

    pub fn parent(&self) -> &Place {
        &self.head.parent.place
    }

    pub fn is_of(&self, parent: &Object) -> bool {
        matches!(&self.head.parent.proof, Proof::Uid(uid) if uid == parent.uid())
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.entries.keys()
    }

    /// An object that has a controller is that one's.
    pub fn proves(&self, resource: &Resource, object: &Object) -> bool {
        object.controller().is_none()
            && self.entries.get(&place(resource, object.key())).is_some_and(|proof| match proof {
                Proof::Uid(uid) => uid == object.uid(),
                Proof::Claim(claim) => object.label(CLAIM_LABEL) == Some(claim),
            })
    }

    pub fn list(&mut self, resource: &Resource, child: &Object) {
        let place = place(resource, child.key());
        self.void.remove(&place);
        self.entries.insert(place, Proof::Uid(child.uid().into()));
    }

    /// Lists a child that is about to be created, and returns the value of its claim label.
    /// An earlier try keeps its value, since it may still succeed.
    pub fn announce(&mut self, place: Place, fresh_claim: String) -> String {
        self.void.remove(&place);
        if let Some(Proof::Claim(earlier)) = self.entries.get(&place) {
            return earlier.clone();
        }
        self.entries.insert(place, Proof::Claim(fresh_claim.clone()));
        fresh_claim
    }

    pub fn strike(&mut self, place: Place) {
        self.void.insert(place);
    }

    pub fn strike_all(&mut self) {
        self.void.extend(self.entries.keys().cloned());
    }

    fn valid(&self) -> impl Iterator<Item = (&Place, &Proof)> {
        self.entries.iter().filter(|(place, _)| !self.void.contains(place))
    }

    pub fn is_saved(&self) -> bool {
        self.valid().eq(&self.saved)
    }

    /// What to store, or `None` if it is empty.
    pub fn body(&self) -> Result<Option<Value>> {
        let children = self.valid().map(|(place, proof)| Entry { place: place.clone(), proof: proof.clone() });
        let contents = Contents { children: children.collect(), ..self.head.clone() };
        ensure!(
            contents.children.len() <= MOST_ENTRIES,
            "a parent can have {MOST_ENTRIES} children without an owner reference at most"
        );
        let metadata = json!({"name": self.key.name(), "namespace": NAMESPACE, "labels": self.labels});
        let mut body = match &self.stored {
            Some(stored) => stored.tree()?,
            None => json!({"apiVersion": API_VERSION, "kind": revision::KIND, "metadata": metadata}),
        };
        body["parentPatch"] = json!(contents);
        Ok((!contents.children.is_empty()).then_some(body))
    }

    pub fn note_saved(&mut self, stored: Option<Arc<Object>>) {
        (self.saved, self.stored) =
            (self.valid().map(|(place, proof)| (place.clone(), proof.clone())).collect(), stored);
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;
    use crate::api::controller::ControllerKind;

    /// Clusters hold these names and this form.
    #[test]
    fn what_is_stored_stays_as_it_is() {
        let policy = composite(json!({}));
        let (family, pods) = (family(&policy, json!({})), &policy.children[0].resource);
        let stored = json!({
            "apiVersion": API_VERSION,
            "kind": "ControllerRevision",
            "metadata": {"name": "boathook-ledger-4f80f5dc00ca01267379016b32654a17266935de", "namespace": "kube-system", "labels": {
                "boathook/parent": PARENT_UID,
                "boathook/controller": "compositecontroller-test",
            }},
            "parentPatch": {
                "format": 1,
                "controller": "CompositeController/test",
                "parent": {"apiGroup": "example.com", "kind": "Thing", "namespace": "ns", "name": "p", "uid": PARENT_UID},
                "children": [
                    {"apiGroup": "", "kind": "Pod", "namespace": "x", "name": "a", "uid": "1"},
                    {"apiGroup": "", "kind": "Pod", "namespace": "x", "name": "b", "claim": "word"},
                ],
            },
        });
        let pod = |name: &str, uid: &str, claim: &str| {
            object(json!({"metadata": {"namespace": "x", "name": name, "uid": uid, "labels": {CLAIM_LABEL: claim}}}))
        };
        let mut ledger = family.empty_ledger();
        ledger.list(pods, &pod("a", "1", ""));
        ledger.announce(place(pods, &Key::new("x", "b")), "word".into());
        assert_eq!(ledger.body().unwrap().unwrap(), stored);
        assert_eq!(family.canary().0.as_str(), "ns/boathook-canary-ad8bf04803adf2d4b87d702fe2345732a6be7742");
        assert_eq!(policy.teardown_finalizer, "boathook/compositecontroller-test");
        assert_eq!(
            ControllerKind::Decorator.teardown_finalizer(&"a".repeat(44)),
            format!("boathook/decoratorcontroller-{}-e8978bdac34b", "a".repeat(30))
        );

        let ledger = Ledger::read(object(stored.clone())).unwrap();
        let candidates =
            [("a", "1", ""), ("b", "2", "word"), ("a", "3", "word"), ("b", "2", "guess"), ("c", "1", "word")];
        assert_eq!(
            candidates.map(|(name, uid, claim)| ledger.proves(pods, &pod(name, uid, claim))),
            [true, true, false, false, false]
        );
        assert!(Ledger::read(object(patched(stored, json!({"parentPatch": {"format": 2}})))).is_err());
    }
}

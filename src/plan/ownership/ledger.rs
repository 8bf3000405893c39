//! The *ledger*: the list of a parent's children that have no owner reference. It is the proof that they are
//! children, so it is kept where tenants cannot write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::api::ledger::{
    CLAIM_LABEL, ClusterIdentity, Contents, Entry, FORMAT, FORMAT_WITH_CLUSTERS, NAMESPACE, Place, Proof,
};
use crate::api::revision::name_digest;
use crate::api::{API_VERSION, revision};
use crate::merge::{Packed, Path};
use crate::object::{ClusterName, Key, Object, ObjectRef, Resource};
use crate::plan::action::{Action, Operation, Phase, Precondition, Role, Verb};
use crate::plan::applied::AppliedWrite;
use crate::plan::body::index_labels;
use crate::plan::change::{Change, Write};
use crate::plan::parent::ParentContext;
use crate::plan::spec::ResolvedSpec;

/// A ledger is one object, and etcd limits its size.
pub(crate) const MOST_ENTRIES: usize = 5000;

#[derive(Clone)]
pub struct Ledger {
    /// The ledger's object. One that has no resourceVersion yet is only a template.
    object: Arc<Object>,
    is_stored: bool,
    /// The stored contents, without the children.
    head: Contents,
    /// The entries that the stored object has.
    saved: BTreeMap<Place, Proof>,
    entries: BTreeMap<Place, Proof>,
    /// Entries that have no child. They go with the next save, unless the child is wanted again.
    struck: BTreeSet<Place>,
    /// The clusters that have been identified since the ledger was read.
    identified: BTreeMap<ClusterName, ClusterIdentity>,
}

/// The name of a parent's ledger. It does not depend on the parent's UID, so that a parent finds what a deleted
/// parent of the same name left.
pub fn ledger_key(spec: &ResolvedSpec, resource: &Resource, parent: &Key) -> Key {
    let controller = spec.kind.qualified_name(&spec.name);
    let digest = name_digest(&[&controller, resource.group(), &resource.kind, parent.as_str()]);
    Key::new(NAMESPACE, &format!("boathook-ledger-{digest}"))
}

impl Ledger {
    /// A ledger without children. It is stored once it has one.
    pub fn empty(parent: &ParentContext) -> Result<Self> {
        let key = ledger_key(parent.spec, &parent.kind.resource, parent.key());
        let labels = BTreeMap::from(index_labels(parent));
        let metadata = json!({"name": key.name(), "namespace": key.namespace(), "labels": labels});
        let template = json!({"apiVersion": API_VERSION, "kind": revision::KIND, "metadata": metadata});
        let head = Contents {
            format: FORMAT,
            controller: parent.spec.kind.qualified_name(&parent.spec.name),
            parent: Entry {
                place: Place::new(&parent.kind.resource, parent.key()),
                proof: Proof::Uid(parent.uid().into()),
            },
            children: Vec::new(),
            clusters: BTreeMap::new(),
        };
        Ok(Self::new(Arc::new(Object::from_tree(&template)?), false, head))
    }

    pub fn read(stored: Arc<Object>) -> Result<Self> {
        let contents = revision::read_record_in(&stored, FORMAT..=FORMAT_WITH_CLUSTERS)
            .with_context(|| format!("cannot read the ledger {}", stored.key()))?;
        Ok(Self::new(stored, true, contents))
    }

    fn new(object: Arc<Object>, is_stored: bool, mut head: Contents) -> Self {
        let entries: BTreeMap<_, _> = head.children.drain(..).map(|entry| (entry.place, entry.proof)).collect();
        Self {
            object,
            is_stored,
            head,
            saved: entries.clone(),
            entries,
            struck: BTreeSet::new(),
            identified: BTreeMap::new(),
        }
    }

    /// Where the parent is, or was.
    pub fn parent(&self) -> &Place {
        &self.head.parent.place
    }

    pub fn parent_uid(&self) -> &str {
        let (Proof::Uid(uid) | Proof::Claim(uid)) = &self.head.parent.proof;
        uid
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.entries.keys()
    }

    /// Whether `object` is a child by this ledger. An object that has a controller is that controller's.
    pub fn proves(&self, resource: &Resource, object: &Object) -> bool {
        self.entries.get(&Place::new(resource, object.key())).is_some_and(|proof| is_proof_of(proof, object))
    }

    /// As `proves`, under whatever name of a cluster. Two names may stand for one cluster, even for the parent's own.
    pub(crate) fn proves_in_any_cluster(&self, resource: &Resource, object: &Object) -> bool {
        let local = Place { remote: None, ..Place::new(resource, object.key()) };
        let namesakes = self.entries.range(&local..);
        let mut namesakes = namesakes.take_while(|(place, _)| Place { remote: None, ..Place::clone(place) } == local);
        namesakes.any(|(_, proof)| is_proof_of(proof, object))
    }

    /// The cluster that this name stood for when the ledger was stored.
    pub(crate) fn stored_identity(&self, cluster: &ClusterName) -> Option<&ClusterIdentity> {
        self.head.clusters.get(cluster)
    }

    /// Takes note of which cluster a name stands for. It is stored with the first child there.
    pub(crate) fn identify(&mut self, cluster: &ClusterName, identity: &ClusterIdentity) {
        // An API server that is starting may not send its UID yet.
        let stored = self.stored_identity(cluster).filter(|stored| stored.is_same_cluster_as(identity));
        let uid = identity.uid.clone().or_else(|| stored?.uid.clone());
        self.identified.insert(cluster.clone(), ClusterIdentity { uid, ..identity.clone() });
    }

    /// The identity of each cluster that has a child.
    fn identities(&self) -> BTreeMap<ClusterName, ClusterIdentity> {
        let clusters: BTreeSet<_> = self.valid_entries().filter_map(|(place, _)| place.cluster()).collect();
        let identity = |cluster| self.identified.get(cluster).or(self.stored_identity(cluster)).cloned();
        clusters.into_iter().filter_map(|cluster| Some((cluster.clone(), identity(cluster)?))).collect()
    }

    /// Enters an existing child by its UID.
    pub fn enter(&mut self, resource: &Resource, child: &Object) {
        let place = Place::new(resource, child.key());
        self.struck.remove(&place);
        self.entries.insert(place, Proof::Uid(child.uid().into()));
    }

    /// Enters a child that is about to be created, and returns the value for its claim label. Nobody who lacks
    /// `nonce` can guess that value. An earlier attempt keeps its value, since its request may still arrive.
    pub fn announce(&mut self, child: &ObjectRef, nonce: Uuid) -> String {
        let place = Place::new(&child.resource, &child.key);
        self.struck.remove(&place);
        if let Some(Proof::Claim(earlier)) = self.entries.get(&place) {
            return earlier.clone();
        }
        let claim = name_digest(&[&nonce.to_string(), &place.api_group, &child.to_string()]);
        self.entries.insert(place, Proof::Claim(claim.clone()));
        claim
    }

    pub fn strike(&mut self, place: Place) {
        self.struck.insert(place);
    }

    /// This ledger with every entry struck, so that saving it deletes it.
    pub fn emptied(&self) -> Self {
        Self { struck: self.entries.keys().cloned().collect(), ..self.clone() }
    }

    fn valid_entries(&self) -> impl Iterator<Item = (&Place, &Proof)> {
        self.entries.iter().filter(|(place, _)| !self.struck.contains(place))
    }

    /// The object to store, or `None` if the ledger has no child.
    pub fn body(&self) -> Result<Option<Value>> {
        let children = self.valid_entries().map(|(place, proof)| Entry { place: place.clone(), proof: proof.clone() });
        let has_remote_child = self.valid_entries().any(|(place, _)| place.remote.is_some());
        let format = if has_remote_child { FORMAT_WITH_CLUSTERS } else { FORMAT };
        let contents =
            Contents { format, children: children.collect(), clusters: self.identities(), ..self.head.clone() };
        if contents.children.is_empty() {
            return Ok(None);
        }
        ensure!(
            contents.children.len() <= MOST_ENTRIES,
            "a parent can have {MOST_ENTRIES} children without an owner reference at most"
        );
        let mut body = self.object.tree()?;
        body["parentPatch"] = json!(contents);
        Ok(Some(body))
    }

    /// The action that creates, updates or deletes the stored ledger, unless that is up to date.
    pub fn save(&self, phase: Phase) -> Result<Option<Action>> {
        let is_stored_empty = self.is_stored && self.saved.is_empty();
        if self.valid_entries().eq(&self.saved) && self.identities() == self.head.clusters && !is_stored_empty {
            return Ok(None);
        }
        let resource = Arc::new(revision::resource());
        let verb = match self.body()? {
            None => return Ok(Some(Action::delete(phase, Role::Ledger, &resource, &self.object))),
            Some(body) if !self.is_stored => Verb::Create(Write::Exact(Packed::new(&body))),
            Some(body) => {
                let change = Change {
                    paths: vec![Path::parse("parentPatch")],
                    write: Write::Exact(Packed::new(&body)),
                    recreates: false,
                };
                Verb::Update { live: self.object.clone(), change: Arc::new(change) }
            }
        };
        Ok(Some(Action::new(phase, Role::Ledger, ObjectRef::new(&resource, self.object.key()), verb)))
    }

    /// This ledger once `writes` are made: with what they stored, the UIDs of the children that they created, and
    /// without the children that they removed.
    pub fn after(&self, writes: &[AppliedWrite]) -> Result<Self> {
        let mut ledger = self.clone();
        for write in writes {
            let ObjectRef { resource, key } = &write.action.object;
            let was_announced = write.action.precondition == Some(Precondition::LedgerIsSaved);
            match (write.action.role, write.action.operation(), &write.after) {
                // A creation that seems to have failed may still arrive, so its claim must stay.
                (Role::Child, Operation::Create, None) if was_announced => {
                    ledger.struck.remove(&Place::new(resource, key));
                }
                _ if write.has_failed() => {}
                (Role::Ledger, _, Some(stored)) => ledger.note_stored(Self::read(stored.clone())?),
                (Role::Child, Operation::Create, Some(child)) if ledger.proves(resource, child) => {
                    ledger.enter(resource, child);
                }
                // A deleted child that lingers is still a child.
                (Role::Child, Operation::Delete, None) | (Role::Child, Operation::LetGo, _) => {
                    ledger.strike(Place::new(resource, key));
                }
                _ => {}
            }
        }
        Ok(ledger)
    }

    fn note_stored(&mut self, stored: Self) {
        for (place, proof) in &stored.saved {
            // An entry that this save made is valid. An older one may have been struck since the save was planned.
            if self.saved.get(place) != Some(proof) {
                self.struck.remove(place);
                self.entries.insert(place.clone(), proof.clone());
            }
        }
        self.object = stored.object;
        self.is_stored = true;
        self.head = stored.head;
        self.saved = stored.saved;
    }
}

fn is_proof_of(proof: &Proof, object: &Object) -> bool {
    object.controller().is_none()
        && match proof {
            Proof::Uid(uid) => uid == object.uid(),
            Proof::Claim(claim) => object.label(CLAIM_LABEL) == Some(claim),
        }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::controller::ControllerKind;
    use crate::plan::fixtures::*;
    use crate::plan::ownership::orphan_marker;

    /// Clusters hold these names and this form.
    #[test]
    fn what_is_stored_stays_as_it_is() {
        let spec = composite(json!({}));
        let parent = parent(&spec, json!({}));
        let pods = &spec.children[0].resource;
        let pod = |name: &str, uid: &str, claim: &str| {
            object(json!({"metadata": {"namespace": "x", "name": name, "uid": uid, "labels": {CLAIM_LABEL: claim}}}))
        };
        let mut ledger = Ledger::empty(&parent).unwrap();
        ledger.enter(pods, &pod("a", "1", ""));
        let word = &*ledger.announce(&ObjectRef::new(pods, &Key::new("x", "b")), Uuid::max());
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
                    {"apiGroup": "", "kind": "Pod", "namespace": "x", "name": "b", "claim": word},
                ],
            },
        });
        assert_eq!(ledger.body().unwrap().unwrap(), stored);
        assert_eq!(orphan_marker::key(&parent).as_str(), "ns/boathook-canary-ad8bf04803adf2d4b87d702fe2345732a6be7742");
        assert_eq!(spec.teardown_finalizer, "boathook/compositecontroller-test");
        assert_eq!(
            ControllerKind::Decorator.teardown_finalizer(&"a".repeat(44)),
            format!("boathook/decoratorcontroller-{}-e8978bdac34b", "a".repeat(30))
        );

        let ledger = Ledger::read(object(stored.clone())).unwrap();
        let candidates = [("a", "1", ""), ("b", "2", word), ("a", "3", word), ("b", "2", "guess"), ("c", "1", word)];
        assert_eq!(
            candidates.map(|(name, uid, claim)| ledger.proves(pods, &pod(name, uid, claim))),
            [true, true, false, false, false]
        );
        assert!(Ledger::read(object(patched(stored, json!({"parentPatch": {"format": 3}})))).is_err());
    }

    #[test]
    fn only_a_ledger_with_a_remote_child_has_the_second_format() {
        let spec = composite(json!({}));
        let parent = parent(&spec, json!({}));
        let east = ClusterName::parse("east", parent.key()).unwrap();
        let (local, remote) = (&spec.children[0].resource, &spec.children[0].resource.in_cluster(&east));
        let pod = |uid: &str| object(json!({"metadata": {"namespace": "x", "name": "a", "uid": uid}}));
        let identity = ClusterIdentity { uid: Some("exempt".into()), endpoint: "digest".into() };
        let mut ledger = Ledger::empty(&parent).unwrap();
        ledger.enter(local, &pod("1"));
        ledger.enter(remote, &pod("2"));
        ledger.identify(&east, &identity);

        let stored = ledger.body().unwrap().unwrap();
        let local_entry = json!({"apiGroup": "", "kind": "Pod", "namespace": "x", "name": "a", "uid": "1"});
        let remote_entry =
            patched(local_entry.clone(), json!({"uid": "2", "remote": {"cluster": "east", "resource": "pods"}}));
        assert_eq!(stored["parentPatch"]["format"], 2);
        assert_eq!(stored["parentPatch"]["children"], json!([local_entry, remote_entry]));
        assert_eq!(stored["parentPatch"]["clusters"], json!({"east": {"uid": "exempt", "endpoint": "digest"}}));

        let mut ledger = Ledger::read(object(stored)).unwrap();
        assert_eq!(ledger.stored_identity(&east), Some(&identity));
        let proves = |resource: &Resource| ["1", "2"].map(|uid| ledger.proves(resource, &pod(uid)));
        assert_eq!([proves(local), proves(remote)], [[true, false], [false, true]]);

        ledger.strike(Place::new(remote, pod("2").key()));
        let contents = ledger.body().unwrap().unwrap()["parentPatch"].take();
        assert_eq!((&contents["format"], contents.get("clusters")), (&json!(1), None));
    }

    #[test]
    fn a_claim_differs_by_child_and_by_nonce() {
        let spec = composite(json!({}));
        let claim = |name: &str, nonce| {
            let child = ObjectRef::new(&spec.children[0].resource, &Key::new("x", name));
            Ledger::empty(&parent(&spec, json!({}))).unwrap().announce(&child, nonce)
        };
        assert_ne!(claim("a", Uuid::max()), claim("b", Uuid::max()));
        assert_ne!(claim("a", Uuid::max()), claim("a", Uuid::nil()));
    }
}

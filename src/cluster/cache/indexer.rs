//! The objects of one resource, with their indexes. No I/O and no locks.
//!
//! News arrives by two roads: the watch, in order but perhaps late, and the replies to our own
//! requests, early. An entry only ever moves to a newer resourceVersion, so a sync sees what the
//! last one wrote however far the watch lags.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::object::{Key, Object, Query, fingerprint};

#[derive(Default)]
pub struct Indexer {
    objects: BTreeMap<Key, Arc<Object>>,
    /// Hashes of owner UIDs and labels. Whoever reads it checks the objects.
    index: BTreeSet<(u64, Key)>,
    /// The watch has delivered everything up to this version.
    watermark: u64,
    /// Objects that we know to be gone before the watch says so.
    tombstones: HashMap<Key, Tombstone>,
    lists_begun: u64,
}

struct Tombstone {
    uid: Box<str>,
    version: u64,
    lists_begun: u64,
}

/// What became of an offered object.
pub enum Entry {
    /// It is not newer than what was known.
    Stale,
    /// It is news, and replaced this.
    Advanced(Option<Arc<Object>>),
}

fn owner_term(uid: &str) -> u64 {
    fingerprint(uid)
}

/// Orphans have terms of their own, so that looking for them does not visit every owned object.
fn label_term(key: &str, value: &str, is_orphan: bool) -> u64 {
    fingerprint((key, value, is_orphan))
}

fn terms(object: &Object) -> impl Iterator<Item = u64> {
    let owner = object.controller().map(|owner| owner_term(owner.uid));
    object.labels().map(move |(key, value)| label_term(key, value, owner.is_none())).chain(owner)
}

/// Versions that are not numbers are 0, and cannot be ordered: the last to arrive wins.
fn is_after(version: u64, other: u64) -> bool {
    version == 0 || version > other
}

impl Indexer {
    pub fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.values()
    }

    /// Takes an object from a list, a watch or a reply.
    pub fn offer(&mut self, object: Arc<Object>) -> Entry {
        let (key, version) = (object.key(), object.version());
        let buries = |tombstone: &Tombstone| *tombstone.uid == *object.uid() || !is_after(version, tombstone.version);
        match self.objects.get_mut(key) {
            Some(known) if !is_after(version, known.version()) => {
                if version == known.version() && !known.has_body() {
                    *known = object;
                }
                Entry::Stale
            }
            None if self.tombstones.get(key).is_some_and(buries) => Entry::Stale,
            _ => Entry::Advanced(self.insert(object)),
        }
    }

    /// Whether a reply is so late that the watch has seen the object come and go.
    pub fn has_outlived(&self, object: &Object) -> bool {
        !is_after(object.version(), self.watermark) && !self.objects.contains_key(object.key())
    }

    /// The watch saw `last` removed.
    pub fn remove(&mut self, last: &Object) -> Option<Arc<Object>> {
        let key = last.key();
        if self.tombstones.get(key).is_some_and(|tombstone| *tombstone.uid == *last.uid()) {
            self.tombstones.remove(key);
        }
        let known = self.objects.get(key)?;
        (known.uid() == last.uid() || is_after(last.version(), known.version())).then(|| self.take(key))?
    }

    /// A reply showed that the object with this UID is gone.
    pub fn mark_deleted(&mut self, key: &Key, uid: &str) -> Option<Arc<Object>> {
        let version = self.objects.get(key).filter(|known| known.uid() == uid)?.version();
        self.tombstones.insert(key.clone(), Tombstone { uid: uid.into(), version, lists_begun: self.lists_begun });
        self.take(key)
    }

    pub fn advance(&mut self, version: u64) {
        self.watermark = version;
    }

    pub fn begin_list(&mut self) {
        self.lists_begun += 1;
    }

    /// Whether a list at `version` shows that the server was restored to an earlier state.
    pub fn is_rewound(&self, version: u64) -> bool {
        version < self.watermark
    }

    /// Removes and returns what the list lacked, except objects that we wrote after its snapshot.
    pub fn end_list(&mut self, version: u64, listed: &HashSet<Key>) -> Vec<Arc<Object>> {
        let is_gone = |object: &&Arc<Object>| object.version() <= version && !listed.contains(object.key());
        let gone: Vec<_> = self.iter().filter(is_gone).cloned().collect();
        gone.iter().for_each(|object| drop(self.take(object.key())));
        self.tombstones.retain(|_, tombstone| tombstone.lists_begun == self.lists_begun);
        self.watermark = version;
        gone
    }

    pub fn shed_bodies(&mut self, is_wanted: impl Fn(&Object) -> bool) {
        for object in self.objects.values_mut().filter(|object| object.has_body() && !is_wanted(object)) {
            *object = Arc::new(object.header());
        }
    }

    pub fn owned_by(&self, uid: &str, namespace: &str) -> impl Iterator<Item = &Arc<Object>> {
        let indexed = self.indexed(owner_term(uid), namespace);
        indexed.filter(move |object| object.controller().is_some_and(|owner| owner.uid == uid))
    }

    pub fn select(&self, query: &Query, namespaced: bool) -> Vec<Arc<Object>> {
        let mut found = Vec::new();
        for scope in query.scopes() {
            let candidates: Vec<_> = if !query.names.is_empty() && (!scope.is_empty() || !namespaced) {
                query.names.iter().filter_map(|name| self.get(&Key::new(scope, name))).collect()
            } else if let Some(candidates) = self.by_rarest_label(query, scope) {
                candidates
            } else {
                let from_scope = self.objects.range(Key::first_in(scope)..);
                from_scope.take_while(|(key, _)| is_within(key, scope)).map(|(_, object)| object).collect()
            };
            found.extend(candidates.into_iter().filter(|object| query.matches(object)).cloned());
        }
        found
    }

    /// Raises the bound in steps, so that a common label is not read to its end when another is rare.
    fn by_rarest_label(&self, query: &Query, scope: &str) -> Option<Vec<&Arc<Object>>> {
        let orphanhood = if query.orphans_only { &[true][..] } else { &[true, false] };
        [16, 256, 4096, usize::MAX].into_iter().find_map(|bound| {
            query.selector.anchors().find_map(|(key, values)| {
                let terms = values.iter().flat_map(|value| orphanhood.iter().map(|it| label_term(key, value, *it)));
                let objects: Vec<_> = terms.flat_map(|term| self.indexed(term, scope)).take(bound).collect();
                (objects.len() < bound).then_some(objects)
            })
        })
    }

    fn indexed(&self, term: u64, namespace: &str) -> impl Iterator<Item = &Arc<Object>> {
        let entries = self.index.range((term, Key::first_in(namespace))..);
        let keys = entries.take_while(move |(other, key)| *other == term && is_within(key, namespace));
        keys.filter_map(|(_, key)| self.objects.get(key))
    }

    fn insert(&mut self, object: Arc<Object>) -> Option<Arc<Object>> {
        let before = self.take(object.key());
        self.index.extend(terms(&object).map(|term| (term, object.key().clone())));
        self.objects.insert(object.key().clone(), object);
        before
    }

    fn take(&mut self, key: &Key) -> Option<Arc<Object>> {
        let object = self.objects.remove(key)?;
        terms(&object).for_each(|term| _ = self.index.remove(&(term, key.clone())));
        Some(object)
    }
}

fn is_within(key: &Key, namespace: &str) -> bool {
    namespace.is_empty() || key.namespace() == namespace
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::selector::Selector;

    fn at(uid: &str, version: u64) -> Arc<Object> {
        let metadata = json!({"name": "a", "uid": uid, "resourceVersion": version.to_string()});
        Arc::new(Object::from_tree(&json!({"metadata": metadata})).unwrap())
    }

    fn state(cache: &Indexer) -> Option<(&str, u64)> {
        cache.iter().next().map(|object| (object.uid(), object.version()))
    }

    #[test]
    fn a_lagging_watch_never_undoes_our_writes() {
        let (mut cache, key) = (Indexer::default(), Key::new("", "a"));
        // We create, delete, create, delete and create one name before the watch says anything.
        for (uid, version) in [("first", 1), ("second", 3)] {
            cache.offer(at(uid, version));
            cache.mark_deleted(&key, uid);
        }
        cache.offer(at("first", 1));
        assert_eq!(state(&cache), None);
        cache.offer(at("third", 6));
        cache.remove(&at("first", 2));
        cache.offer(at("second", 3));
        cache.offer(at("second", 4));
        cache.remove(&at("second", 5));
        assert_eq!(state(&cache), Some(("third", 6)));
        assert!(cache.tombstones.is_empty());
    }

    #[test]
    fn a_list_keeps_what_we_wrote_or_deleted_after_it_began() {
        let mut cache = Indexer::default();
        cache.begin_list();
        cache.offer(at("new", 11));
        assert!(cache.end_list(10, &HashSet::new()).is_empty());

        cache.begin_list();
        cache.mark_deleted(&Key::new("", "a"), "new");
        cache.offer(at("new", 11));
        cache.end_list(12, &[Key::new("", "a")].into());
        assert_eq!(state(&cache), None);
        assert!(cache.has_outlived(&at("new", 11)) && !cache.has_outlived(&at("newer", 13)));
    }

    #[test]
    fn indexes_find_what_a_scan_finds() {
        let mut cache = Indexer::default();
        let mut random = fastrand::Rng::with_seed(1);
        for version in 1..2_000 {
            let metadata = json!({
                "name": format!("n{}", random.u8(..60)),
                "namespace": random.choice(["a", "a-b", "b"]),
                "resourceVersion": version.to_string(),
                "labels": {"common": "x", "rare": random.u8(..20).to_string()},
                "ownerReferences": [{"uid": "owner", "controller": random.bool()}],
            });
            cache.offer(Arc::new(Object::from_tree(&json!({"metadata": metadata})).unwrap()));
        }
        let keys = |objects: Vec<Arc<Object>>| BTreeSet::from_iter(objects.iter().map(|object| object.key().clone()));
        for selector in ["", "common=x", "common=x,rare in (1,2)", "rare!=1"] {
            for (namespace, orphans_only, names) in [("", false, &[][..]), ("a", true, &[]), ("a", false, &["n1"])] {
                let names = names.iter().map(|name| name.to_string()).collect();
                let selector = Selector::parse(selector).unwrap();
                let query = Query { selector, orphans_only, names, ..Query::within(namespace) };
                let scanned = cache.iter().filter(|object| query.matches(object)).cloned().collect();
                assert_eq!(keys(cache.select(&query, true)), keys(scanned), "{query:?}");
            }
        }
        let owned = cache.iter().filter(|object| object.controller().is_some() && object.key().namespace() == "a");
        assert_eq!(cache.owned_by("owner", "a").count(), owned.count());
    }
}

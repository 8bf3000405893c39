//! Which parents care about an object that they do not own. It is an index of queries, so that a watch event costs
//! the same however many parents there are.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::RwLock;

use crate::object::ParentId;
use crate::object::{Object, Query, Resource, fingerprint};

/// Why a parent cares about an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// The parent would adopt the object.
    Orphan,
    /// The object may be a child without an owner reference.
    Listed,
    /// The object has a name that the parent wants for a child.
    Conflict,
    /// The object may be kept, and is inside a child that is a Namespace or a CRD.
    Content,
    /// The object is kept, and is inside such a child in another cluster.
    RemoteContent,
    Related,
    /// The object is a Namespace in which related objects are sought.
    Namespace,
    /// The object is the StorageClass of a pending claim that another child depends on.
    StorageClass,
}

const REASONS: [Reason; 8] = [
    Reason::Orphan,
    Reason::Listed,
    Reason::Conflict,
    Reason::Content,
    Reason::RemoteContent,
    Reason::Related,
    Reason::Namespace,
    Reason::StorageClass,
];

#[derive(Debug, PartialEq)]
pub struct Interest {
    /// `None` is every child resource.
    resource: Option<Arc<Resource>>,
    query: Query,
}

impl Interest {
    /// For `Reason::Orphan` and `Reason::Listed`.
    pub fn in_children(query: Query) -> Self {
        Self { resource: None, query }
    }

    /// For all other reasons.
    pub fn in_resource(resource: &Arc<Resource>, query: Query) -> Self {
        Self { resource: Some(resource.clone()), query }
    }
}

/// The interests of all parents of one controller. Syncs write it, and the caches' subscribers read it.
#[derive(Default)]
pub struct Interests(RwLock<Index>);

impl Interests {
    /// Replaces the interests that `parent` has for this reason.
    pub fn register(&self, parent: &ParentId, reason: Reason, interests: Vec<Interest>) {
        if !self.0.read().holds(parent, reason, &interests) {
            self.0.write().set(parent, reason, interests);
        }
    }

    pub fn forget(&self, parent: &ParentId) {
        let mut index = self.0.write();
        for reason in REASONS {
            index.set(parent, reason, Vec::new());
        }
    }

    /// Calls `visit` with each parent that cares about `object` for this reason, perhaps more than once.
    pub fn for_each_parent(&self, reason: Reason, resource: &Resource, object: &Object, visit: impl FnMut(&ParentId)) {
        self.0.read().parents(reason, filed_under(reason, resource), object).for_each(visit);
    }

    pub fn has_a_parent(&self, reason: Reason, resource: &Resource, object: &Object) -> bool {
        self.0.read().parents(reason, filed_under(reason, resource), object).next().is_some()
    }
}

fn filed_under(reason: Reason, resource: &Resource) -> Option<&Resource> {
    match reason {
        Reason::Orphan | Reason::Listed => None,
        _ => Some(resource),
    }
}

#[derive(Default)]
struct Index {
    by_parent: HashMap<(ParentId, Reason), Entry>,
    by_term: HashMap<u64, HashSet<ParentId>>,
    /// How many parents have an interest, by reason. With none, an event needs no look-up.
    counts: [usize; REASONS.len()],
}

struct Entry {
    interests: Vec<Interest>,
    /// The hashes under which the parent is in `Index::by_term`.
    terms: Vec<u64>,
}

/// Something about an object that it can be looked up by.
#[derive(Hash)]
enum Term<'a> {
    Any,
    Name(&'a str),
    Label(&'a str, &'a str),
}

fn hash(reason: Reason, resource: Option<&Resource>, scope: &str, term: Term) -> u64 {
    fingerprint((reason, resource.map(|resource| &resource.hook_key), scope, term))
}

impl Index {
    fn holds(&self, parent: &ParentId, reason: Reason, interests: &[Interest]) -> bool {
        if self.counts[reason as usize] == 0 {
            return interests.is_empty();
        }
        self.by_parent.get(&(parent.clone(), reason)).map_or(&[][..], |entry| &entry.interests) == interests
    }

    fn set(&mut self, parent: &ParentId, reason: Reason, interests: Vec<Interest>) {
        if let Some(entry) = self.by_parent.remove(&(parent.clone(), reason)) {
            self.counts[reason as usize] -= 1;
            for term in entry.terms {
                if self.by_term.get_mut(&term).is_some_and(|parents| parents.remove(parent) && parents.is_empty()) {
                    self.by_term.remove(&term);
                }
            }
        }
        if !interests.is_empty() {
            let mut terms: Vec<_> = interests.iter().flat_map(|interest| self.terms(reason, interest)).collect();
            terms.shrink_to_fit();
            for term in &terms {
                self.by_term.entry(*term).or_default().insert(parent.clone());
            }
            self.by_parent.insert((parent.clone(), reason), Entry { interests, terms });
            self.counts[reason as usize] += 1;
        }
    }

    /// The parents that have such an interest in `object`. A parent may come more than once.
    fn parents<'a>(
        &'a self,
        reason: Reason,
        resource: Option<&'a Resource>,
        object: &'a Object,
    ) -> impl Iterator<Item = &'a ParentId> {
        let key = object.key();
        let mut scopes = Vec::new();
        if self.counts[reason as usize] > 0 {
            scopes.extend([key.namespace(), ""]);
            scopes.dedup();
        }
        let terms = scopes.into_iter().flat_map(move |scope| {
            let labels = object.labels().map(|(key, value)| Term::Label(key, value));
            labels.chain([Term::Any, Term::Name(key.name())]).map(move |term| hash(reason, resource, scope, term))
        });
        terms.filter_map(|term| self.by_term.get(&term)).flatten().filter(move |parent| {
            let entry = self.by_parent.get(&((*parent).clone(), reason));
            let mut interests = entry.into_iter().flat_map(|entry| &entry.interests);
            interests.any(|interest| interest.resource.as_deref() == resource && interest.query.matches(object))
        })
    }

    /// Terms of which every object that the query matches has at least one. Of several labels, the one that the
    /// fewest parents are filed under is chosen.
    fn terms(&self, reason: Reason, Interest { resource, query }: &Interest) -> Vec<u64> {
        let of_scope = |scope| {
            let term = |term| hash(reason, resource.as_deref(), scope, term);
            if !query.names.is_empty() {
                return query.names.iter().map(|name| term(Term::Name(name))).collect();
            }
            let anchors = query.selector.anchors();
            let choices = anchors.map(|(key, values)| values.iter().map(|it| term(Term::Label(key, it))).collect());
            let crowd = |terms: &Vec<u64>| terms.iter().filter_map(|it| self.by_term.get(it)).map(HashSet::len).max();
            choices.min_by_key(crowd).unwrap_or_else(|| vec![term(Term::Any)])
        };
        query.scopes().flat_map(of_scope).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;
    use crate::object::Key;
    use crate::object::selector::Selector;

    #[test]
    fn the_index_finds_what_a_scan_finds() {
        let mut rng = fastrand::Rng::with_seed(7);
        let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
        let mut interests = Index::default();
        let mut queries = HashMap::new();
        for _ in 0..2000 {
            let parent = ParentId { kind: 0, key: Key::new("", pick(&["p", "q", "r", "s"])) };
            let query = Query {
                names: pick(&["", "", "x", "x y"]).split_whitespace().map(String::from).collect(),
                selector: Selector::parse(pick(&["", "a=1", "a in (1,2),b=1", "!a", "b"])).unwrap(),
                ..Query::within(pick(&["", "one", "two"]))
            };
            interests.set(&parent, Reason::Related, vec![Interest { resource: None, query: query.clone() }]);
            queries.insert(parent, query);
            let labels = json!({pick(&["a", "c"]): pick(&["1", "2"]), pick(&["b", "d"]): "1"});
            let metadata = json!({"name": pick(&["x", "y", "z"]), "namespace": pick(&["", "one"]), "labels": labels});
            let object = Object::from_tree(&json!({"metadata": metadata})).unwrap();
            let scanned: BTreeSet<_> = queries.iter().filter(|(_, it)| it.matches(&object)).map(|(id, _)| id).collect();
            assert_eq!(interests.parents(Reason::Related, None, &object).collect::<BTreeSet<_>>(), scanned);
        }
        for parent in queries.keys() {
            interests.set(parent, Reason::Related, Vec::new());
        }
        assert!(interests.by_term.is_empty() && interests.by_parent.is_empty());
    }
}

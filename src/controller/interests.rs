//! Which parents care about an object that they do not own. It is an index of queries, so that an
//! event costs the same however many parents there are.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::queue::ParentId;
use crate::object::{Object, Query, Resource, fingerprint};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// The parent would adopt it.
    Orphan,
    /// It may be a child without an owner reference.
    Listed,
    /// It holds a name that the parent wants.
    Conflict,
    Related,
    /// It is a namespace in which related objects are sought.
    Namespace,
}

#[derive(Debug, PartialEq)]
pub struct Interest {
    /// `None` is every child resource.
    pub resource: Option<Arc<Resource>>,
    pub query: Query,
}

#[derive(Default)]
pub struct Interests {
    by_parent: HashMap<(ParentId, Reason), Filed>,
    by_term: HashMap<u64, HashSet<ParentId>>,
    counts: [usize; 5],
}

struct Filed {
    interests: Vec<Interest>,
    terms: Vec<u64>,
}

#[derive(Hash)]
enum Mark<'a> {
    Any,
    Name(&'a str),
    Label(&'a str, &'a str),
}

fn term(reason: Reason, resource: Option<&Resource>, scope: &str, mark: Mark) -> u64 {
    fingerprint((reason, resource.map(|resource| &resource.hook_key), scope, mark))
}

impl Interests {
    pub fn holds(&self, parent: &ParentId, reason: Reason, interests: &[Interest]) -> bool {
        self.by_parent.get(&(parent.clone(), reason)).map_or(&[][..], |filed| &filed.interests) == interests
    }

    pub fn set(&mut self, parent: &ParentId, reason: Reason, interests: Vec<Interest>) {
        if let Some(filed) = self.by_parent.remove(&(parent.clone(), reason)) {
            self.counts[reason as usize] -= 1;
            for term in filed.terms {
                if self.by_term.get_mut(&term).is_some_and(|parents| parents.remove(parent) && parents.is_empty()) {
                    self.by_term.remove(&term);
                }
            }
        }
        if !interests.is_empty() {
            let mut terms: Vec<_> = interests.iter().flat_map(|interest| self.terms(reason, interest)).collect();
            terms.shrink_to_fit();
            terms.iter().for_each(|term| _ = self.by_term.entry(*term).or_default().insert(parent.clone()));
            self.by_parent.insert((parent.clone(), reason), Filed { interests, terms });
            self.counts[reason as usize] += 1;
        }
    }

    pub fn forget(&mut self, parent: &ParentId) {
        for reason in [Reason::Orphan, Reason::Listed, Reason::Conflict, Reason::Related, Reason::Namespace] {
            self.set(parent, reason, Vec::new());
        }
    }

    /// A parent may come more than once.
    pub fn parents<'a>(
        &'a self,
        reason: Reason,
        resource: Option<&'a Resource>,
        object: &'a Object,
    ) -> impl Iterator<Item = &'a ParentId> {
        let key = object.key();
        let scopes = [key.namespace(), ""].into_iter().skip(key.namespace().is_empty().into());
        let terms = scopes.filter(move |_| self.counts[reason as usize] > 0).flat_map(move |scope| {
            let labels = object.labels().map(|(key, value)| Mark::Label(key, value));
            labels.chain([Mark::Any, Mark::Name(key.name())]).map(move |mark| term(reason, resource, scope, mark))
        });
        terms.filter_map(|term| self.by_term.get(&term)).flatten().filter(move |parent| {
            let filed = self.by_parent.get(&((*parent).clone(), reason));
            let mut interests = filed.into_iter().flat_map(|filed| &filed.interests);
            interests.any(|interest| interest.resource.as_deref() == resource && interest.query.matches(object))
        })
    }

    /// Every object that the query matches has one of these terms.
    fn terms(&self, reason: Reason, Interest { resource, query }: &Interest) -> Vec<u64> {
        let of_scope = |scope| {
            let term = |mark| term(reason, resource.as_deref(), scope, mark);
            if !query.names.is_empty() {
                return query.names.iter().map(|name| term(Mark::Name(name))).collect();
            }
            let anchors = query.selector.anchors();
            let choices = anchors.map(|(key, values)| values.iter().map(|it| term(Mark::Label(key, it))).collect());
            let crowd = |terms: &Vec<u64>| terms.iter().filter_map(|it| self.by_term.get(it)).map(HashSet::len).max();
            choices.min_by_key(crowd).unwrap_or_else(|| vec![term(Mark::Any)])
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
        let (mut interests, mut queries) = (Interests::default(), HashMap::new());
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
        queries.keys().for_each(|parent| interests.forget(parent));
        assert!(interests.by_term.is_empty() && interests.by_parent.is_empty());
    }
}

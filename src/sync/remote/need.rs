//! Which caches a parent needs in another cluster. Nothing else is watched there, so an account that has rights in one
//! namespace is enough for children in that namespace.

use std::sync::Arc;

use crate::api::controller::ResourceRule;
use crate::api::ledger::Place;
use crate::plan::containers::Container;
use crate::plan::spec::{ChildKind, ResolvedSpec};

/// One version of a kind in one namespace.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Need {
    pub rule: ResourceRule,
    /// Empty is cluster scope, or all namespaces. A cluster-scoped kind has no objects in any other.
    pub namespace: String,
}

impl Need {
    /// All the caches that a ledger's entry needs: those of the child, and those of its contents.
    pub fn of_entry(spec: &ResolvedSpec, place: &Place) -> Vec<Self> {
        [Self::of_child(spec, place), Self::of_contents(spec, place)].concat()
    }

    /// The caches in which the remote child at `place` is sought: one for each declared version of its kind.
    pub fn of_child(spec: &ResolvedSpec, place: &Place) -> Vec<Self> {
        let Some(remote) = &place.remote else { return Vec::new() };
        let rules = spec.remote_rules.iter().filter(|kind| kind.is_for(&place.api_group, &remote.resource));
        rules.map(|kind| Self { rule: kind.rule(), namespace: place.namespace.clone() }).collect()
    }

    /// If the child at `place` is a Namespace or a CRD, the caches of what its deletion would take along.
    pub fn of_contents(spec: &ResolvedSpec, place: &Place) -> Vec<Self> {
        let Some(container) = Container::at(place.group_kind(), &place.name) else { return Vec::new() };
        let need = |kind: &Arc<ChildKind>| match &container {
            Container::Namespace(name) => Some(Self { rule: kind.rule(), namespace: name.clone() }),
            definition if *definition == Container::defining(&kind.resource) => {
                Some(Self { rule: kind.rule(), namespace: String::new() })
            }
            Container::Definition(_) => None,
        };
        spec.remote_rules.iter().filter_map(need).collect()
    }
}

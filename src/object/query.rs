//! What to select from a cache.

use std::collections::BTreeSet;

use super::selector::Selector;
use super::{Key, Object};

/// A filter on the objects of one resource. The default matches all of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    /// `None` means every namespace, and cluster scope.
    pub namespaces: Option<BTreeSet<String>>,
    /// Empty means any name.
    pub names: BTreeSet<String>,
    pub selector: Selector,
    /// Whether to match only objects that have no controller.
    pub orphans_only: bool,
}

impl Query {
    /// Matches everything in `namespace`, or in all namespaces if that is empty.
    pub fn within(namespace: &str) -> Self {
        Self { namespaces: (!namespace.is_empty()).then(|| [namespace.to_owned()].into()), ..Self::default() }
    }

    pub fn named(key: &Key) -> Self {
        Self { names: [key.name().to_owned()].into(), ..Self::within(key.namespace()) }
    }

    /// The namespaces to search. An empty namespace means all namespaces.
    pub fn scopes(&self) -> impl Iterator<Item = &str> {
        let everywhere = self.namespaces.is_none().then_some("");
        self.namespaces.iter().flatten().map(String::as_str).chain(everywhere)
    }

    pub fn matches(&self, object: &Object) -> bool {
        let key = object.key();
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(key.namespace()))
            && (self.names.is_empty() || self.names.contains(key.name()))
            && !(self.orphans_only && object.controller().is_some())
            && self.selector.selects(object)
    }
}

use std::collections::BTreeSet;

use super::selector::Selector;
use super::{Key, Object};

/// A set of objects of one resource. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    /// `None` is every namespace, and cluster scope.
    pub namespaces: Option<BTreeSet<String>>,
    /// Empty is any name.
    pub names: BTreeSet<String>,
    pub selector: Selector,
    /// Only objects that have no controller.
    pub orphans_only: bool,
}

impl Query {
    /// Everything in `namespace`, or everywhere if it is empty.
    pub fn within(namespace: &str) -> Self {
        Self { namespaces: (!namespace.is_empty()).then(|| [namespace.to_owned()].into()), ..Self::default() }
    }

    pub fn named(key: &Key) -> Self {
        Self { names: [key.name().to_owned()].into(), ..Self::within(key.namespace()) }
    }

    /// The namespaces to search, where the empty one stands for everywhere.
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

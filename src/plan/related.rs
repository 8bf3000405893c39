//! Turns a customize hook's rules into queries.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::api::protocol::RelatedRule;
use crate::api::webhook::HookVersion;
use crate::object::selector::Selector;
use crate::object::{Key, Query, Resource};

/// One rule of a customize hook's reply, checked.
#[derive(Debug)]
pub struct RelatedQuery {
    pub resource: Arc<Resource>,
    pub query: Query,
    /// Narrows `query` to the namespaces with these labels.
    pub namespaces: Option<Selector>,
}

impl RelatedQuery {
    /// `version` is the customize hook's.
    pub fn new(rule: &RelatedRule, resource: Arc<Resource>, parent: &Key, version: HookVersion) -> Result<Self> {
        let names = rule.names.clone().unwrap_or_default();
        let mut namespace = rule.namespace.as_deref().unwrap_or_default();
        let selects_namespaces = rule.namespace_selector.is_some();
        ensure!(
            names.is_empty() || (rule.label_selector.is_none() && !selects_namespaces),
            "names cannot be combined with a selector"
        );
        ensure!(namespace.is_empty() || !selects_namespaces, "namespace cannot be combined with namespaceSelector");
        ensure!(resource.namespaced || !selects_namespaces, "{} have no namespace to select", resource.plural);
        if !resource.namespaced {
            namespace = "";
        } else if version == HookVersion::V1 && !parent.namespace().is_empty() {
            ensure!(
                !selects_namespaces && (namespace.is_empty() || namespace == parent.namespace()),
                "to look outside the parent's namespace, the customize hook needs version v2"
            );
            namespace = parent.namespace();
        }
        let selector = rule.label_selector.as_ref().map(Selector::for_labels).transpose()?.unwrap_or_default();
        Ok(Self {
            query: Query { names: names.into_iter().collect(), selector, ..Query::within(namespace) },
            namespaces: rule.namespace_selector.as_ref().map(Selector::for_labels).transpose()?,
            resource,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::fixtures::patched;

    #[test]
    fn rules_are_checked_and_confined() {
        use HookVersion::{V1, V2};
        // (rule, resource is namespaced, parent's namespace, version) and the namespace searched
        for (rule, namespaced, parent, version, expected) in [
            (json!({"names": ["a"]}), true, "ns", V1, Some("ns")),
            (json!({"names": ["a"]}), true, "ns", V2, Some("")),
            (json!({"names": ["a"]}), true, "", V1, Some("")),
            (json!({"namespace": "other"}), true, "ns", V2, Some("other")),
            (json!({"namespace": "other"}), false, "ns", V1, Some("")),
            (json!({"namespace": "", "names": [], "labelSelector": {}}), true, "ns", V1, Some("ns")),
            (json!({"namespace": "other"}), true, "ns", V1, None),
            (json!({"namespaceSelector": {}}), true, "ns", V1, None),
            (json!({"namespaceSelector": {}}), false, "", V2, None),
            (json!({"namespaceSelector": {}, "namespace": "a"}), true, "", V2, None),
            (json!({"labelSelector": {}, "names": ["a"]}), true, "", V2, None),
        ] {
            let parsed = serde_json::from_value(patched(json!({"apiVersion": "v1", "resource": "x"}), rule.clone()));
            let resource = Arc::new(Resource::new("v1", "X", "x", namespaced));
            let related = RelatedQuery::new(&parsed.unwrap(), resource, &Key::new(parent, "p"), version).ok();
            assert_eq!(related.as_ref().and_then(|it| it.query.scopes().next()), expected, "{rule} {version:?}");
        }
    }
}

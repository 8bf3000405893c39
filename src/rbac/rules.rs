//! The form of RBAC objects: rules, roles and bindings.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::api::annotations::Account;

pub const RBAC: &str = "rbac.authorization.k8s.io";

/// What a rule applies to: a resource, or one named object of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub group: String,
    pub resource: String,
    pub name: Option<String>,
}

impl Target {
    pub fn new(group: &str, resource: &str) -> Self {
        Self { group: group.into(), resource: resource.into(), name: None }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }
}

/// The verbs that are allowed on each target.
pub(super) type Rules = BTreeMap<Target, BTreeSet<&'static str>>;

/// A Role and a RoleBinding that grant `rules` to `account`, or their Cluster kinds if `namespace` is empty.
pub(super) fn role_and_binding(name: &str, namespace: &str, rules: &Rules, account: &Account) -> [Value; 2] {
    let (kind, metadata) = match namespace {
        "" => ("ClusterRole", json!({"name": name})),
        _ => ("Role", json!({"name": name, "namespace": namespace})),
    };
    let rules: Vec<_> = rules.iter().map(|(target, verbs)| rule(target, verbs)).collect();
    let role = json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata, "rules": rules});
    let binding = json!({
        "apiVersion": role["apiVersion"],
        "kind": format!("{kind}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name}],
    });
    [role, binding]
}

fn rule(target: &Target, verbs: &BTreeSet<&str>) -> Value {
    let mut rule = json!({"apiGroups": [target.group], "resources": [target.resource], "verbs": verbs});
    if let Some(name) = &target.name {
        rule["resourceNames"] = json!([name]);
    }
    rule
}

//! PolicyRules, and the roles and bindings that grant them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::api::annotations::Account;

pub const RBAC: &str = "rbac.authorization.k8s.io";

/// A resource, or one object of it.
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

/// The verbs on each target, by namespace. The empty one is the whole cluster.
#[derive(Default)]
pub struct PolicyRules(BTreeMap<String, BTreeMap<Target, BTreeSet<&'static str>>>);

impl PolicyRules {
    pub fn grant(&mut self, namespaces: &[&str], target: Target, verbs: &[&'static str]) {
        for namespace in namespaces {
            self.0.entry((*namespace).to_owned()).or_default().entry(target.clone()).or_default().extend(verbs);
        }
    }

    /// A role and its binding per namespace. `purpose` keeps them apart from the account's others.
    pub fn objects(&self, account: &Account, purpose: &str) -> Vec<Value> {
        let name = format!("boathook:{account}{purpose}");
        let pair = |(namespace, verbs): (&String, &BTreeMap<Target, BTreeSet<&str>>)| {
            let (kind, metadata) = match &**namespace {
                "" => ("ClusterRole", json!({"name": name})),
                _ => ("Role", json!({"name": name, "namespace": namespace})),
            };
            let rules: Vec<_> = verbs.iter().map(|(target, verbs)| rule(target, verbs)).collect();
            let role = json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata, "rules": rules});
            let binding = json!({
                "apiVersion": role["apiVersion"],
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name}],
            });
            [role, binding]
        };
        self.0.iter().flat_map(pair).collect()
    }
}

fn rule(target: &Target, verbs: &BTreeSet<&str>) -> Value {
    let mut rule = json!({"apiGroups": [target.group], "resources": [target.resource], "verbs": verbs});
    if let Some(name) = &target.name {
        rule["resourceNames"] = json!([name]);
    }
    rule
}

//! The permissions that the process and each controller need, derived from the requests that Boathook makes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::rules::{RBAC, Rules, Target, role_and_binding};
use crate::api::annotations::Account;
use crate::api::controller::{ControllerKind, Method};
use crate::api::script::ScriptReference;
use crate::api::webhook::Connection;
use crate::api::{GROUP, ledger, revision};
use crate::object::{ClusterName, Namespaces, Resource};
use crate::plan::spec::{ChildKind, ResolvedSpec};

const READ: &[&str] = &["get", "list", "watch"];

/// What the permissions depend on, beyond a controller's spec.
#[derive(Default)]
pub struct RbacOptions {
    pub namespaces: Namespaces,
    pub is_server_side: bool,
    /// The resources that customize hooks ask for.
    pub related: Vec<Resource>,
    /// The roles that children may bind.
    pub bind: Vec<Target>,
    /// Whether a child may be a role with permissions that Boathook does not hold itself.
    pub escalate: bool,
    /// Whether hooks annotate children with `boathook/depends-on`.
    pub orders: bool,
    /// Whether hooks annotate children with `boathook/deletion-policy`.
    pub keeps: bool,
    /// Whether hooks annotate children with `boathook/run-once`.
    pub runs_once: bool,
    /// Whether hooks put any `boathook/` annotation on children.
    pub annotates: bool,
    /// The clusters that hooks put children in. Without any, each Secret may be a kubeconfig.
    pub clusters: Vec<ClusterName>,
}

fn target(resource: &Resource, suffix: &str) -> Target {
    Target::new(resource.group(), &format!("{}{suffix}", resource.plural))
}

/// The permissions of one account, by namespace. Those under the empty namespace hold in the whole cluster.
#[derive(Default)]
pub struct PolicyRules(BTreeMap<String, Rules>);

impl PolicyRules {
    pub fn grant(&mut self, namespaces: &[&str], target: Target, verbs: &[&'static str]) {
        for namespace in namespaces {
            self.0.entry((*namespace).to_owned()).or_default().entry(target.clone()).or_default().extend(verbs);
        }
    }

    /// A role and its binding for each namespace. `purpose` ends their names, to tell them from the account's other roles.
    pub fn objects(&self, account: &Account, purpose: &str) -> Vec<Value> {
        let name = format!("boathook:{account}{purpose}");
        self.0.iter().flat_map(|(namespace, rules)| role_and_binding(&name, namespace, rules, account)).collect()
    }

    /// The permissions that the process needs without any controller. Its Leases are in `namespace`.
    pub fn of_process(namespace: &str, is_sharded: bool) -> Self {
        let mut rules = Self::default();
        for resource in ControllerKind::ALL.map(ControllerKind::resource) {
            rules.grant(&[""], target(&resource, ""), &["list", "watch"]);
            rules.grant(&[""], target(&resource, "/status"), &["update"]);
        }
        rules.grant_events(&["default"]);
        let verbs: &[_] =
            if is_sharded { &["get", "list", "create", "patch", "delete"] } else { &["get", "create", "update"] };
        rules.grant(&[namespace], Target::new("coordination.k8s.io", "leases"), verbs);
        rules
    }

    pub fn grant_impersonation(&mut self, account: &Account) {
        self.grant(&[&account.namespace], Target::new("", "serviceaccounts").named(&account.name), &["impersonate"]);
    }

    /// Allows reading the Secrets and ConfigMaps that a hook's connection names.
    pub fn grant_credentials(&mut self, connection: &Connection) {
        for (plural, source) in connection.sources() {
            self.grant(&[&source.namespace], Target::new("", plural).named(&source.name), READ);
        }
    }

    /// Allows reading and watching the ConfigMap that has a script.
    pub fn grant_script(&mut self, script: &ScriptReference) {
        self.grant(&[&script.namespace], Target::new("", "configmaps").named(&script.name), READ);
    }

    /// Allows comparing the parents' CRD with `parentResource.schema`. With `writes`, also creating and updating it.
    pub fn grant_definition(&mut self, parents: &Resource, writes: bool) {
        let any = || target(&Resource::definitions(), "");
        let own = || any().named(&format!("{}.{}", parents.plural, parents.group()));
        self.grant(&[""], own(), &["get"]);
        if writes {
            // RBAC cannot limit `create` to a name.
            self.grant(&[""], any(), &["create"]);
            self.grant(&[""], own(), &["update"]);
            // A change is checked against the parents in every namespace.
            self.grant(&[""], target(parents, ""), &["list"]);
        }
    }

    /// Allows the requests of a controller's syncs. `customizes` is whether the controller has a customize hook.
    pub fn grant_controller(&mut self, spec: &ResolvedSpec, customizes: bool, options: &RbacOptions) {
        let scopes = |resource: &Resource| options.namespaces.scopes(resource.namespaced);
        for resource in spec.parents.iter().map(|kind| &*kind.resource) {
            let scopes = scopes(resource);
            self.grant(&scopes, target(resource, ""), READ);
            self.grant(&scopes, target(resource, "/status"), &["update"]);
            if spec.has_finalize_hook
                || !spec.is_composite()
                || options.orders
                || options.runs_once
                || spec.reaches_outside()
            {
                self.grant(&scopes, target(resource, ""), &["update"]);
            }
            // Setting `blockOwnerDeletion` needs this. Admission checks it in the parent's namespace.
            if !spec.children.is_empty() {
                self.grant(&scopes, target(resource, "/finalizers"), &["update"]);
            }
            self.grant_events(if resource.namespaced { &scopes } else { &["default"] });
        }
        for kind in &spec.children {
            self.grant_child(spec, kind, &scopes(&kind.resource), options);
        }
        // A claim's class tells whether what depends on the claim has to wait for it.
        if options.orders && spec.child_kind(("", "PersistentVolumeClaim")).is_some() {
            self.grant(&[""], Target::new("storage.k8s.io", "storageclasses"), READ);
        }
        if spec.reaches_other_clusters() {
            self.grant_kubeconfigs(options);
        }
        if spec.rolls() {
            let namespaces = spec.revision_namespaces(&options.namespaces);
            self.grant_revisions(&namespaces.scopes(true));
        }
        if customizes {
            for resource in &options.related {
                self.grant(&scopes(resource), target(resource, ""), READ);
            }
        }
    }

    fn grant_kubeconfigs(&mut self, options: &RbacOptions) {
        let secrets = || target(&Resource::secrets(), "");
        let scopes = options.namespaces.scopes(true);
        if options.clusters.is_empty() {
            self.grant(&scopes, secrets(), READ);
        }
        for secret in options.clusters.iter().map(|cluster| cluster.secret("")) {
            let own_scope = [secret.namespace()];
            self.grant(
                if secret.namespace().is_empty() { &scopes } else { &own_scope },
                secrets().named(secret.name()),
                READ,
            );
        }
    }

    /// Allows what a controller does in another cluster, for the account of that cluster's kubeconfig.
    pub fn grant_remote_children(&mut self, spec: &ResolvedSpec, options: &RbacOptions) {
        for kind in &spec.remote_rules {
            let scopes = options.namespaces.scopes(kind.resource.namespaced);
            self.grant_child(spec, kind, &scopes, options);
            // `boathook approve` and `boathook adopt` patch a remote child as this account.
            self.grant(&scopes, target(&kind.resource, ""), &["patch"]);
        }
        if options.orders && spec.remote_rules.iter().any(|kind| kind.is_for("", "persistentvolumeclaims")) {
            self.grant(&[""], Target::new("storage.k8s.io", "storageclasses"), READ);
        }
    }

    /// Allows writing ledgers, orphan markers, and the records of the deletion guard and of rollouts. The process
    /// writes these as itself, whatever account the controller is confined to.
    pub fn grant_ledgers(&mut self, spec: &ResolvedSpec, options: &RbacOptions) {
        if options.keeps || spec.reaches_outside() || spec.guards_deletions() || spec.hook_rollout.is_some() {
            self.grant_revisions(&[ledger::NAMESPACE]);
        }
        // For the orphan marker beside each parent. Its owner reference is updated to follow the parent's apiVersion.
        if spec.reaches_outside() {
            self.grant(
                &options.namespaces.scopes(true),
                Target::new(GROUP, revision::PLURAL),
                &["get", "create", "update", "delete"],
            );
        }
    }

    fn grant_child(&mut self, spec: &ResolvedSpec, kind: &ChildKind, scopes: &[&str], options: &RbacOptions) {
        let mut verbs = [READ, &["create", "delete"]].concat();
        // Adopting is an update, and so is the dry run that tells whether to recreate.
        let updates_metadata = kind.adopts_existing
            || kind.any_namespace
            || kind.any_cluster
            || options.annotates
            || spec.guards_deletions();
        if spec.is_composite() || updates_metadata || (kind.method != Method::OnDelete && !options.is_server_side) {
            verbs.push("update");
        }
        if options.is_server_side {
            verbs.push("patch");
        }
        match kind.resource.group_kind() {
            (RBAC, "Role" | "ClusterRole") if options.escalate => verbs.push("escalate"),
            (RBAC, "RoleBinding" | "ClusterRoleBinding") => {
                for role in &options.bind {
                    self.grant(scopes, role.clone(), &["bind"]);
                }
            }
            _ => {}
        }
        self.grant(scopes, target(&kind.resource, ""), &verbs);
    }

    fn grant_revisions(&mut self, namespaces: &[&str]) {
        self.grant(namespaces, Target::new(GROUP, revision::PLURAL), &[READ, &["create", "update", "delete"]].concat());
    }

    fn grant_events(&mut self, namespaces: &[&str]) {
        self.grant(namespaces, Target::new("", "events"), &["create", "patch"]);
    }
}

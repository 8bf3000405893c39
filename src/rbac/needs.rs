//! Which requests Boathook makes, as RBAC sees them.

use super::rules::{PolicyRules, RBAC, Target};
use crate::api::annotations::Account;
use crate::api::controller::{ControllerKind, Method};
use crate::api::webhook::Connection;
use crate::api::{GROUP, ledger, revision};
use crate::object::{Namespaces, Resource};
use crate::plan::spec::{ChildKind, ResolvedSpec};

const READ: &[&str] = &["get", "list", "watch"];

/// What a controller's spec does not tell.
#[derive(Default)]
pub struct RbacOptions {
    pub namespaces: Namespaces,
    pub is_server_side: bool,
    /// What customize hooks ask for.
    pub related: Vec<Resource>,
    /// The roles that children may bind.
    pub bind: Vec<Target>,
    pub escalate: bool,
    /// Whether hooks annotate children with `boathook/depends-on`, and with `boathook/deletion-policy`.
    pub orders: bool,
    pub keeps: bool,
}

fn target(resource: &Resource, suffix: &str) -> Target {
    Target::new(resource.group(), &format!("{}{suffix}", resource.plural))
}

impl PolicyRules {
    /// What the process needs with no controller at all. Its Leases are in `namespace`.
    pub fn of_process(namespace: &str, is_sharded: bool) -> Self {
        let mut rights = Self::default();
        for resource in ControllerKind::ALL.map(ControllerKind::resource) {
            rights.grant(&[""], target(&resource, ""), &["list", "watch"]);
            rights.grant(&[""], target(&resource, "/status"), &["update"]);
        }
        rights.grant_events(&["default"]);
        let verbs: &[_] =
            if is_sharded { &["get", "list", "create", "patch", "delete"] } else { &["get", "create", "update"] };
        rights.grant(&[namespace], Target::new("coordination.k8s.io", "leases"), verbs);
        rights
    }

    pub fn grant_impersonation(&mut self, account: &Account) {
        self.grant(&[&account.namespace], Target::new("", "serviceaccounts").named(&account.name), &["impersonate"]);
    }

    pub fn grant_credentials(&mut self, connection: &Connection) {
        for (plural, source) in connection.sources() {
            self.grant(&[&source.namespace], Target::new("", plural).named(&source.name), READ);
        }
    }

    pub fn grant_controller(&mut self, policy: &ResolvedSpec, customizes: bool, rbac_options: &RbacOptions) {
        let scopes = |resource: &Resource| rbac_options.namespaces.scopes(resource.namespaced);
        for resource in policy.parents.iter().map(|kind| &*kind.resource) {
            let scopes = scopes(resource);
            self.grant(&scopes, target(resource, ""), READ);
            self.grant(&scopes, target(resource, "/status"), &["update"]);
            if policy.has_finalize_hook || !policy.is_composite() || rbac_options.orders || policy.reaches_outside() {
                self.grant(&scopes, target(resource, ""), &["update"]);
            }
            // For `blockOwnerDeletion`. Admission asks in the namespace of the parent.
            if !policy.children.is_empty() {
                self.grant(&scopes, target(resource, "/finalizers"), &["update"]);
            }
            self.grant_events(if resource.namespaced { &scopes } else { &["default"] });
        }
        for kind in &policy.children {
            self.grant_child(policy, kind, &scopes(&kind.resource), rbac_options);
        }
        if policy.rolls() {
            let namespaces = policy.revision_namespaces(&rbac_options.namespaces);
            self.grant_revisions(&namespaces.scopes(true));
        }
        for resource in rbac_options.related.iter().filter(|_| customizes) {
            self.grant(&scopes(resource), target(resource, ""), READ);
        }
    }

    /// These are for the process itself, whatever account the controller is confined to.
    pub fn grant_ledgers(&mut self, policy: &ResolvedSpec, rbac_options: &RbacOptions) {
        if rbac_options.keeps || policy.reaches_outside() {
            self.grant_revisions(&[ledger::NAMESPACE]);
        }
        // For the orphan marker beside each parent. Its owner reference is updated to follow the parent's apiVersion.
        if policy.reaches_outside() {
            self.grant(
                &rbac_options.namespaces.scopes(true),
                Target::new(GROUP, revision::PLURAL),
                &["get", "create", "update", "delete"],
            );
        }
    }

    fn grant_child(&mut self, policy: &ResolvedSpec, kind: &ChildKind, scopes: &[&str], rbac_options: &RbacOptions) {
        let mut verbs = [READ, &["create", "delete"]].concat();
        // Adopting is an update, and so is the dry run that tells whether to recreate.
        let is_marked = kind.adopts_existing || kind.any_namespace || rbac_options.orders || rbac_options.keeps;
        if policy.is_composite() || is_marked || (kind.method != Method::OnDelete && !rbac_options.is_server_side) {
            verbs.push("update");
        }
        verbs.extend(rbac_options.is_server_side.then_some("patch"));
        match kind.resource.group_kind() {
            (RBAC, "Role" | "ClusterRole") if rbac_options.escalate => verbs.push("escalate"),
            (RBAC, "RoleBinding" | "ClusterRoleBinding") => {
                rbac_options.bind.iter().for_each(|role| self.grant(scopes, role.clone(), &["bind"]));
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

//! Learns from the running controller's `NameConflict` Events which objects a hook names. A hook is mostly a Service in
//! the cluster, which the user's machine cannot reach.
//!
//! Anyone in the namespace can forge an Event. That gains nothing: the controller takes over only what the hook names.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};

use super::ownership::Adopter;
use crate::cluster::{Api, Scope};
use crate::files::text;
use crate::object::{Key, ObjectRef, Resource};
use crate::plan::output::WarningReason;
use crate::plan::spec::ResolvedSpec;

/// The objects that hold the names of children, by the UID of each parent.
pub async fn name_conflicts(
    api: &Api,
    spec: &ResolvedSpec,
    adopters: &[Adopter<'_>],
) -> Result<HashMap<String, Vec<ObjectRef>>> {
    let parents: HashMap<_, _> = adopters.iter().map(|adopter| (adopter.parent.uid(), adopter.parent.key())).collect();
    // The Events about a cluster-scoped object are in `default`.
    let namespaces = parents.values().map(|key| if key.namespace().is_empty() { "default" } else { key.namespace() });
    let resource = Resource::events();
    let mut conflicts = HashMap::<_, Vec<_>>::new();
    for namespace in BTreeSet::from_iter(namespaces) {
        let field_selector = format!("reason={}", WarningReason::NameConflict.as_str());
        let scope = Scope { field_selector, ..Scope::within(namespace) };
        for event in api.list_where(&resource, &scope, |_| true).await.context("cannot list Events")? {
            let event = event.tree()?;
            let parent_uid = text(&event["involvedObject"]["uid"]);
            if let Some(parent) = parents.get(parent_uid) {
                conflicts.entry(parent_uid.to_owned()).or_default().extend(holder(
                    spec,
                    parent,
                    text(&event["message"]),
                ));
            }
        }
    }
    Ok(conflicts)
}

/// The object in a message of the form `KIND KEY exists and …`, if it could be a child of `parent`.
fn holder(spec: &ResolvedSpec, parent: &Key, message: &str) -> Option<ObjectRef> {
    let (kind, key) = message.split_once(" exists and ")?.0.split_once(' ')?;
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    let key = Key::new(namespace, name);
    let kind = spec.children.iter().find(|child| child.resource.kind == kind)?;
    Some(kind.child_named(&key)).filter(|child| child.resource.is_remote() || kind.reaches(parent, &child.key))
}

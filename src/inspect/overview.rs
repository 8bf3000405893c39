//! The inspector's JSON about running controllers and their parents. It all comes from the caches.

use std::sync::Arc;

use futures::FutureExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cache_source::CacheSource;
use super::tree::{self, Node, Presence};
use crate::controller::Controller;
use crate::manager::{Manager, Supervisor};
use crate::object::Key;

const PARENTS_PER_PAGE: usize = 100;
const MOST_NODES_SHOWN: usize = 200;

/// What the page has selected.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ParentName {
    /// `KIND/NAME`.
    pub controller: String,
    pub kind: String,
    pub key: String,
}

pub fn controllers(manager: &Manager) -> Value {
    let describe = |supervisor: Arc<Supervisor>| {
        let report = supervisor.report().unwrap_or_default();
        json!({
            "id": supervisor.origin.kind.qualified_name(supervisor.origin.name()),
            "reason": if report.reason.is_empty() { "Starting" } else { &report.reason },
            "message": report.message,
            "parents": supervisor.running().map_or(0, |controller| controller.parents().count()),
            "failing": report.failing,
        })
    };
    manager.supervisors().into_iter().map(describe).collect()
}

fn running(manager: &Manager, name: &str) -> Option<Arc<Controller>> {
    manager.supervisors().iter().find(|supervisor| supervisor.origin.is_called(name))?.running()
}

/// One page of a controller's parents, with the failing ones first.
pub fn parents(manager: &Manager, controller: &str, search: &str, page: usize) -> Value {
    let Some(controller) = running(manager, controller) else { return json!({"total": 0, "pages": 0, "items": []}) };
    let mut found =
        Vec::from_iter(controller.parents().map(|(id, _)| id).filter(|id| id.key.as_str().contains(search)));
    let failing = controller.states.failing_ids();
    found.sort_by_cached_key(|id| !failing.contains(id));
    let items = found.chunks(PARENTS_PER_PAGE).nth(page).into_iter().flatten().map(|id| {
        let kind = &controller.spec.parents[id.kind].resource.kind;
        json!({"kind": kind, "key": id.key.as_str(), "isFailing": failing.contains(id)})
    });
    json!({"total": found.len(), "pages": found.len().div_ceil(PARENTS_PER_PAGE), "items": Vec::from_iter(items)})
}

/// The parent with its descendants, or null if it is gone.
pub fn parent_tree(manager: &Manager, name: &ParentName) -> Value {
    let build = || {
        let controller = running(manager, &name.controller)?;
        let cache = controller.targets.workload.parents.iter().find(|cache| cache.resource.kind == name.kind)?;
        let parent = cache.get(&Key::new("", &name.key)).ok()??;
        // A source that only reads caches never waits.
        tree::build(CacheSource::new(manager), &cache.resource, &parent, MOST_NODES_SHOWN).now_or_never()?.ok()
    };
    build().as_ref().map_or(Value::Null, member)
}

fn member(node: &Node) -> Value {
    let state = match node.presence {
        Presence::NotCreated => "Waiting",
        Presence::Terminating => "Terminating",
        Presence::Exists if node.ready => "Ready",
        Presence::Exists => "NotReady",
    };
    let mut notes = Vec::new();
    if !node.message.is_empty() {
        notes.push(node.message.clone());
    }
    if node.is_kept {
        notes.push("kept when its parent goes".to_owned());
    }
    if let Some(wait) = &node.wait {
        notes.push(format!("{}waits for {}", if wait.is_deletion { "its removal " } else { "" }, wait.blocker));
    }
    json!({
        "kind": node.kind,
        "key": node.key().as_str(),
        "state": state,
        "notes": notes,
        "problems": node.blockers,
        "children": Vec::from_iter(node.children.iter().map(member)),
        "more": node.omitted_children,
    })
}

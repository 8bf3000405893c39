//! The inspector's JSON about running controllers and their parents. It all comes from the caches.

use std::sync::Arc;

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cache_source::CacheSource;
use super::dev_state::{DevState, HookState};
use super::tree::{self, Node, PAUSED, Presence};
use crate::api::status::Readiness;
use crate::controller::Controller;
use crate::manager::{Manager, Supervisor};
use crate::object::{Key, ParentId, group_of};

const PARENTS_PER_PAGE: usize = 100;
const MOST_NODES_SHOWN: usize = 200;
const FAKE_READY_HINT: &str = "The sandbox has no nodes, so Pods and volume claims stay Pending. Start `boathook dev` with --fake-ready to move on.";

/// What the page has selected.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ParentName {
    /// `KIND/NAME`.
    pub controller: String,
    pub kind: String,
    pub key: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ParentFilter {
    /// A part of `KIND NAMESPACE/NAME`, in any case.
    search: String,
    /// Only parents that are not `State::Ready`.
    troubled: bool,
    page: usize,
}

/// How an object is doing. Parents are listed in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum State {
    Failing,
    NotReady,
    Paused,
    Terminating,
    /// A child whose deletion waits for approval.
    Held,
    /// A child that does not exist yet.
    Waiting,
    Ready,
}

pub fn controllers(manager: &Manager, dev: &DevState) -> Value {
    let describe = |supervisor: Arc<Supervisor>| {
        let report = supervisor.report().unwrap_or_default();
        let parents = supervisor.running().map(|controller| parent_states(&controller));
        let count = |wanted| parents.iter().flatten().filter(|(state, _)| *state == wanted).count();
        let reason = match &parents {
            // `dev` knows this at once, and the controller only once an outage has lasted.
            Some(_) if matches!(dev.hook, HookState::Down(_)) => Readiness::HookDown.reason(),
            _ if report.reason.is_empty() => "Starting".into(),
            _ => report.reason,
        };
        let progress = supervisor.running().and_then(|controller| Some(controller.rollout.as_ref()?.progress()));
        let rollout =
            progress.map(|it| json!({"phase": it.status.phase, "version": it.status.version, "message": it.message}));
        json!({
            "rollout": rollout,
            "id": supervisor.origin.kind.qualified_name(supervisor.origin.name()),
            "reason": reason,
            "message": report.message,
            "parents": parents.as_ref().map(Vec::len),
            "failing": count(State::Failing),
            "notReady": count(State::NotReady),
            "paused": count(State::Paused),
            "heldDeletions": report.held_deletions.unwrap_or_default(),
        })
    };
    manager.supervisors().into_iter().map(describe).collect()
}

fn parent_states(controller: &Controller) -> Vec<(State, ParentId)> {
    let failing = controller.states.failing_ids();
    let ready_parents = controller.settings.ready_parents.read().clone();
    let states = controller.parents().map(|(id, parent)| {
        let state = if controller.spec.is_paused(&parent) {
            State::Paused
        } else if failing.contains(&id) {
            State::Failing
        } else if controller.states.has_held_deletions(&id)
            || ready_parents.not_ready_reason(&controller.spec.parents[id.kind].resource, &parent, None).is_some()
        {
            State::NotReady
        } else {
            State::Ready
        };
        (state, id)
    });
    states.collect()
}

/// The error says why nothing is known of the controller's parents.
fn running(manager: &Manager, name: &str) -> Result<Arc<Controller>, String> {
    let supervisor = manager.supervisors().into_iter().find(|supervisor| supervisor.origin.is_called(name));
    let supervisor = supervisor.ok_or("There is no such controller.")?;
    supervisor.running().ok_or_else(|| match supervisor.report() {
        Some(report) => format!("The controller does not run ({}): {}", report.reason, report.message),
        None => "The controller is starting.".into(),
    })
}

/// One page of a controller's parents, with those first that need attention. A page past the end is the last one.
pub fn parents(manager: &Manager, controller: &str, filter: &ParentFilter) -> Value {
    let controller = match running(manager, controller) {
        Ok(controller) => controller,
        Err(cause) => return cause.into(),
    };
    let kind_of = |id: &ParentId| &controller.spec.parents[id.kind].resource.kind;
    let search = filter.search.trim().to_lowercase();
    let mut found = parent_states(&controller);
    found.retain(|(state, id)| {
        (!filter.troubled || *state != State::Ready)
            && (search.is_empty() || format!("{} {}", kind_of(id), id.key).to_lowercase().contains(&search))
    });
    found.sort_by_key(|(state, _)| *state);
    let pages = found.len().div_ceil(PARENTS_PER_PAGE);
    let page = filter.page.min(pages.saturating_sub(1));
    let items = found.chunks(PARENTS_PER_PAGE).nth(page).into_iter().flatten();
    let rollout = controller.rollout.as_ref().map(|tracker| tracker.snapshot());
    let version_of = |id: &ParentId| {
        let parent = controller.reader(id).cached_parent().ok()??;
        Some(rollout.as_ref()?.placement().version_of(parent.uid()))
    };
    let items = items.map(
        |(state, id)| json!({"kind": kind_of(id), "key": id.key.as_str(), "state": state, "version": version_of(id)}),
    );
    json!({"total": found.len(), "page": page, "pages": pages, "items": Vec::from_iter(items)})
}

/// The parent with its descendants, or a string that says why there is none.
pub fn parent_tree(manager: &Manager, dev: &DevState, name: &ParentName) -> Value {
    const GONE: &str = "This parent is gone.";
    let build = || {
        let controller = running(manager, &name.controller)?;
        let caches = &controller.targets.workload.parents;
        let kind = caches.iter().position(|cache| cache.resource.kind == name.kind).ok_or(GONE)?;
        let parent = caches[kind].get(&Key::new("", &name.key)).map_err(|error| error.to_string())?.ok_or(GONE)?;
        if !controller.triggers.is_parent(kind, &parent) {
            return Err("The controller does not select this object, or another replica syncs it.".to_owned());
        }
        // A source that only reads caches never waits.
        let root = tree::build(CacheSource::new(manager), &caches[kind].resource, &parent, MOST_NODES_SHOWN);
        root.now_or_never().ok_or(GONE)?.map_err(|error| format!("{error:#}"))
    };
    match build() {
        Ok(root) => {
            let hint = (dev.pods_stay_pending && waits_for_a_node(&root)).then_some(FAKE_READY_HINT);
            json!({"root": member(&root), "hint": hint})
        }
        Err(cause) => cause.into(),
    }
}

/// Whether the tree has an object that only a kubelet or a volume could make ready.
fn waits_for_a_node(node: &Node) -> bool {
    let group_kind = (group_of(&node.api_version), &*node.kind);
    let needs_one = matches!(group_kind, ("apps" | "batch", _) | ("", "Pod" | "PersistentVolumeClaim"));
    (needs_one && !node.ready) || node.children.iter().any(waits_for_a_node)
}

fn member(node: &Node) -> Value {
    let problems = Vec::from_iter(node.blockers.iter().filter(|blocker| *blocker != PAUSED));
    let is_paused = node.blockers.iter().any(|blocker| blocker == PAUSED);
    let state = match node.presence {
        Presence::NotCreated => State::Waiting,
        Presence::Terminating => State::Terminating,
        Presence::Exists if is_paused => State::Paused,
        Presence::Exists if !problems.is_empty() => State::Failing,
        Presence::Exists if node.hold.is_some() => State::Held,
        Presence::Exists if node.ready => State::Ready,
        Presence::Exists => State::NotReady,
    };
    let mut notes = Vec::new();
    if !node.message.is_empty() {
        notes.push(node.message.clone());
    }
    notes.extend(node.hook_versions.iter().map(|it| format!("hooks at version {}", it.version)));
    notes.extend(node.hold.iter().chain(&node.notes).cloned());
    if node.is_kept {
        notes.push("kept when its parent goes".to_owned());
    }
    if let Some(wait) = &node.wait {
        notes.push(format!("{}waits for {}", if wait.is_deletion { "its removal " } else { "" }, wait.blocker));
    }
    json!({
        "kind": node.kind,
        "key": node.qualified_name(),
        "state": state,
        "notes": notes,
        "problems": problems,
        "warnings": Vec::from_iter(node.warnings.iter().map(|it| format!("{}: {}", it.reason, it.message))),
        "children": Vec::from_iter(node.all_children().map(member)),
        "more": node.omitted_children,
    })
}

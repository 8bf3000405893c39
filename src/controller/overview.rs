//! What the inspector shows of running controllers. It all comes from the caches.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Manager;
use super::instance::Controller;
use super::queue::ParentId;
use super::reporter::report;
use crate::object::{Key, Object, Resource};
use crate::plan::ChildKind;
use crate::plan::ledger::Ledger;
use crate::plan::order::Wait;

const PARENTS_PER_PAGE: usize = 100;
const MOST_CHILDREN_SHOWN: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ParentName {
    /// `KIND/NAME`.
    pub controller: String,
    pub kind: String,
    pub key: String,
}

impl Manager {
    pub fn describe_controllers(&self) -> Value {
        let describe = |supervisor: Arc<super::supervisor::Supervisor>| {
            let state = supervisor.state.lock().clone();
            let report = report(&state).unwrap_or_default();
            json!({
                "id": format!("{}/{}", supervisor.origin.kind.name(), supervisor.origin.name()),
                "reason": if report.reason.is_empty() { "Starting" } else { &report.reason },
                "message": report.message,
                "parents": supervisor.running().map_or(0, |controller| controller.count_parents()),
                "failing": report.failing,
            })
        };
        self.supervisors().into_iter().map(describe).collect()
    }

    fn running(&self, name: &str) -> Option<Arc<Controller>> {
        self.supervisors().iter().find(|supervisor| supervisor.origin.is_called(name))?.running()
    }

    /// One page, with the failing ones first.
    pub fn describe_parents(&self, controller: &str, search: &str, page: usize) -> Value {
        let Some(controller) = self.running(controller) else { return json!({"total": 0, "pages": 0, "items": []}) };
        let found = controller.all_parents().filter(|(_, parent)| parent.key().as_str().contains(search));
        let mut found: Vec<_> = found.map(|(kind, parent)| ParentId { kind, key: parent.key().clone() }).collect();
        let problems = controller.problems.lock();
        found.sort_by_cached_key(|id| !problems.contains_key(id));
        let items = found.chunks(PARENTS_PER_PAGE).nth(page).into_iter().flatten().map(|id| {
            let kind = &controller.parents[id.kind].resource.kind;
            json!({"kind": kind, "key": id.key.as_str(), "isFailing": problems.contains_key(id)})
        });
        json!({"total": found.len(), "pages": found.len().div_ceil(PARENTS_PER_PAGE), "items": Vec::from_iter(items)})
    }

    /// The parent with its descendants, or null if it is gone.
    pub fn describe_family(&self, name: &ParentName) -> Value {
        let find = || {
            let controller = self.running(&name.controller)?;
            let store = controller.parents.iter().find(|store| store.resource.kind == name.kind)?;
            Some((store.resource.clone(), store.get(&Key::new("", &name.key)).ok()??))
        };
        let controllers: Vec<_> = self.supervisors().iter().filter_map(|supervisor| supervisor.running()).collect();
        let mut walk = Walk { controllers, visited: HashSet::new() };
        let Some((resource, parent)) = find() else { return Value::Null };
        let lack = self.settings.ready_parents.read().judge(&resource, &parent, None);
        walk.node(&resource, &parent, lack)
    }
}

struct Walk {
    controllers: Vec<Arc<Controller>>,
    /// UIDs, since owner references can form a circle.
    visited: HashSet<String>,
}

impl Walk {
    /// `lack` says why the object is not ready.
    fn node(&mut self, resource: &Resource, object: &Object, lack: Option<String>) -> Value {
        self.visited.insert(object.uid().to_owned());
        let (mut children, mut problems, mut more) = (Vec::new(), Vec::new(), 0);
        for controller in self.controllers.clone() {
            let Some((id, parent)) = controller.as_parent(resource, object.key()) else { continue };
            problems.extend(controller.problems.lock().get(&id).map(|problem| problem.message.clone()));
            let waits = controller.waits.lock().get(&id).cloned().unwrap_or_default();
            let mut waits: BTreeMap<_, _> = waits.into_iter().map(|wait| (wait.child.clone(), wait)).collect();
            let note = |wait: &Wait| {
                format!("{}waits for {}", if wait.is_deletion { "its removal " } else { "" }, wait.blocker)
            };
            for (kind, child) in controller.cached_children(&id, parent) {
                let wait = waits.remove(&format!("{} {}", kind.resource.kind, child.key()));
                if self.visited.len() > MOST_CHILDREN_SHOWN {
                    more += 1;
                } else if !self.visited.contains(child.uid()) {
                    let lack = controller.settings.ready_parents.read().judge_child(kind, &child);
                    let mut node = self.node(&kind.resource, &child, lack);
                    node["notes"]
                        .as_array_mut()
                        .into_iter()
                        .for_each(|it| it.extend(wait.iter().map(|it| note(it).into())));
                    children.push(node);
                }
            }
            // These do not exist yet.
            more += waits.len().saturating_sub(MOST_CHILDREN_SHOWN);
            children.extend(waits.values().filter(|wait| !wait.is_deletion).take(MOST_CHILDREN_SHOWN).map(|wait| {
                let (kind, key) = wait.child.split_once(' ').unwrap_or_default();
                json!({"kind": kind, "key": key, "state": "Waiting", "notes": [note(wait)], "problems": [], "children": [], "more": 0})
            }));
        }
        let state = match lack {
            _ if object.is_terminating() => "Terminating",
            Some(_) => "NotReady",
            None => "Ready",
        };
        let kept = object.is_kept().then(|| "kept when its parent goes".to_owned());
        json!({
            "kind": resource.kind,
            "key": object.key().as_str(),
            "state": state,
            "notes": Vec::from_iter(lack.into_iter().chain(kept)),
            "problems": problems,
            "children": children,
            "more": more,
        })
    }
}

impl Controller {
    fn as_parent(&self, resource: &Resource, key: &Key) -> Option<(ParentId, Arc<Object>)> {
        let kind = self.parents.iter().position(|store| store.resource.group_kind() == resource.group_kind())?;
        let parent = self.parents[kind].get(key).ok()?.filter(|parent| self.triggers.is_parent(kind, parent))?;
        Some((ParentId { kind, key: key.clone() }, parent))
    }

    fn cached_children(&self, id: &ParentId, parent: Arc<Object>) -> Vec<(&ChildKind, Arc<Object>)> {
        let family = self.policy().family(id.kind, parent);
        let ledger = self.stored_ledger(id).ok().flatten().and_then(|stored| Ledger::read(stored).ok());
        let (owned, mut children) = (self.owned_children(&family).unwrap_or_default(), Vec::new());
        for ((kind, store), owned) in self.policy().children.iter().zip(&self.children).zip(owned) {
            children.extend(owned.into_values().map(|child| (kind, child)));
            for ledger in ledger.iter().filter(|ledger| ledger.is_of(&family.parent)) {
                let named = ledger.places().filter_map(|place| store.get(&place.key()).ok()?);
                children.extend(named.filter(|child| ledger.proves(&kind.resource, child)).map(|child| (kind, child)));
            }
        }
        children
    }
}

//! What the inspector shows of running controllers. It all comes from the caches.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Manager;
use super::instance::Controller;
use super::queue::ParentId;
use super::reporter::report;
use crate::object::{Key, Object, Resource};
use crate::plan::claims::Claim;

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
        find().map_or(Value::Null, |(resource, parent)| node(&controllers, &resource, &parent, &mut HashSet::new()))
    }
}

/// `visited` has UIDs, since owner references can form a circle.
fn node(controllers: &[Arc<Controller>], resource: &Resource, object: &Object, visited: &mut HashSet<String>) -> Value {
    visited.insert(object.uid().to_owned());
    let (mut children, mut problems, mut more) = (Vec::new(), Vec::new(), 0);
    for controller in controllers {
        let Some((id, parent)) = controller.as_parent(resource, object.key()) else { continue };
        problems.extend(controller.problems.lock().get(&id).map(|problem| problem.message.clone()));
        for (kind, child) in controller.cached_children(&id, parent) {
            if visited.len() > MOST_CHILDREN_SHOWN {
                more += 1;
            } else if !visited.contains(child.uid()) {
                children.push(node(controllers, &controller.children[kind].resource, &child, visited));
            }
        }
    }
    json!({
        "kind": resource.kind,
        "key": object.key().as_str(),
        "state": if object.is_terminating() { "Terminating" } else { "Exists" },
        "problems": problems,
        "children": children,
        "more": more,
    })
}

impl Controller {
    fn as_parent(&self, resource: &Resource, key: &Key) -> Option<(ParentId, Arc<Object>)> {
        let kind = self.parents.iter().position(|store| store.resource.group_kind() == resource.group_kind())?;
        let parent = self.parents[kind].get(key).ok()?.filter(|parent| self.triggers.is_parent(kind, parent))?;
        Some((ParentId { kind, key: key.clone() }, parent))
    }

    /// Each with its index into `Policy::children`.
    fn cached_children(&self, id: &ParentId, parent: Arc<Object>) -> Vec<(usize, Arc<Object>)> {
        let family = self.policy().family(id.kind, parent);
        let (selector, mut children) = (family.child_selector().unwrap_or_default(), Vec::new());
        for (kind, store) in self.children.iter().enumerate() {
            let owned = store.owned_by(&family.parent, family.namespace()).unwrap_or_default().into_iter();
            let is_observed =
                |it: &Arc<Object>| matches!(family.claim(&store.resource, it, selector.as_ref()), Claim::Observe);
            children.extend(owned.filter(is_observed).map(|child| (kind, child)));
        }
        children
    }
}

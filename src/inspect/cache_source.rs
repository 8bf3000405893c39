//! The facts for a tree from the caches of running controllers. It sends no request.

use std::sync::Arc;

use anyhow::Result;

use super::tree::{Details, ServingVersion, Source, WarningEvent};
use crate::api::ledger::Place;
use crate::controller::Controller;
use crate::manager::Manager;
use crate::object::ParentId;
use crate::object::{Object, Resource};
use crate::plan::ownership::claims::{Claim, claim_child};
use crate::plan::ownership::ledger::Ledger;
use crate::plan::parent::ParentContext;
use crate::plan::readiness::ReadyParents;
use crate::plan::spec::ChildKind;
use crate::sync::remote::Need;

pub struct CacheSource {
    controllers: Vec<Arc<Controller>>,
    ready_parents: Arc<ReadyParents>,
}

impl CacheSource {
    pub fn new(manager: &Manager) -> Self {
        Self {
            controllers: manager.supervisors().iter().filter_map(|supervisor| supervisor.running()).collect(),
            ready_parents: manager.settings.ready_parents.read().clone(),
        }
    }
}

impl Source for CacheSource {
    fn ready_parents(&self) -> &ReadyParents {
        &self.ready_parents
    }

    async fn details(&mut self, resource: &Resource, object: &Arc<Object>) -> Result<Details> {
        let mut details = Details::default();
        for controller in &self.controllers {
            let Some(kind) = controller.spec.parent_kind(resource.group_kind()) else { continue };
            let id = ParentId { kind, key: object.key().clone() };
            let cached = controller.reader(&id).cached_parent().ok().flatten();
            let Some(parent) = cached.filter(|parent| controller.triggers.is_parent(kind, parent)) else { continue };
            if let Some(problem) = controller.states.problem(&id) {
                details.add_failure(&problem.message);
            }
            details.add_controller(controller.origin.to_string(), &controller.spec, &parent);
            details.hook_versions.extend(controller.rollout.as_ref().map(|tracker| ServingVersion {
                controller: controller.origin.to_string(),
                version: tracker.snapshot().placement().version_of(parent.uid()).to_owned(),
                rollout: tracker.progress().message,
            }));
            details.warnings.extend(controller.states.warnings(&id).into_iter().map(|warning| WarningEvent {
                reason: warning.reason.as_str().into(),
                message: warning.message,
                ..WarningEvent::default()
            }));
            details.waits.extend(controller.states.waits(&id));
            if let Ok(Some(stored)) = controller.reader(&id).stored_hold_list() {
                details.add_hold_list(&stored, &parent);
            }
            details.children.extend(cached_children(controller, &id, parent));
        }
        Ok(details)
    }
}

fn cached_children(controller: &Controller, id: &ParentId, parent: Arc<Object>) -> Vec<(Arc<ChildKind>, Arc<Object>)> {
    let parent = ParentContext::new(&controller.spec, &controller.spec.parents[id.kind], parent);
    let selector = parent.child_selector().unwrap_or_default();
    let ledger = controller.reader(id).stored_ledger().ok().flatten().and_then(|stored| Ledger::read(stored).ok());
    let ledger = ledger.filter(|ledger| ledger.parent_uid() == parent.uid());
    let mut children = Vec::new();
    for kind in &controller.spec.children {
        let Some(cache) = controller.targets.workload.child_cache(&kind.resource) else { continue };
        let mut of_kind = cache.owned_by(&parent.object, parent.namespace()).unwrap_or_default();
        of_kind.retain(|child| claim_child(&parent, child, selector.as_ref()) == Claim::Observe);
        if let Some(ledger) = &ledger {
            let named = ledger
                .places()
                .filter(|place| place.remote.is_none())
                .filter_map(|place| cache.get(&place.key()).ok()?);
            of_kind.extend(named.filter(|child| ledger.proves(&kind.resource, child)));
        }
        children.extend(of_kind.into_iter().map(|child| (kind.clone(), child)));
    }
    if let Some(ledger) = &ledger {
        children.extend(cached_remote_children(controller, id, ledger));
    }
    children
}

/// The children in the clusters that were available in the parent's last sync.
fn cached_remote_children(
    controller: &Controller,
    id: &ParentId,
    ledger: &Ledger,
) -> Vec<(Arc<ChildKind>, Arc<Object>)> {
    let Some(links) = controller.targets.remotes.of(id) else { return Vec::new() };
    let find = |place: &Place| {
        let view = links.get(place.cluster()?)?.view()?;
        let cache = Need::of_child(&controller.spec, place).iter().find_map(|need| view.cache(need))?;
        let child = cache.get(&place.key()).ok()?.filter(|child| ledger.proves(&cache.resource, child))?;
        Some((controller.spec.remote_kind(&cache.resource)?, child))
    };
    ledger.places().filter_map(find).collect()
}

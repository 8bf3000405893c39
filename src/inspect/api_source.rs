//! The facts for a tree from the API server, with the caller's own rights. What cannot be read becomes a blocker.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::remote_children;
use super::tree::{Details, ServingVersion, Source, WarningEvent};
use crate::api::controller::ControllerKind;
use crate::api::hook_rollout::PROGRESSING;
use crate::api::ledger::PARENT_LABEL;
use crate::api::revision;
use crate::cluster::remote::Connections;
use crate::cluster::{Api, ApiError, Discovery, Scope};
use crate::controller::{Declaration, RolloutRecords, RolloutSnapshot, SYNC_ERROR_PREFIX, SYNC_ERROR_REASON};
use crate::files::text;
use crate::object::{Key, Object, ObjectRef, Resource};
use crate::plan::deletion::records::hold_list_key;
use crate::plan::ownership::ledger::{Ledger, ledger_key};
use crate::plan::readiness::ReadyParents;
use crate::plan::ready_condition::{self, SYNC_FAILED};
use crate::plan::spec::{ChildKind, ResolvedSpec};

const WARNINGS_SHOWN: usize = 3;

/// Objects by the UID of the object that they belong to.
type Grouped = HashMap<String, Vec<Arc<Object>>>;

pub struct ApiSource {
    api: Arc<Api>,
    discovery: Discovery,
    connections: Connections,
    controllers: Vec<Declaration>,
    ready_parents: ReadyParents,
    /// By `<Kind>.<apiVersion>` and scope, so that each list is made once.
    lists: HashMap<(String, Scope), Result<Grouped, ApiError>>,
    /// The records of rollouts by controller, or why they cannot be read.
    rollouts: HashMap<String, Result<Option<RolloutSnapshot>>>,
}

impl Source for ApiSource {
    fn ready_parents(&self) -> &ReadyParents {
        &self.ready_parents
    }

    async fn details(&mut self, resource: &Resource, object: &Arc<Object>) -> Result<Details> {
        let mut details = Details { blockers: self.finalizer_blockers(object), ..Details::default() };
        let warnings = self.events(object, "type=Warning").await.unwrap_or_else(|error| {
            details.blockers.push(format!("cannot list its Events: {error:#}"));
            Vec::new()
        });
        let mut not_updated = Vec::new();
        for controller in Vec::from_iter(self.controllers.iter().filter(|it| it.has_parents_of(resource)).cloned()) {
            let spec = match controller.resolve(&self.discovery).await {
                Ok(spec) => spec,
                Err(error) => {
                    details.blockers.push(format!("{controller} cannot run: {error}"));
                    continue;
                }
            };
            if spec
                .parent_kind(resource.group_kind())
                .is_some_and(|kind| spec.is_of_interest(&spec.parents[kind], object))
            {
                details.blockers.extend(parent_blockers(&controller, &spec, object));
                if let Some(failure) = last_failure(&controller, &spec, resource, object, &warnings) {
                    details.add_failure(&failure);
                }
                details.add_controller(controller.to_string(), &spec, object);
                self.add_version(&mut details, &controller, object).await;
                self.add_children(&mut details, &spec, resource, object).await;
                self.add_holds(&mut details, &controller, &spec, resource, object).await;
                not_updated.extend(self.not_updated(&spec, object, &details).await);
            }
        }
        details.warnings = warnings.into_iter().take(WARNINGS_SHOWN).chain(not_updated).collect();
        Ok(details)
    }
}

impl ApiSource {
    pub fn new(api: Arc<Api>, controllers: Vec<Declaration>) -> Self {
        Self {
            discovery: Discovery::new(api.clone()),
            connections: Connections::new(api.clone()),
            api,
            ready_parents: ReadyParents::of(controllers.iter().map(|controller| &*controller.object)),
            controllers,
            lists: HashMap::new(),
            rollouts: HashMap::new(),
        }
    }

    /// Only while two versions serve the parents does this read the rollout's records, which a tenant may not.
    async fn add_version(&mut self, details: &mut Details, controller: &Declaration, parent: &Object) {
        let status = controller.status();
        let Some(rollout) = &status.rollout else { return };
        let message = status.condition(PROGRESSING).map(|condition| condition.message.clone()).unwrap_or_default();
        let mut version = rollout.stable_version.clone();
        if rollout.phase.has_two_versions() {
            if !self.rollouts.contains_key(&controller.to_string()) {
                let snapshot = RolloutRecords::new(self.api.clone(), controller).fetch_snapshot().await;
                self.rollouts.insert(controller.to_string(), snapshot);
            }
            match &self.rollouts[&controller.to_string()] {
                Ok(Some(snapshot)) => version = snapshot.placement().version_of(parent.uid()).to_owned(),
                Ok(None) => {}
                Err(error) => {
                    return details
                        .notes
                        .push(format!("cannot tell which version of {controller} serves it: {error:#}"));
                }
            }
        }
        details.hook_versions.push(ServingVersion { controller: controller.to_string(), version, rollout: message });
    }

    async fn add_children(&mut self, details: &mut Details, spec: &ResolvedSpec, resource: &Resource, parent: &Object) {
        let ledger_key = ledger_key(spec, resource, parent.key());
        let ledger = OnceCell::new();
        for kind in &spec.children {
            let namespace = if kind.any_namespace { "" } else { parent.key().namespace() };
            if !kind.resource.namespaced && !namespace.is_empty() {
                continue;
            }
            // A Secret's values are not read unless a filter needs them.
            let metadata_only = kind.resource.is_secret() && kind.ready_when.is_none();
            let scope = Scope { metadata_only, ..Scope::within(namespace) };
            let parent_uid =
                |it: &Object| Some(it.controller().map(|owner| owner.uid).or(it.label(PARENT_LABEL))?.to_owned());
            let children = self.belonging_to(parent, &kind.resource, scope, parent_uid).await.unwrap_or_else(|error| {
                details.blockers.push(format!("cannot list {}: {error}", kind.resource.plural));
                Vec::new()
            });
            for child in children {
                // Whoever may not read the ledger has only the label to go by.
                if child.controller().is_none()
                    && let Ok(ledger) = ledger.get_or_init(|| self.ledger(&ledger_key)).await
                    && !ledger.as_ref().is_some_and(|ledger| ledger.proves(&kind.resource, &child))
                {
                    continue;
                }
                details.children.push((kind.clone(), child));
            }
        }
        if spec.reaches_other_clusters() {
            match ledger.get_or_init(|| self.ledger(&ledger_key)).await {
                Ok(Some(ledger)) if ledger.parent_uid() == parent.uid() => {
                    remote_children::add(details, &self.connections, spec, ledger).await;
                }
                Ok(_) => {}
                Err(error) => details.notes.push(format!("its children in other clusters are not shown: {error:#}")),
            }
        }
    }

    async fn add_holds(
        &self,
        details: &mut Details,
        controller: &Declaration,
        spec: &ResolvedSpec,
        resource: &Resource,
        parent: &Object,
    ) {
        if !spec.guards_deletions() {
            return;
        }
        match self.api.get(&revision::resource(), &hold_list_key(spec, resource, parent.key())).await {
            Ok(Some(stored)) => details.add_hold_list(&stored, parent),
            Err(error) if controller.status().held_deletions != Some(0) => {
                details.blockers.push(format!("cannot tell whether {controller} holds one of its deletions: {error}"));
            }
            Ok(None) | Err(_) => {}
        }
    }

    async fn ledger(&self, key: &Key) -> Result<Option<Ledger>> {
        self.api.get(&revision::resource(), key).await?.map(|stored| Ledger::read(stored.into())).transpose()
    }

    /// The objects in `scope` for which `owner_uid` gives the UID of `owner`.
    async fn belonging_to(
        &mut self,
        owner: &Object,
        resource: &Resource,
        scope: Scope,
        owner_uid: impl Fn(&Object) -> Option<String>,
    ) -> Result<Vec<Arc<Object>>, ApiError> {
        let list = (resource.hook_key.clone(), scope);
        if !self.lists.contains_key(&list) {
            let mut grouped = Grouped::new();
            let pages = self.api.list(resource, &list.1, |_, objects| {
                for (uid, object) in objects.filter_map(|object| Some((owner_uid(&object)?, object))) {
                    grouped.entry(uid).or_default().push(Arc::new(object));
                }
            });
            let result = pages.await.map(|_| grouped);
            self.lists.insert(list.clone(), result);
        }
        Ok(self.lists[&list].as_ref().map_err(ApiError::clone)?.get(owner.uid()).cloned().unwrap_or_default())
    }

    /// The latest `NotUpdated` Event of each child that may still be outdated. These are Normal Events.
    async fn not_updated(&mut self, spec: &ResolvedSpec, parent: &Object, details: &Details) -> Vec<WarningEvent> {
        let lacks_a_method = |kind: &ChildKind| spec.settings_of(&kind.resource).is_some_and(|it| !it.has_method);
        let children = Vec::from_iter(details.children.iter().filter(|(kind, _)| lacks_a_method(kind)));
        if children.is_empty() {
            return Vec::new();
        }
        // If Events cannot be listed, that is a blocker already.
        let mut events = self.events(parent, "reason=NotUpdated").await.unwrap_or_default();
        let mut latest = Vec::new();
        for (kind, child) in children {
            let start = format!("{} ", ObjectRef::new(&kind.resource, child.key()));
            let Some(index) = events.iter().position(|event| event.message.starts_with(&start)) else { continue };
            // A child that was created since is up to date.
            let created = child.tree().unwrap_or_default()["metadata"]["creationTimestamp"].take();
            latest.extend(Some(events.remove(index)).filter(|event| *event.time >= *text(&created)));
        }
        latest
    }

    /// The Events about `object` that `field_selector` matches, the latest first.
    async fn events(&mut self, object: &Object, field_selector: &str) -> Result<Vec<WarningEvent>> {
        let namespace = Some(object.key().namespace()).filter(|name| !name.is_empty()).unwrap_or("default");
        let scope = Scope { field_selector: field_selector.into(), ..Scope::within(namespace) };
        let subject = |event: &Object| Some(text(&event.tree().ok()?["involvedObject"]["uid"]).to_owned());
        let mut events = Vec::new();
        for event in self.belonging_to(object, &Resource::events(), scope, subject).await? {
            let event = event.tree()?;
            events.push(WarningEvent {
                time: event["lastTimestamp"].as_str().unwrap_or(text(&event["metadata"]["creationTimestamp"])).into(),
                reason: text(&event["reason"]).into(),
                message: text(&event["message"]).into(),
                count: event["count"].as_u64().unwrap_or(1),
            });
        }
        events.sort_by(|a, b| b.time.cmp(&a.time));
        Ok(events)
    }

    /// What keeps an object that is being deleted from going.
    fn finalizer_blockers(&self, object: &Object) -> Vec<String> {
        if !object.is_terminating() {
            return Vec::new();
        }
        let describe = |finalizer: &str| match self.deleted_controller_of(finalizer) {
            Some(name) => format!(
                "its deletion waits for the finalizer {finalizer}, whose controller is gone: see `boathook release {name}`"
            ),
            None => format!("its deletion waits for the finalizer {finalizer}"),
        };
        object.finalizers().map(describe).collect()
    }

    /// The name of the controller that `finalizer` is from, if that controller no longer exists.
    fn deleted_controller_of<'a>(&self, finalizer: &'a str) -> Option<&'a str> {
        let has_it =
            |controller: &Declaration| controller.kind.finalizers(controller.name()).iter().any(|it| it == finalizer);
        if self.controllers.iter().any(has_it) {
            return None;
        }
        let mut prefixes = ControllerKind::ALL.into_iter().flat_map(|kind| kind.finalizers(""));
        prefixes.find_map(|prefix| finalizer.strip_prefix(&prefix))
    }
}

/// Why the parent's last sync failed, if it did. Only the `Ready` condition and the controller's status are known to
/// be current, and the latter names one parent. An Event may be about a failure that has passed.
fn last_failure(
    controller: &Declaration,
    spec: &ResolvedSpec,
    resource: &Resource,
    parent: &Object,
    warnings: &[WarningEvent],
) -> Option<String> {
    let status = parent.status();
    if let Some(ready) =
        ready_condition::find(&status).filter(|it| spec.reports_readiness && it["reason"] == SYNC_FAILED)
    {
        return Some(format!("{SYNC_ERROR_PREFIX}: {}", text(&ready["message"])));
    }
    let status = controller.status();
    let degraded = status.condition("Degraded").filter(|degraded| degraded.status == "True")?;
    if let Some(problem) = degraded.message.strip_prefix(&format!("{} {}: ", resource.kind, parent.key())) {
        return Some(problem.to_owned());
    }
    let event = warnings.iter().find(|event| event.reason == SYNC_ERROR_REASON).filter(|_| status.failing > 1)?;
    Some(format!(
        "it may be one of {} failing parents, since at {} it had a {}",
        status.failing, event.time, event.message
    ))
}

fn parent_blockers(controller: &Declaration, spec: &ResolvedSpec, parent: &Object) -> Vec<String> {
    let mut blockers = Vec::new();
    if let Some(ready) = controller.status().condition("Ready").filter(|ready| ready.status != "True") {
        blockers.push(format!("{controller} is not ready: {}: {}", ready.reason, ready.message));
    }
    if spec.is_composite() {
        let status = parent.status();
        if parent.lagging_generation().is_some() || status.is_null() {
            blockers.push(format!("generation {} has not been synced yet", parent.generation()));
        }
        let conditions = status["conditions"].as_array().into_iter().flatten();
        let unmet = conditions.filter(|it| it["type"] == "Updated" && it["status"] == "False");
        blockers.extend(unmet.map(|it| format!("{}: {}", text(&it["reason"]), text(&it["message"]))));
    }
    blockers
}

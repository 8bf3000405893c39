//! Reads a parent's descendants from the cluster, with what blocks each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::api::controller::ControllerKind;
use crate::api::ledger::PARENT_LABEL;
use crate::api::revision;
use crate::cluster::{Api, ApiError, Discovery, Scope};
use crate::controller::Declaration;
use crate::files::text;
use crate::object::{Key, Object, Resource};
use crate::plan::ResolvedSpec;
use crate::plan::ledger::{Ledger, place};
use crate::plan::readiness::{Filter, ReadyParents};

const WARNINGS_SHOWN: usize = 3;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub ready: bool,
    /// Why it is not ready.
    pub message: String,
    /// Those that it is a parent of.
    pub controllers: Vec<String>,
    pub blockers: Vec<String>,
    /// The latest first.
    pub warnings: Vec<Warning>,
    pub children: Vec<Node>,
}

#[derive(Serialize)]
pub struct Warning {
    pub time: String,
    pub reason: String,
    pub message: String,
    pub count: u64,
}

/// Objects by the UID of the one that they belong to.
type Grouped = HashMap<String, Vec<Arc<Object>>>;

pub struct Survey {
    api: Arc<Api>,
    discovery: Discovery,
    controllers: Vec<Declaration>,
    ready_parents: ReadyParents,
    /// By `<Kind>.<apiVersion>` and scope, so that each list is made once.
    lists: HashMap<(String, Scope), Result<Grouped, ApiError>>,
    /// Owner references can form a circle.
    visited: HashSet<String>,
}

impl Survey {
    pub fn new(api: Arc<Api>, controllers: Vec<Declaration>) -> Self {
        Self {
            discovery: Discovery::new(api.clone()),
            api,
            ready_parents: ReadyParents::of(controllers.iter().map(|it| &*it.object)),
            controllers,
            lists: HashMap::new(),
            visited: HashSet::new(),
        }
    }

    pub async fn node(&mut self, resource: &Resource, object: &Object, filter: Option<&Filter>) -> Result<Node> {
        self.visited.insert(object.uid().to_owned());
        let lack = self.ready_parents.judge(resource, object, filter);
        let mut node = Node {
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
            namespace: object.key().namespace().into(),
            name: object.key().name().into(),
            ready: lack.is_none(),
            message: lack.unwrap_or_default(),
            blockers: self.holders(object),
            ..Node::default()
        };
        match self.warnings(object).await {
            Ok(warnings) => node.warnings = warnings,
            Err(error) => node.blockers.push(format!("cannot list its Events: {error:#}")),
        }
        for controller in Vec::from_iter(self.controllers.iter().filter(|it| it.has_parents_of(resource)).cloned()) {
            match controller.policy(&self.discovery).await {
                Ok(policy)
                    if policy.parents.iter().any(|kind| {
                        kind.resource.group_kind() == resource.group_kind() && policy.is_of_interest(kind, object)
                    }) =>
                {
                    node.controllers.push(controller.to_string());
                    node.blockers.extend(parent_blockers(&controller, &policy, object));
                    self.add_children(&mut node, &policy, resource, object).await?;
                }
                Ok(_) => {}
                Err(error) => node.blockers.push(format!("{controller} cannot run: {error:#}")),
            }
        }
        Ok(node)
    }

    async fn add_children(
        &mut self,
        node: &mut Node,
        policy: &ResolvedSpec,
        resource: &Resource,
        parent: &Object,
    ) -> Result<()> {
        let (ledger_key, ledger) = (policy.ledger_key(&place(resource, parent.key())), OnceCell::new());
        for kind in &policy.children {
            let (resource, filter) = (&kind.resource, kind.ready_when.as_ref());
            let namespace = if kind.is_anywhere { "" } else { parent.key().namespace() };
            if !resource.namespaced && !namespace.is_empty() {
                continue;
            }
            let scope = Scope { metadata_only: resource.is_secret() && filter.is_none(), ..Scope::within(namespace) };
            let parent_of =
                |it: &Object| Some(it.controller().map(|owner| owner.uid).or(it.label(PARENT_LABEL))?.to_owned());
            let children = self.belonging_to(parent, resource, scope, parent_of).await;
            let children =
                children.map_err(|error| node.blockers.push(format!("cannot list {}: {error}", resource.plural)));
            for child in children.unwrap_or_default() {
                // Whoever may not read the ledger has only the label to go by.
                if child.controller().is_none()
                    && let Ok(ledger) = ledger.get_or_init(|| self.ledger(&ledger_key)).await
                    && !ledger.as_ref().is_some_and(|ledger| ledger.proves(resource, &child))
                {
                    continue;
                }
                if !self.visited.contains(child.uid()) {
                    node.children.push(Box::pin(self.node(resource, &child, filter)).await?);
                }
            }
        }
        Ok(())
    }

    async fn ledger(&self, key: &Key) -> Result<Option<Ledger>> {
        self.api.get(&revision::resource(), key).await?.map(|stored| Ledger::read(stored.into())).transpose()
    }

    async fn belonging_to(
        &mut self,
        owner: &Object,
        resource: &Resource,
        scope: Scope,
        owner_of: impl Fn(&Object) -> Option<String>,
    ) -> Result<Vec<Arc<Object>>, ApiError> {
        let list = (resource.hook_key.clone(), scope);
        if !self.lists.contains_key(&list) {
            let mut grouped = Grouped::new();
            let pages = self.api.list(resource, &list.1, |_, objects| {
                for (owner, object) in objects.filter_map(|object| Some((owner_of(&object)?, object))) {
                    grouped.entry(owner).or_default().push(Arc::new(object));
                }
            });
            let result = pages.await.map(|_| grouped);
            self.lists.insert(list.clone(), result);
        }
        Ok(self.lists[&list].as_ref().map_err(ApiError::clone)?.get(owner.uid()).cloned().unwrap_or_default())
    }

    async fn warnings(&mut self, object: &Object) -> Result<Vec<Warning>> {
        let namespace = Some(object.key().namespace()).filter(|name| !name.is_empty()).unwrap_or("default");
        let scope = Scope { field_selector: "type=Warning".into(), ..Scope::within(namespace) };
        let subject = |event: &Object| Some(text(&event.tree().ok()?["involvedObject"]["uid"]).to_owned());
        let mut warnings = Vec::new();
        for event in self.belonging_to(object, &Resource::new("v1", "Event", "events", true), scope, subject).await? {
            let event = event.tree()?;
            let time = event["lastTimestamp"].as_str().unwrap_or(text(&event["metadata"]["creationTimestamp"]));
            let [time, reason, message] = [time, text(&event["reason"]), text(&event["message"])].map(String::from);
            warnings.push(Warning { time, reason, message, count: event["count"].as_u64().unwrap_or(1) });
        }
        warnings.sort_by(|a, b| b.time.cmp(&a.time));
        warnings.truncate(WARNINGS_SHOWN);
        Ok(warnings)
    }

    /// What keeps an object that is being deleted from going.
    fn holders(&self, object: &Object) -> Vec<String> {
        let describe = |finalizer: &str| {
            let owner = ControllerKind::ALL
                .into_iter()
                .find_map(|kind| Some((kind, kind.finalizers("").iter().find_map(|it| finalizer.strip_prefix(it))?)));
            let is_deleted = |(kind, _): &(ControllerKind, &str)| {
                !self
                    .controllers
                    .iter()
                    .any(|it| it.kind == *kind && kind.finalizers(it.name()).contains(&finalizer.into()))
            };
            let hint = owner
                .filter(is_deleted)
                .map(|(_, name)| format!(", whose controller is gone: see `boathook release {name}`"));
            format!("its deletion waits for the finalizer {finalizer}{}", hint.unwrap_or_default())
        };
        object.finalizers().filter(|_| object.is_terminating()).map(describe).collect()
    }
}

fn parent_blockers(controller: &Declaration, policy: &ResolvedSpec, parent: &Object) -> Vec<String> {
    let mut blockers = Vec::new();
    if let Some(ready) = controller.status().condition("Ready").filter(|ready| ready.status != "True") {
        blockers.push(format!("{controller} is not ready: {}: {}", ready.reason, ready.message));
    }
    if policy.is_paused(parent) {
        blockers.push("it is annotated with boathook/paused".into());
    }
    if policy.is_composite() {
        let status: Value = parent.fields().ok().and_then(|fields| fields.get("status").ok()).unwrap_or_default();
        if parent.lagging_generation().is_some() || status.is_null() {
            blockers.push(format!("generation {} has not been synced yet", parent.generation()));
        }
        let conditions = status["conditions"].as_array().into_iter().flatten();
        let unmet = conditions.filter(|it| it["type"] == "Updated" && it["status"] == "False");
        blockers.extend(unmet.map(|it| format!("{}: {}", text(&it["reason"]), text(&it["message"]))));
    }
    blockers
}

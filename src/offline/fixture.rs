//! One controller and some objects from files, put on an API server in memory for a dry run.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use super::dry_run::DryRun;
use super::fake_api_server::FakeApiServer;
use super::fake_clusters::FakeClusters;
use crate::api::annotations::CLUSTER;
use crate::api::controller::{ResourceRule, Spec};
use crate::api::ledger::PARENT_LABEL;
use crate::cluster::Discovery;
use crate::controller::{Declaration, Origin, Rollouts, Settings};
use crate::files::kinds::Kinds;
use crate::files::{self, Document, schema};
use crate::merge::last_applied;
use crate::object::{ClusterName, Object, Resource};
use crate::plan::body;
use crate::plan::desired::Desired;
use crate::plan::ownership::ledger::Ledger;
use crate::plan::parent::{ParentContext, UID_LABEL};
use crate::plan::readiness::ReadyParents;
use crate::plan::spec::ResolvedSpec;

pub struct Fixture {
    pub(super) clusters: Arc<FakeClusters>,
    declaration: Declaration,
    controllers: Vec<Object>,
    pub spec: ResolvedSpec,
    /// What the user should know about the objects that were put here.
    pub(super) caveats: Mutex<Vec<String>>,
}

impl Fixture {
    /// `known` has the CRDs, and an object of each kind that lacks one.
    pub async fn new(controller: &Document, known: &[Document]) -> Result<Self> {
        let place = || controller.at("spec");
        let kind = controller.controller_kind().context("this is no controller")?;
        let spec = Spec::parse(kind, &controller.value["spec"]).with_context(place)?;
        let rules = spec.rules();
        let mut kinds = Kinds::new(known);
        for object in known {
            let alike = rules.iter().filter(|rule| rule.api_version == object.api_version());
            kinds.learn_from(object, &Vec::from_iter(alike.map(|rule| &*rule.resource)))?;
        }
        for rule in rules {
            let ResourceRule { api_version, resource } = rule;
            let is_known = kinds.by_plural(api_version, resource).with_context(place)?.is_some();
            ensure!(
                is_known || spec.is_optional(rule),
                "{}: give the CRD of {resource} in {api_version}, or one of its objects",
                place()
            );
        }
        let server = FakeApiServer::new(kinds);
        let object = Object::from_tree(&server.put(controller.value.clone())?)?.into();
        let declaration = Declaration { kind, object, local_scripts: files::scripts_of(controller, known)? };
        for reference in spec.script_references() {
            let config_map = reference.config_map();
            ensure!(
                declaration.local_scripts.contains_key(&config_map),
                "{}: the files lack ConfigMap {config_map}: add it, or put {} beside this file",
                controller.at("spec.hooks"),
                reference.entry()
            );
        }
        let spec = declaration.resolve(&Discovery::new(server.api().into())).await.with_context(place)?;
        let controllers = known.iter().filter(|it| it.controller_kind().is_some());
        let controllers = controllers.map(|it| Object::from_tree(&it.value)).collect::<Result<_, _>>()?;
        Ok(Self { clusters: FakeClusters::new(server), declaration, controllers, spec, caveats: Mutex::default() })
    }

    /// The kinds that have no CRD in the files.
    pub fn guessed(&self) -> &[Resource] {
        &self.clusters.local.kinds().guessed
    }

    /// Makes these clusters unavailable, and all others available.
    pub fn set_unavailable(&self, clusters: &[ClusterName]) {
        *self.clusters.unavailable.lock() = clusters.iter().cloned().collect();
    }

    /// The server of the cluster that the annotation `boathook/cluster` of an object names.
    pub(super) fn server_of(&self, object: &Value) -> Result<Arc<FakeApiServer>> {
        let Some(name) = object["metadata"]["annotations"][CLUSTER].as_str() else {
            return Ok(self.clusters.server(None));
        };
        let cluster = ClusterName::parse_either_form(name).with_context(|| format!("{CLUSTER} is {name:?}"))?;
        // Without a rule that allows it, the annotation has been copied from a parent that is itself a remote child.
        let is_allowed =
            self.spec.settings_of(&self.clusters.local.resource_of(object)?.in_cluster(&cluster)).is_some();
        Ok(self.clusters.server(is_allowed.then_some(&cluster)))
    }

    /// Stores an object in the cluster that it names. An object of a parent kind is always in the parents' cluster.
    pub fn put(&self, document: &Document) -> Result<(Resource, Arc<Object>)> {
        let put = |value: &Value| {
            let local = &self.clusters.local;
            let is_of_a_parent_kind = self.spec.parent_kind(local.resource_of(value)?.group_kind()).is_some();
            let server = if is_of_a_parent_kind { local.clone() } else { self.server_of(value)? };
            let stored = Object::from_tree(&server.put(value.clone())?)?;
            anyhow::Ok((server.resource_of(value)?, Arc::new(stored)))
        };
        let (resource, object) = put(&document.value).with_context(|| document.at("metadata"))?;
        match self.as_parent(&resource, &object).map(|parent| &parent.kind.resource) {
            Some(wanted) if wanted.api_version != resource.api_version => put(&self.converted(document, wanted)?.value),
            _ => Ok((resource, object)),
        }
    }

    /// A parent in the version that its controller watches. A hook that was sent another version would miss fields,
    /// and drop the children that they stand for.
    fn converted(&self, parent: &Document, wanted: &Resource) -> Result<Document> {
        let Resource { api_version, kind, .. } = wanted;
        let mismatch = format!("this {kind} is in {}, and the hook is sent {api_version}", parent.api_version());
        let remedy = format!("write it in {api_version}");
        let definition = self.clusters.local.kinds().definition(wanted);
        let Some(definition) = definition.filter(|crd| crd["spec"]["conversion"]["strategy"] != "Webhook") else {
            bail!("{}: {mismatch}. Only a cluster can convert it, so {remedy}", parent.at("apiVersion"))
        };
        // Without a conversion webhook, the server changes only the `apiVersion`.
        let mut converted = parent.clone();
        converted.value["apiVersion"] = api_version.as_str().into();
        schema::check_against([&converted], &[definition]).with_context(|| format!("{mismatch}, so {remedy}"))?;
        self.caveats.lock().push(format!("{mismatch}, so its apiVersion is changed as in a cluster"));
        Ok(converted)
    }

    /// The object as a parent, unless the controller would not sync it.
    pub fn as_parent(&self, resource: &Resource, object: &Arc<Object>) -> Option<ParentContext<'_>> {
        let kind = &self.spec.parents[self.spec.parent_kind(resource.group_kind())?];
        self.spec.is_of_interest(kind, object).then(|| ParentContext::new(&self.spec, kind, object.clone()))
    }

    /// Stores each of `children` as if an earlier sync had made it.
    pub fn put_children(&self, parent: &ParentContext, children: &[Document]) -> Result<()> {
        let mut ledger = Ledger::empty(parent)?;
        for child in children {
            let mut put = || {
                let server = self.server_of(&child.value)?;
                let resource = Arc::new(server.resource_of(&child.value)?);
                let stored =
                    Object::from_tree(&server.put(self.as_child(parent, &resource, child.value.clone())?)?)?;
                if stored.controller().is_none() {
                    ledger.enter(&resource, &stored);
                }
                anyhow::Ok(())
            };
            put().with_context(|| child.at("metadata"))?;
        }
        if let Some(body) = ledger.body()? {
            self.clusters.local.put(body)?;
        }
        Ok(())
    }

    /// Gives `child` the metadata that a sync would, unless it comes from a cluster and is the parent's already.
    fn as_child(&self, parent: &ParentContext, resource: &Arc<Resource>, mut child: Value) -> Result<Value> {
        if let Some(cluster) = &resource.cluster {
            ClusterName::parse(cluster.as_str(), parent.key())
                .with_context(|| format!("{CLUSTER} is \"{cluster}\""))?;
        }
        let is_declared = self.spec.child_kind(resource.group_kind()).is_some();
        ensure!(is_declared, "{} is not among the controller's kinds of children", resource.kind);
        let uid = parent.uid();
        let live = Object::from_tree(&child)?;
        if !live.uid().is_empty() && (live.is_controlled_by(&parent.object) || live.label(PARENT_LABEL) == Some(uid)) {
            return Ok(child);
        }
        let metadata = &mut child["metadata"];
        if let Some(owners) = metadata.get_mut("ownerReferences").and_then(Value::as_array_mut) {
            owners.retain(|owner| owner["controller"] != true && owner["uid"] != uid);
        }
        if self.spec.generates_selector {
            metadata["labels"][UID_LABEL] = uid.into();
        }
        let own_record = last_applied::text(&child).map(String::from);
        let desired = Desired::new(parent, serde_json::from_str(&child.to_string())?, resource)?;
        for (field, value) in body::whole(parent, &desired)?["metadata"].as_object().into_iter().flatten() {
            child["metadata"][field] = value.clone();
        }
        if let Some(text) = own_record {
            child["metadata"]["annotations"][last_applied::ANNOTATION] = text.into();
        }
        Ok(child)
    }

    /// Starts the controller on the objects as they are now. It does not see later changes by others.
    pub(super) async fn dry_run(&self, settings: Settings) -> Result<DryRun> {
        *settings.ready_parents.write() = Arc::new(self.ready_parents());
        let clusters = self.clusters.clone();
        let settings = Settings { clusters_in_memory: Some(Arc::new(move |name| clusters.connect(name))), ..settings };
        let cluster = DryRun::cluster(self.clusters.local.api());
        let origin = Origin {
            bookkeeping: cluster.clone(),
            cluster,
            declaration: self.declaration.clone(),
            is_stored: true,
            rollouts: Rollouts::Ignored,
        };
        DryRun::start(origin, settings).await
    }

    pub(super) fn ready_parents(&self) -> ReadyParents {
        ReadyParents::of(&self.controllers)
    }
}

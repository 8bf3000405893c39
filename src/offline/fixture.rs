//! One controller and some objects from files, set up on server for a rehearsal.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::fake_api_server::FakeApiServer;
use crate::api::controller::Spec;
use crate::api::ledger::PARENT_LABEL;
use crate::cluster::Cluster;
use crate::controller::{Declaration, Rehearsal, Settings};
use crate::files::kinds::Kinds;
use crate::files::{Document, text};
use crate::merge::last_applied;
use crate::object::{Object, Resource};
use crate::plan::readiness::ReadyParents;
use crate::plan::{Family, ResolvedSpec, UID_LABEL};

pub struct Fixture {
    server: Arc<FakeApiServer>,
    cluster: Arc<Cluster>,
    declaration: Declaration,
    controllers: Vec<Object>,
    pub policy: ResolvedSpec,
    /// The kinds that had no CRD.
    pub guessed: Vec<Resource>,
}

impl Fixture {
    /// `known` has the CRDs, and an object of each kind that lacks one.
    pub async fn new(controller: &Document, known: &[Document]) -> Result<Self> {
        let place = || controller.at("spec");
        let kind = controller.controller_kind().context("this is no controller")?;
        let spec = Spec::parse(kind, &controller.value["spec"]).with_context(place)?;
        let (rules, mut kinds) = (spec.rules(), Kinds::new(known));
        for object in known {
            let alike = rules.iter().filter(|rule| rule.api_version == object.api_version());
            kinds.learn_from(object, &Vec::from_iter(alike.map(|rule| &*rule.resource)))?;
        }
        for rule in rules {
            let lacks = || format!("give the CRD of {} in {}, or one of its objects", rule.resource, rule.api_version);
            kinds
                .by_plural(&rule.api_version, &rule.resource)
                .and_then(|it| it.with_context(lacks))
                .with_context(place)?;
        }
        let (guessed, server) = (kinds.guessed.clone(), FakeApiServer::new(kinds));
        let declaration =
            Declaration { kind, object: Object::from_tree(&server.put(controller.value.clone())?)?.into() };
        let cluster = Rehearsal::cluster(server.api());
        let policy = declaration.policy(&cluster.discovery).await.with_context(place)?;
        let controllers = known.iter().filter(|it| it.controller_kind().is_some());
        let controllers = controllers.map(|it| Object::from_tree(&it.value)).collect::<Result<_, _>>()?;
        Ok(Self { server, cluster, declaration, controllers, policy, guessed })
    }

    pub fn put(&self, document: &Document) -> Result<(Resource, Arc<Object>)> {
        let put = || {
            let stored = Object::from_tree(&self.server.put(document.value.clone())?)?;
            anyhow::Ok((self.server.resource_of(&document.value)?, Arc::new(stored)))
        };
        put().with_context(|| document.at("metadata"))
    }

    /// `None` unless the controller would sync this object.
    pub fn family(&self, resource: &Resource, parent: &Arc<Object>) -> Option<Family<'_>> {
        let kind = self.policy.parents.iter().position(|kind| kind.resource.group_kind() == resource.group_kind())?;
        Some(self.policy.family(kind, parent.clone())).filter(Family::is_of_interest)
    }

    /// Stores each of `children` as if an earlier sync had made it, unless it is marked as the parent's already.
    pub fn put_children(&self, family: &Family, children: &[Document]) -> Result<()> {
        let mut ledger = family.empty_ledger();
        for child in children {
            let mut put = || {
                let stored = Object::from_tree(&self.server.put(self.marked(family, child.value.clone())?)?)?;
                if stored.controller().is_none() {
                    ledger.list(&self.server.resource_of(&child.value)?, &stored);
                }
                anyhow::Ok(())
            };
            put().with_context(|| child.at("metadata"))?;
        }
        ledger.body()?.into_iter().try_for_each(|ledger| self.server.put(ledger).map(drop))
    }

    fn marked(&self, family: &Family, mut child: Value) -> Result<Value> {
        let resource = Arc::new(self.server.resource_of(&child)?);
        let is_declared = family.policy.child_kind(resource.group_kind()).is_some();
        anyhow::ensure!(is_declared, "{} is not among the controller's kinds of children", resource.kind);
        let (metadata, uid) = (&child["metadata"], family.parent.uid());
        let live = Object::from_tree(&child)?;
        if !text(&metadata["uid"]).is_empty()
            && (live.is_controlled_by(&family.parent) || live.label(PARENT_LABEL) == Some(uid))
        {
            return Ok(child);
        }
        let metadata = &mut child["metadata"];
        if let Some(owners) = metadata.get_mut("ownerReferences").and_then(Value::as_array_mut) {
            owners.retain(|owner| owner["controller"] != true && owner["uid"] != uid);
        }
        if family.policy.generates_selector {
            metadata["labels"][UID_LABEL] = uid.into();
        }
        let desired = family.desire(vec![serde_json::from_str(&child.to_string())?], vec![resource])?;
        let (body, own_record) = (family.body(&desired[0], false)?, last_applied::text(&child).map(String::from));
        for (field, value) in body["metadata"].as_object().into_iter().flatten() {
            child["metadata"][field] = value.clone();
        }
        own_record
            .into_iter()
            .for_each(|text| child["metadata"]["annotations"][last_applied::ANNOTATION] = text.into());
        Ok(child)
    }

    /// Objects that are put on the fixture afterwards are not seen.
    pub async fn rehearse(&self, settings: Settings) -> Result<Rehearsal> {
        *settings.ready_parents.write() = ReadyParents::of(&self.controllers);
        Rehearsal::start(self.cluster.clone(), self.declaration.clone(), settings).await
    }
}

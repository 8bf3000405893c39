//! A controller as it is declared, before it runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::start_error::StartError;
use crate::api::controller::{ControllerKind, ResourceRule, Spec};
use crate::api::rollout_records::{self, StoredVersion};
use crate::api::status::ControllerStatus;
use crate::cluster::{Api, ApiError, Discovery, Scope};
use crate::files::{self, Document, Modules};
use crate::merge::canonical;
use crate::object::{Key, Object, Resource, fingerprint, group_of};
use crate::plan::spec::{ResolvedSpec, Resources, UninstalledKind};

/// A CompositeController or DecoratorController object.
#[derive(Clone)]
pub struct Declaration {
    pub kind: ControllerKind,
    pub object: Arc<Object>,
    /// The data of the scripts' ConfigMaps that a command found in the user's files. It takes the place of the cluster's.
    pub local_scripts: BTreeMap<Key, Modules>,
}

impl Declaration {
    pub fn new(kind: ControllerKind, object: Arc<Object>) -> Self {
        Self { kind, object, local_scripts: BTreeMap::new() }
    }

    /// A controller that is only in the user's files. An edit of it or of its scripts gives it another UID, which
    /// restarts it.
    pub fn from_files(controller: &Document, documents: &[Document]) -> Result<Self> {
        let kind = controller.controller_kind().context("this is no controller")?;
        let local_scripts = files::scripts_of(controller, documents)?;
        let mut tree = controller.value.clone();
        tree["metadata"]["uid"] = fingerprint((&controller.value, &local_scripts)).to_string().into();
        tree["metadata"]["namespace"] = "".into();
        Ok(Self { kind, object: Arc::new(Object::from_tree(&tree)?), local_scripts })
    }

    pub async fn list(api: &Api) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for kind in ControllerKind::ALL {
            let objects = api.list_where(&kind.resource(), &Scope::default(), |_| true).await;
            let objects = objects.with_context(|| format!("cannot list {}", kind.plural()))?;
            all.extend(objects.into_iter().map(|object| Self::new(kind, Arc::new(object))));
        }
        Ok(all)
    }

    /// `None` if there is no such controller, or even its CRD is missing.
    pub async fn get(api: &Api, kind: ControllerKind, name: &str) -> Result<Option<Self>, ApiError> {
        match api.get(&kind.resource(), &Key::new("", name)).await {
            Err(error) if error.code == 404 => Ok(None),
            reply => Ok(reply?.map(|object| Self::new(kind, Arc::new(object)))),
        }
    }

    pub fn name(&self) -> &str {
        self.object.key().name()
    }

    pub fn spec(&self) -> Result<Spec, StartError> {
        self.object.tree().and_then(|tree| Spec::parse(self.kind, &tree["spec"])).map_err(StartError::invalid)
    }

    pub fn status(&self) -> ControllerStatus {
        ControllerStatus::of(&self.object)
    }

    /// This controller's spec in the form of `status.lastGoodSpec`. `None` unless it has a `parentResource.schema`.
    pub fn last_good_spec_text(&self) -> Option<String> {
        let spec: Value = self.object.fields().ok()?.get("spec").ok()?;
        spec["parentResource"]["schema"].is_object().then(|| canonical::to_string(&spec))
    }

    /// The controller with `status.lastGoodSpec` in the place of its spec, if it has one.
    pub fn with_last_good_spec(&self) -> Option<Self> {
        let mut tree = self.object.tree().ok()?;
        tree["spec"] = serde_json::from_str(&self.status().last_good_spec?).ok()?;
        Some(Self::new(self.kind, Arc::new(Object::from_tree(&tree).ok()?)))
    }

    /// The version of the hooks that this controller declares, if its scripts' ConfigMaps have this data.
    pub fn version(&self, config_maps: &BTreeMap<Key, Modules>) -> Result<StoredVersion, StartError> {
        let hooks = self.object.tree().map_err(StartError::invalid)?["spec"]["hooks"].take();
        let config_maps = config_maps.iter().map(|(key, modules)| (key.to_string(), modules.clone())).collect();
        Ok(StoredVersion { format: rollout_records::FORMAT, hooks, config_maps })
    }

    /// The controller with the hooks and scripts of `version` in the place of its own.
    pub fn with_version(&self, version: &StoredVersion) -> Result<Self> {
        let mut tree = self.object.tree()?;
        tree["spec"]["hooks"] = version.hooks.clone();
        let local_scripts = version.config_maps.iter().map(|(key, modules)| (Key::new("", key), modules.clone()));
        Ok(Self {
            kind: self.kind,
            object: Arc::new(Object::from_tree(&tree)?),
            local_scripts: local_scripts.collect(),
        })
    }

    /// Whether `argument` names this controller: as `NAME`, or as `KIND/NAME` with any name that kubectl has for the kind.
    pub fn is_called(&self, argument: &str) -> bool {
        self.kind.identifies(self.name(), argument)
    }

    /// Whether the two have one kind and name.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.kind, self.name()) == (other.kind, other.name())
    }

    pub fn has_parents_of(&self, resource: &Resource) -> bool {
        self.spec().is_ok_and(|spec| {
            let mut rules = spec.parent_rules().into_iter();
            rules.any(|rule| group_of(&rule.api_version) == resource.group() && rule.resource == resource.plural)
        })
    }

    /// Checks the spec, and looks up its resources.
    pub async fn resolve(&self, discovery: &Discovery) -> Result<ResolvedSpec, StartError> {
        self.resolve_without(discovery, Vec::new()).await
    }

    /// As `resolve`, but leaves out these child kinds.
    pub async fn resolve_without(
        &self,
        discovery: &Discovery,
        uninstalled: Vec<UninstalledKind>,
    ) -> Result<ResolvedSpec, StartError> {
        let spec = self.spec()?;
        let child_rules =
            spec.child_rules().into_iter().filter(|rule| uninstalled.iter().all(|kind| kind.rule != **rule));
        let mut resources = Resources::new();
        let mut absent = Vec::new();
        for rule in Vec::from_iter(child_rules.chain(spec.parent_rules())) {
            match discovery.by_plural(&rule.api_version, &rule.resource).await {
                Ok(resource) => _ = resources.insert(rule.clone(), resource),
                Err(_) if spec.is_optional(rule) && is_uninstalled(discovery, rule).await => absent.push(rule.clone()),
                Err(_) if spec.may_be_only_remote(rule) && is_unserved(discovery, rule).await => {
                    absent.push(rule.clone())
                }
                Err(error) => return Err(StartError::unavailable(error)),
            }
        }
        let resolved = ResolvedSpec::new(self.name(), &spec, &resources).map_err(StartError::invalid)?;
        Ok(ResolvedSpec { uninstalled, absent, ..resolved })
    }

    /// The child kinds that the controller needs, and that the API server is known not to have.
    pub async fn uninstalled_kinds(&self, discovery: &Discovery) -> Vec<UninstalledKind> {
        let Ok(spec) = self.spec() else { return Vec::new() };
        let mut kinds = Vec::new();
        for rule in spec.child_rules() {
            let (api_version, plural) = (&rule.api_version, &rule.resource);
            if !spec.is_optional(rule)
                && !spec.may_be_only_remote(rule)
                && discovery.by_plural(api_version, plural).await.is_err()
                && is_uninstalled(discovery, rule).await
            {
                kinds.push(UninstalledKind {
                    rule: rule.clone(),
                    last_seen: discovery.last_seen(api_version, plural).await,
                });
            }
        }
        kinds
    }
}

/// A kind that is served in another version, or whose API is merely down, may have objects and so counts as installed.
async fn is_uninstalled(discovery: &Discovery, rule: &ResourceRule) -> bool {
    discovery.is_uninstalled(group_of(&rule.api_version), |resource| resource.plural == rule.resource).await
}

/// Whether the server has answered that it lacks this version of the kind. Other clusters may be at other versions.
async fn is_unserved(discovery: &Discovery, rule: &ResourceRule) -> bool {
    matches!(discovery.by_plural_if_served(&rule.api_version, &rule.resource).await, Ok(None))
}

impl std::fmt::Display for Declaration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.name())
    }
}

//! A controller as it is declared, before it runs.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::problem::Invalid;
use crate::api::controller::{ControllerKind, Spec};
use crate::api::status::ControllerStatus;
use crate::cluster::{Api, Discovery, Scope};
use crate::object::{Object, Resource, group_of};
use crate::plan::ResolvedSpec;

#[derive(Clone)]
pub struct Declaration {
    pub kind: ControllerKind,
    pub object: Arc<Object>,
}

impl Declaration {
    pub async fn list(api: &Api) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for kind in ControllerKind::ALL {
            let objects = api.list_where(&kind.resource(), &Scope::default(), |_| true).await;
            let objects = objects.with_context(|| format!("cannot list {}", kind.plural()))?;
            all.extend(objects.into_iter().map(|object| Self { kind, object: Arc::new(object) }));
        }
        Ok(all)
    }

    pub fn name(&self) -> &str {
        self.object.key().name()
    }

    pub fn spec(&self) -> Result<Spec> {
        Ok(Spec::parse(self.kind, &self.object.tree()?["spec"]).map_err(Invalid)?)
    }

    pub fn status(&self) -> ControllerStatus {
        ControllerStatus::of(&self.object)
    }

    /// By `NAME`, or by `KIND/NAME` with any name that kubectl has for the kind.
    pub fn is_called(&self, argument: &str) -> bool {
        self.kind.identifies(self.name(), argument)
    }

    pub fn has_parents_of(&self, resource: &Resource) -> bool {
        self.spec().is_ok_and(|spec| {
            let mut rules = spec.parent_rules().into_iter();
            rules.any(|rule| group_of(&rule.api_version) == resource.group() && rule.resource == resource.plural)
        })
    }

    pub async fn policy(&self, discovery: &Discovery) -> Result<ResolvedSpec> {
        let (spec, mut resources) = (self.spec()?, HashMap::new());
        for rule in spec.rules() {
            resources.insert(rule.clone(), discovery.by_plural(&rule.api_version, &rule.resource).await?);
        }
        Ok(ResolvedSpec::new(self.name(), &spec, &resources).map_err(Invalid)?)
    }
}

impl std::fmt::Display for Declaration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.name())
    }
}

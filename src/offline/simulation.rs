//! A controller that runs on a fixture, for `render` and `test`.

use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use super::dry_run::DryRun;
use super::fixture::Fixture;
use super::{built_in_schemas, step};
use crate::controller::Settings;
use crate::files::{CaseStep, text};
use crate::inspect::Transcript;
use crate::object::{Key, Object, ObjectRef, Resource, built_in, group_of};

pub struct Simulation {
    fixture: Fixture,
    dry_run: DryRun,
}

impl Simulation {
    pub async fn start(fixture: Fixture, settings: Settings) -> Result<Self> {
        Ok(Self { dry_run: fixture.dry_run(settings).await?, fixture })
    }

    pub fn parents(&self) -> Vec<(Arc<Resource>, Arc<Object>)> {
        self.dry_run.parents()
    }

    /// Syncs one parent. `None` if the object is no parent, or none any more.
    pub async fn sync(&self, resource: &Resource, key: &Key) -> Result<Option<Transcript>> {
        for cluster in self.fixture.clusters.unavailable.lock().iter() {
            self.dry_run.assume_use_of(resource, key, cluster);
        }
        let Some(mut sync) = self.dry_run.sync(resource, key).await? else { return Ok(None) };
        let mut caveats = std::mem::take(&mut *self.fixture.caveats.lock());
        caveats.extend(sync.desired.iter().filter_map(unserved_version));
        caveats.extend(self.unconverted_objects(&sync));
        sync.caveats.extend(caveats);
        Ok(Some(sync))
    }

    /// A caveat for each child or related object that the hook was sent in another version than it asks for.
    fn unconverted_objects(&self, sync: &Transcript) -> Vec<String> {
        let spec = &self.fixture.spec;
        let children = sync.children.iter().filter_map(|child| {
            let (api_version, kind) = type_of(child)?;
            let declared = spec.declared(&api_version, &kind).or(spec.child_kind((group_of(&api_version), &kind)))?;
            Some((&declared.resource, child))
        });
        let related = sync.context.iter().map(|(resource, object)| (resource, object));
        let caveat = |(wanted, object): (&Arc<Resource>, &Arc<Object>)| {
            type_of(object).filter(|(api_version, _)| *api_version != wanted.api_version)?;
            let object = ObjectRef::new(wanted, object.key());
            Some(format!("{object} is sent as it is, where a cluster would convert it to {}", wanted.api_version))
        };
        children.chain(related).filter_map(caveat).collect()
    }

    /// Makes the changes of one step of a case about `parent`.
    ///
    /// The server in memory has no watches, so the controller starts again with new caches.
    pub async fn change(&mut self, parent: &ObjectRef, step: &CaseStep, settings: Settings) -> Result<()> {
        step::apply(&self.fixture, parent, step).await?;
        let mut dry_run = self.fixture.dry_run(settings).await?;
        dry_run.continue_from(&mut self.dry_run);
        self.dry_run = dry_run;
        Ok(())
    }
}

/// The `apiVersion` and the `kind`. An object without a body has neither, and is not sent to a hook.
fn type_of(object: &Object) -> Option<(String, String)> {
    let fields = object.fields().ok()?;
    Some((fields.get("apiVersion").ok()?, fields.get("kind").ok()?))
}

/// A caveat if `child` is of a built-in kind, in a version that has no schema here.
fn unserved_version(child: &Value) -> Option<String> {
    let resource = built_in::resources(text(&child["apiVersion"])).find(|resource| child["kind"] == resource.kind)?;
    let Resource { kind, api_version, .. } = &resource;
    (!built_in_schemas::has(&resource)).then(|| {
        format!(
            "Kubernetes {} does not serve {kind} in {api_version} by default, so it is not checked",
            built_in_schemas::VERSION
        )
    })
}

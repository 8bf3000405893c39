//! The versions of a controller's hooks that serve its parents. There is one, and during a rollout two.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::hooks::HookBuilder;
use super::origin::Origin;
use super::outage::Outages;
use super::queue::Queue;
use super::settings::Settings;
use super::start_error::StartError;
use crate::api::controller;
use crate::api::rollout_records::StoredVersion;
use crate::cluster::Cluster;
use crate::files::Modules;
use crate::hook::{Hook, HookName, Hooks, UnloadedHook};
use crate::object::Key;
use crate::plan::spec::ResolvedSpec;

/// How often a version whose hooks could not be built is tried again.
const RELOAD_INTERVAL: Duration = Duration::from_secs(3);

/// One version of the hooks, ready to be called.
pub struct LoadedVersion {
    /// Tells this version from the controller's other one.
    pub index: u8,
    /// The controller's spec with these hooks in it.
    pub spec: Arc<ResolvedSpec>,
    pub hooks: Hooks,
    pub outages: Outages,
    /// `None` without `hookRollout`.
    pub stored: Option<Arc<StoredVersion>>,
    /// Why the hooks could not be built. They then count as down, and the other version keeps serving its parents.
    pub load_error: Option<StartError>,
    /// Cancelled once the version serves no parent any more.
    retired: CancellationToken,
}

/// Never empty.
pub struct Versions(Mutex<Vec<Arc<LoadedVersion>>>);

/// All that it takes to build a version, beside its hooks and scripts.
pub struct Loader<'a> {
    pub origin: &'a Origin,
    pub spec: &'a Arc<ResolvedSpec>,
    /// Credentials are read with this identity's rights.
    pub cluster: &'a Arc<Cluster>,
    pub settings: &'a Settings,
    pub queue: &'a Arc<Queue>,
}

impl LoadedVersion {
    fn new(index: u8, spec: Arc<ResolvedSpec>, hooks: Hooks) -> Self {
        let outages = Outages::new(index);
        Self { index, spec, hooks, outages, stored: None, load_error: None, retired: CancellationToken::new() }
    }

    /// The name of the version. It is empty without `hookRollout`.
    pub fn id(&self) -> &str {
        self.spec.hook_version.as_deref().unwrap_or_default()
    }

    /// Probes each hook whenever it is down, until the version is retired.
    async fn probe(self: Arc<Self>, queue: &Queue, origin: &Origin) {
        let probes = HookName::ALL.map(|hook| self.outages.probe(hook, queue, origin));
        self.retired.run_until_cancelled(join_all(probes)).await;
    }

    /// Returns once the hooks can be built, if they could not be at first.
    async fn until_loadable(self: Arc<Self>, loader: &Loader<'_>) {
        if let (Some(stored), Some(_)) = (&self.stored, &self.load_error) {
            while !self.retired.is_cancelled() {
                sleep(RELOAD_INTERVAL).await;
                if loader.stored(self.index, stored).await.is_ok_and(|version| version.load_error.is_none()) {
                    return;
                }
            }
        }
        drop(self);
        pending().await
    }
}

impl Loader<'_> {
    /// The hooks in the controller's spec, with these ConfigMaps.
    pub async fn declared(&self, config_maps: &BTreeMap<Key, Modules>) -> Result<LoadedVersion, StartError> {
        Ok(LoadedVersion::new(0, self.spec.clone(), self.build(self.origin, config_maps).await?))
    }

    /// A version under `hookRollout`. If its hooks cannot be built, the cause is in `load_error`.
    pub async fn stored(&self, index: u8, stored: &Arc<StoredVersion>) -> Result<LoadedVersion, StartError> {
        let id = stored.id();
        let declaration = self.origin.with_version(stored).map_err(StartError::invalid)?;
        let origin = Origin { declaration, ..self.origin.clone() };
        let declared = origin.spec()?;
        let (hooks, load_error) = match self.build(&origin, &origin.local_scripts).await {
            Ok(hooks) => (hooks, None),
            Err(error) => (unloaded(&format!("version {id} cannot be loaded: {error}")), Some(error)),
        };
        let has_finalize_hook = declared.hooks().is_some_and(controller::Hooks::has_finalize);
        let spec = ResolvedSpec { has_finalize_hook, hook_version: Some(id), ..ResolvedSpec::clone(self.spec) };
        Ok(LoadedVersion { stored: Some(stored.clone()), load_error, ..LoadedVersion::new(index, spec.into(), hooks) })
    }

    async fn build(&self, origin: &Origin, config_maps: &BTreeMap<Key, Modules>) -> Result<Hooks, StartError> {
        let Self { cluster, settings, queue, .. } = *self;
        HookBuilder { origin, spec: &origin.spec()?, cluster, config_maps, settings, queue }.build().await
    }
}

fn unloaded(cause: &str) -> Hooks {
    let hook = || Some(Box::new(UnloadedHook(cause.to_owned())) as Box<dyn Hook>);
    Hooks { controller: Default::default(), sync: hook(), finalize: hook(), customize: None }
}

impl Versions {
    /// The stable version must come first. It fails unless some version can serve parents.
    pub fn new(versions: Vec<LoadedVersion>) -> Result<Self, StartError> {
        let errors: Option<Vec<_>> = versions.iter().map(|version| version.load_error.clone()).collect();
        match errors.and_then(|mut errors| errors.pop()) {
            Some(error) => Err(error),
            None => Ok(Self(Mutex::new(versions.into_iter().map(Arc::new).collect()))),
        }
    }

    pub fn stable(&self) -> Arc<LoadedVersion> {
        self.0.lock()[0].clone()
    }

    pub fn get(&self, id: &str) -> Option<Arc<LoadedVersion>> {
        self.0.lock().iter().find(|version| version.id() == id).cloned()
    }

    fn all(&self) -> Vec<Arc<LoadedVersion>> {
        self.0.lock().clone()
    }

    /// Drops the other version with its connections and watches, since the rollout is over.
    pub fn keep_only(&self, kept: &Arc<LoadedVersion>) {
        let earlier = std::mem::replace(&mut *self.0.lock(), vec![kept.clone()]);
        for version in earlier.iter().filter(|version| version.index != kept.index) {
            version.retired.cancel();
        }
    }

    /// The message for the controller's status, if a hook has been down for long enough.
    pub fn outage_report(&self) -> Option<String> {
        let all = self.all();
        let (version, report) = all.iter().find_map(|version| Some((version, version.outages.report()?)))?;
        Some(if all.len() > 1 { format!("in version {}, {report}", version.id()) } else { report })
    }

    /// Probes hooks that are down. Returns once a version that could not be loaded can be, which takes a restart.
    pub async fn watch_over(&self, loader: &Loader<'_>) {
        let probes = join_all(self.all().into_iter().map(|version| version.probe(loader.queue, loader.origin)));
        let reloads = self.all().into_iter().map(|version| Box::pin(version.until_loadable(loader)));
        tokio::select! {
            _ = probes => {}
            _ = futures::future::select_all(reloads) => {}
        }
    }
}

//! Records the version that a controller declares when it starts. If that version is new, a rollout begins.
//!
//! Replicas may do this at the same time, and with different views. Each reads the state, then the scripts, and then
//! replaces exactly that state. So an older view can never overwrite a newer one.

use std::sync::Arc;

use anyhow::anyhow;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use tracing::warn;

use super::records::Records;
use crate::api::rollout_records::{self, Rollout, StoredVersion};
use crate::cluster::ApiError;
use crate::controller::origin::Origin;
use crate::controller::script_sources::ScriptSources;
use crate::controller::start_error::StartError;
use crate::controller::versions::Loader;
use crate::object::Object;
use crate::plan::hook_rollout::strategy::Strategy;
use crate::plan::hook_rollout::{lifecycle, progress};

/// A version is one object, and etcd takes 1.5 MiB by default.
const LARGEST_VERSION: usize = 1280 << 10;
/// Other replicas write the state too, up to once a second each.
const MOST_CONFLICTS: u32 = 20;

pub struct Declarer<'a> {
    pub loader: &'a Loader<'a>,
    pub records: &'a Records,
    pub strategy: &'a Strategy,
    /// As in `Rollouts::Driven`.
    pub earlier: Option<&'a Arc<StoredVersion>>,
}

/// Why an attempt has recorded nothing.
enum Setback {
    /// Another replica has written first.
    Conflict(ApiError),
    Failed(StartError),
}

impl From<ApiError> for Setback {
    fn from(error: ApiError) -> Self {
        if error.is_conflict() { Self::Conflict(error) } else { Self::Failed(records_error(error)) }
    }
}

impl From<StartError> for Setback {
    fn from(error: StartError) -> Self {
        Self::Failed(error)
    }
}

pub(super) fn records_error(error: ApiError) -> StartError {
    let message = format!("hookRollout keeps its records in kube-system: {error}");
    if error.lacks_permission() { StartError::Forbidden(message) } else { StartError::Unavailable(message) }
}

/// The version that the controller declares, or why that is not known.
pub(super) fn declared_version(origin: &Origin, sources: &ScriptSources) -> Result<Arc<StoredVersion>, StartError> {
    let version = origin.version(sources.config_maps()?)?;
    let size = serde_json::to_vec(&version).map_err(|error| StartError::invalid(error.into()))?.len();
    if size > LARGEST_VERSION {
        return Err(StartError::invalid(anyhow!(
            "the hooks and their ConfigMaps have {size} bytes as JSON, and hookRollout can store {LARGEST_VERSION}: \
             remove the keys that no script imports"
        )));
    }
    Ok(Arc::new(version))
}

pub(super) fn now() -> Time {
    Time(Timestamp::now())
}

/// Deletes the records of a controller that no longer has `hookRollout`. Its status tells whether there are any, so
/// that other controllers need no request and no rights.
pub async fn forget(origin: &Origin, records: &Records) {
    if origin.status().rollout.is_none() {
        return;
    }
    let deletion = async { delete_all(records, &records.list().await?).await };
    // The roles may have been narrowed together with the spec. `is_void` keeps the records from being used again.
    if let Err(error) = deletion.await {
        warn!(controller = origin.name(), "the records of its hookRollout stay in kube-system: {error}");
    }
}

/// The state goes first, since the other records mean nothing without it.
async fn delete_all(records: &Records, all: &[Object]) -> Result<(), ApiError> {
    let (state, others): (Vec<_>, Vec<_>) = all.iter().partition(|record| *record.key() == records.state_key());
    for record in state.into_iter().chain(others) {
        records.delete(record).await?;
    }
    Ok(())
}

/// The UID of the controller that owns a record. A restore from a backup leaves none.
fn owner_uid(record: &Object) -> Option<String> {
    Some(record.tree().ok()?["metadata"]["ownerReferences"][0]["uid"].as_str()?.to_owned())
}

impl Declarer<'_> {
    /// Returns the scripts that it has read. If the declared version cannot be known from them, the records stay as
    /// they are.
    pub async fn declare(&self) -> Result<ScriptSources, StartError> {
        let mut conflicts = 0;
        loop {
            match self.attempt().await {
                Ok(sources) => return Ok(sources),
                Err(Setback::Conflict(_)) if conflicts < MOST_CONFLICTS => conflicts += 1,
                Err(Setback::Conflict(error)) => return Err(records_error(error)),
                Err(Setback::Failed(error)) => return Err(error),
            }
        }
    }

    async fn attempt(&self) -> Result<ScriptSources, Setback> {
        let Self { loader: Loader { origin, cluster, .. }, records, strategy, .. } = *self;
        let mut all = records.list().await?;
        let mut state = records.get(&records.state_key()).await?;
        let read = |state| rollout_records::read::<Rollout>(state).map_err(StartError::unavailable);
        let mut stored = state.as_ref().map(read).transpose()?;
        if state.as_ref().zip(stored.as_ref()).is_none_or(|(state, rollout)| self.is_void(state, rollout)) {
            delete_all(records, &std::mem::take(&mut all)).await?;
            (state, stored) = (None, None);
        }
        let sources = ScriptSources::read(origin, &origin.spec()?, cluster).await;
        let is_owned = state.as_ref().and_then(owner_uid).is_some();
        let before = match (&stored, declared_version(origin, &sources)) {
            (Some(rollout), _) if is_owned && rollout.generation > origin.object.generation() => return Ok(sources),
            (Some(_), Err(_)) => return Ok(sources),
            (Some(rollout), Ok(_)) => rollout.clone(),
            (None, declared) => lifecycle::first(self.first_version(&declared?).await?, strategy, &now()),
        };
        let declared = declared_version(origin, &sources)?;
        let after = lifecycle::declare(before.clone(), declared.id(), origin.object.generation(), strategy, &now());

        for version in self.earlier.filter(|earlier| **earlier != declared).into_iter().chain([&declared]) {
            let id = version.id();
            let is_stored = all.iter().any(|record| *record.key() == records.version_key(&id));
            if !is_stored && after.versions_in_use().contains(&id.as_str()) {
                records.create_version(version).await?;
            }
        }
        if stored.as_ref() != Some(&after) || !is_owned {
            records.save_state(state.as_ref(), &after).await?;
            for event in progress::announcements(&before, &after, strategy) {
                origin.report(event.kind, event.reason, &event.message);
            }
        }
        records.delete_unused_versions(&all, &after).await?;
        Ok(sources)
    }

    /// Whether the records say nothing about the parents of today: they belong to a deleted controller of this name, or
    /// the controller has run without `hookRollout` since they were written.
    fn is_void(&self, state: &Object, rollout: &Rollout) -> bool {
        let origin = self.loader.origin;
        let status = origin.status();
        match owner_uid(state) {
            Some(uid) if uid != origin.object.uid() => true,
            Some(_) => status.rollout.is_none() && status.observed_generation > rollout.generation,
            None => false,
        }
    }

    /// The version that all parents have, for a controller without records.
    async fn first_version(&self, declared: &Arc<StoredVersion>) -> Result<String, StartError> {
        if let Some(earlier) = self.earlier {
            return Ok(earlier.id());
        }
        let id = declared.id();
        if let Some(lost) = self.loader.origin.status().rollout.filter(|status| status.stable_version != id) {
            return Err(StartError::InvalidSpec(format!(
                "the records of hookRollout in kube-system are gone, and with them version {}, which the parents have. \
                 Restore the hooks of that version, or remove hookRollout to give the new hooks to all parents at once",
                lost.stable_version
            )));
        }
        // Hooks that have never run are no version to go back to.
        self.loader.stored(0, declared).await?.load_error.map_or(Ok(id), Err)
    }
}

//! Finds out which versions of its hooks a starting controller needs, and loads them.

use std::sync::Arc;

use super::declare::{Declarer, declared_version, forget, records_error};
use super::records::Records;
use super::tracker::Tracker;
use crate::api::rollout_records::{self, StoredVersion};
use crate::controller::origin::Rollouts;
use crate::controller::script_sources::ScriptSources;
use crate::controller::start_error::StartError;
use crate::controller::versions::{Loader, Versions};

pub struct Opened {
    pub versions: Versions,
    /// The ConfigMaps of the declared version.
    pub script_sources: ScriptSources,
    /// `None` if the declared hooks simply serve every parent.
    pub tracker: Option<Tracker>,
}

pub async fn open(loader: &Loader<'_>) -> Result<Opened, StartError> {
    let origin = loader.origin;
    let records = Records::new(origin.cluster.api.clone(), origin);
    let read_sources = async || Ok::<_, StartError>(ScriptSources::read(origin, &origin.spec()?, loader.cluster).await);
    let (strategy, script_sources) = match (&origin.rollouts, &loader.spec.hook_rollout) {
        (Rollouts::Driven { earlier }, Some(strategy)) => {
            let declarer = Declarer { loader, records: &records, strategy, earlier: earlier.as_ref() };
            (strategy, declarer.declare().await?)
        }
        (Rollouts::Followed, Some(strategy)) if origin.status().rollout.is_some() => (strategy, read_sources().await?),
        (rollouts, _) => {
            let script_sources = read_sources().await?;
            let versions = Versions::new(vec![loader.declared(script_sources.config_maps()?).await?])?;
            if matches!(rollouts, Rollouts::Driven { .. }) {
                forget(origin, &records).await;
            }
            return Ok(Opened { versions, script_sources, tracker: None });
        }
    };

    let declared = declared_version(origin, &script_sources);
    let mut tracker = Tracker::start(loader, records, strategy.clone(), declared.as_ref().err().cloned()).await?;
    let rollout = &tracker.snapshot().rollout;
    let new_version = rollout.phase.has_two_versions().then_some(&rollout.version);
    let mut versions = Vec::new();
    for (index, id) in (0..).zip([&rollout.stable_version].into_iter().chain(new_version)) {
        let stored = match &declared {
            Ok(declared) if declared.id() == *id => declared.clone(),
            _ => fetch_version(&tracker.records, id).await?,
        };
        versions.push(loader.stored(index, &stored).await?);
    }
    let load_error = versions.get(1).and_then(|new_version| new_version.load_error.as_ref());
    tracker.hindrance = match origin.rollouts {
        Rollouts::Driven { .. } => declared.as_ref().err().or(load_error).map(StartError::to_string),
        _ => Some("the controller's latest spec does not run".into()),
    };
    Ok(Opened { versions: Versions::new(versions)?, script_sources, tracker: Some(tracker) })
}

async fn fetch_version(records: &Records, id: &str) -> Result<Arc<StoredVersion>, StartError> {
    let key = records.version_key(id);
    let Some(record) = records.get(&key).await.map_err(records_error)? else {
        return Err(StartError::Unavailable(format!(
            "ControllerRevision {key}, which has version {id} of the hooks, is gone. Restore the hooks of that \
             version, or remove hookRollout to give the new hooks to all parents at once"
        )));
    };
    rollout_records::read(&record).map(Arc::new).map_err(StartError::unavailable)
}

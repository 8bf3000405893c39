//! One replica's view of a rollout: the records as they are watched, and the health of its own parents.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use super::records::{Records, Snapshot};
use crate::cluster::{ChangeNotifier, Subscription};
use crate::controller::queue::{Cause, Queue};
use crate::controller::start_error::StartError;
use crate::controller::versions::{LoadedVersion, Loader, Versions};
use crate::object::{Object, ParentId, Query, fingerprint};
use crate::plan::hook_rollout::health::{Health, Observation};
use crate::plan::hook_rollout::progress::{self, Progress};
use crate::plan::hook_rollout::strategy::Strategy;
use crate::plan::hook_rollout::survey::{self, Member, Survey};
use crate::plan::spec::ResolvedSpec;

pub struct Tracker {
    pub strategy: Strategy,
    pub records: Records,
    pub cache: Subscription,
    /// Why the version that the controller declares is not known. The stored versions keep running meanwhile.
    pub declaration_error: Option<StartError>,
    /// What keeps this replica from moving parents, if anything does. Mending it restarts the controller.
    pub hindrance: Option<String>,
    spec: Arc<ResolvedSpec>,
    notifier: Arc<ChangeNotifier>,
    started: Instant,
    view: Mutex<View>,
}

/// Both parts change under one lock, so that a sync under a parent's former version never counts for its present one.
struct View {
    snapshot: Arc<Snapshot>,
    /// By the fingerprint of the parent's UID. It is empty between rollouts.
    health: HashMap<u64, Health>,
}

/// A parent that this replica syncs.
type Parent = (ParentId, Arc<Object>);

/// The records name a version that the controller has not loaded, or are gone. It must start again.
pub struct Outdated;

impl Tracker {
    /// Starts to watch the records.
    pub async fn start(
        loader: &Loader<'_>,
        records: Records,
        strategy: Strategy,
        declaration_error: Option<StartError>,
    ) -> Result<Self, StartError> {
        let notifier = ChangeNotifier::new(|_| true);
        let watches = &loader.origin.cluster.watches;
        let cache = watches.subscribe(&records.resource, [records.snapshot_scope()], notifier.clone());
        // A watch that is still running may lag behind the replica that had these parents before. A parent whose move
        // was missed would go back.
        cache.refill().await?;
        let snapshot = records.snapshot(cache.last_known(&Query::default()), None).map_err(StartError::unavailable)?;
        let missing = || StartError::Unavailable(format!("ControllerRevision {} is gone", records.state_key()));
        let view = Mutex::new(View { snapshot: Arc::new(snapshot.ok_or_else(missing)?), health: HashMap::new() });
        Ok(Self {
            strategy,
            records,
            cache,
            declaration_error,
            hindrance: None,
            spec: loader.spec.clone(),
            notifier,
            started: Instant::now(),
            view,
        })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.view.lock().snapshot.clone()
    }

    pub fn progress(&self) -> Progress {
        progress::progress(&self.snapshot().rollout, &self.strategy)
    }

    /// The clock of `Health`.
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Takes note of the parents that were there before the present step, and so are not new. The caches must be
    /// filled.
    pub fn note_existing_parents(&self, parents: impl Iterator<Item = Parent>) {
        let view = &mut *self.view.lock();
        if needs_health(&view.snapshot) {
            let step_started = &view.snapshot.rollout.step_started;
            let existing = parents.filter(|(_, parent)| !is_created_after(parent, step_started));
            view.health.extend(existing.map(|(_, parent)| (fingerprint(parent.uid()), Health::default())));
        }
    }

    /// Whether the parent is about to move, and needs no sync under the old version first.
    pub fn moves_at_once(&self, id: &ParentId, parent: &Object) -> bool {
        let view = self.view.lock();
        let placement = view.snapshot.placement();
        placement.rollout.phase.is_active()
            && self.hindrance.is_none()
            && member(&self.spec, id, parent, &view).is_some_and(|it| placement.moves_at_once(&self.strategy, &it))
    }

    /// Takes note of a sync under `version`.
    pub fn observe(&self, version: &LoadedVersion, parent: &Object, mut observation: Observation) {
        let view = &mut *self.view.lock();
        let placement = view.snapshot.placement();
        if !needs_health(&view.snapshot) || placement.version_of(parent.uid()) != version.id() {
            return;
        }
        if let Some(before) = placement.present_move(parent.uid()).and_then(|it| it.before.as_ref()) {
            observation = observation.compared_with(before);
        }
        view.health.entry(fingerprint(parent.uid())).or_default().observe(observation, self.strategy.soak, self.now());
    }

    /// Drops the health of a parent that is gone, by the fingerprint of its UID.
    pub fn forget(&self, parent_uid: u64) {
        self.view.lock().health.remove(&parent_uid);
    }

    pub fn is_healthy(&self, uid: &str) -> bool {
        self.view.lock().health.get(&fingerprint(uid)).is_some_and(Health::is_healthy)
    }

    pub fn restart_clocks(&self) {
        self.view.lock().health.values_mut().for_each(|health| health.restart_clocks(self.now()));
    }

    /// Looks at all of this replica's parents. Returns the snapshot that the survey is about.
    pub fn survey(&self, parents: &[Parent]) -> (Arc<Snapshot>, Survey) {
        let view = self.view.lock();
        let members = parents.iter().filter_map(|(id, parent)| member(&self.spec, id, parent, &view));
        (view.snapshot.clone(), survey::survey(view.snapshot.placement(), &self.strategy, members, self.now()))
    }

    /// Returns once a record has changed. Only one task may wait.
    pub async fn changed(&self) {
        self.notifier.next().await;
    }

    /// Takes in what the cache has now, and syncs each parent that has moved or gone back.
    pub fn refresh(
        &self,
        versions: &Versions,
        queue: &Queue,
        parents: impl Iterator<Item = Parent>,
    ) -> Result<(), Outdated> {
        let view = &mut *self.view.lock();
        let before = view.snapshot.clone();
        let after = self.records.snapshot(self.cache.last_known(&Query::default()), Some(&before));
        let after = after.ok().flatten().filter(|after| after.state.uid() == before.state.uid());
        let after = after.filter(|after| after.rollout.number == before.rollout.number).ok_or(Outdated)?;
        let stable = versions.get(&after.rollout.stable_version).ok_or(Outdated)?;

        let has_ended = before.rollout.phase.has_two_versions() && !after.rollout.phase.has_two_versions();
        if has_ended {
            versions.keep_only(&stable);
        }
        if has_ended || !Arc::ptr_eq(&before.pages, &after.pages) {
            // Going back is urgent. Moves wait behind real changes, since a step may have thousands.
            let cause = if has_ended { Cause::Change } else { Cause::Recovery };
            for (id, parent) in parents {
                if before.placement().version_of(parent.uid()) != after.placement().version_of(parent.uid()) {
                    view.health.insert(fingerprint(parent.uid()), Health::default());
                    queue.add(id, cause);
                }
            }
        }
        if !needs_health(&after) {
            view.health = HashMap::new();
        }
        view.snapshot = Arc::new(after);
        Ok(())
    }
}

/// Health matters during a rollout, and until the parents that went back are healthy again.
fn needs_health(snapshot: &Snapshot) -> bool {
    snapshot.rollout.phase.has_two_versions() || !snapshot.pages.moves.is_empty()
}

/// Whether a rollout counts and moves this object. One that is being deleted or finalized stays with its version.
pub(super) fn is_member(spec: &ResolvedSpec, kind: usize, object: &Object) -> bool {
    !object.is_terminating() && object.has_body() && spec.parents[kind].selects(object)
}

fn member<'a>(spec: &'a ResolvedSpec, id: &ParentId, object: &'a Object, view: &'a View) -> Option<Member<'a>> {
    is_member(spec, id.kind, object).then(|| Member {
        kind: &spec.parents[id.kind].resource.kind,
        object,
        is_paused: spec.is_paused(object),
        health: view.health.get(&fingerprint(object.uid())),
    })
}

fn is_created_after(parent: &Object, time: &Time) -> bool {
    #[derive(Deserialize)]
    struct Parent {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        creation_timestamp: Time,
    }
    parent.decode::<Parent>().is_ok_and(|parent| parent.metadata.creation_timestamp > *time)
}

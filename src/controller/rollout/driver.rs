//! Moves a replica's parents when their step has come, reports how they are doing, and takes the rollout on.
//!
//! Every replica runs a driver. Each write has a precondition, and one that loses a race is decided anew.

use std::collections::HashSet;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::declare::now;
use super::records::Snapshot;
use super::tracker::{Tracker, is_member};
use crate::api::annotations::RolloutRequests;
use crate::api::rollout_records::{Cutoff, Move, Rollout, ShardTally};
use crate::cluster::{ApiError, Scope};
use crate::controller::instance::Controller;
use crate::controller::start_error::StartError;
use crate::object::{Key, Object};
use crate::plan::hook_rollout::{lifecycle, pages, progress, strategy};

/// How often the driver looks at the parents. A parent that is about to move asks again as often.
pub const TICK: Duration = Duration::from_millis(200);
/// A large fleet takes long to survey. The driver then rests so many times as long.
const REST_PER_SURVEY: u32 = 20;
/// How often the state is written while only its counts change.
const TALLY_INTERVAL: Duration = Duration::from_secs(1);

struct Driver<'a> {
    controller: &'a Controller,
    tracker: &'a Tracker,
    next_tally: Instant,
    survey_time: Duration,
    /// The old version, whose record is still to be deleted. Set when this replica tries to complete a rollout.
    retired_version: Option<String>,
}

/// Never returns. `requests` gives the controller's annotations as they are now.
pub async fn drive(controller: &Controller, requests: impl Fn() -> RolloutRequests) {
    let Some(tracker) = &controller.rollout else { return pending().await };
    let mut driver =
        Driver { controller, tracker, next_tally: Instant::now(), survey_time: Duration::ZERO, retired_version: None };
    let mut last_error = None;
    let mut last_requests = RolloutRequests::default();
    loop {
        let requests = requests();
        if std::mem::replace(&mut last_requests, requests.clone()) != requests {
            for caveat in lifecycle::caveats(&requests) {
                controller.origin.warn("IgnoredSetting", &caveat);
            }
        }
        let result = if controller.refresh_rollout().is_ok() { driver.tick(requests).await } else { Ok(()) };
        let error = result.err().filter(|error| !error.is_conflict() && !error.is_gone()).map(|it| it.to_string());
        if let Some(message) = error.as_ref().filter(|_| error != last_error) {
            controller.origin.warn("RolloutError", &format!("The rollout cannot go on: {message}"));
        }
        last_error = error;
        sleep(TICK.max(std::mem::take(&mut driver.survey_time) * REST_PER_SURVEY)).await;
    }
}

impl Driver<'_> {
    async fn tick(&mut self, requests: RolloutRequests) -> Result<(), ApiError> {
        let Self { controller, tracker, .. } = *self;
        let snapshot = tracker.snapshot();
        let rollout = &snapshot.rollout;
        if self.has_an_older_spec(rollout) {
            return Ok(());
        }
        if let Some(mut next) = lifecycle::obey(rollout, &requests, &tracker.strategy, &now()) {
            // A version that cannot be loaded must not seem to go on, even for a moment.
            if let Some(cause) = self.fatal_load_error(&snapshot).filter(|_| next.phase.is_active()) {
                next = lifecycle::fail(next, cause, &tracker.strategy);
            }
            return self.save(&snapshot, &next).await;
        }
        if controller.check_watches().is_err() {
            tracker.restart_clocks();
            return Ok(());
        }
        if !rollout.phase.is_active() {
            self.write_pages(&snapshot, Vec::new()).await?;
            return self.delete_retired_version(rollout).await;
        }
        if let Some(cause) = self.fatal_load_error(&snapshot) {
            return self.save(&snapshot, &lifecycle::fail(rollout.clone(), cause, &tracker.strategy)).await;
        }
        if let Some(percent) = tracker.strategy.percent_due(rollout) {
            let cutoff = self.cutoff(&snapshot, percent).await?;
            self.save(&snapshot, &Rollout { cutoff, ..rollout.clone() }).await?;
        }
        self.survey().await
    }

    /// Whether another replica has declared a later spec. This replica is about to restart, and must decide nothing.
    fn has_an_older_spec(&self, rollout: &Rollout) -> bool {
        self.controller.origin.object.generation() < rollout.generation
    }

    /// Why the new version will not run, if it has moved no parent. Otherwise those parents fail in their own time.
    fn fatal_load_error(&self, snapshot: &Snapshot) -> Option<String> {
        let error = self.controller.versions.get(&snapshot.rollout.version)?.load_error.clone()?;
        let is_fatal =
            matches!(error, StartError::InvalidSpec(_)) || self.tracker.now() >= self.tracker.strategy.timeout;
        let has_moved = snapshot.pages.moves.keys().any(|uid| snapshot.placement().present_move(uid).is_some());
        (is_fatal && !has_moved).then(|| error.to_string())
    }

    /// A percentage is of the whole fleet. The cache cannot tell which of other shards' objects an annotation selects,
    /// so this lists them.
    async fn cutoff(&self, snapshot: &Snapshot, percent: u32) -> Result<Cutoff, ApiError> {
        let spec = &self.controller.spec;
        let api = &self.controller.targets.workload.cluster.api;
        let mut taken = 0;
        let mut others = Vec::new();
        for (index, resource) in spec.parents.iter().map(|kind| &kind.resource).enumerate() {
            for namespace in spec.namespaces.scopes(resource.namespaced) {
                let scope = Scope { metadata_only: true, ..Scope::within(namespace) };
                let listing = api.list(resource, &scope, |_, objects| {
                    for parent in objects.filter(|object| is_member(spec, index, object)) {
                        if snapshot.placement().present_move(parent.uid()).is_some()
                            || self.tracker.strategy.reaches(&snapshot.rollout, &resource.kind, &parent)
                        {
                            taken += 1;
                        } else {
                            others.push(strategy::rank(&resource.kind, &parent));
                        }
                    }
                });
                listing.await?;
            }
        }
        Ok(strategy::cutoff(&snapshot.rollout.cutoff, percent, taken, others))
    }

    /// Reports on this replica's parents, and moves those that are due unless the rollout has just failed.
    async fn survey(&mut self) -> Result<(), ApiError> {
        let Self { controller, tracker, .. } = *self;
        let started = Instant::now();
        let shard = controller.triggers.own_parents.synced();
        let (snapshot, survey) = tracker.survey(&Vec::from_iter(controller.parents_in(shard.clone())));
        self.survey_time = started.elapsed();
        let rollout = &snapshot.rollout;
        // Another replica may have written since this tick began.
        if self.has_an_older_spec(rollout)
            || !rollout.phase.is_active()
            || tracker.strategy.percent_due(rollout).is_some()
        {
            return Ok(());
        }
        let may_move = tracker.hindrance.is_none();
        // While parents change hands, some are in no replica's survey, so no step may end.
        let is_steady = controller.triggers.own_parents.is_steady_on(&shard);
        let own = ShardTally {
            members: shard.members.clone(),
            is_done: may_move && is_steady && !survey.is_blocked,
            hindrance: tracker.hindrance.clone().unwrap_or_default(),
            tally: survey.tally,
        };
        let next = lifecycle::report(rollout.clone(), &shard.name, own, &tracker.strategy, &now());
        let has_advanced = (next.phase, next.step) != (rollout.phase, rollout.step);
        if has_advanced || (next != *rollout && Instant::now() >= self.next_tally) {
            self.save(&snapshot, &next).await?;
        }
        if may_move && !has_advanced {
            self.write_pages(&snapshot, survey.new_moves).await?;
        }
        Ok(())
    }

    async fn save(&mut self, before: &Snapshot, after: &Rollout) -> Result<(), ApiError> {
        let Self { controller, tracker, .. } = *self;
        // The old version is remembered before the write, since the write may succeed although its reply is lost.
        if after.stable_version != before.rollout.stable_version {
            self.retired_version = Some(before.rollout.stable_version.clone());
        }
        tracker.cache.learn(tracker.records.save_state(Some(&before.state), after).await?);
        _ = controller.refresh_rollout();
        self.next_tally = Instant::now() + TALLY_INTERVAL;
        for event in progress::announcements(&before.rollout, after, &tracker.strategy) {
            controller.origin.report(event.kind, event.reason, &event.message);
        }
        Ok(())
    }

    /// Deletes the record of the version that a complete rollout has replaced. `Records::delete_unused_versions` would
    /// be unsafe here: another replica may have just stored a version for the next rollout.
    async fn delete_retired_version(&mut self, rollout: &Rollout) -> Result<(), ApiError> {
        let Some(id) = self.retired_version.as_deref() else { return Ok(()) };
        if rollout.versions_in_use().contains(&id) {
            return Ok(());
        }
        let records = &self.tracker.records;
        if let Some(record) = records.get(&records.version_key(id)).await? {
            records.delete(&record).await?;
        }
        self.retired_version = None;
        Ok(())
    }

    /// Enters `new_moves`, and takes out the moves that are no longer needed.
    async fn write_pages(&self, snapshot: &Snapshot, new_moves: Vec<(String, Move)>) -> Result<(), ApiError> {
        let Tracker { records, cache, .. } = self.tracker;
        let needless = snapshot.pages.moves.iter().filter(|(uid, its_move)| self.is_needless(snapshot, uid, its_move));
        let needless: HashSet<_> = needless.map(|(uid, _)| uid.clone()).collect();
        if new_moves.is_empty() && needless.is_empty() {
            return Ok(());
        }
        for (number, page) in pages::edit(&snapshot.pages.contents, new_moves, &needless) {
            match snapshot.pages.objects.get(&number) {
                Some(stored) if page.moves.is_empty() => {
                    records.delete(stored).await?;
                    cache.mark_deleted(stored);
                }
                stored => _ = cache.learn(records.save_page(number, stored.map(|it| &**it), &page).await?),
            }
        }
        Ok(())
    }

    /// A move is needless once its rollout is complete, or once its parent has gone back and is healthy or gone.
    fn is_needless(&self, snapshot: &Snapshot, uid: &str, its_move: &Move) -> bool {
        if its_move.rollout <= snapshot.rollout.last_completed {
            return true;
        }
        let key = Key::new("", &its_move.key);
        if snapshot.placement().undone_move(uid).is_none() {
            return false;
        }
        let Some(_lock) = self.controller.triggers.own_parents.lock(&key, &self.controller.stop) else { return false };
        let is_its_parent = |cached: Option<Arc<Object>>| cached.is_some_and(|it| it.uid() == uid && it.has_body());
        let mut caches = self.controller.targets.workload.parents.iter();
        let may_exist = caches.any(|cache| cache.get(&key).map_or(true, is_its_parent));
        !may_exist || self.tracker.is_healthy(uid)
    }
}

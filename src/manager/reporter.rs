//! Writes the status of controllers: a changed condition at once, and anything else now and then.

use std::sync::Once;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::rollout_gauges::RolloutGauges;
use super::status::{RolloutReport, status, with_rollout};
use super::supervisor::Supervisor;
use crate::api::status::{ControllerStatus, Readiness, Report};
use crate::cluster::{ApiError, Mode, Subscription};
use crate::metrics::ControllerGauges;
use crate::object::{Object, Shard, time};

const TICK: Duration = Duration::from_millis(500);
/// How often counts and messages are written while the conditions stay the same.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Reporter {
    /// By `ControllerKind`.
    support: [Mutex<Support>; 2],
    warning: Once,
    outdated_warning: Once,
}

/// Whether the server keeps a status that we write. Metacontroller's CRDs and roles do not allow for one.
#[derive(Clone, Copy, Default, PartialEq)]
enum Support {
    #[default]
    Unknown,
    Kept,
    DroppedAt(Instant),
}

impl Default for Reporter {
    fn default() -> Self {
        Self { support: Default::default(), warning: Once::new(), outdated_warning: Once::new() }
    }
}

impl Reporter {
    /// Keeps one controller's status and gauges up to date, for ever. `cache` has the controller's object.
    pub async fn follow(&self, supervisor: &Supervisor, cache: &Subscription) {
        let origin = &supervisor.origin;
        let mut gauges = ControllerGauges::new(origin.name(), origin.kind.name());
        let mut rollout_gauges = None;
        let mut written_conditions = None;
        let mut routine_due = Instant::now();
        loop {
            sleep(TICK).await;
            let Some(mut report) = supervisor.report() else { continue };
            let has_unready_parents = report.not_ready.is_some_and(|count| count > 0);
            let has_holds = report.held_deletions.is_some_and(|count| count > 0);
            // Somebody is waiting for a rollout's counts, and they change at most about once a second.
            let rollout = supervisor.rollout();
            let shard = supervisor.shard();
            let health = (report.reason.clone(), report.failing > 0, has_unready_parents, has_holds);
            let conditions = Some((health, rollout.clone(), shard.members.clone()));
            match &rollout {
                RolloutReport::None => rollout_gauges = None,
                RolloutReport::Unknown => {}
                RolloutReport::Known(progress) => {
                    let new_gauges = || RolloutGauges::new(origin.name(), origin.kind.name());
                    rollout_gauges.get_or_insert_with(new_gauges).set(&progress.status);
                }
            }
            gauges.set(&report.reason, report.reason == Readiness::Running.reason(), report.failing);
            gauges.set_optional(report.not_ready, report.held_deletions);
            if conditions == written_conditions && Instant::now() < routine_due {
                continue;
            }
            report.parents = supervisor.running().map_or(0, |controller| controller.parents().count() as u64);
            report.observed_generation = origin.object.generation();
            match self.write(supervisor, cache, report, &shard, &rollout).await {
                Err(error) if error.is_conflict() => continue,
                Err(error) => debug!(controller = origin.name(), "cannot write the status: {error}"),
                Ok(()) => {}
            }
            written_conditions = conditions;
            routine_due = Instant::now() + ROUTINE_INTERVAL;
        }
    }

    async fn write(
        &self,
        supervisor: &Supervisor,
        cache: &Subscription,
        report: Report,
        shard: &Shard,
        rollout: &RolloutReport,
    ) -> Result<(), ApiError> {
        let Supervisor { origin, settings, .. } = supervisor;
        let cached = cache.get(origin.object.key()).ok().flatten();
        let Some(object) = cached.filter(|object| object.uid() == origin.object.uid()) else { return Ok(()) };
        let stored = ControllerStatus::of(&object);
        let now = time::now();
        let status = ControllerStatus {
            last_good_spec: supervisor.last_good_spec(stored.last_good_spec.clone()),
            ..with_rollout(status(&stored, report, shard, &now), &stored, rollout, &now)
        };
        let Ok(mut fields) = object.fields() else { return Ok(()) };
        if status == stored || fields.set("status", &status).is_err() {
            return Ok(());
        }
        let send =
            async |mode| match origin.cluster.api.update_status(&cache.resource, object.key(), &fields, mode).await {
                Ok(reply) if ControllerStatus::of(&reply) == status => Ok(Some(reply)),
                Ok(reply) if ControllerStatus::of(&reply) == status.without_not_ready() => {
                    self.outdated_warning.call_once(|| {
                        warn!(
                            "controllers get no status.notReady: their CRDs lack it. Apply what `boathook crds` prints"
                        );
                    });
                    Ok(Some(reply))
                }
                Ok(_) => Ok(self.give_up("their CRDs have no such fields. Apply what `boathook crds` prints")),
                Err(error) if error.lacks_permission() => Ok(self.give_up(&error.to_string())),
                Err(error) => Err(error),
            };
        // A dry run comes first: even a write that is pruned to nothing changes the object.
        let support = &self.support[origin.kind as usize];
        {
            let mut support = support.lock().await;
            match *support {
                Support::Kept => {}
                Support::DroppedAt(time) if time.elapsed() < settings.discovery_interval => return Ok(()),
                _ if send(Mode::DryRun).await?.is_some() => *support = Support::Kept,
                _ => {
                    *support = Support::DroppedAt(Instant::now());
                    return Ok(());
                }
            }
        }
        match send(Mode::Write).await? {
            Some(reply) => _ = cache.learn(reply),
            None => *support.lock().await = Support::DroppedAt(Instant::now()),
        }
        Ok(())
    }

    fn give_up(&self, cause: &str) -> Option<Object> {
        self.warning.call_once(|| warn!("controllers get no status: {cause}"));
        None
    }
}

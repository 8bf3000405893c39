//! Writes the status of controllers: a changed condition at once, and anything else now and then.

use std::sync::Once;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::instance::Controller;
use super::problem;
use super::supervisor::{State, Supervisor};
use crate::api::status::{ControllerStatus, Readiness, Report, shorten};
use crate::cluster::{ApiError, Mode, Subscription};
use crate::metrics::ControllerGauges;
use crate::object::Object;
use crate::plan::health;

const TICK: Duration = Duration::from_millis(500);
const ROUTINE_INTERVAL: Duration = Duration::from_secs(10);
/// A quicker start leaves the status as it is meanwhile, so that a restart does not show.
const SLOW_START: Duration = Duration::from_secs(5);

pub struct Reporter {
    /// By `ControllerKind`.
    support: [Mutex<Support>; 2],
    warning: Once,
}

/// Whether the server keeps a status that we write.
#[derive(Clone, Copy, Default, PartialEq)]
enum Support {
    #[default]
    Unknown,
    Kept,
    Dropped(Instant),
}

impl Default for Reporter {
    fn default() -> Self {
        Self { support: Default::default(), warning: Once::new() }
    }
}

impl Reporter {
    /// `store` has the controller's object.
    pub async fn follow(&self, supervisor: &Supervisor, store: &Subscription) {
        let origin = &supervisor.origin;
        let mut gauges = ControllerGauges::new(origin.name(), origin.kind.name());
        let (mut shown, mut due) = (None, Instant::now());
        loop {
            sleep(TICK).await;
            let state = supervisor.state.lock().clone();
            let Some(mut report) = report(&state) else { continue };
            let conditions = Some((report.reason.clone(), report.failing > 0));
            gauges.set(&report.reason, report.reason == Readiness::Running.reason(), report.failing);
            if conditions == shown && Instant::now() < due {
                continue;
            }
            // The request must not keep a stopped controller's watches alive.
            report.parents = if let State::Running(controller) = { state } { controller.count_parents() } else { 0 };
            report.observed_generation = origin.object.generation();
            match self.write(supervisor, store, report).await {
                Err(error) if error.downcast_ref().is_some_and(ApiError::is_conflict) => continue,
                Err(error) => debug!(controller = origin.name(), "cannot write the status: {error:#}"),
                Ok(()) => {}
            }
            (shown, due) = (conditions, Instant::now() + ROUTINE_INTERVAL);
        }
    }

    async fn write(&self, supervisor: &Supervisor, store: &Subscription, report: Report) -> Result<()> {
        let Supervisor { origin, settings, .. } = supervisor;
        let object = store.get(origin.object.key())?.filter(|object| object.uid() == origin.object.uid());
        let object = object.context("the controller is gone")?;
        let (mut fields, stored) = (object.fields()?, ControllerStatus::of(&object));
        let status = health::status(&stored, report, &settings.shard, &format!("{:.0}", Timestamp::now()));
        if status == stored {
            return Ok(());
        }
        fields.set("status", &status)?;
        let send =
            async |mode| match origin.cluster.api.update_status(&store.resource, object.key(), &fields, mode).await {
                Ok(reply) if ControllerStatus::of(&reply) == status => Ok(Some(reply)),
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
                Support::Dropped(since) if since.elapsed() < settings.discovery_interval => return Ok(()),
                _ if send(Mode::DryRun).await?.is_some() => *support = Support::Kept,
                _ => {
                    *support = Support::Dropped(Instant::now());
                    return Ok(());
                }
            }
        }
        match send(Mode::Write).await? {
            Some(reply) => _ = store.learn(reply),
            None => *support.lock().await = Support::Dropped(Instant::now()),
        }
        Ok(())
    }

    fn give_up(&self, cause: &str) -> Option<Object> {
        self.warning.call_once(|| warn!("controllers get no status: {cause}"));
        None
    }
}

/// All but the count of parents, which takes a scan.
pub fn report(state: &State) -> Option<Report> {
    match state {
        State::Starting(since) if since.elapsed() < SLOW_START => None,
        State::Starting(_) => Some(stating(Readiness::WaitingForResource, "its resources are being listed")),
        State::Halted(readiness, cause) => Some(stating(*readiness, cause)),
        State::Running(controller) => Some(running(controller)),
    }
}

fn running(controller: &Controller) -> Report {
    let (watches, problems) = (controller.check_watches(), controller.problems.lock());
    let readiness = match (watches, problems.values().find(|problem| problem.is_forbidden)) {
        (Err(error), _) => stating(problem::readiness(&error), &format!("{error:#}")),
        (_, Some(problem)) => stating(Readiness::Forbidden, &problem.message),
        _ => stating(Readiness::Running, ""),
    };
    let problem = problems.values().next().map(|problem| shorten(&problem.message)).unwrap_or_default();
    Report { failing: problems.len() as u64, problem, ..readiness }
}

fn stating(readiness: Readiness, message: &str) -> Report {
    Report { reason: readiness.reason(), message: shorten(message), ..Report::default() }
}

//! Keeps one version of one controller running.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::api::protocol::EventKind;
use crate::api::status::{Readiness, Report, shorten};
use crate::controller::{self, Controller, Origin, SYNC_ERROR_PREFIX, SYNC_ERROR_REASON, Settings, StartError};
use crate::metrics::METRICS;
use crate::pace::backoff;
use crate::plan::spec::UninstalledKind;

const FIRST_START_RETRY: Duration = Duration::from_millis(100);
/// Short, since what is missing is mostly a CRD, a Secret or a permission that is about to be created.
const LONGEST_START_RETRY: Duration = Duration::from_secs(5);
/// A quicker start leaves the controller's status as it is meanwhile, so that a restart does not show.
const SLOW_START: Duration = Duration::from_secs(5);

pub struct Supervisor {
    pub origin: Origin,
    pub settings: Arc<Settings>,
    pub stop: CancellationToken,
    state: Mutex<State>,
}

#[derive(Clone)]
pub enum State {
    Starting(Instant),
    /// The controller does not run, with the reason and the cause.
    Halted(Readiness, String),
    Running(Arc<Controller>),
}

/// A controller that stands in while child kinds are uninstalled. It syncs only parents that are being deleted: a kind
/// that is gone has no objects, so it must not keep our finalizers on them.
struct StandIn {
    controller: Arc<Controller>,
    task: JoinHandle<()>,
}

impl Supervisor {
    pub fn new(origin: Origin, settings: Arc<Settings>, stop: CancellationToken) -> Self {
        Self { origin, settings, stop, state: Mutex::new(State::Starting(Instant::now())) }
    }

    pub fn state(&self) -> State {
        self.state.lock().clone()
    }

    pub fn running(&self) -> Option<Arc<Controller>> {
        if let State::Running(controller) = self.state() { Some(controller) } else { None }
    }

    /// How the controller is doing, without the count of parents, which takes a scan. `None` during a quick start.
    pub fn report(&self) -> Option<Report> {
        let stating = |readiness: Readiness, message: &str| Report {
            reason: readiness.reason(),
            message: shorten(message),
            ..Report::default()
        };
        let controller = match self.state() {
            State::Starting(since) if since.elapsed() < SLOW_START => return None,
            State::Starting(_) => {
                return Some(stating(Readiness::WaitingForResource, "its resources are being listed"));
            }
            State::Halted(readiness, cause) => return Some(stating(readiness, &cause)),
            State::Running(controller) => controller,
        };
        let failing = controller.states.failing();
        let readiness = match (controller.check_watches().map_err(StartError::from), &failing.first_forbidden) {
            (Err(error), _) => stating(error.readiness(), &error.to_string()),
            (Ok(()), Some(problem)) => stating(Readiness::Forbidden, &problem.message),
            (Ok(()), None) => match controller.outages.report() {
                Some(outage) => stating(Readiness::HookDown, &outage),
                None => stating(Readiness::Running, ""),
            },
        };
        let problem = failing.first.map(|problem| shorten(&problem.message)).unwrap_or_default();
        let not_ready = controller.spec.reports_readiness.then(|| controller.states.not_ready_count());
        let held = controller.states.held();
        Some(Report {
            failing: failing.count as u64,
            not_ready,
            problem,
            held_deletions: controller.spec.guards_deletions().then_some(held.count),
            hold: shorten(&held.example),
            ..readiness
        })
    }

    /// Returns after `stop`, when the last write has finished.
    pub async fn run(&self) {
        if self.origin.object.is_paused() {
            *self.state.lock() = State::Halted(Readiness::Paused, "it is annotated with boathook/paused".into());
            self.origin.announce("Paused");
            return self.stop.cancelled().await;
        }
        loop {
            let mut stand_in = None;
            let started = self.stop.run_until_cancelled(self.start_with_retries(&mut stand_in)).await;
            StandIn::stop(&mut stand_in).await;
            let Some(controller) = started else { return };

            *self.state.lock() = State::Running(controller.clone());
            self.origin.announce("Started");
            controller::run(&controller).await;
            self.origin.announce("Stopping");
            *self.state.lock() = State::Starting(Instant::now());
            drop(controller);
            self.origin.announce("Stopped");
        }
    }

    async fn start_with_retries(&self, stand_in: &mut Option<StandIn>) -> Arc<Controller> {
        let discovery = &self.origin.cluster.discovery;
        let mut changes = discovery.changes();
        let mut attempt = 0;
        loop {
            let started = Instant::now();
            let result = self.start().await;
            self.measure_start(started, result.is_ok());
            match result {
                Ok(controller) => return Arc::new(controller),
                Err(error) => self.report_failed_start(&error),
            }
            self.keep_stand_in(stand_in, self.origin.uninstalled_kinds(discovery).await).await;
            _ = timeout(backoff(FIRST_START_RETRY, attempt, LONGEST_START_RETRY), changes.changed()).await;
            attempt += 1;
        }
    }

    async fn start(&self) -> Result<Controller, StartError> {
        let controller =
            Controller::new(self.origin.clone(), Vec::new(), self.settings.clone(), self.stop.child_token()).await?;
        for caveat in self.origin.spec()?.caveats() {
            self.origin.warn("IgnoredSetting", &caveat);
        }
        self.origin.announce("Starting");
        controller::start(&controller).await?;
        Ok(controller)
    }

    /// Makes sure that a stand-in runs for exactly these kinds, or none if there are none.
    async fn keep_stand_in(&self, stand_in: &mut Option<StandIn>, uninstalled: Vec<UninstalledKind>) {
        if stand_in.as_ref().is_some_and(|it| it.controller.spec.uninstalled == uninstalled && !it.task.is_finished()) {
            return;
        }
        StandIn::stop(stand_in).await;
        if uninstalled.is_empty() {
            return;
        }
        // If this fails too, something else is missing as well. The status shows that once the kinds are back.
        let created =
            Controller::new(self.origin.clone(), uninstalled, self.settings.clone(), self.stop.child_token()).await;
        if let Ok(controller) = created.map(Arc::new)
            && controller::start(&controller).await.is_ok()
        {
            let running = controller.clone();
            *stand_in =
                Some(StandIn { controller, task: tokio::spawn(async move { controller::run(&running).await }) });
        }
    }

    /// The reasons and messages are Metacontroller's. A cause that has not changed is not logged again.
    fn report_failed_start(&self, error: &StartError) {
        let cause = error.to_string();
        let (reason, message) = match error {
            StartError::LacksStatus(_) => {
                (SYNC_ERROR_REASON, format!("[{}] {SYNC_ERROR_PREFIX} - {cause}", self.origin.name()))
            }
            _ => ("CreateError", format!("Cannot create new controller: {cause}")),
        };
        let earlier = std::mem::replace(&mut *self.state.lock(), State::Halted(error.readiness(), cause.clone()));
        match earlier {
            State::Halted(_, earlier) if earlier == cause => self.origin.record(EventKind::Warning, reason, &message),
            _ => self.origin.warn(reason, &message),
        }
    }

    /// In Metacontroller, starting a controller is a reconcile of controller-runtime, and dashboards expect that.
    fn measure_start(&self, started: Instant, has_succeeded: bool) {
        let mut labels = vec![("controller", format!("{:?}-metacontroller", self.origin.kind).to_lowercase())];
        METRICS.reconcile_time.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
        METRICS.reconcile_errors.get_or_create(&labels).inc_by((!has_succeeded).into());
        labels.push(("result", if has_succeeded { "success" } else { "error" }.into()));
        METRICS.reconciles.get_or_create(&labels).inc();
    }
}

impl StandIn {
    /// Stops the stand-in, if there is one, and waits for its last write. If this is cancelled, it can be called again.
    async fn stop(stand_in: &mut Option<Self>) {
        if let Some(Self { controller, task }) = stand_in {
            controller.stop.cancel();
            _ = task.await;
        }
        *stand_in = None;
    }
}

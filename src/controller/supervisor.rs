//! Keeps one version of one controller running.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::instance::{Controller, LacksStatus};
use super::origin::Origin;
use super::{Settings, problem};
use crate::api::protocol::EventKind;
use crate::api::status::Readiness;
use crate::metrics::METRICS;
use crate::pace::backoff;

/// Short, since what is missing is mostly a CRD, a Secret or a permission that is about to be created.
const LONGEST_START_RETRY: Duration = Duration::from_secs(5);

pub struct Supervisor {
    pub origin: Origin,
    pub settings: Arc<Settings>,
    pub stop: CancellationToken,
    pub state: Mutex<State>,
}

#[derive(Clone)]
pub enum State {
    Starting(Instant),
    Halted(Readiness, String),
    Running(Arc<Controller>),
}

impl Supervisor {
    pub fn new(origin: Origin, settings: Arc<Settings>, stop: CancellationToken) -> Self {
        Self { origin, settings, stop, state: Mutex::new(State::Starting(Instant::now())) }
    }

    pub fn running(&self) -> Option<Arc<Controller>> {
        if let State::Running(controller) = &*self.state.lock() { Some(controller.clone()) } else { None }
    }

    /// Returns after `stop`, when the last write has finished.
    pub async fn run(&self) {
        if self.origin.object.is_paused() {
            *self.state.lock() = State::Halted(Readiness::Paused, "it is annotated with boathook/paused".into());
            self.origin.announce("Paused");
            return self.stop.cancelled().await;
        }
        while let Some(controller) = self.stop.run_until_cancelled(self.start_patiently()).await {
            *self.state.lock() = State::Running(controller.clone());
            self.origin.announce("Started");
            controller.run().await;
            self.origin.announce("Stopping");
            *self.state.lock() = State::Starting(Instant::now());
            drop(controller);
            self.origin.announce("Stopped");
        }
    }

    async fn start_patiently(&self) -> Arc<Controller> {
        let mut changes = self.origin.cluster.discovery.changes();
        let mut attempt = 0;
        loop {
            let error = match self.measured(self.start()).await {
                Ok(controller) => return Arc::new(controller),
                Err(error) => error,
            };
            let cause = format!("{error:#}");
            let (reason, message) = match error.is::<LacksStatus>() {
                true => ("SyncError", format!("[{}] Sync error - {cause}", self.origin.name())),
                false => ("CreateError", format!("Cannot create new controller: {cause}")),
            };
            match std::mem::replace(&mut *self.state.lock(), State::Halted(problem::readiness(&error), cause.clone())) {
                State::Halted(_, earlier) if earlier == cause => {
                    self.origin.record(EventKind::Warning, reason, &message)
                }
                _ => self.origin.warn(reason, &message),
            }
            _ = timeout(backoff(Duration::from_millis(100), attempt, LONGEST_START_RETRY), changes.changed()).await;
            attempt += 1;
        }
    }

    async fn start(&self) -> Result<Controller> {
        let controller = Controller::new(self.origin.clone(), self.settings.clone(), self.stop.child_token()).await?;
        self.origin.announce("Starting");
        controller.fill().await?;
        Ok(controller)
    }

    async fn measured(&self, start: impl Future<Output = Result<Controller>>) -> Result<Controller> {
        let name = format!("{:?}-metacontroller", self.origin.kind).to_lowercase();
        let (mut labels, started) = (vec![("controller", name)], Instant::now());
        let result = start.await;
        METRICS.reconcile_time.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
        METRICS.reconcile_errors.get_or_create(&labels).inc_by(result.is_err().into());
        labels.push(("result", if result.is_ok() { "success" } else { "error" }.into()));
        METRICS.reconciles.get_or_create(&labels).inc();
        result
    }
}

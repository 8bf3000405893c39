//! Starts, restarts and stops controllers as their objects change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::Settings;
use super::instance::{Controller, LacksStatus};
use crate::api::API_VERSION;
use crate::api::controller::ControllerKind;
use crate::cluster::{Cluster, EventKind, Scope, Subscriber, Subscription};
use crate::metrics::METRICS;
use crate::object::selector::Selector;
use crate::object::{Key, Object, Query, Resource};
use crate::pace::backoff;

/// Short, since what is missing is mostly a CRD or a Secret that is about to be created.
const LONGEST_START_RETRY: Duration = Duration::from_secs(5);

pub struct Manager {
    cluster: Arc<Cluster>,
    settings: Arc<Settings>,
    slots: Mutex<BTreeMap<(ControllerKind, Key), Slot>>,
}

struct Slot {
    /// `None` once the object is gone, while the task winds down.
    object: Option<Arc<Object>>,
    stop: CancellationToken,
    task: JoinHandle<()>,
    state: Arc<Mutex<State>>,
}

enum State {
    Waiting(String),
    Running(Arc<Controller>),
}

/// The object that a controller comes from, and that its Events are about.
#[derive(Clone)]
pub struct Origin {
    pub cluster: Arc<Cluster>,
    pub kind: ControllerKind,
    pub object: Arc<Object>,
}

impl Origin {
    pub fn name(&self) -> &str {
        self.object.key().name()
    }

    pub fn record(&self, kind: EventKind, reason: &'static str, message: &str) {
        self.cluster.events.record(&resource(self.kind), &self.object, kind, reason, message);
    }

    pub fn warn(&self, reason: &'static str, message: &str) {
        warn!(controller = self.name(), reason, "{message}");
        self.record(EventKind::Warning, reason, message);
    }

    fn announce(&self, reason: &'static str) {
        let message = format!("{reason} controller: {}", self.name());
        info!(kind = self.kind.name(), "{message}");
        self.record(EventKind::Normal, reason, &message);
    }
}

fn resource(kind: ControllerKind) -> Resource {
    Resource { has_status: true, ..Resource::new(API_VERSION, kind.name(), kind.plural(), false) }
}

struct Bell {
    selector: Selector,
    rung: Notify,
}

impl Subscriber for Bell {
    fn wants(&self, object: &Object) -> bool {
        self.selector.selects(object)
    }

    fn changed(&self, _: Option<&Object>, _: Option<&Object>) {
        self.rung.notify_one();
    }

    fn filled(&self) {
        self.rung.notify_one();
    }
}

impl Manager {
    pub fn new(cluster: Arc<Cluster>, settings: Settings) -> Self {
        Self { cluster, settings: Arc::new(settings), slots: Mutex::default() }
    }

    /// Returns after `stop`, when every controller has finished its writes.
    pub async fn run(&self, stop: &CancellationToken) {
        let bell = Arc::new(Bell { selector: self.settings.selector.clone(), rung: Notify::new() });
        let watch =
            |kind| (kind, self.cluster.watches.subscribe(&Arc::new(resource(kind)), Scope::Everything, bell.clone()));
        let (stores, tasks) = (ControllerKind::ALL.map(watch), TaskTracker::new());
        let follow = async {
            for (kind, store) in &stores {
                if let Err(error) = store.filled().await {
                    warn!("waiting for the {} CRD, which `boathook crds` prints: {error}", kind.name());
                }
            }
            loop {
                stores.iter().for_each(|(kind, store)| self.reconcile(*kind, store, stop, &tasks));
                bell.rung.notified().await;
            }
        };
        let rediscover = async {
            loop {
                sleep(self.settings.discovery_interval).await;
                self.cluster.discovery.refresh().await;
                self.cluster.openapi.expire();
            }
        };
        stop.run_until_cancelled(futures::future::join(follow, rediscover)).await;
        tasks.close();
        tasks.wait().await;
    }

    fn reconcile(&self, kind: ControllerKind, store: &Subscription, stop: &CancellationToken, tasks: &TaskTracker) {
        let query = Query { selector: self.settings.selector.clone(), ..Query::default() };
        let Ok(objects) = store.select(&query) else { return };
        let objects: BTreeMap<_, _> =
            objects.into_iter().map(|object| ((kind, object.key().clone()), object)).collect();
        let mut slots = self.slots.lock();
        for (name, slot) in slots.iter_mut().filter(|((other, _), _)| *other == kind) {
            let identity = |object: &Arc<Object>| (object.uid().to_owned(), object.generation());
            if slot.object.take_if(|running| objects.get(name).map(identity) != Some(identity(running))).is_some() {
                slot.stop.cancel();
            }
        }
        slots.retain(|_, slot| slot.object.is_some() || !slot.task.is_finished());
        for (name, object) in objects {
            if slots.get(&name).is_some_and(|slot| slot.object.is_some()) {
                continue;
            }
            let (stop, state) = (stop.child_token(), Arc::new(Mutex::new(State::Waiting("it is starting".into()))));
            let origin = Origin { cluster: self.cluster.clone(), kind, object: object.clone() };
            let supervisor =
                Supervisor { origin, settings: self.settings.clone(), stop: stop.clone(), state: state.clone() };
            let task = tasks.spawn(supervisor.run(slots.remove(&name).map(|slot| slot.task)));
            slots.insert(name, Slot { object: Some(object), stop, task, state });
        }
    }

    /// If `controllers` or more are running and have nothing left to do, the count of their writes. Else the cause.
    #[cfg_attr(not(feature = "sandbox"), expect(dead_code))]
    pub fn settled(&self, controllers: usize) -> Result<u64, String> {
        let slots = self.slots.lock();
        let (mut writes, mut busy) = (0, (slots.len() < controllers).then(|| "no controller has started".to_owned()));
        for ((kind, name), slot) in slots.iter() {
            match &*slot.state.lock() {
                State::Waiting(cause) => return Err(format!("{} {name}: {cause}", kind.name())),
                State::Running(controller) => {
                    if let Some((id, problem)) = controller.problems.lock().first_key_value() {
                        return Err(format!("{} {}: {problem}", controller.parents[id.kind].resource.kind, id.key));
                    }
                    if controller.triggers.queue.is_busy() {
                        busy = Some(format!("{} {name} is still syncing", kind.name()));
                    }
                    writes += controller.writes.load(Ordering::Relaxed);
                }
            }
        }
        busy.map_or(Ok(writes), Err)
    }
}

/// Keeps one version of one controller running.
struct Supervisor {
    origin: Origin,
    settings: Arc<Settings>,
    stop: CancellationToken,
    state: Arc<Mutex<State>>,
}

impl Supervisor {
    async fn run(self, predecessor: Option<JoinHandle<()>>) {
        if let Some(predecessor) = predecessor {
            _ = predecessor.await;
        }
        while let Some(controller) = self.stop.run_until_cancelled(self.start_patiently()).await {
            *self.state.lock() = State::Running(controller.clone());
            self.origin.announce("Started");
            controller.run().await;
            self.origin.announce("Stopping");
            *self.state.lock() = State::Waiting("it has stopped".into());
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
            let (reason, message) = match error.is::<LacksStatus>() {
                true => ("SyncError", format!("[{}] Sync error - {error}", self.origin.name())),
                false => ("CreateError", format!("Cannot create new controller: {error:#}")),
            };
            match std::mem::replace(&mut *self.state.lock(), State::Waiting(message.clone())) {
                State::Waiting(earlier) if earlier == message => {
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

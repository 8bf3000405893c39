//! The manager: one slot for each controller object, with the supervisor of its present spec.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::reporter::Reporter;
use super::supervisor::{State, Supervisor};
use crate::api::annotations::Annotations;
use crate::api::controller::ControllerKind;
use crate::cluster::{CacheError, ChangeNotifier, Cluster, Scope, Subscription};
use crate::controller::{Declaration, Origin, Rollouts, Settings};
use crate::object::{Key, Object, Query};
use crate::plan::readiness::ReadyParents;

pub struct Manager {
    pub cluster: Arc<Cluster>,
    pub settings: Arc<Settings>,
    /// Wakes the manager when a controller object changes.
    notifier: Arc<ChangeNotifier>,
    source: Source,
    reporter: Arc<Reporter>,
    slots: Mutex<BTreeMap<(ControllerKind, Key), Slot>>,
}

/// Where the controllers come from.
enum Source {
    /// The cluster, with one cache for each `ControllerKind`.
    Watched([Arc<Subscription>; 2]),
    /// `Manager::give`. It is `None` until the first call.
    Given(Mutex<Option<Vec<Declaration>>>),
}

struct Slot {
    /// The object as last seen. It is `None` once the object is gone or outdated, while the task winds down.
    object: Option<Arc<Object>>,
    supervisor: Arc<Supervisor>,
    task: JoinHandle<()>,
}

impl Slot {
    /// Stops the controller, or has it sync, if the change to its object calls for that. Returns whether it stopped it.
    fn follow(&mut self, now: Option<&Arc<Object>>) -> bool {
        let Some(before) = self.object.take() else { return false };
        if let Some(now) = now {
            if Arc::ptr_eq(now, &before) {
                self.object = Some(before);
                return false;
            }
            let is_same_spec = (now.uid(), now.generation(), now.is_paused())
                == (before.uid(), before.generation(), before.is_paused());
            if let (true, Ok(earlier), Ok(annotations)) = (is_same_spec, Annotations::of(&before), Annotations::of(now))
                && annotations.service_account == earlier.service_account
            {
                self.object = Some(now.clone());
                // A controller that has yet to start will sync everything anyway.
                if let Some(controller) = self.supervisor.running()
                    && annotations.sync_requested.is_some()
                    && annotations.sync_requested != earlier.sync_requested
                {
                    controller.sync_all();
                }
                *self.supervisor.rollout_requests.lock() = annotations.rollout;
                return false;
            }
        }
        self.supervisor.stop.cancel();
        true
    }
}

impl Manager {
    /// A manager for the cluster's controllers. It starts to watch their objects.
    pub fn new(cluster: Arc<Cluster>, settings: Settings) -> Self {
        let idle = Self::idle(cluster, settings);
        let caches = ControllerKind::ALL.map(|kind| {
            Arc::new(idle.cluster.watches.subscribe(
                &Arc::new(kind.resource()),
                [Scope::default()],
                idle.notifier.clone(),
            ))
        });
        Self { source: Source::Watched(caches), ..idle }
    }

    /// A manager that ignores the cluster's controllers, and runs those that it is given.
    pub fn idle(cluster: Arc<Cluster>, settings: Settings) -> Self {
        let selector = settings.selector.clone();
        Self {
            cluster,
            notifier: ChangeNotifier::new(move |object| selector.selects(object)),
            settings: Arc::new(settings),
            source: Source::Given(Mutex::default()),
            reporter: Arc::default(),
            slots: Mutex::default(),
        }
    }

    /// Replaces the controllers of an `idle` manager. A controller whose UID is not as before is restarted.
    pub fn give(&self, controllers: Vec<Declaration>) {
        if let Source::Given(given) = &self.source {
            *given.lock() = Some(controllers);
            self.notifier.notify();
        }
    }

    pub fn supervisors(&self) -> Vec<Arc<Supervisor>> {
        self.slots.lock().values().filter(|slot| slot.object.is_some()).map(|slot| slot.supervisor.clone()).collect()
    }

    pub fn sync_all(&self) {
        for controller in self.supervisors().iter().filter_map(|supervisor| supervisor.running()) {
            controller.sync_all();
        }
    }

    fn cache(&self, kind: ControllerKind) -> Option<&Arc<Subscription>> {
        if let Source::Watched(caches) = &self.source { Some(&caches[kind as usize]) } else { None }
    }

    /// Returns after `stop`, when every controller has finished its writes.
    pub async fn run(&self, stop: &CancellationToken) {
        let tasks = TaskTracker::new();
        let follow = async {
            for kind in ControllerKind::ALL {
                if let Some(cache) = self.cache(kind)
                    && let Err(error) = cache.wait_for_sync().await
                {
                    warn!("waiting for the {} CRD, which `boathook crds` prints: {error:#}", kind.name());
                }
            }
            loop {
                for kind in ControllerKind::ALL {
                    self.reconcile(kind, stop, &tasks);
                }
                self.notifier.next().await;
            }
        };
        let rediscover = async {
            loop {
                sleep(self.settings.discovery_interval).await;
                self.cluster.discovery.refresh().await;
                self.cluster.openapi.expire(|api_version| self.cluster.discovery.is_cached(api_version));
            }
        };
        stop.run_until_cancelled(futures::future::join(follow, rediscover)).await;
        tasks.close();
        tasks.wait().await;
    }

    /// Fails unless changes to controllers are being noticed, or if a controller's watch is cut off from the server.
    /// A watch that the server refuses is that controller's own problem.
    pub fn check(&self) -> Result<()> {
        ControllerKind::ALL.into_iter().filter_map(|kind| self.cache(kind)).try_for_each(|cache| cache.check())?;
        let controllers = self.supervisors().into_iter().filter_map(|supervisor| supervisor.running());
        let mut failures = controllers.filter_map(|controller| controller.check_watches().err());
        failures.find(CacheError::is_disconnected).map_or(Ok(()), |error| Err(error.into()))
    }

    /// The controller objects of one kind, or `None` while they are not known.
    fn objects(&self, kind: ControllerKind) -> Option<Vec<Arc<Object>>> {
        match &self.source {
            Source::Watched(caches) => caches[kind as usize]
                .select(&Query { selector: self.settings.selector.clone(), ..Query::default() })
                .ok(),
            Source::Given(given) => {
                Some(given.lock().as_ref()?.iter().filter(|it| it.kind == kind).map(|it| it.object.clone()).collect())
            }
        }
    }

    fn reconcile(&self, kind: ControllerKind, stop: &CancellationToken, tasks: &TaskTracker) {
        let Some(objects) = self.objects(kind) else { return };
        let objects: BTreeMap<_, _> =
            objects.into_iter().map(|object| ((kind, object.key().clone()), object)).collect();
        let mut slots = self.slots.lock();
        let mut has_stopped_one = false;
        for (name, slot) in slots.iter_mut().filter(|((other, _), _)| *other == kind) {
            has_stopped_one |= slot.follow(objects.get(name));
        }
        slots.retain(|name, slot| slot.object.is_some() || !slot.task.is_finished() || objects.contains_key(name));
        let to_start =
            Vec::from_iter(objects.iter().filter(|(name, _)| slots.get(name).is_none_or(|it| it.object.is_none())));

        // Every change of a spec stops or starts a controller. Most changes are to a status, and do neither.
        if kind == ControllerKind::Composite && (has_stopped_one || !to_start.is_empty()) {
            *self.settings.ready_parents.write() = Arc::new(ReadyParents::of(objects.values().map(Arc::as_ref)));
        }
        for (name, object) in to_start {
            let predecessor = slots.remove(name);
            let declaration = Declaration::new(kind, object.clone());
            slots.insert(name.clone(), self.start(declaration, predecessor, stop, tasks));
        }
    }

    /// Starts a supervisor once `predecessor`, which runs the controller's earlier spec, has made its last write.
    fn start(
        &self,
        declaration: Declaration,
        predecessor: Option<Slot>,
        stop: &CancellationToken,
        tasks: &TaskTracker,
    ) -> Slot {
        let cache = self.cache(declaration.kind).cloned();
        let object = Some(declaration.object.clone());
        let origin = Origin {
            cluster: self.cluster.clone(),
            bookkeeping: self.cluster.clone(),
            declaration,
            is_stored: cache.is_some(),
            rollouts: if cache.is_some() { Rollouts::Driven { earlier: None } } else { Rollouts::Ignored },
        };
        let supervisor = Arc::new(Supervisor::new(origin, self.settings.clone(), stop.child_token()));
        let running = supervisor.clone();
        let reporter = self.reporter.clone();
        let task = tasks.spawn(async move {
            if let Some(Slot { supervisor, task, .. }) = predecessor {
                _ = task.await;
                running.succeed(&supervisor);
            }
            let report = OptionFuture::from(cache.as_ref().map(|cache| reporter.follow(&running, cache)));
            tokio::join!(running.run(), running.stop.run_until_cancelled(report));
        });
        Slot { object, supervisor, task }
    }

    /// If at least `controllers` are running and have nothing left to do, the count of their writes. Otherwise the
    /// error says what is not done.
    pub fn settled(&self, controllers: usize) -> Result<u64, String> {
        let slots = self.slots.lock();
        let mut writes = 0;
        let mut busy = (slots.len() < controllers).then(|| "no controller has started".to_owned());
        for ((kind, name), slot) in slots.iter() {
            let controller = match slot.supervisor.state() {
                State::Starting(_) => return Err(format!("{} {name} is starting", kind.name())),
                State::Halted(_, cause) => return Err(format!("{} {name}: {cause}", kind.name())),
                State::Running(controller) => controller,
            };
            if let Some(cause) = slot.supervisor.schema_refusal() {
                return Err(format!("{} {name}: {cause}", kind.name()));
            }
            if let Some(problem) = controller.states.failing().first {
                return Err(problem.message);
            }
            if controller.triggers.queue.is_busy() {
                busy = Some(format!("{} {name} is still syncing", kind.name()));
            }
            writes += controller.writes.total();
        }
        busy.map_or(Ok(writes), Err)
    }
}

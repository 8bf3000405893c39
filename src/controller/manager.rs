//! Starts, restarts and stops controllers as their objects change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::origin::Origin;
use super::reporter::Reporter;
use super::supervisor::{State, Supervisor};
use super::{Declaration, Settings};
use crate::api::annotations::Annotations;
use crate::api::controller::ControllerKind;
use crate::cluster::{Cluster, Scope, Subscriber, Subscription};
use crate::object::selector::Selector;
use crate::object::{Key, Object, Query};
use crate::plan::readiness::ReadyParents;

pub struct Manager {
    cluster: Arc<Cluster>,
    pub(super) settings: Arc<Settings>,
    bell: Arc<Bell>,
    /// The controllers are either watched or given.
    stores: Vec<(ControllerKind, Arc<Subscription>)>,
    given: Mutex<Option<Vec<Declaration>>>,
    reporter: Arc<Reporter>,
    slots: Mutex<BTreeMap<(ControllerKind, Key), Slot>>,
}

struct Slot {
    /// As last seen. `None` once it is gone or outdated, while the task winds down.
    object: Option<Arc<Object>>,
    supervisor: Arc<Supervisor>,
    task: JoinHandle<()>,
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

    fn synced(&self) {
        self.rung.notify_one();
    }
}

impl Slot {
    /// Stops the controller, or has it sync, if the change to its object calls for that.
    fn follow(&mut self, now: Option<&Arc<Object>>) {
        let Some(before) = self.object.take() else { return };
        if now.is_some_and(|now| Arc::ptr_eq(now, &before)) {
            self.object = Some(before);
            return;
        }
        let read = |object: &Object| {
            let Annotations { service_account, sync_requested } = Annotations::of(object).ok()?;
            Some(((object.uid().to_owned(), object.generation(), object.is_paused(), service_account), sync_requested))
        };
        match (read(&before), now.and_then(|now| read(now))) {
            (Some((version, earlier_request)), Some((new_version, request))) if version == new_version => {
                self.object = now.cloned();
                // One that is yet to start will sync everything anyway.
                if let State::Running(controller) = &*self.supervisor.state.lock()
                    && request.is_some()
                    && request != earlier_request
                {
                    controller.sync_all();
                }
            }
            _ => self.supervisor.stop.cancel(),
        }
    }
}

impl Manager {
    /// Starts to watch the controllers' objects.
    pub fn new(cluster: Arc<Cluster>, settings: Settings) -> Self {
        let idle = Self::idle(cluster, settings);
        let stores = ControllerKind::ALL.map(|kind| {
            let resource = Arc::new(kind.resource());
            (kind, Arc::new(idle.cluster.watches.subscribe(&resource, [Scope::default()], idle.bell.clone())))
        });
        Self { stores: stores.into(), ..idle }
    }

    /// It ignores the cluster's controllers, and runs those that it is given.
    pub fn idle(cluster: Arc<Cluster>, settings: Settings) -> Self {
        let bell = Arc::new(Bell { selector: settings.selector.clone(), rung: Notify::new() });
        let (stores, given, reporter, slots) = Default::default();
        Self { cluster, settings: Arc::new(settings), bell, stores, given, reporter, slots }
    }

    /// One whose UID is not as before is restarted.
    pub fn give(&self, controllers: Vec<Declaration>) {
        *self.given.lock() = Some(controllers);
        self.bell.rung.notify_one();
    }

    pub(super) fn supervisors(&self) -> Vec<Arc<Supervisor>> {
        self.slots.lock().values().filter(|slot| slot.object.is_some()).map(|slot| slot.supervisor.clone()).collect()
    }

    pub fn sync_all(&self) {
        self.supervisors().iter().filter_map(|supervisor| supervisor.running()).for_each(|it| it.sync_all());
    }

    /// Returns after `stop`, when every controller has finished its writes.
    pub async fn run(&self, stop: &CancellationToken) {
        let tasks = TaskTracker::new();
        let follow = async {
            for (kind, store) in &self.stores {
                if let Err(error) = store.wait_for_sync().await {
                    warn!("waiting for the {} CRD, which `boathook crds` prints: {error:#}", kind.name());
                }
            }
            loop {
                for kind in ControllerKind::ALL {
                    self.reconcile(kind, stop, &tasks);
                }
                self.bell.rung.notified().await;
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

    /// Fails unless changes to controllers are being noticed.
    pub fn check(&self) -> Result<()> {
        Ok(self.stores.iter().try_for_each(|(_, store)| store.check())?)
    }

    fn reconcile(&self, kind: ControllerKind, stop: &CancellationToken, tasks: &TaskTracker) {
        let query = Query { selector: self.settings.selector.clone(), ..Query::default() };
        let store = self.stores.iter().find(|(other, _)| *other == kind).map(|(_, store)| store);
        let objects = match (store, &*self.given.lock()) {
            (Some(store), _) => store.select(&query).ok(),
            (_, given) => {
                given.as_ref().map(|all| all.iter().filter(|it| it.kind == kind).map(|it| it.object.clone()).collect())
            }
        };
        let Some(objects) = objects else { return };
        if kind == ControllerKind::Composite {
            *self.settings.ready_parents.write() = ReadyParents::of(objects.iter().map(Arc::as_ref));
        }
        let objects: BTreeMap<_, _> =
            objects.into_iter().map(|object| ((kind, object.key().clone()), object)).collect();
        let mut slots = self.slots.lock();
        slots
            .iter_mut()
            .filter(|((other, _), _)| *other == kind)
            .for_each(|(name, slot)| slot.follow(objects.get(name)));
        slots.retain(|_, slot| slot.object.is_some() || !slot.task.is_finished());
        for (name, object) in objects {
            if slots.get(&name).is_some_and(|slot| slot.object.is_some()) {
                continue;
            }
            let declaration = Declaration { kind, object: object.clone() };
            let origin = Origin { cluster: self.cluster.clone(), declaration, is_stored: store.is_some() };
            let supervisor = Arc::new(Supervisor::new(origin, self.settings.clone(), stop.child_token()));
            let predecessor = slots.remove(&name).map(|slot| slot.task);
            let (running, reporter, store) = (supervisor.clone(), self.reporter.clone(), store.cloned());
            let task = tasks.spawn(async move {
                if let Some(predecessor) = predecessor {
                    _ = predecessor.await;
                }
                let report = OptionFuture::from(store.as_ref().map(|store| reporter.follow(&running, store)));
                tokio::join!(running.run(), running.stop.run_until_cancelled(report));
            });
            slots.insert(name, Slot { object: Some(object), supervisor, task });
        }
    }

    /// If `controllers` or more are running and have nothing left to do, the count of their writes. Else the cause.
    pub fn settled(&self, controllers: usize) -> Result<u64, String> {
        let slots = self.slots.lock();
        let (mut writes, mut busy) = (0, (slots.len() < controllers).then(|| "no controller has started".to_owned()));
        for ((kind, name), slot) in slots.iter() {
            match &*slot.supervisor.state.lock() {
                State::Starting(_) => return Err(format!("{} {name} is starting", kind.name())),
                State::Halted(_, cause) => return Err(format!("{} {name}: {cause}", kind.name())),
                State::Running(controller) => {
                    if let Some(problem) = controller.problems.lock().values().next() {
                        return Err(problem.message.clone());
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

//! One running controller: its watches, its hooks, and the loop that hands parents to workers.

use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Settings;
use super::hooks::Hooks;
use super::memory::Memory;
use super::origin::Origin;
use super::problem::{Invalid, Problem};
use super::queue::{Cause, Next, ParentId};
use super::triggers::{Listener, Role, Triggers};
use crate::api::annotations::Annotations;
use crate::api::{API_VERSION, revision};
use crate::cluster::{Cluster, Scope, Subscription};
use crate::object::{Namespaces, Object, Query, Resource};
use crate::plan::ResolvedSpec;
use crate::plan::order::Wait;
use crate::plan::request::controller_for_hooks;

/// Syncs that are past their hook and still writing, for each that may call it.
const SYNCS_PER_WORKER: usize = 4;

pub struct Controller {
    /// With the rights of the controller's account, if it has one.
    pub cluster: Arc<Cluster>,
    pub settings: Arc<Settings>,
    pub origin: Origin,
    pub for_hooks: Box<RawValue>,
    pub hooks: Hooks,
    pub triggers: Arc<Triggers>,
    /// These two go with `ResolvedSpec::parents` and `ResolvedSpec::children`.
    pub parents: Vec<Subscription>,
    pub children: Vec<Subscription>,
    pub revisions: Option<Subscription>,
    /// Not watched until a child without an owner reference turns up.
    pub ledgers: OnceCell<Subscription>,
    related: Mutex<HashMap<Arc<Resource>, Arc<Subscription>>>,
    resync_period: Option<Duration>,
    pub memories: Mutex<HashMap<ParentId, Box<Memory>>>,
    pub problems: Mutex<BTreeMap<ParentId, Problem>>,
    pub waits: Mutex<HashMap<ParentId, Vec<Wait>>>,
    pub sync_requested: Mutex<Instant>,
    pub writes: AtomicU64,
    pub stop: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
#[error("ignoring, CRD [{0}] does not have subresource 'Status' enabled")]
pub struct LacksStatus(String);

impl Controller {
    /// Checks the spec and starts the watches.
    pub async fn new(origin: Origin, settings: Arc<Settings>, stop: CancellationToken) -> Result<Self> {
        let cluster = match Annotations::of(&origin.object)?.account().map_err(Invalid)? {
            Some(account) => origin.cluster.as_account(&account).map_err(Invalid)?,
            None => origin.cluster.clone(),
        };
        let spec = origin.spec()?;
        let triggers = Triggers::new(origin.policy(&cluster.discovery).await?, &settings);
        let policy = &triggers.policy;
        if let Some(parent) = policy.parents.first().filter(|_| policy.is_composite()).map(|kind| &kind.resource) {
            ensure!(parent.has_status, LacksStatus(format!("{}.{}", parent.plural, parent.api_version)));
        }
        let hooks = Hooks::bind(&cluster, &settings, &spec, &triggers).await?;
        let revisions = match policy.rolls() {
            true => Some(cluster.discovery.by_plural(API_VERSION, revision::PLURAL).await?),
            false => None,
        };
        let watch = |resource, role| subscribe(&cluster, &triggers, &settings.namespaces, resource, role);
        let revision_namespaces = policy.revision_namespaces(&settings.namespaces);
        let own_period = spec.common().resync_period_seconds.map(|seconds| Duration::from_secs(seconds.max(1) as u64));
        let (ledgers, related, memories, problems, waits, writes) = Default::default();
        spec.caveats().iter().for_each(|caveat| origin.warn("IgnoredSetting", caveat));
        Ok(Self {
            parents: policy.parents.iter().zip(0..).map(|(kind, n)| watch(&kind.resource, Role::Parent(n))).collect(),
            children: policy.children.iter().map(|kind| watch(&kind.resource, Role::Child)).collect(),
            revisions: revisions
                .as_ref()
                .map(|resource| subscribe(&cluster, &triggers, &revision_namespaces, resource, Role::Revision)),
            resync_period: own_period.into_iter().chain([settings.resync_interval]).filter(|it| !it.is_zero()).min(),
            for_hooks: controller_for_hooks(origin.kind, origin.object.tree()?)?,
            triggers: triggers.clone(),
            cluster: cluster.clone(),
            sync_requested: Mutex::new(Instant::now()),
            settings,
            origin,
            hooks,
            ledgers,
            related,
            memories,
            problems,
            waits,
            writes,
            stop,
        })
    }

    pub fn policy(&self) -> &ResolvedSpec {
        &self.triggers.policy
    }

    fn subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.parents.iter().chain(&self.children).chain(&self.revisions)
    }

    pub fn store(&self, resource: &Arc<Resource>) -> Option<&Subscription> {
        self.subscriptions().find(|store| store.resource == *resource)
    }

    /// The caches of a kind, in whatever version.
    pub fn stores_of<'a>(&'a self, resource: &'a Resource) -> impl Iterator<Item = &'a Subscription> {
        self.subscriptions().filter(|store| store.resource.group_kind() == resource.group_kind())
    }

    /// A watch of related objects starts on first use, and lasts until the controller stops.
    pub fn related_store(&self, resource: &Arc<Resource>) -> Arc<Subscription> {
        let watch =
            || Arc::new(subscribe(&self.cluster, &self.triggers, &self.settings.namespaces, resource, Role::Related));
        self.related.lock().entry(resource.clone()).or_insert_with(watch).clone()
    }

    /// Waits for the caches, and queues every parent.
    pub async fn fill(&self) -> Result<()> {
        futures::future::try_join_all(self.subscriptions().map(Subscription::wait_for_sync)).await?;
        self.resume_ledgers().await;
        self.queue_all(|parent| if is_behind(parent) { Cause::Change } else { Cause::Timer });
        Ok(())
    }

    /// Syncs every parent behind all real changes, and asks the customize hook again.
    pub fn sync_all(&self) {
        *self.sync_requested.lock() = Instant::now();
        self.queue_all(|_| Cause::Timer);
    }

    fn queue_all(&self, cause: impl Fn(&Object) -> Cause) {
        for (kind, parent) in self.all_parents() {
            self.triggers.queue.add(ParentId { kind, key: parent.key().clone() }, cause(&parent));
        }
    }

    pub fn count_parents(&self) -> u64 {
        self.all_parents().count() as u64
    }

    pub fn all_parents(&self) -> impl Iterator<Item = (usize, Arc<Object>)> {
        let cached = self.parents.iter().enumerate().flat_map(|(kind, store)| {
            // A cache that recovers reports only what changed, so parents that it left out would never be synced.
            store.last_known(&Query::default()).into_iter().map(move |parent| (kind, parent))
        });
        cached.filter(|(kind, parent)| self.triggers.is_parent(*kind, parent))
    }

    pub fn check_watches(&self) -> Result<()> {
        Ok(self.subscriptions().try_for_each(Subscription::check)?)
    }

    /// Syncs until `stop`, or until discovery changes one of its resources, and lets running syncs finish.
    pub async fn run(self: &Arc<Self>) {
        let syncs = TaskTracker::new();
        tokio::select! {
            () = self.dispatch(&syncs) => {}
            () = self.resync() => {}
            () = self.outlive_resources() => {}
            () = self.stop.cancelled() => {}
        }
        self.stop.cancel();
        syncs.close();
        syncs.wait().await;
    }

    /// A parent is picked only when a worker is free, so that a change can still overtake all the rest.
    async fn dispatch(self: &Arc<Self>, syncs: &TaskTracker) {
        let workers = Arc::new(Semaphore::new(self.settings.workers));
        let places = Arc::new(Semaphore::new(self.settings.workers * SYNCS_PER_WORKER));
        while let (Ok(place), Ok(worker)) =
            (places.clone().acquire_owned().await, workers.clone().acquire_owned().await)
        {
            let (controller, turn) = (self.clone(), self.triggers.queue.next().await);
            syncs.spawn(async move {
                let next = AssertUnwindSafe(controller.sync(&turn, worker)).catch_unwind().await;
                controller.triggers.queue.finish(&turn.id, next.unwrap_or(Next::Retry));
                drop(place);
            });
        }
    }

    async fn resync(&self) {
        let Some(period) = self.resync_period else { return std::future::pending().await };
        loop {
            tokio::time::sleep(period).await;
            self.queue_all(|_| Cause::Timer);
        }
    }

    async fn outlive_resources(&self) {
        let (discovery, mut changes) = (&self.cluster.discovery, self.cluster.discovery.changes());
        loop {
            for store in self.subscriptions() {
                let found = discovery.by_plural(&store.resource.api_version, &store.resource.plural).await;
                if found.ok().as_ref() != Some(&store.resource) {
                    return;
                }
            }
            _ = changes.changed().await;
            self.triggers.queue.wake_stalled();
        }
    }
}

pub fn subscribe(
    cluster: &Cluster,
    triggers: &Arc<Triggers>,
    namespaces: &Namespaces,
    resource: &Arc<Resource>,
    role: Role,
) -> Subscription {
    let listener = Listener { triggers: triggers.clone(), resource: resource.clone(), role };
    let scopes = namespaces.scopes(resource.namespaced).into_iter().map(Scope::within);
    cluster.watches.subscribe(resource, scopes, Arc::new(listener))
}

/// Whether the parent was edited while nobody was watching.
fn is_behind(parent: &Object) -> bool {
    parent.generation() > 1 && parent.lagging_generation().is_some()
}

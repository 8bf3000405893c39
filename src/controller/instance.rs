//! One version of one controller: its spec, hooks, caches and queue.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::hooks::HookBuilder;
use super::origin::Origin;
use super::outage::Outages;
use super::parent_states::ParentStates;
use super::queue::Cause;
use super::script_sources::ScriptSources;
use super::settings::Settings;
use super::start_error::StartError;
use super::triggers::Triggers;
use super::write_counts::WriteCounts;
use crate::api::{API_VERSION, revision};
use crate::cluster::CacheError;
use crate::hook::Hooks;
use crate::object::ParentId;
use crate::object::{Object, Query};
use crate::plan::spec::{ResolvedSpec, UninstalledKind};
use crate::sync::observe::reader::Reader;
use crate::sync::target::{Bookkeeping, Targets, Workload};

pub struct Controller {
    pub origin: Origin,
    pub settings: Arc<Settings>,
    pub spec: Arc<ResolvedSpec>,
    pub hooks: Hooks,
    pub script_sources: ScriptSources,
    pub outages: Outages,
    pub targets: Targets,
    pub triggers: Arc<Triggers>,
    pub states: ParentStates,
    /// The shorter of `resyncPeriodSeconds` and `--cache-flush-interval`.
    pub resync_period: Option<Duration>,
    /// When a sync of all parents was last asked for.
    pub sync_requested: Mutex<Instant>,
    pub writes: WriteCounts,
    pub stop: CancellationToken,
}

impl Controller {
    /// Checks the spec, reads the hooks' credentials and scripts, and starts the watches.
    ///
    /// With `uninstalled` kinds, the controller does without them, and syncs only parents that are being deleted.
    pub async fn new(
        origin: Origin,
        uninstalled: Vec<UninstalledKind>,
        settings: Arc<Settings>,
        stop: CancellationToken,
    ) -> Result<Self, StartError> {
        let cluster = origin.confined_cluster()?;
        let declared = origin.spec()?;
        let spec = Arc::new(ResolvedSpec {
            apply_strategy: settings.apply_strategy.clone(),
            namespaces: settings.namespaces.clone(),
            ..origin.resolve_without(&cluster.discovery, uninstalled).await?
        });
        if let Some(parent) =
            spec.parents.iter().map(|kind| &kind.resource).find(|it| spec.is_composite() && !it.has_status)
        {
            return Err(StartError::LacksStatus(format!("{}.{}", parent.plural, parent.api_version)));
        }
        let triggers = Triggers::new(spec.clone(), &settings);
        let script_sources = ScriptSources::read(&origin, &declared, &cluster).await?;
        let builder = HookBuilder {
            origin: &origin,
            spec: &declared,
            cluster: &cluster,
            script_sources: &script_sources,
            settings: &settings,
            queue: &triggers.queue,
        };
        let hooks = builder.build().await?;
        let mut revisions = None;
        if spec.rolls() {
            let resource = cluster.discovery.by_plural(API_VERSION, revision::PLURAL).await;
            revisions = Some(resource.map_err(StartError::unavailable)?);
        }
        let targets = Targets {
            workload: Workload::new(cluster, &spec, revisions, triggers.listeners()),
            bookkeeping: Bookkeeping::new(origin.bookkeeping.clone(), triggers.listeners()),
        };
        let own_period =
            declared.common().resync_period_seconds.map(|seconds| Duration::from_secs(seconds.max(1) as u64));
        let periods = own_period.into_iter().chain([settings.resync_interval]);
        Ok(Self {
            resync_period: periods.filter(|period| !period.is_zero()).min(),
            outages: Outages::default(),
            states: ParentStates::default(),
            sync_requested: Mutex::new(Instant::now()),
            writes: WriteCounts::new(&spec),
            origin,
            settings,
            spec,
            hooks,
            script_sources,
            targets,
            triggers,
            stop,
        })
    }

    pub fn reader<'a>(&'a self, id: &'a ParentId) -> Reader<'a> {
        Reader::new(&self.spec, &self.targets, &self.triggers.interests, id)
    }

    /// Syncs every parent behind all real changes, and asks the customize hook again.
    pub fn sync_all(&self) {
        *self.sync_requested.lock() = Instant::now();
        self.queue_all(|_| Cause::Timer);
    }

    pub fn queue_all(&self, cause: impl Fn(&Object) -> Cause) {
        for (id, parent) in self.parents() {
            self.triggers.queue.add(id, cause(&parent));
        }
    }

    /// The parents that this process syncs, also while their watch fails. A cache that recovers reports only what
    /// changed, so a parent that was left out here would never be synced.
    pub fn parents(&self) -> impl Iterator<Item = (ParentId, Arc<Object>)> {
        self.targets.workload.parents.iter().enumerate().flat_map(move |(kind, cache)| {
            let parents = cache.last_known(&Query::default()).into_iter();
            let parents = parents.filter(move |parent| self.triggers.is_parent(kind, parent));
            parents.map(move |parent| (ParentId { kind, key: parent.key().clone() }, parent))
        })
    }

    /// Fails if a watch that the controller needs has failed. One that is just reconnecting has not.
    pub fn check_watches(&self) -> Result<(), CacheError> {
        let deletion_records = self.targets.bookkeeping.ledgers().filter(|_| self.spec.guards_deletions());
        let mut errors = self.targets.workload.caches().chain(deletion_records).filter_map(|cache| cache.check().err());
        errors.find(|error| matches!(error, CacheError::WatchFailed { .. })).map_or(Ok(()), Err)
    }
}

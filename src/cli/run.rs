//! `boathook [flags]`: runs the cluster's controllers.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::flags::Flags;
use super::traces::Traces;
use super::{connection, signals};
use crate::cluster::{Api, Cluster, ClusterConfig, Fence};
use crate::controller::Settings;
use crate::election::{Candidate, Member, Share};
use crate::inspect::Inspector;
use crate::manager::Manager;
use crate::object::Key;
use crate::web::{self, Health};

const CONTACT_TRIES: u32 = 6;
const CONTACT_INTERVAL: Duration = Duration::from_secs(5);
/// With the two goodbyes, this stays within a Pod's default grace period.
const LAST_WRITES: Duration = Duration::from_secs(25);
const GOODBYE: Duration = Duration::from_secs(2);

/// A runtime with one thread for every two cores. A sync is short, and handing it from one thread to another costs about
/// half as much CPU again, so more threads would mostly take time from the hooks. A large sync gets a thread of its own:
/// see `SyncPermits::run`.
pub fn runtime() -> std::io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    // Tokio reads this variable itself, unless it is given a number.
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        builder.worker_threads(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)));
    }
    builder.enable_all().build()
}

pub async fn run(flags: Flags, ignored: &[OsString]) -> Result<()> {
    // A collector that is set up wrongly is no reason to run no controllers.
    let traces = Traces::from_environment();
    flags.logs.install(traces.as_ref().ok().and_then(Option::as_ref));
    if let Err(error) = &traces {
        warn!("traces are off: {error:#}");
    }
    let stop = signals::stop_token()?;
    info!(version = env!("CARGO_PKG_VERSION"), "Starting Boathook");
    if !ignored.is_empty() {
        warn!("flags end at the first argument that is none, so these are ignored: {ignored:?}");
    }
    if flags.logs.zap_stacktrace_level.is_some() {
        info!("--zap-stacktrace-level has no effect: errors carry their causes instead");
    }
    // A standby must not wait for its turn to find a bad flag.
    flags.settings()?;
    let lease = lease(&flags)?;
    let api = Arc::new(Api::new(connection::config(&flags.kubeconfig, None)?).await?);
    let health = Arc::new(Health::new(api.clone(), stop.clone()));
    web::serve("metrics", &flags.metrics_address, web::metrics()).await?;
    web::serve("health probes", &flags.health_probe_bind_address, web::probes(health.clone())).await?;
    // A profile is no reason to run no controllers.
    if let Err(error) = web::serve("the heap profile", &flags.pprof_address, web::profiles(health.clone())).await {
        warn!("{error:#}");
    }
    let inspector = Arc::new(Inspector::default());
    let address =
        web::serve("the inspector", &flags.inspector_address, inspector.routes(&flags.inspector_address)).await?;
    let inspector = address.map(|_| inspector);
    stop.run_until_cancelled(contact(&api)).await.transpose()?;

    let process = Process { flags, api, health, inspector, stop };
    match lease {
        None => process.work(Arc::new(Share::default()), None, &process.stop).await,
        Some(group) if process.flags.sharding => process.work_as_shard(group).await,
        Some(lease) => process.work_as_leader(lease).await,
    }?;
    info!("Stopped Boathook");
    Ok(())
}

struct Process {
    flags: Flags,
    /// Without limits. The controllers get a client with them.
    api: Arc<Api>,
    health: Arc<Health>,
    inspector: Option<Arc<Inspector>>,
    stop: CancellationToken,
}

impl Process {
    /// Runs the controllers until `stop`. It starts from empty caches, so that they hold all that an earlier owner of
    /// these parents wrote.
    async fn work(&self, share: Arc<Share>, fence: Option<Fence>, stop: &CancellationToken) -> Result<()> {
        let cluster = Cluster::new(self.api.restricted(self.flags.request_limits(fence)), self.flags.event_limit());
        let observer = self.inspector.as_ref().map(|inspector| inspector.observer());
        let manager = Arc::new(Manager::new(cluster.clone(), Settings { share, observer, ..self.flags.settings()? }));
        if let Some(inspector) = &self.inspector {
            inspector.follow(&manager);
        }
        self.health.follow(&manager);
        // Only the end of the process has a deadline. A shard that has lost its Lease waits for the writes, which end
        // by their own deadlines, however long the API server is away.
        let overdue = async {
            self.stop.cancelled().await;
            sleep(LAST_WRITES).await;
        };
        tokio::select! {
            () = manager.run(stop) => {}
            never = manager.settings.share.follow(&cluster.watches) => never,
            () = overdue => bail!("gave up on writes that were still running after {LAST_WRITES:?}"),
        }
        if self.stop.is_cancelled() {
            _ = timeout(GOODBYE, cluster.events.flush()).await;
        }
        Ok(())
    }

    async fn work_as_leader(&self, lease: Key) -> Result<()> {
        let mut candidate = Candidate::new(&self.api, lease, self.health.lease.clone());
        let Some(fence) = self.stop.run_until_cancelled(candidate.acquire()).await else { return Ok(()) };
        tokio::select! {
            result = self.work(Arc::new(Share::default()), Some(fence.clone()), &self.stop) => result?,
            () = candidate.hold(&fence) => bail!("lost the leader lease"),
        }
        give_up_lease(candidate.release()).await;
        Ok(())
    }

    async fn work_as_shard(&self, group: Key) -> Result<()> {
        let mut member = Member::new(&self.api, group, self.health.lease.clone());
        while let Some((shard, fence)) = self.stop.run_until_cancelled(member.agree()).await {
            let share = Arc::new(Share::new(shard));
            let lease_is_lost = self.stop.child_token();
            let renew = async {
                member.hold(&share).await;
                lease_is_lost.cancel();
                member.linger().await
            };
            tokio::select! {
                result = self.work(share.clone(), Some(fence), &lease_is_lost) => result?,
                never = renew => never,
            }
        }
        give_up_lease(member.leave()).await;
        Ok(())
    }
}

async fn give_up_lease(request: impl Future<Output = Result<()>>) {
    if !matches!(timeout(GOODBYE, request).await, Ok(Ok(()))) {
        warn!("cannot give up the lease: it will run out instead");
    }
}

fn lease(flags: &Flags) -> Result<Option<Key>> {
    if !flags.leader_election && !flags.sharding {
        return Ok(None);
    }
    ensure!(flags.leader_election != flags.sharding, "--leader-election and --sharding exclude each other");
    ensure!(
        matches!(&*flags.leader_election_resource_lock, "" | "leases"),
        "--leader-election-resource-lock must be leases"
    );
    ensure!(!flags.leader_election_id.is_empty(), "--leader-election-id is empty");
    let namespace = match &*flags.leader_election_namespace {
        "" => {
            ClusterConfig::in_cluster().context("outside a cluster, --leader-election-namespace is required")?.namespace
        }
        namespace => namespace.to_owned(),
    };
    Ok(Some(Key::new(namespace.trim(), &flags.leader_election_id)))
}

async fn contact(api: &Api) -> Result<()> {
    let mut tries = 1;
    loop {
        let reply = timeout(CONTACT_INTERVAL, api.fetch("/api")).await;
        match reply.map_err(anyhow::Error::from).and_then(|reply| Ok(reply?)) {
            Ok(_) => return Ok(()),
            Err(error) if tries == CONTACT_TRIES => return Err(error.context("cannot reach the API server")),
            Err(error) => warn!("cannot reach the API server yet: {error}"),
        }
        tries += 1;
        sleep(CONTACT_INTERVAL).await;
    }
}

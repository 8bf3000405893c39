//! `boathook [flags]`: runs the cluster's controllers.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::flags::Flags;
use super::signals;
use crate::cluster::lease::Candidate;
use crate::cluster::{Api, Cluster};
use crate::controller::Manager;
use crate::object::Key;
use crate::web;

const CONTACT_TRIES: u32 = 6;
const CONTACT_INTERVAL: Duration = Duration::from_secs(5);
/// With the two goodbyes, this stays within a Pod's default grace period.
const LAST_WRITES: Duration = Duration::from_secs(25);
const GOODBYE: Duration = Duration::from_secs(2);

pub async fn run(flags: Flags, ignored: &[OsString]) -> Result<()> {
    flags.logs.install();
    let stop = signals::stop_token()?;
    info!(version = env!("CARGO_PKG_VERSION"), "Starting Boathook");
    if !ignored.is_empty() {
        warn!("flags end at the first argument that is none, so these are ignored: {ignored:?}");
    }
    if !matches!(&*flags.pprof_address, "" | "0") {
        info!("--pprof-address has no effect: there is no Go profiler");
    }
    if flags.logs.zap_stacktrace_level.is_some() {
        info!("--zap-stacktrace-level has no effect: errors carry their causes instead");
    }
    let (settings, lease) = (flags.settings()?, lease(&flags)?);
    let cluster = Arc::new(Cluster::new(config(&flags.kubeconfig).await?, flags.request_limit(), flags.event_limit())?);
    web::serve("metrics", &flags.metrics_address, web::metrics()).await?;
    web::serve("health probes", &flags.health_probe_bind_address, web::probes()).await?;
    stop.run_until_cancelled(contact(&cluster.api)).await.transpose()?;

    let manager = Manager::new(cluster.clone(), settings);
    match lease.map(|key| Candidate::new(cluster.api.clone(), key)) {
        None => work(&manager, &stop).await,
        Some(mut candidate) => {
            if stop.run_until_cancelled(candidate.acquire()).await.is_none() {
                return Ok(());
            }
            tokio::select! {
                result = work(&manager, &stop) => result?,
                () = candidate.hold() => bail!("lost the leader lease"),
            }
            if !matches!(timeout(GOODBYE, candidate.release()).await, Ok(Ok(()))) {
                warn!("cannot release the leader lease: it will run out instead");
            }
            Ok(())
        }
    }?;
    _ = timeout(GOODBYE, cluster.events.flush()).await;
    info!("Stopped Boathook");
    Ok(())
}

async fn work(manager: &Manager, stop: &CancellationToken) -> Result<()> {
    let overdue = async {
        stop.cancelled().await;
        sleep(LAST_WRITES).await;
    };
    tokio::select! {
        () = manager.run(stop) => Ok(()),
        () = overdue => bail!("gave up on writes that were still running after {LAST_WRITES:?}"),
    }
}

async fn config(file: &str) -> Result<Config> {
    let options = KubeConfigOptions::default();
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    // The parser's message quotes the file, which holds credentials.
    let explain = |error| match error {
        kube::config::KubeconfigError::Parse(_) => anyhow!("it is not valid YAML of that form"),
        other => other.into(),
    };
    if !file.is_empty() {
        let config = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await };
        config.await.map_err(explain).with_context(|| format!("cannot use the kubeconfig {file}"))
    } else if !is_set("KUBECONFIG") && is_set("KUBERNETES_SERVICE_HOST") {
        Config::incluster().context("cannot use the Pod's service account")
    } else {
        Config::from_kubeconfig(&options).await.map_err(explain).context("cannot use the kubeconfig")
    }
}

fn lease(flags: &Flags) -> Result<Option<Key>> {
    if !flags.leader_election {
        return Ok(None);
    }
    ensure!(
        matches!(&*flags.leader_election_resource_lock, "" | "leases"),
        "--leader-election-resource-lock must be leases"
    );
    ensure!(!flags.leader_election_id.is_empty(), "--leader-election-id is empty");
    let namespace = match &*flags.leader_election_namespace {
        "" => {
            Config::incluster().context("outside a cluster, --leader-election-namespace is required")?.default_namespace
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

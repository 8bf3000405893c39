//! A real control plane on loopback, and hook processes, for the local commands and the tests.
//!
//! There is no scheduler and no kubelet. Every process and file goes when its owner ends, however it ends.

mod apply;
pub mod binaries;
mod hook;
mod identity;
mod nodes;
mod output_tail;
pub mod process;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio::time::{Instant, sleep};

pub use hook::HookProcess;
pub(crate) use nodes::FakeNodes;
use process::{Scratch, Tethered, free_port};

use crate::cluster::{Api, ClusterConfig};
use crate::files::Document;

const START_TIMEOUT: Duration = Duration::from_secs(120);
/// How often to try starting, since another process may take a free port before a server binds it.
const START_TRIES: u32 = 3;

/// A running etcd and API server, and optionally a controller manager. Dropping it stops them.
pub struct Sandbox {
    /// Each program's name and process, in the order in which they started.
    servers: Vec<(&'static str, Tethered)>,
    programs: binaries::ControlPlane,
    etcd_url: String,
    etcd_peer_url: String,
    port: u16,
    dir: Scratch,
}

impl Sandbox {
    /// Starts etcd and the API server.
    pub async fn start() -> Result<Self> {
        Self::start_with(binaries::ControlPlane::find().await?).await
    }

    /// Starts etcd and the API server of these programs.
    pub async fn start_with(programs: binaries::ControlPlane) -> Result<Self> {
        let mut tries = 1;
        loop {
            match Self::launch(programs.clone()).await {
                Err(error) if tries < START_TRIES && error.to_string().contains("address already in use") => tries += 1,
                result => return result,
            }
        }
    }

    async fn launch(programs: binaries::ControlPlane) -> Result<Self> {
        let local_url = || anyhow::Ok(format!("http://127.0.0.1:{}", free_port()?));
        let etcd_url = local_url()?;
        let etcd_peer_url = local_url()?;
        let mut sandbox =
            Self { servers: Vec::new(), programs, etcd_url, etcd_peer_url, port: free_port()?, dir: Scratch::new()? };
        identity::write(sandbox.dir.path(), &sandbox.url())?;
        sandbox.start_etcd()?;
        sandbox.start_api_server().await?;
        Ok(sandbox)
    }

    fn start_etcd(&mut self) -> Result<()> {
        let flags = format!(
            "--data-dir=etcd --unsafe-no-fsync --quota-backend-bytes=8000000000 --listen-peer-urls={0}
             --listen-client-urls={1} --advertise-client-urls={1}",
            self.etcd_peer_url, self.etcd_url
        );
        self.spawn(binaries::ETCD, &flags)
    }

    async fn start_api_server(&mut self) -> Result<()> {
        let flags = format!(
            "--etcd-servers={} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 --allow-privileged
             --enable-admission-plugins=OwnerReferencesPermissionEnforcement
             --tls-cert-file=server.crt --tls-private-key-file=server.key --cert-dir=.
             --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key",
            self.etcd_url, self.port
        );
        self.spawn(binaries::API_SERVER, &flags)?;
        self.wait_for_path("/readyz").await?;
        self.wait_for_path("/api/v1/namespaces/default").await
    }

    /// Kills the API server and starts it again, on the same port and data.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.servers.retain(|(name, _)| *name != binaries::API_SERVER);
        self.start_api_server().await
    }

    /// Kills all servers, calls `while_down` with etcd's data folder, and starts etcd and the API server again.
    pub async fn restart_all(&mut self, while_down: impl FnOnce(&Path)) -> Result<()> {
        self.servers.clear();
        while_down(&self.dir.path().join("etcd"));
        self.start_etcd()?;
        self.start_api_server().await
    }

    /// Starts garbage collection and the workload controllers.
    pub async fn start_controller_manager(&mut self) -> Result<()> {
        let flags = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --flex-volume-plugin-dir=plugins
                     --root-ca-file=ca.crt --service-account-private-key-file=accounts.key
                     --kube-api-qps=500 --kube-api-burst=500";
        self.spawn(binaries::CONTROLLER_MANAGER, flags)?;
        self.wait_for_path("/api/v1/namespaces/default/serviceaccounts/default").await
    }

    /// Applies objects in order, as an administrator.
    pub async fn apply_all(&self, objects: &[Value]) -> Result<()> {
        let api = Arc::new(self.api().await?);
        for object in objects {
            apply::apply(&api, object).await?;
        }
        Ok(())
    }

    /// Like `apply_all`, with the file and the line in each error.
    pub async fn apply_files(&self, documents: impl IntoIterator<Item = &Document>) -> Result<()> {
        let api = Arc::new(self.api().await?);
        for document in documents {
            apply::apply_document(&api, document).await?;
        }
        Ok(())
    }

    fn spawn(&mut self, name: &'static str, flags: &str) -> Result<()> {
        let log = std::fs::File::create(self.log_file(name))?;
        let mut command = Tethered::command(self.programs.path(name));
        // etcd takes settings from the environment, and refuses to start if a flag repeats one.
        command.args(flags.split_whitespace()).current_dir(self.dir.path()).env_clear();
        self.servers.push((name, Tethered::spawn(command.stdout(log.try_clone()?).stderr(log))?));
        Ok(())
    }

    fn log_file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name).with_extension("log")
    }

    /// Waits until a GET of `path` succeeds.
    async fn wait_for_path(&mut self, path: &str) -> Result<()> {
        let api = self.api().await?;
        let started = Instant::now();
        while let Err(error) = api.fetch(path).await {
            self.check()?;
            ensure!(started.elapsed() < START_TIMEOUT, "the sandbox is not ready after {START_TIMEOUT:?}: {error}");
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// Fails if a server has ended.
    pub fn check(&mut self) -> Result<()> {
        let ended = self.servers.iter_mut().find_map(|(name, server)| Some((*name, server.exit_status()?)));
        let Some((name, status)) = ended else { return Ok(()) };
        let log = std::fs::read_to_string(self.log_file(name)).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        anyhow::bail!("{name} ended with {status}:\n{}", lines[lines.len().saturating_sub(10)..].join("\n"))
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// The path of an administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    /// An administrator's client.
    pub(crate) async fn api(&self) -> Result<Api> {
        Api::new(ClusterConfig::load(Some(&self.kubeconfig()), None)?).await
    }
}

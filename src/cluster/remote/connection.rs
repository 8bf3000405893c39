//! One set of credentials for another cluster, and the task that knows whether the cluster answers to them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::gate::Gate;
use super::kubeconfig::InlineKubeconfig;
use super::probe::identify;
use super::session::Session;
use super::transport::RemoteTransport;
use crate::cluster::client::Api;
use crate::cluster::connection::Transport;
use crate::cluster::weak_map::WeakMap;
use crate::object::{ClusterName, Key, Resource};
use crate::pace::backoff;

const FIRST_PROBE_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PROBE_PAUSE: Duration = Duration::from_secs(15);
/// The pauses start short again only after a session that lasted this long, so a flapping cluster is probed gently too.
const STEADY: Duration = Duration::from_secs(10);
/// Bounds the memory of the syncs that wait for one slow cluster.
const MOST_WAITERS: usize = 512;

/// The connections that are in use. Parents share one if their kubeconfigs have the same server and credentials.
pub struct Connections {
    local: Arc<Api>,
    by_credentials: WeakMap<String, Connection>,
}

/// Dropping it stops its probes. Its sockets close with the last user of its session.
pub struct Connection {
    health: watch::Receiver<Option<Health>>,
    /// Each long wait for the cluster holds one permit.
    pub waiters: Semaphore,
    _prober: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub enum Health {
    Up(Arc<Session>),
    /// With the cause, in words.
    Down(Arc<str>),
}

impl PartialEq for Health {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Up(own), Self::Up(other)) => Arc::ptr_eq(own, other),
            (Self::Down(own), Self::Down(other)) => own == other,
            _ => false,
        }
    }
}

impl Connections {
    /// `local` is the client of the parents' cluster, whose fence and dry runs apply to the other clusters too.
    pub fn new(local: Arc<Api>) -> Self {
        Self { local, by_credentials: WeakMap::default() }
    }

    /// Returns the connection with these credentials, and starts it if need be.
    pub fn open(&self, config: &InlineKubeconfig) -> Result<Arc<Connection>> {
        self.by_credentials.get_or_try_insert(config.credentials_digest(), || {
            Ok(Connection::start(Arc::new(RemoteTransport::new(config)?), config.endpoint_digest(), self.local.clone()))
        })
    }

    /// Returns the connection to a server in memory.
    pub fn open_in_memory(&self, name: &str, server: Arc<dyn Transport>) -> Arc<Connection> {
        self.by_credentials
            .get_or_insert(name.to_owned(), || Connection::start(server, name.to_owned(), self.local.clone()))
    }

    /// Connects to `cluster` for a command, which reads the Secret once with the user's own rights.
    pub async fn open_for_command(
        &self,
        cluster: &ClusterName,
        parent: &Key,
    ) -> Result<(Arc<Connection>, Arc<Session>)> {
        let open = async {
            let key = cluster.secret(parent.namespace());
            let secret = self.local.get(&Resource::secrets(), &key).await?;
            let secret = secret.with_context(|| format!("the Secret {key} does not exist"))?;
            let connection = self.open(&InlineKubeconfig::from_secret(&secret)?)?;
            match connection.health().await {
                Health::Up(session) => Ok((connection, session)),
                Health::Down(cause) => bail!(cause),
            }
        };
        open.await.with_context(|| format!("cannot reach cluster {cluster} from here"))
    }
}

impl Connection {
    fn start(transport: Arc<dyn Transport>, endpoint: String, local: Arc<Api>) -> Self {
        let (sender, health) = watch::channel(None);
        let prober = tokio::spawn(Prober { transport, endpoint, local, health: sender }.run());
        Self { health, waiters: Semaphore::new(MOST_WAITERS), _prober: AbortOnDropHandle::new(prober) }
    }

    /// Whether the cluster is up. This waits for the first probe, and for a probe of a session that is in doubt. While
    /// the cluster is down, it returns at once.
    pub async fn health(&self) -> Health {
        let mut lost = None;
        loop {
            let health = self.wait_for_change(lost.as_ref()).await;
            match &health {
                Health::Up(session) if !session.gate.wait_for_probe().await => lost = Some(health),
                _ => return health,
            }
        }
    }

    /// Waits until a probe has found something other than `known`, and returns that.
    pub async fn wait_for_change(&self, known: Option<&Health>) -> Health {
        let mut receiver = self.health.clone();
        let changed = receiver.wait_for(|health| health.is_some() && health.as_ref() != known).await;
        changed.ok().and_then(|health| health.clone()).unwrap_or_else(|| Health::Down("its probe has stopped".into()))
    }
}

struct Prober {
    transport: Arc<dyn Transport>,
    endpoint: String,
    local: Arc<Api>,
    health: watch::Sender<Option<Health>>,
}

impl Prober {
    async fn run(self) {
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let cause = match identify(&*self.transport, &self.endpoint).await {
                Ok(identity) => {
                    let session = Arc::new(Session::new(identity, Gate::new(self.transport.clone()), &self.local));
                    self.health.send_replace(Some(Health::Up(session.clone())));
                    let cause = self.keep_until_lost(&session).await;
                    session.gate.close();
                    if started.elapsed() > STEADY {
                        failures = 0;
                    }
                    cause
                }
                Err(error) => error.to_string(),
            };
            self.health.send_replace(Some(Health::Down(cause.into())));
            self.transport.reconnect();
            let pause = backoff(FIRST_PROBE_PAUSE, failures, LONGEST_PROBE_PAUSE);
            sleep(pause.mul_f64(0.75 + fastrand::f64() / 4.0)).await;
            failures += 1;
        }
    }

    /// Settles each doubt about `session` with a probe. Returns why the session is over.
    async fn keep_until_lost(&self, session: &Session) -> String {
        loop {
            session.gate.wait_for_doubt().await;
            self.transport.reconnect();
            match identify(&*self.transport, &self.endpoint).await {
                Ok(identity) if identity.is_same_cluster_as(&session.identity) => session.gate.reopen(),
                Ok(_) => return "another cluster answers at its address now".into(),
                Err(error) => return error.to_string(),
            }
        }
    }
}

//! Keeps the credentials for the API server current: it reads them again when they are due, or have been refused.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use super::credentials::Credentials;
use super::kubeconfig::ClusterConfig;
use crate::net::{Client, ClientOptions};

/// The least time between two renewals, so that 401s cannot keep a plugin running.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Authenticator {
    config: ClusterConfig,
    state: Mutex<State>,
    /// Held during a renewal, so that one runs at a time.
    renewal: tokio::sync::Mutex<()>,
}

struct State {
    session: Arc<Session>,
    due_at: Option<Instant>,
    not_before: Instant,
}

/// One reading of the credentials.
pub struct Session {
    pub credentials: Credentials,
    /// A client with these TLS settings, for others to fork. A new token keeps it, and so keeps the connections.
    pub client: Arc<Client>,
}

impl Authenticator {
    pub async fn new(config: ClusterConfig) -> Result<Arc<Self>> {
        let (credentials, lifetime) = Credentials::read(&config).await?;
        let session = Session { client: client(&config, &credentials)?, credentials }.into();
        let state = State { session, due_at: due_after(lifetime), not_before: Instant::now() };
        Ok(Arc::new(Self { config, state: Mutex::new(state), renewal: Default::default() }))
    }

    /// The present session. If it is due, it is renewed in the background: it is most likely still good, and no
    /// renewal of a Lease should wait for a plugin.
    pub fn session(self: &Arc<Self>) -> Arc<Session> {
        let mut state = self.state.lock();
        if state.due_at.take_if(|due_at| *due_at <= Instant::now()).is_some() {
            tokio::spawn(self.clone().renew(state.session.clone()));
        }
        state.session.clone()
    }

    /// Returns a session with other credentials than those that the server has `refused`, if there are any.
    pub async fn replace(self: &Arc<Self>, refused: &Arc<Session>) -> Option<Arc<Session>> {
        // In a task of its own, so that a request's deadline does not kill a slow plugin.
        _ = tokio::spawn(self.clone().renew(refused.clone())).await;
        Some(self.session()).filter(|session| !Arc::ptr_eq(session, refused))
    }

    /// Reads the credentials again, unless `old` has been replaced meanwhile. If that fails, the old ones stay.
    async fn renew(self: Arc<Self>, old: Arc<Session>) {
        let _renewal = self.renewal.lock().await;
        {
            let mut state = self.state.lock();
            if !Arc::ptr_eq(&state.session, &old) {
                return;
            }
            if Instant::now() < state.not_before {
                state.due_at = Some(state.not_before);
                return;
            }
        }
        let renewed = self.read_after(&old).await;
        let mut state = self.state.lock();
        state.not_before = Instant::now() + RENEWAL_PAUSE;
        match renewed {
            Ok((session, lifetime)) => {
                state.session = session;
                state.due_at = due_after(lifetime);
            }
            Err(error) => {
                warn!("cannot renew the credentials for the API server: {error:#}");
                state.due_at = due_after(Some(RETRY_AFTER_FAILURE));
            }
        }
    }

    async fn read_after(&self, old: &Arc<Session>) -> Result<(Arc<Session>, Option<Duration>)> {
        let (credentials, lifetime) = Credentials::read(&self.config).await?;
        if credentials == old.credentials {
            return Ok((old.clone(), lifetime));
        }
        let has_same_tls = credentials.tls == old.credentials.tls;
        let client = if has_same_tls { old.client.clone() } else { client(&self.config, &credentials)? };
        Ok((Session { credentials, client }.into(), lifetime))
    }
}

fn client(config: &ClusterConfig, credentials: &Credentials) -> Result<Arc<Client>> {
    let proxies = config.proxies.clone();
    let options =
        ClientOptions { proxies, idle_timeout: IDLE_TIMEOUT, connect_timeout: CONNECT_TIMEOUT, on_event: drop };
    Ok(Client::new(&credentials.tls, options)?.into())
}

fn due_after(lifetime: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(lifetime?)
}

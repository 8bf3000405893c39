//! Whether the process can do its job. How any one controller is doing has no bearing on that.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::api::controller::ControllerKind;
use crate::cluster::Api;
use crate::election::Trouble;
use crate::manager::Manager;

const CONTACT_LIMIT: Duration = Duration::from_secs(3);
/// Anyone can ask the probe, and must not be able to flood the API server through it.
const CONTACT_LIFETIME: Duration = Duration::from_secs(1);

pub struct Health {
    api: Arc<Api>,
    stop: CancellationToken,
    pub lease: Trouble,
    /// There is none on a standby replica.
    manager: Mutex<Weak<Manager>>,
    contact: tokio::sync::Mutex<Option<(Instant, Result<()>)>>,
}

impl Health {
    pub fn new(api: Arc<Api>, stop: CancellationToken) -> Self {
        Self { api, stop, lease: Trouble::default(), manager: Mutex::default(), contact: Default::default() }
    }

    pub fn follow(&self, manager: &Arc<Manager>) {
        *self.manager.lock() = Arc::downgrade(manager);
    }

    pub(super) fn manager(&self) -> Option<Arc<Manager>> {
        self.manager.lock().upgrade()
    }

    pub async fn check(&self) -> Result<()> {
        ensure!(!self.stop.is_cancelled(), "the process is stopping");
        let mut contact = self.contact.lock().await;
        if contact.as_ref().is_none_or(|(time, _)| time.elapsed() > CONTACT_LIFETIME) {
            let result = self.list_controllers().await;
            *contact = Some((Instant::now(), result));
        }
        if let Some((_, Err(error))) = &*contact {
            bail!("{error:#}");
        }
        if let Some(trouble) = &*self.lease.lock() {
            bail!("cannot use the Lease: {trouble}");
        }
        self.manager().map_or(Ok(()), |manager| manager.check())
    }

    async fn list_controllers(&self) -> Result<()> {
        for kind in ControllerKind::ALL {
            let path = kind.resource().collection_path("") + "?limit=1";
            let reply = timeout(CONTACT_LIMIT, self.api.fetch(&path)).await.context("no reply from the API server")?;
            reply.with_context(|| format!("cannot list {}", kind.plural()))?;
        }
        Ok(())
    }
}

//! The client, discovery, schemas and watches of another cluster, from one successful probe until it is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::gate::Gate;
use crate::api::ledger::ClusterIdentity;
use crate::cluster::cache::Watches;
use crate::cluster::client::{Api, Discovery, OpenApi};

/// How many requests a cluster may have in flight. These seats are its own, so a slow cluster takes none from another.
const SEATS: usize = 32;
/// How many bytes the objects of one kind in one namespace may take.
const STORE_CAPACITY: usize = 128 << 20;
/// After this long, the next merge asks whether a schema has changed.
const SCHEMA_LIFETIME: Duration = Duration::from_secs(30);

pub struct Session {
    /// No other session of this process has the same number.
    pub number: u64,
    pub identity: ClusterIdentity,
    pub api: Arc<Api>,
    /// Nothing refreshes it on a timer, so that a settled cluster gets no request.
    pub discovery: Discovery,
    pub watches: Watches,
    openapi: OpenApi,
    schemas_expired_at: Mutex<Instant>,
    pub(super) gate: Gate,
}

impl Session {
    /// `local` is the client of the parents' cluster, whose fence and dry runs apply here too.
    pub(super) fn new(identity: ClusterIdentity, gate: Gate, local: &Api) -> Self {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let api = Arc::new(local.for_remote(Arc::new(gate.clone()), SEATS));
        Self {
            number: SESSIONS.fetch_add(1, Ordering::Relaxed),
            identity,
            discovery: Discovery::new(api.clone()),
            watches: Watches::bounded(api.clone(), STORE_CAPACITY),
            openapi: OpenApi::new(api.clone()),
            schemas_expired_at: Mutex::new(Instant::now()),
            api,
            gate,
        }
    }

    pub fn openapi(&self) -> &OpenApi {
        let mut expired_at = self.schemas_expired_at.lock();
        if expired_at.elapsed() > SCHEMA_LIFETIME {
            *expired_at = Instant::now();
            self.openapi.expire(|_| true);
        }
        &self.openapi
    }

    /// Whether nothing suggests that the cluster is lost.
    pub fn is_trusted(&self) -> bool {
        self.gate.is_open()
    }

    /// Has the cluster probed, since a request hangs.
    pub fn doubt(&self) {
        self.gate.doubt();
    }
}

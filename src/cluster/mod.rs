//! Everything that talks to the API server: requests, caches and Events.
//!
//! A `Cluster` is one API server as one identity sees it. Controllers that run as the same identity share its
//! client, its watches and its Event recorder.

mod cache;
mod client;
mod connection;
mod events;
pub mod remote;
mod weak_map;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

pub use cache::{CacheError, CacheUsage, ChangeNotifier, Restores, Subscriber, Subscription, WatchEvent, Watches};
pub use client::{
    Api, ApiError, Catalog, Discovery, Fence, Limits, Mode, OpenApi, RENEW_DEADLINE, Scope, Seats, WarningSink,
};
pub use connection::{ClusterConfig, Transport};
// For the API servers in memory, which only `render`, `test` and unit tests have.
#[cfg(any(test, feature = "sandbox"))]
pub use connection::{Body, Traffic, whole_body};
pub use events::Recorder;
use parking_lot::Mutex;
pub use weak_map::WeakMap;

use self::remote::Connections;
use crate::api::annotations::Account;
use crate::pace::Bucket;

/// One API server as one identity sees it, and what the controllers of that identity share.
pub struct Cluster {
    pub api: Arc<Api>,
    /// Every account may read discovery and the OpenAPI schemas, so all identities share both.
    pub discovery: Arc<Discovery>,
    pub openapi: Arc<OpenApi>,
    pub restores: Arc<Restores>,
    /// The connections to other clusters. All identities share them, since each must have read the credentials itself.
    pub remotes: Arc<Connections>,
    pub watches: Watches,
    pub events: Recorder,
    event_limit: Bucket,
    /// The same server as each ServiceAccount sees it, for as long as a controller uses that account.
    accounts: Mutex<HashMap<Account, Weak<Cluster>>>,
}

impl Cluster {
    /// `event_limit` is the rate limit on the Events about one object.
    pub fn new(api: Api, event_limit: Bucket) -> Arc<Self> {
        let api = Arc::new(api);
        let discovery = Discovery::new(api.clone()).into();
        let openapi = OpenApi::new(api.clone()).into();
        let remotes = Connections::new(api.clone()).into();
        Self::from_parts(discovery, openapi, Arc::default(), remotes, api, event_limit)
    }

    fn from_parts(
        discovery: Arc<Discovery>,
        openapi: Arc<OpenApi>,
        restores: Arc<Restores>,
        remotes: Arc<Connections>,
        api: Arc<Api>,
        event_limit: Bucket,
    ) -> Arc<Self> {
        let watches = Watches::new(api.clone(), restores.clone());
        let events = Recorder::start(api.clone(), event_limit.clone());
        Arc::new(Self {
            api,
            discovery,
            openapi,
            restores,
            remotes,
            watches,
            events,
            event_limit,
            accounts: Mutex::default(),
        })
    }

    /// The size of each cache, also of those that ServiceAccounts have.
    pub fn cache_usage(&self) -> Vec<CacheUsage> {
        let accounts = Vec::from_iter(self.accounts.lock().values().filter_map(Weak::upgrade));
        accounts.iter().map(Arc::as_ref).chain([self]).flat_map(|cluster| cluster.watches.usage()).collect()
    }

    /// Returns the same server with the permissions of `account`, and with caches that hold only what it may read.
    pub fn as_account(&self, account: &Account) -> anyhow::Result<Arc<Self>> {
        let mut accounts = self.accounts.lock();
        accounts.retain(|_, cluster| cluster.strong_count() > 0);
        if let Some(shared) = accounts.get(account).and_then(Weak::upgrade) {
            return Ok(shared);
        }
        let api = self.api.impersonating(&format!("system:serviceaccount:{account}"))?;
        let cluster = Self::from_parts(
            self.discovery.clone(),
            self.openapi.clone(),
            self.restores.clone(),
            self.remotes.clone(),
            api.into(),
            self.event_limit.clone(),
        );
        accounts.insert(account.clone(), Arc::downgrade(&cluster));
        Ok(cluster)
    }
}

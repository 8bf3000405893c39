//! Everything that talks to the API server: requests, discovery, schemas, watches, Events and Leases.

mod api;
mod cache;
mod discovery;
mod error;
mod events;
mod fence;
pub mod lease;
mod membership;
mod openapi;
mod store;
mod watch;

use std::sync::Arc;

pub use api::{Api, FIELD_MANAGER, Mode};
pub use discovery::Discovery;
pub use error::ApiError;
pub use events::{EventKind, Recorder};
pub use fence::Fence;
pub use membership::Member;
pub use openapi::OpenApi;
pub use store::{Store, Subscriber};
pub use watch::{Scope, Subscription, WatchEvent, Watches};

use crate::pace::Bucket;

/// One API server, and what all controllers share of it.
pub struct Cluster {
    pub api: Arc<Api>,
    pub discovery: Discovery,
    pub openapi: OpenApi,
    pub watches: Watches,
    pub events: Recorder,
}

impl Cluster {
    /// `events` is the limit per object.
    pub fn new(api: Api, events: Bucket) -> Arc<Self> {
        let api = Arc::new(api);
        Arc::new(Self {
            discovery: Discovery::new(api.clone()),
            openapi: OpenApi::new(api.clone()),
            watches: Watches::new(api.clone()),
            events: Recorder::start(api.clone(), events),
            api,
        })
    }
}

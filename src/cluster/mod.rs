//! Everything that talks to the API server: requests, discovery, schemas, watches, Events and Leases.

mod api;
mod cache;
mod discovery;
mod error;
mod events;
pub mod lease;
mod openapi;
mod store;
mod watch;

use std::sync::Arc;

use anyhow::Result;

pub use api::{Api, FIELD_MANAGER, Mode};
pub use discovery::Discovery;
pub use error::ApiError;
pub use events::{EventKind, Recorder};
pub use openapi::OpenApi;
pub use store::{Store, Subscriber};
pub use watch::{Scope, Subscription, Watches};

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
    pub fn new(config: kube::Config, requests: Option<Bucket>, events: Bucket) -> Result<Self> {
        let api = Arc::new(Api::new(config, requests)?);
        Ok(Self {
            discovery: Discovery::new(api.clone()),
            openapi: OpenApi::new(api.clone()),
            watches: Watches::new(api.clone()),
            events: Recorder::start(api.clone(), events),
            api,
        })
    }
}

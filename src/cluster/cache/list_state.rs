//! Whether a store is in step with the API server, and so may be read.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::CacheError;
use crate::cluster::client::ApiError;
use crate::object::Resource;

/// For so long after its watch broke, a store is merely not synced. Only then does that count as a failure.
const RECONNECT_GRACE: Duration = Duration::from_secs(10);

/// The progress of a store's lists, which are numbered from 1 in the order in which they start.
///
/// A waiter names the first list that will do, and any later list does too. So a list that never completes, or a
/// state that the waiter never sees, cannot leave it waiting.
#[derive(Clone, Default)]
pub struct ListState {
    /// The list that a waiter needs. It is due if it has not started.
    pub requested: u64,
    pub started: u64,
    /// The last list that completed, or 0.
    pub completed: u64,
    /// The lists up to this one do not count, since they are from before a restore of etcd.
    pub invalidated: u64,
    /// Why the store cannot be read, until a list completes.
    pub failure: Option<Arc<ApiError>>,
    /// Since when and why the watch is down, until it resumes or a list completes.
    pub interruption: Option<(Instant, Arc<ApiError>)>,
    /// Why the resource is polled, if it is.
    pub watch_refusal: Option<Arc<ApiError>>,
}

impl ListState {
    /// Fails unless the store of `resource` can be read.
    pub fn check(&self, resource: &Arc<Resource>) -> Result<(), CacheError> {
        let failed =
            |cause: &Arc<ApiError>| CacheError::WatchFailed { resource: resource.clone(), cause: cause.clone() };
        let is_listing = self.started > self.completed;
        match (&self.failure, &self.interruption) {
            (Some(cause), _) => Err(failed(cause)),
            (None, Some((since, cause))) if since.elapsed() > RECONNECT_GRACE && !is_listing => Err(failed(cause)),
            (None, None) if self.completed > self.invalidated => Ok(()),
            _ => Err(CacheError::NotSynced(resource.clone())),
        }
    }
}

//! Why a cache cannot be read.

use std::sync::Arc;

use crate::cluster::client::ApiError;
use crate::object::Resource;

/// The reason for a failed read. A cache that has not synced, or is no longer watched, must not pass for empty.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CacheError {
    #[error("the cache of {} in {} is not in step with the API server yet", .0.plural, .0.api_version)]
    NotSynced(Arc<Resource>),
    #[error("cannot watch {} in {}: {cause}", resource.plural, resource.api_version)]
    WatchFailed { resource: Arc<Resource>, cause: Arc<ApiError> },
}

impl CacheError {
    /// Whether the watch gets no reply at all, as opposed to being refused.
    pub fn is_disconnected(&self) -> bool {
        matches!(self, Self::WatchFailed { cause, .. } if cause.code == 0)
    }

    pub fn lacks_permission(&self) -> bool {
        matches!(self, Self::WatchFailed { cause, .. } if cause.lacks_permission())
    }
}

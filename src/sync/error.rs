//! The ways in which a sync ends early or incomplete. `controller::outcome` decides what follows from each.

use std::fmt;
use std::time::Duration;

use crate::cluster::{ApiError, CacheError};
use crate::plan::output::{Failure, abridged};

pub type Result<T, E = SyncError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SyncError {
    /// The sync rested on something that has changed since. That is no failure: it runs again.
    #[error("{0}")]
    Conflict(String),
    /// A watch that this sync started has not delivered its first list yet.
    #[error("a cache is still filling")]
    CacheNotSynced,
    /// The hook answered 429. Zero means that it named no time.
    #[error("the hook asked for a pause of {0:?}")]
    Throttled(Duration),
    /// A request was not sent to another cluster, or its reply was not waited for. That is no failure: the cluster is
    /// reported as unavailable, and its link decides when to try again.
    #[error("{0}")]
    Postponed(String),
    /// The hook is known to be down, so it was not called.
    #[error("{0}")]
    HookDown(String),
    /// The sync came to a hook that this command must not call.
    #[error("this hook is not called here")]
    HookWithheld,
    #[error("the controller is stopping")]
    Stopped,
    #[error("{}", .0.message)]
    Failed(Failure),
}

impl SyncError {
    pub fn conflict() -> Self {
        Self::Conflict("the object changed during the sync".into())
    }

    pub fn failed(message: String) -> Self {
        Self::Failed(Failure { message, is_forbidden: false })
    }

    /// The panic's own message is on stderr. It may quote a Secret, so it must not reach an Event.
    pub fn panicked() -> Self {
        Self::failed("Boathook panicked. This is a bug: its log has the place".into())
    }

    /// Puts what was being done before the message.
    pub fn context(self, context: impl fmt::Display) -> Self {
        match self {
            Self::Conflict(message) => Self::Conflict(format!("{context}: {message}")),
            Self::Failed(failure) => Self::Failed(failure.context(context)),
            other => other,
        }
    }

    /// One error for all that a sync met. A lost race must not hide a failure, and a missing permission is named
    /// first, since the controller's status shows it.
    pub fn combine(errors: Vec<Self>) -> Option<Self> {
        let mut failures = Vec::new();
        let mut conflict = None;
        let mut postponement = None;
        for error in errors {
            match error {
                Self::Failed(failure) => failures.push(failure),
                Self::Conflict(_) => conflict = conflict.or(Some(error)),
                Self::Postponed(_) => postponement = postponement.or(Some(error)),
                interruption => return Some(interruption),
            }
        }
        failures.sort_by_key(|failure| !failure.is_forbidden);
        let Some(is_forbidden) = failures.first().map(|failure| failure.is_forbidden) else {
            return conflict.or(postponement);
        };
        let message = abridged(failures.into_iter().map(|failure| failure.message));
        Some(Self::Failed(Failure { message, is_forbidden }))
    }
}

impl From<anyhow::Error> for SyncError {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<ApiError> for SyncError {
    fn from(error: ApiError) -> Self {
        Self::Failed(Failure { message: error.to_string(), is_forbidden: error.lacks_permission() })
    }
}

impl From<CacheError> for SyncError {
    fn from(error: CacheError) -> Self {
        match error {
            CacheError::NotSynced(_) => Self::CacheNotSynced,
            CacheError::WatchFailed { .. } => {
                Self::Failed(Failure { message: error.to_string(), is_forbidden: error.lacks_permission() })
            }
        }
    }
}

//! Why a controller cannot start or watch, sorted by what a user has to do about it.

use crate::api::status::Readiness;
use crate::cluster::{ApiError, CacheError};
use crate::hook::http::CredentialsError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StartError {
    /// Only an edit of the controller mends this.
    #[error("{0}")]
    InvalidSpec(String),
    /// The parent's CRD has no status subresource. The message is Metacontroller's.
    #[error("ignoring, CRD [{0}] does not have subresource 'Status' enabled")]
    LacksStatus(String),
    #[error("{0}")]
    Forbidden(String),
    /// A CRD, a Secret or the API server is not there, and may be soon.
    #[error("{0}")]
    Unavailable(String),
}

impl StartError {
    pub fn invalid(error: anyhow::Error) -> Self {
        Self::InvalidSpec(format!("{error:#}"))
    }

    pub fn unavailable(error: anyhow::Error) -> Self {
        Self::Unavailable(format!("{error:#}"))
    }

    /// The reason of the controller's `Ready` condition.
    pub fn readiness(&self) -> Readiness {
        match self {
            Self::InvalidSpec(_) => Readiness::InvalidSpec,
            Self::Forbidden(_) => Readiness::Forbidden,
            Self::LacksStatus(_) | Self::Unavailable(_) => Readiness::WaitingForResource,
        }
    }
}

impl From<CacheError> for StartError {
    fn from(error: CacheError) -> Self {
        if error.lacks_permission() { Self::Forbidden(error.to_string()) } else { Self::Unavailable(error.to_string()) }
    }
}

impl From<ApiError> for StartError {
    fn from(error: ApiError) -> Self {
        if error.lacks_permission() { Self::Forbidden(error.to_string()) } else { Self::Unavailable(error.to_string()) }
    }
}

impl From<CredentialsError> for StartError {
    fn from(error: CredentialsError) -> Self {
        match error {
            CredentialsError::InvalidSpec(message) => Self::InvalidSpec(message),
            CredentialsError::Forbidden(message) => Self::Forbidden(message),
            CredentialsError::Unavailable(message) => Self::Unavailable(message),
        }
    }
}

//! Sorts errors by what a user has to do about them.

use anyhow::Error;

use crate::api::status::Readiness;
use crate::cluster::{ApiError, CacheError};

/// Only an edit to the controller mends this.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Invalid(pub Error);

/// Several errors in one, of which the first is a missing permission.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Forbidden(pub String);

/// What keeps a parent from settling.
pub struct Problem {
    pub message: String,
    pub is_forbidden: bool,
}

pub fn is_forbidden(error: &Error) -> bool {
    error.is::<Forbidden>()
        || error.downcast_ref().is_some_and(CacheError::lacks_permission)
        || error.chain().any(|it| it.downcast_ref().is_some_and(ApiError::lacks_permission))
}

/// Of a controller that cannot start or watch because of `error`.
pub fn readiness(error: &Error) -> Readiness {
    match error {
        _ if error.is::<Invalid>() => Readiness::InvalidSpec,
        _ if is_forbidden(error) => Readiness::Forbidden,
        _ => Readiness::WaitingForResource,
    }
}

//! Before a child is deleted to be recreated, a dry run shows that its replacement could be created.

use serde_json::Value;

use super::error::{Result, SyncError};
use super::target::Destination;
use crate::cluster::Mode;
use crate::object::{Object, ObjectRef};
use crate::plan::replacement::{drop_held_allocation, drop_held_default, fits_quota_without};

/// Fails if the server would refuse `replacement` even after `live` is gone.
pub async fn check(destination: &Destination<'_>, live: &Object, mut replacement: Value) -> Result<()> {
    let ObjectRef { resource, key } = destination.object;
    let old = live.tree()?;
    loop {
        // The server looks for the name last, so `AlreadyExists` means that all else is fine.
        let error = match destination.api.create(resource, key.namespace(), &replacement, Mode::DryRun).await {
            Err(error) if !error.is_already_exists() => error,
            _ => return Ok(()),
        };
        if error.code == 403 && fits_quota_without(&old, &error.message) {
            return Ok(());
        }
        if drop_held_default(&mut replacement, &old, &error.message) {
            continue;
        }
        let mut causes = error.details.causes.iter();
        if !causes.any(|cause| drop_held_allocation(&mut replacement, &old, &cause.field, &cause.message)) {
            return Err(SyncError::from(error).context("it is kept, since its replacement would not be created"));
        }
    }
}

//! Updates an object in place, under either apply strategy.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::cluster::{ApiError, Mode};
use crate::merge::managers::{self, FIELD_MANAGER};
use crate::merge::{self, Packed, Path, content_fingerprint, last_applied};
use crate::object::{Object, ObjectRef};
use crate::plan::annotations::LifecycleAnnotations;
use crate::plan::change::Write;
use crate::plan::output::{Warning, WarningReason};
use crate::plan::ownership::claims::ownership_key;
use crate::sync::error::{Result, SyncError};
use crate::sync::merged_update::update_merged;
use crate::sync::target::Destination;

const APPLY_ATTEMPTS: usize = 4;

/// Returns the updated object, and a warning if the update cost another actor's fields.
pub async fn update(
    destination: &Destination<'_>,
    live: &Arc<Object>,
    write: &Write,
) -> Result<(Arc<Object>, Option<Warning>)> {
    let ObjectRef { resource, key } = destination.object;
    let failure = |error| destination.failure(error);
    match write {
        Write::Exact(body) => {
            let updated = destination.api.update(resource, key, body, Mode::Write).await.map_err(failure)?;
            Ok((destination.learn(updated), None))
        }
        Write::Merged { body, merge, refused } => {
            let accepted =
                update_merged(&destination.api, destination.object, body, merge, Mode::Write).await.map_err(failure)?;
            let mut warning = None;
            if refused.is_some() || accepted.alternative.is_some() {
                let first = refused.as_ref().unwrap_or(body);
                let last = accepted.alternative.as_ref().unwrap_or(body);
                warning = removed_fields(destination.object, &merge.live.tree(), &first.tree(), &last.tree());
            }
            Ok((destination.learn(accepted.object), warning))
        }
        Write::Applied { body, field_manager, has_last_applied } => {
            Ok((apply(destination, live, body, field_manager, *has_last_applied).await?, None))
        }
    }
}

/// Server-side apply on a child that is still ours.
///
/// The body has the owner reference, so an apply would restore one that `--cascade=orphan` has just removed, and the
/// garbage collector would then delete the child. So it carries a resourceVersion, like any other update.
async fn apply(
    destination: &Destination<'_>,
    observed: &Arc<Object>,
    body: &Packed,
    field_manager: &str,
    has_last_applied: bool,
) -> Result<Arc<Object>> {
    let mut live = observed.clone();
    for _ in 0..APPLY_ATTEMPTS {
        match apply_to_version(destination, &live, body.tree(), field_manager, has_last_applied).await {
            Err(error) if error.is_conflict() => {}
            reply => return Ok(destination.learn(reply.map_err(|error| destination.failure(error))?)),
        }
        // The body may repeat the live values of create-only fields, and must not put old ones back.
        let repeats_live_values = LifecycleAnnotations::of(observed).create_only().is_some();
        let still_fits = |now: &Arc<Object>| {
            ownership_key(now) == ownership_key(observed)
                && now.finalizers().eq(observed.finalizers())
                && (!repeats_live_values || content_fingerprint(now).ok() == content_fingerprint(observed).ok())
        };
        live = destination.fetch().await?.filter(still_fits).ok_or_else(|| destination.conflict())?;
    }
    Err(SyncError::conflict())
}

async fn apply_to_version(
    destination: &Destination<'_>,
    live: &Object,
    mut body: Value,
    field_manager: &str,
    has_last_applied: bool,
) -> Result<Object, ApiError> {
    let ObjectRef { resource, key } = destination.object;
    let set_version = |body: &mut Value, version: u64| {
        // 0 stands for a version that is no number, or for the reply to a dry run.
        if version > 0 {
            body["metadata"]["resourceVersion"] = version.to_string().into();
        }
    };
    let mut version = live.version();
    if has_last_applied {
        let mut patch = json!({"metadata": {"uid": live.uid(), "annotations": {last_applied::ANNOTATION: null}}});
        set_version(&mut patch, version);
        version = destination.learn(destination.api.merge_patch(resource, key, &patch).await?).version();
    }
    set_version(&mut body, version);
    destination.api.apply(resource, key, &body, field_manager, Mode::Write).await
}

/// A warning, if `accepted` got past the server only by removing fields that another actor had set.
fn removed_fields(object: &ObjectRef, live: &Value, refused: &Value, accepted: &Value) -> Option<Warning> {
    let other_managers = |path: &Path| managers::of(live, path).into_iter().filter(|name| *name != FIELD_MANAGER);
    let mut paths = merge::differences(refused, accepted);
    paths.retain(|path| path.get(live) != path.get(accepted) && other_managers(path).next().is_some());
    if paths.is_empty() {
        return None;
    }
    let names = Vec::from_iter(paths.iter().flat_map(other_managers).collect::<BTreeSet<_>>()).join(", ");
    let paths = Path::summary(&paths);
    let message = format!("Removed from {object} what {names} set at {paths}: it clashes with the hook's reply");
    Some(Warning { reason: WarningReason::FieldsRemoved, message })
}

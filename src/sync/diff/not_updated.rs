//! Finds out whether the reply has changed for a child whose kind has no update method. That only earns a warning, so
//! nothing here may fail a sync.

use serde_json::Value;

use super::comparison::Comparison;
use super::server_side::body_for_live;
use crate::cluster::Mode;
use crate::merge::{self, Merge, Path, last_applied, managers};
use crate::object::ObjectRef;
use crate::schema::KindSchema;
use crate::sync::error::Result;

/// The paths at which the reply has changed since the child was made. `earlier` has those that the last comparison
/// found. An error means that the answer is not known yet.
pub async fn paths(comparison: &Comparison<'_>, stamped: Value, earlier: &[Path]) -> Result<Vec<Path>> {
    let Ok(live) = comparison.live.tree() else { return Ok(Vec::new()) };
    if last_applied::text(&live).is_some() {
        let merge = Merge::new(live, stamped, KindSchema::metadata_only());
        return Ok(merge.map(|merge| merge.ignoring_new_name().changes_in_reply()).unwrap_or_default());
    }
    // An adopted child has no record of any earlier reply.
    let field_manager = comparison.parent.spec.apply_strategy.field_manager();
    let Some(field_manager) = field_manager.filter(|manager| managers::applied_by(&live, manager).is_some()) else {
        return Ok(Vec::new());
    };
    // A hook that makes up a new password in each reply must not cost a dry run in each sync.
    let desired = merge::clean(stamped);
    if !earlier.is_empty() && earlier.iter().all(|path| path.get(&desired) != path.get(&live)) {
        return Ok(earlier.to_vec());
    }
    by_dry_run(comparison, field_manager).await
}

/// Server-side apply keeps no record of the values that were applied, only of who owns each field.
async fn by_dry_run(comparison: &Comparison<'_>, field_manager: &str) -> Result<Vec<Path>> {
    let ObjectRef { resource, key } = &comparison.desired.object;
    let live = comparison.live_tree().await?;
    let body = body_for_live(comparison, &live, field_manager)?;
    let mut paths = match comparison.destination.api.apply(resource, key, &body, field_manager, Mode::DryRun).await {
        Ok(applied) => merge::differences(&live, &applied.tree()?),
        // A field that cannot be updated has changed.
        Err(error) if error.is_invalid_field() => Path::unmet(&merge::clean(body), &live),
        Err(error) if error.is_refusal() || error.lacks_permission() => Vec::new(),
        Err(error) => return Err(error.into()),
    };
    // A field that another manager has taken over differs by drift, and not by a new reply.
    paths.retain(|path| {
        let owners = managers::of(&live, path);
        owners.is_empty() || owners.contains(field_manager)
    });
    Ok(paths)
}

//! Finds the parent that a queued name stands for.

use std::sync::Arc;

use super::reader::Reader;
use crate::api::deletions::{self, HoldList};
use crate::api::ledger::PARENT_LABEL;
use crate::object::Object;
use crate::plan::ownership::ledger::Ledger;
use crate::plan::parent::ParentContext;
use crate::sync::error::Result;
use crate::sync::target::StaleKeys;

/// The parent to sync, or `None` if the name has nothing left to do.
///
/// If a deleted parent of this name has left its ledger, that parent comes first, with `Lifecycle::Gone`. A parent
/// that is gone or no longer of interest also has one more sync if it has left a hold list.
pub async fn find<'a>(reader: &Reader<'a>, stale_keys: &StaleKeys) -> Result<Option<ParentContext<'a>>> {
    if !stale_keys.is_empty() {
        Box::pin(reader.refresh(stale_keys, None)).await?;
    }
    let spec = reader.spec;
    let kind = &spec.parents[reader.id.kind];
    // The cache keeps the body of every parent of interest.
    let parent = reader.cached_parent()?.filter(|parent| parent.has_body() && spec.is_of_interest(kind, parent));
    // The cache may lag, and the parent may merely be no longer selected.
    let fetch_parent = || Box::pin(reader.targets.workload.parents[reader.id.kind].fetch(reader.api(), &reader.id.key));

    if let Ok(Some(stored)) = reader.stored_ledger()
        && parent.as_ref().is_none_or(|parent| stored.label(PARENT_LABEL) != Some(parent.uid()))
    {
        let ledger = Ledger::read(stored)?;
        if fetch_parent().await?.is_none_or(|live| live.uid() != ledger.parent_uid()) {
            return Ok(Some(ParentContext::gone(spec, kind, &reader.id.key, ledger.parent_uid())?));
        }
    }
    if parent.is_none()
        && let Some(stored) = hold_list_if_readable(reader)?
    {
        let list: HoldList = deletions::read(&stored)?;
        return Ok(Some(match fetch_parent().await? {
            Some(live) => ParentContext::new(spec, kind, live),
            None => ParentContext::gone(spec, kind, &reader.id.key, &list.parent_uid)?,
        }));
    }
    Ok(parent.map(|parent| ParentContext::new(spec, kind, parent)))
}

/// A cache that cannot be read is an error only for a controller that guards deletions. The sync is then retried, and
/// deletes the list. A list that stayed would keep the limit tripped.
fn hold_list_if_readable(reader: &Reader) -> Result<Option<Arc<Object>>> {
    match reader.stored_hold_list() {
        Err(_) if !reader.spec.guards_deletions() => Ok(None),
        list => list,
    }
}

/// Whether the parent was paused, deleted or replaced since the sync read it. A reply that was given for the old
/// state must then not be applied. That change has already queued the next sync.
pub fn has_moved_on(reader: &Reader, parent: &ParentContext) -> bool {
    match reader.cached_parent() {
        Ok(Some(now)) => {
            now.uid() != parent.uid() || now.is_terminating() != parent.is_terminating() || parent.spec.is_paused(&now)
        }
        Ok(None) => true,
        Err(_) => false,
    }
}

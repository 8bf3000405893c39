//! Finds the parent that a queued name stands for.

use super::reader::Reader;
use crate::api::ledger::PARENT_LABEL;
use crate::plan::ownership::ledger::Ledger;
use crate::plan::parent::ParentContext;
use crate::sync::error::Result;
use crate::sync::target::StaleKeys;

/// The parent to sync, or `None` if the name has nothing left to do.
///
/// If a deleted parent of this name has left its ledger, that parent comes first, with `Lifecycle::Gone`.
pub async fn find<'a>(reader: &Reader<'a>, stale_keys: &StaleKeys) -> Result<Option<ParentContext<'a>>> {
    if !stale_keys.is_empty() {
        Box::pin(reader.targets.refresh(stale_keys)).await?;
    }
    let spec = reader.spec;
    let kind = &spec.parents[reader.id.kind];
    // The cache keeps the body of every parent of interest.
    let parent = reader.cached_parent()?.filter(|parent| parent.has_body() && spec.is_of_interest(kind, parent));

    if let Ok(Some(stored)) = reader.stored_ledger()
        && parent.as_ref().is_none_or(|parent| stored.label(PARENT_LABEL) != Some(parent.uid()))
    {
        let ledger = Ledger::read(stored)?;
        // The cache may lag, and the parent may merely be no longer selected.
        let live =
            Box::pin(reader.targets.workload.parents[reader.id.kind].fetch(reader.api(), &reader.id.key)).await?;
        if live.is_none_or(|live| live.uid() != ledger.parent_uid()) {
            return Ok(Some(ParentContext::gone(spec, kind, &reader.id.key, ledger.parent_uid())?));
        }
    }
    Ok(parent.map(|parent| ParentContext::new(spec, kind, parent)))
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

//! Reads the deletion guard's records. They share the cache of ledgers.

use super::reader::Reader;
use crate::api::deletions::{self, HoldList, TRIPS_LABEL};
use crate::object::Object;
use crate::plan::deletion::records::counter_key;
use crate::plan::observed::DeletionRecords;
use crate::sync::error::{Result, SyncError};

/// The value of `Observed::deletion_records`. Records that cannot be read stop only deletions, and not the sync.
pub fn observe(reader: &Reader) -> Result<Option<Box<DeletionRecords>>> {
    if !reader.spec.guards_deletions() {
        let left_over = reader.stored_hold_list().ok().flatten();
        return Ok(left_over.map(|list| Box::new(DeletionRecords { hold_list: Some(list), ..Default::default() })));
    }
    let records = match read(reader) {
        Err(SyncError::Failed(failure)) => DeletionRecords {
            failure: Some(failure.context("deletions are held, since the deletion guard cannot read its records")),
            ..Default::default()
        },
        records => records?,
    };
    Ok(Some(Box::new(records)))
}

fn read(reader: &Reader) -> Result<DeletionRecords> {
    let spec = reader.spec;
    let cache = reader.targets.bookkeeping.ledgers().ok_or(SyncError::CacheNotSynced)?;
    let mut records = DeletionRecords { hold_list: reader.stored_hold_list()?, ..Default::default() };
    if spec.deletion_limit.is_some() {
        // No sync would ever end the holds of a parent whose kind the controller no longer has.
        let is_in_force = |stored: &Object| match deletions::read::<HoldList>(stored) {
            Ok(list) => spec.parent_kind(list.parent.group_kind()).is_some(),
            Err(_) => true,
        };
        records.counter = cache.get(&counter_key(spec))?;
        records.is_limit_tripped = cache.has_labelled_orphan(TRIPS_LABEL, &spec.label, is_in_force)?;
    }
    Ok(records)
}

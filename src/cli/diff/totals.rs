//! The counts in the last line of `boathook diff`.

use std::fmt;

use serde::Serialize;

use crate::inspect::Transcript;
use crate::inspect::diff::Difference;
use crate::plan::action::{Operation, Role};

/// The serialized fields are part of `boathook diff -o json`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub parents: usize,
    /// These three count the user's objects. A recreation is a delete and a create.
    creates: usize,
    updates: usize,
    deletes: usize,
    held_deletions: usize,
    waiting: usize,
    warnings: usize,
    pub errors: usize,
    /// Every write, also of a ControllerRevision or of a last-applied record alone.
    #[serde(skip)]
    writes: usize,
    /// Those of `writes` that delete or recreate an object.
    #[serde(skip)]
    deleting_writes: usize,
}

/// Whether a user would call the write a change. The others only keep Boathook's own books.
pub fn is_a_change(difference: &Difference) -> bool {
    difference.write.role != Role::Revision && !difference.is_only_the_record()
}

impl Totals {
    pub fn add(&mut self, sync: &Transcript, differences: &[Difference]) {
        self.parents += 1;
        self.held_deletions += sync.holds.len();
        self.waiting += sync.waits.len();
        self.warnings += sync.warnings.len() + sync.caveats.len();
        self.errors += usize::from(sync.error.is_some());
        for difference in differences {
            let operation = difference.write.operation;
            let creates = matches!(operation, Operation::Create | Operation::Recreate);
            let deletes = matches!(operation, Operation::Delete | Operation::Recreate);
            self.writes += 1;
            self.deleting_writes += usize::from(deletes);
            if is_a_change(difference) {
                self.creates += usize::from(creates);
                self.deletes += usize::from(deletes);
                self.updates += usize::from(!creates && !deletes);
            }
        }
    }

    pub fn exit_code(&self) -> u8 {
        if self.errors > 0 { 2 } else { u8::from(self.writes + self.waiting + self.held_deletions > 0) }
    }
}

/// Users' scripts read this line, so new counts go at its end.
impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            parents, creates, updates, deletes, held_deletions, waiting, warnings, writes, deleting_writes, ..
        } = self;
        write!(f, "Parents synced: {parents}. Writes: {writes}. Waiting: {waiting}. Deletions: {deleting_writes}.")?;
        write!(f, " Warnings: {warnings}.")?;
        if *held_deletions > 0 {
            write!(f, " Held deletions: {held_deletions}.")?;
        }
        write!(f, " In all: {creates} to create, {updates} to update, {deletes} to delete.")
    }
}

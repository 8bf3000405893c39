//! The text of the `NotSettling` warning.

use std::collections::HashSet;

use crate::merge::managers::FIELD_MANAGER;
use crate::merge::{Path, managers};
use crate::plan::action::Role;
use crate::plan::applied::AppliedWrite;
use crate::plan::output::{Warning, WarningReason};

const WRITES_NAMED: usize = 3;

/// The writes of a loop's latest rounds. One round does not tell the cause, since a loop may take several syncs, and
/// one of them may write nothing but the parent's status.
#[derive(Default)]
pub struct RepeatedWrites {
    /// The latest round comes first.
    lines: Vec<(Role, String)>,
}

impl RepeatedWrites {
    pub fn add_round(&mut self, writes: &[&AppliedWrite]) {
        self.lines.splice(..0, writes.iter().take(WRITES_NAMED).map(|write| (write.action.role, describe(write))));
    }

    pub fn into_warning(mut self) -> Warning {
        // Children come first, since the status of a parent mostly follows them.
        self.lines.sort_by_key(|(role, _)| *role == Role::Parent);
        let mut seen = HashSet::new();
        let distinct = self.lines.iter().map(|(_, line)| line.as_str()).filter(|line| seen.insert(*line));
        let named = Vec::from_iter(distinct.take(WRITES_NAMED)).join("; ");
        let message = format!("Syncs are slowed down, since each makes the same writes again: {named}");
        Warning { reason: WarningReason::NotSettling, message }
    }
}

/// The write, and the other field manager that it fights with.
fn describe(AppliedWrite { action, before, .. }: &AppliedWrite) -> String {
    let live = before.as_ref().and_then(|live| live.tree().ok()).unwrap_or_default();
    let managers_of = |path: &Path| managers::of(&live, path);
    let mut other = action.paths().iter().flat_map(managers_of).find(|name| *name != FIELD_MANAGER);
    // Whoever removes a field does not manage it, so the last writer is the best guess.
    if other.is_none() && action.paths().iter().any(|path| path.get(&live).is_none()) {
        other = managers::latest_other(&live, FIELD_MANAGER);
    }
    match other {
        Some(other) => format!("{action}, which {other:?} also writes"),
        None => action.to_string(),
    }
}

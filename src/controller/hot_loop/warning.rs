//! The text of the `NotSettling` warning.

use std::collections::HashSet;

use crate::merge::managers::FIELD_MANAGER;
use crate::merge::{Path, managers};
use crate::plan::action::Role;
use crate::plan::applied::AppliedWrite;
use crate::plan::output::{Warning, WarningReason};

/// The most writes that one warning names.
const WRITES_NAMED: usize = 3;

/// The writes of a loop's latest rounds. A loop may take several syncs, so a single round can hide the cause: that
/// sync may write nothing but the parent's status.
#[derive(Default)]
pub struct RepeatedWrites {
    /// Each write's role and description, with the latest round first.
    lines: Vec<(Role, String)>,
}

impl RepeatedWrites {
    pub fn add_round(&mut self, writes: &[&AppliedWrite]) {
        self.lines.splice(..0, writes.iter().take(WRITES_NAMED).map(|write| (write.action.role, describe(write))));
    }

    pub fn into_warning(mut self) -> Warning {
        // Children come first, since a parent's status usually changes only because its children did.
        self.lines.sort_by_key(|(role, _)| *role == Role::Parent);
        let mut seen = HashSet::new();
        let distinct = self.lines.iter().map(|(_, line)| line.as_str()).filter(|line| seen.insert(*line));
        let named = Vec::from_iter(distinct.take(WRITES_NAMED)).join("; ");
        let message = format!("Syncs are slowed down, since each makes the same writes again: {named}");
        Warning { reason: WarningReason::NotSettling, message }
    }
}

/// Describes a write, and names another field manager that writes the same fields, if there is one.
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

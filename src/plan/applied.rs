//! An action that was executed, and what came of it.

use std::sync::Arc;

use super::action::{Action, Role, Verb};
use super::change::Write;
use crate::merge::{self, Path};
use crate::object::Object;

pub struct AppliedWrite {
    pub action: Action,
    /// The version that was written over. After a conflict it is newer than the one in the action.
    pub before: Option<Arc<Object>>,
    /// The object after the write. It is `None` if the object is gone, or the write failed.
    pub after: Option<Arc<Object>>,
    pub effect: Effect,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Written,
    /// There turned out to be nothing to do.
    Needless,
    Failed(String),
}

impl AppliedWrite {
    pub fn has_failed(&self) -> bool {
        matches!(self.effect, Effect::Failed(_))
    }

    /// The managed child that this write created or updated, so that it now matches the reply.
    pub fn child_brought_up_to_date(&self) -> Option<&Arc<Object>> {
        let is_such_a_write =
            self.action.role == Role::Child && matches!(self.action.verb, Verb::Create(_) | Verb::Update { .. });
        self.after.as_ref().filter(|_| is_such_a_write)
    }
}

/// The paths to name for `action`, which left the object as `after`.
///
/// A merge replaces an atomic list whole, and spells values as the hook does. So an action's own paths include
/// fields that the server at once defaults or respells to what they were. Those are left out here.
pub fn changed_paths(action: &Action, after: Option<&Arc<Object>>) -> Vec<Path> {
    let paths = action.paths();
    let real_changes = || match &action.verb {
        _ if paths.len() < 2 => None,
        Verb::Update { live, .. } => Some(merge::differences(&live.tree().ok()?, &after?.tree().ok()?)),
        // The server is not asked what a replacement would look like.
        Verb::Recreate { change, .. } => match &change.write {
            Write::Merged { merge, .. } => Some(merge.unpack().ok()?.effects_of_new_reply()),
            _ => None,
        },
        _ => None,
    };
    let Some(real_changes) = real_changes() else { return paths.to_vec() };
    // Both lists are sorted, so only a path's neighbours can overlap it.
    let is_real = |path: &&Path| {
        let next = real_changes.partition_point(|other| other < *path);
        real_changes[next.saturating_sub(1)..].iter().take(2).any(|other| other.overlaps(path))
    };
    let real = Vec::from_iter(paths.iter().filter(is_real).cloned());
    if real.is_empty() { paths.to_vec() } else { real }
}

//! An action that was executed, and what came of it.

use std::sync::Arc;

use super::action::{Action, Role, Verb};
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

//! The vocabulary of changes, shared by the planner, the executor and the logs.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::Amendment;
use crate::merge::{Merge, Path};
use crate::object::{Key, Object, Resource};

pub struct Action {
    /// In the version that the request is made in.
    pub resource: Arc<Resource>,
    pub key: Key,
    pub verb: Verb,
}

pub enum Verb {
    Create(Value),
    Update(Change),
    /// Deletes the child, so that a later sync creates it anew, unless the server would refuse the
    /// replacement. An echo has none to check.
    Recreate {
        live: Arc<Object>,
        change: Change,
        replacement: Option<Value>,
    },
    Delete(Arc<Object>),
    Amend(Arc<Object>, Amendment),
}

/// How a live child compares with the hook's answer.
pub enum Verdict {
    Settled,
    Differs(Change),
    /// The comparison failed. Nothing is written for this child.
    Unknown(anyhow::Error),
}

pub struct Change {
    pub paths: Vec<Path>,
    pub write: Write,
    /// Whether it is made by replacing the child.
    pub recreates: bool,
}

/// The request that would make a child match.
pub enum Write {
    /// A body to PUT, and the merge that offers alternatives if it is refused.
    Merged { body: Value, merge: Box<Merge> },
    /// A body to PUT as it is.
    Exact(Value),
    /// A body for server-side apply, and whether a record from the other strategy must go first.
    Applied { body: Value, has_record: bool },
}

impl Verdict {
    /// A server-side apply that changes no value only makes Boathook the manager of what is there.
    pub fn is_up_to_date(&self) -> bool {
        match self {
            Self::Differs(Change { paths, write: Write::Applied { .. }, recreates: false }) => paths.is_empty(),
            other => matches!(other, Self::Settled),
        }
    }
}

impl Write {
    pub fn body(&self) -> &Value {
        let (Self::Merged { body, .. } | Self::Exact(body) | Self::Applied { body, .. }) = self;
        body
    }
}

impl Action {
    pub fn on(resource: &Arc<Resource>, key: &Key, verb: Verb) -> Self {
        Self { resource: resource.clone(), key: key.clone(), verb }
    }

    pub fn amend(resource: &Arc<Resource>, live: &Arc<Object>, amendment: Amendment) -> Self {
        Self::on(resource, live.key(), Verb::Amend(live.clone(), amendment))
    }

    /// The object as it was observed, where the action holds it.
    pub fn subject(&self) -> Option<&Arc<Object>> {
        match &self.verb {
            Verb::Recreate { live, .. } | Verb::Delete(live) | Verb::Amend(live, _) => Some(live),
            Verb::Create(_) | Verb::Update(_) => None,
        }
    }

    pub fn paths(&self) -> &[Path] {
        match &self.verb {
            Verb::Update(Change { paths, .. })
            | Verb::Recreate { change: Change { paths, .. }, .. }
            | Verb::Amend(_, Amendment::Status { paths, .. }) => paths,
            Verb::Amend(_, Amendment::Decorate(edit) | Amendment::Mark { edit, .. }) => &edit.paths,
            _ => &[],
        }
    }

    pub fn verb_name(&self) -> &'static str {
        match &self.verb {
            Verb::Create(_) => "create",
            Verb::Update(_) | Verb::Amend(_, Amendment::Decorate(_)) => "update",
            Verb::Amend(_, Amendment::Mark { verb, .. }) => verb,
            Verb::Recreate { .. } => "recreate",
            Verb::Delete(_) => "delete",
            Verb::Amend(_, Amendment::Adopt { .. }) => "adopt",
            Verb::Amend(_, Amendment::Release { .. }) => "release",
            Verb::Amend(_, Amendment::AddFinalizer(_)) => "add finalizer to",
            Verb::Amend(_, Amendment::RemoveFinalizer(_)) => "remove finalizer from",
            Verb::Amend(_, Amendment::Status { .. }) => "set status of",
        }
    }
}

/// One line with paths and no values, which may be secret.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.verb_name(), self.resource.kind, self.key.as_str().escape_debug())?;
        match self.paths() {
            [] => Ok(()),
            paths => write!(f, " ({})", Path::summary(paths)),
        }
    }
}

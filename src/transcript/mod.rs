//! The account of one sync. `render`, `test`, `diff` and the inspector are views of it.

mod case;
mod diff;
pub mod mask;
mod outline;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
pub use diff::unified;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use serde_json::value::to_raw_value;

use crate::api::controller::ControllerKind;
use crate::api::protocol::HookEvent;
use crate::api::{GROUP, revision};
use crate::merge::Path;
use crate::object::{Key, Object, Resource};
use crate::plan::order::Wait;
use crate::plan::{Action, Amendment, Verb, Warning};

pub struct Transcript {
    pub controller: (ControllerKind, String),
    pub resource: Arc<Resource>,
    pub parent: Arc<Object>,
    pub trigger: String,
    pub started: Timestamp,
    pub duration: Duration,
    pub children: Vec<Arc<Object>>,
    /// Whatever else the sync read: related objects, revisions, and holders of names. Some have no body.
    pub context: Vec<(Arc<Resource>, Arc<Object>)>,
    pub calls: Vec<Exchange>,
    /// Only in a rehearsal.
    pub desired: Vec<Value>,
    pub steps: Vec<Step>,
    pub waits: Vec<Wait>,
    pub events: Vec<HookEvent>,
    pub warnings: Vec<Warning>,
    pub error: Option<String>,
    /// It ended at a hook that may not be called.
    pub is_cut_short: bool,
}

pub struct Exchange {
    pub hook: &'static str,
    pub request: Bytes,
    /// `None` if none came, or if it was refused and may hold a Secret's values.
    pub reply: Option<Bytes>,
    pub duration: Duration,
}

/// An action, and what became of it.
pub struct Step {
    pub verb: &'static str,
    pub resource: Arc<Resource>,
    pub key: Key,
    pub paths: Vec<Path>,
    is_status: bool,
    before: Option<Arc<Object>>,
    /// What was asked for, and what the server made of it.
    intended: Option<Arc<Object>>,
    pub stored: Option<Arc<Object>>,
    pub error: Option<String>,
    /// The server answered that there was nothing to do.
    pub is_needless: bool,
}

impl Transcript {
    pub fn new(controller: (ControllerKind, String), resource: Arc<Resource>, parent: Arc<Object>) -> Self {
        let (trigger, duration, children, context, calls, desired, steps, waits, events, warnings, error) =
            Default::default();
        Self {
            controller,
            resource,
            parent,
            trigger,
            started: Timestamp::now(),
            duration,
            children,
            context,
            calls,
            desired,
            steps,
            waits,
            events,
            warnings,
            error,
            is_cut_short: false,
        }
    }

    /// `Kind namespace/name`.
    pub fn subject(&self) -> String {
        format!("{} {}", self.resource.kind, self.parent.key())
    }

    pub fn is_eventful(&self) -> bool {
        !self.steps.is_empty() || self.error.is_some()
    }

    /// About how many bytes it keeps alive.
    pub fn size(&self) -> usize {
        let versions = self.steps.iter().flat_map(|step| [&step.before, &step.intended, &step.stored]).flatten();
        let inputs = self.children.iter().chain(self.context.iter().map(|(_, object)| object)).chain([&self.parent]);
        let objects = inputs.chain(versions).map(|it| size_of::<Object>() + it.body().map_or(0, |it| it.get().len()));
        objects.chain(self.calls.iter().map(|it| it.request.len() + it.reply.as_ref().map_or(0, Bytes::len))).sum()
    }

    /// The parent with the status that the sync left it with.
    pub fn parent_afterwards(&self) -> Result<Value> {
        let written = self.steps.iter().filter(|it| it.key == *self.parent.key() && it.resource == self.resource);
        written.filter_map(|step| step.stored.as_ref()).next_back().unwrap_or(&self.parent).tree()
    }
}

impl Step {
    /// `live` is the object that an update replaces.
    pub fn new(action: &Action, live: Option<Arc<Object>>) -> Self {
        let of_tree = |tree: &Value| Object::from_tree(tree).ok();
        let (before, intended) = match &action.verb {
            Verb::Create(body) => (None, of_tree(body)),
            Verb::Update(change) => (live, of_tree(change.write.body())),
            Verb::Recreate { live, change, .. } => {
                let outcome = live.tree().ok().map(|mut tree| {
                    change.paths.iter().for_each(|path| path.copy(change.write.body(), &mut tree));
                    tree
                });
                (Some(live.clone()), outcome.as_ref().and_then(of_tree))
            }
            Verb::Delete(live) => (Some(live.clone()), None),
            Verb::Amend(observed, amendment) => {
                let live = live.as_ref().filter(|_| !observed.has_body()).unwrap_or(observed);
                let amended = || Object::parse(&to_raw_value(&amendment.apply(live, live).ok()??).ok()?).ok();
                (Some(live.clone()), amended())
            }
        };
        Self {
            verb: action.verb_name(),
            resource: action.resource.clone(),
            key: action.key.clone(),
            paths: action.paths().to_vec(),
            is_status: matches!(action.verb, Verb::Amend(_, Amendment::Status { .. })),
            before,
            intended: intended.map(Arc::new),
            stored: None,
            error: None,
            is_needless: false,
        }
    }

    /// Without its paths.
    pub fn title(&self) -> String {
        format!("{} {} {}", self.verb, self.resource.kind, self.key)
    }

    fn is_bookkeeping(&self) -> bool {
        self.resource.group_kind() == (GROUP, revision::KIND)
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.paths[..] {
            [] => f.write_str(&self.title()),
            paths => write!(f, "{} ({})", self.title(), Path::summary(paths)),
        }
    }
}

//! The account of one sync. Unlike a `SyncReport` it holds no merges and plans, so many can be kept.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use serde_json::value::to_raw_value;

use crate::api::controller::ControllerKind;
use crate::api::protocol::HookEvent;
use crate::merge::Path;
use crate::object::{Object, ObjectGroup, ObjectRef, Resource};
use crate::plan::action::{Operation, Role, Verb};
use crate::plan::applied::{AppliedWrite, Effect};
use crate::plan::observed::Observed;
use crate::plan::output::{Wait, Warning};
use crate::plan::patch::Patched;
use crate::plan::spec::ResolvedSpec;
use crate::sync::error::SyncError;
use crate::sync::report::{HookCall, SyncReport};

pub struct Transcript {
    pub controller_kind: ControllerKind,
    pub controller_name: String,
    pub resource: Arc<Resource>,
    pub parent: Arc<Object>,
    /// Why the sync was due.
    pub trigger: String,
    pub started: Timestamp,
    pub duration: Duration,
    pub children: Vec<Arc<Object>>,
    /// Whatever else the sync read: related objects, revisions, and holders of names. Some have no body.
    pub context: Vec<(Arc<Resource>, Arc<Object>)>,
    pub calls: Vec<HookCall>,
    /// The desired children as manifests. Only a `DryRun` fills it in.
    pub desired: Vec<Value>,
    /// The names that were made from a `generateName`.
    pub generated_names: Vec<String>,
    pub steps: Vec<Step>,
    pub waits: Vec<Wait>,
    pub events: Vec<HookEvent>,
    pub warnings: Vec<Warning>,
    pub error: Option<String>,
    /// The sync ended at a hook that may not be called.
    pub is_cut_short: bool,
}

/// A write to one of the user's objects or to a revision, and what became of it.
pub struct Step {
    pub operation: Operation,
    pub role: Role,
    pub object: ObjectRef,
    pub paths: Vec<Path>,
    pub before: Option<Arc<Object>>,
    /// The object as the write asked for it.
    pub intended: Option<Arc<Object>>,
    /// The object as the server stored it.
    pub stored: Option<Arc<Object>>,
    pub error: Option<String>,
}

impl Transcript {
    /// The account of a sync that has just ended.
    pub fn new(spec: &ResolvedSpec, report: SyncReport) -> Self {
        let observed = report.observed.unwrap_or_default();
        let is_shown = |write: &&AppliedWrite| {
            write.effect != Effect::Needless && !matches!(write.action.role, Role::Ledger | Role::OrphanMarker)
        };
        let is_cut_short = report.error == Some(SyncError::HookWithheld);
        let desired = report.response.iter().flat_map(|response| &response.latest.children);
        let generated = desired.filter(|child| child.has_generated_name);
        Self {
            generated_names: generated.map(|child| child.key().name().to_owned()).collect(),
            controller_kind: spec.kind,
            controller_name: spec.name.clone(),
            resource: report.resource,
            parent: report.parent,
            trigger: String::new(),
            started: report.started,
            duration: Timestamp::now().duration_since(report.started).unsigned_abs(),
            children: observed.all_children().map(|(_, child)| child.clone()).collect(),
            context: context(&observed).chain(report.also_read).collect(),
            calls: report.calls.unwrap_or_default(),
            desired: Vec::new(),
            steps: report.writes.iter().filter(is_shown).map(Step::new).collect(),
            waits: report.waits.unwrap_or_default(),
            events: report.events,
            warnings: report.warnings,
            error: if is_cut_short { None } else { report.error.map(|error| error.to_string()) },
            is_cut_short,
        }
    }

    /// The parent as `Kind namespace/name`.
    pub fn subject(&self) -> String {
        format!("{} {}", self.resource.kind, self.parent.key())
    }

    pub fn is_eventful(&self) -> bool {
        !self.steps.is_empty() || self.error.is_some()
    }

    /// About how many bytes the transcript keeps alive.
    pub fn size(&self) -> usize {
        let versions = self.steps.iter().flat_map(|step| [&step.before, &step.intended, &step.stored]).flatten();
        let inputs = self.children.iter().chain(self.context.iter().map(|(_, object)| object)).chain([&self.parent]);
        let objects = inputs.chain(versions).map(|it| size_of::<Object>() + it.body().map_or(0, |it| it.get().len()));
        objects.chain(self.calls.iter().map(|it| it.request.len() + it.reply.as_ref().map_or(0, Bytes::len))).sum()
    }

    /// The parent with the status that the sync left it with.
    pub fn parent_afterwards(&self) -> Result<Value> {
        let written = self.steps.iter().filter(|step| step.role == Role::Parent);
        written.filter_map(|step| step.stored.as_ref()).next_back().unwrap_or(&self.parent).tree()
    }
}

fn context(observed: &Observed) -> impl Iterator<Item = (Arc<Resource>, Arc<Object>)> {
    let groups = observed.kept_in_containers.iter().chain(&observed.related).flat_map(ObjectGroup::iter);
    let revisions = observed.revisions.iter().flat_map(|revisions| {
        revisions.iter().filter_map(|revision| Some((&revisions.resource, revision.stored.as_ref()?)))
    });
    groups.chain(revisions).map(|(resource, object)| (resource.clone(), object.clone()))
}

impl Step {
    fn new(write: &AppliedWrite) -> Self {
        Self {
            operation: write.action.operation(),
            role: write.action.role,
            object: write.action.object.clone(),
            paths: write.action.paths().to_vec(),
            before: write.before.clone(),
            intended: intended(write).map(Arc::new),
            stored: write.after.clone(),
            error: if let Effect::Failed(error) = &write.effect { Some(error.clone()) } else { None },
        }
    }

    /// The step without its paths.
    pub fn title(&self) -> String {
        format!("{} {}", self.operation, self.object)
    }
}

fn intended(write: &AppliedWrite) -> Option<Object> {
    match &write.action.verb {
        Verb::Create(write) => Object::parse(write.body().raw()).ok(),
        Verb::Update { change, .. } => Object::parse(change.write.body().raw()).ok(),
        Verb::Recreate { live, change, .. } => {
            let mut tree = live.tree().ok()?;
            let body = change.write.body().tree();
            for path in &change.paths {
                path.copy(&body, &mut tree);
            }
            Object::from_tree(&tree).ok()
        }
        Verb::Delete { .. } => None,
        Verb::Patch { patch, .. } => {
            let before = write.before.as_ref()?;
            let Ok(Patched::Body(fields)) = patch.apply(before, before) else { return None };
            Object::parse(&to_raw_value(&fields).ok()?).ok()
        }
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

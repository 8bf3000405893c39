//! The account of one sync. Unlike a `SyncReport` it holds no merges and plans, so many can be kept.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use serde_json::value::to_raw_value;

use crate::api::controller::ControllerKind;
use crate::api::deletions::{Hold, TRIPS_LABEL};
use crate::api::protocol::HookEvent;
use crate::api::revision;
use crate::merge::Path;
use crate::object::{ClusterName, Object, ObjectGroup, ObjectRef, Resource};
use crate::plan::action::{Operation, Role, Verb, describe};
use crate::plan::applied::{AppliedWrite, Effect, changed_paths};
use crate::plan::observed::Observed;
use crate::plan::output::{Wait, Warning};
use crate::plan::parent::Lifecycle;
use crate::plan::patch::Patched;
use crate::plan::spec::ResolvedSpec;
use crate::sync::error::SyncError;
use crate::sync::report::{HookCall, SyncReport};

pub struct Transcript {
    pub controller_kind: ControllerKind,
    pub controller_name: String,
    pub resource: Arc<Resource>,
    pub parent: Arc<Object>,
    pub lifecycle: Lifecycle,
    /// Why the sync was due.
    pub trigger: String,
    pub started: Timestamp,
    pub duration: Duration,
    pub children: Vec<Arc<Object>>,
    /// Whatever else the sync read: related objects, revisions, and holders of names. Some have no body.
    pub context: Vec<(Arc<Resource>, Arc<Object>)>,
    pub(crate) unavailable_clusters: Vec<ClusterName>,
    pub calls: Vec<HookCall>,
    /// The hook's reply passed its checks, and was planned for.
    pub has_response: bool,
    /// The desired children as manifests. Only a `DryRun` fills it in.
    pub desired: Vec<Value>,
    /// The names that were made from a `generateName`.
    pub generated_names: Vec<String>,
    /// The managed children whose names other objects have. `None` if the sync ended before it had looked.
    pub name_conflicts: Option<Vec<ObjectRef>>,
    pub writes: Vec<RecordedWrite>,
    pub waits: Vec<Wait>,
    pub holds: Vec<Hold>,
    pub events: Vec<HookEvent>,
    pub warnings: Vec<Warning>,
    /// Warnings that no Event would carry, since only a command without a real sync can have them.
    pub caveats: Vec<String>,
    pub error: Option<String>,
    /// The sync ended at a hook that may not be called.
    pub is_cut_short: bool,
}

/// A write to one of the user's objects or to a revision, and what became of it.
pub struct RecordedWrite {
    pub operation: Operation,
    pub role: Role,
    pub object: ObjectRef,
    /// Where the request differs from `before`.
    pub paths: Vec<Path>,
    /// Those of `paths` that the server does not at once put back.
    pub changed_paths: Vec<Path>,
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
            let is_bookkeeping = matches!(write.action.role, Role::Ledger | Role::OrphanMarker | Role::DeletionRecord);
            write.effect != Effect::Needless && !is_bookkeeping
        };
        let tripping_list = tripping_hold_list(&observed, &report.writes);
        let is_cut_short = report.error == Some(SyncError::HookWithheld);
        let desired = report.response.iter().flat_map(|response| &response.latest.children);
        let generated = desired.filter(|child| child.has_generated_name);
        Self {
            generated_names: generated.map(|child| child.key().name().to_owned()).collect(),
            controller_kind: spec.kind,
            controller_name: spec.name.clone(),
            resource: report.resource,
            parent: report.parent,
            lifecycle: report.lifecycle,
            has_response: report.response.is_some(),
            trigger: String::new(),
            started: report.started,
            duration: Timestamp::now().duration_since(report.started).unsigned_abs(),
            children: observed.all_children().map(|(_, child)| child.clone()).collect(),
            context: context(&observed).chain(report.also_read).chain(tripping_list).collect(),
            unavailable_clusters: report.unavailable_clusters,
            calls: report.calls.unwrap_or_default(),
            desired: Vec::new(),
            name_conflicts: report.waits.is_some().then_some(report.name_conflicts),
            writes: report.writes.iter().filter(is_shown).map(RecordedWrite::new).collect(),
            waits: report.waits.unwrap_or_default(),
            holds: report.holds,
            events: report.events,
            warnings: report.warnings,
            caveats: Vec::new(),
            error: if is_cut_short { None } else { report.error.map(|error| error.to_string()) },
            is_cut_short,
        }
    }

    /// The parent as `Kind namespace/name`.
    pub fn subject(&self) -> String {
        format!("{} {}", self.resource.kind, self.parent.key())
    }

    /// The whole body of the hook's error reply, unless `error` says it all. It may hold a Secret's values.
    pub fn error_reply(&self) -> Option<Cow<'_, str>> {
        self.calls.last()?.error_reply_unless_quoted_in(self.error.as_ref()?)
    }

    pub fn is_eventful(&self) -> bool {
        !self.writes.is_empty() || self.error.is_some()
    }

    /// Every object that the sync read, and every version of those that it wrote.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        let versions = self.writes.iter().flat_map(|write| [&write.before, &write.intended, &write.stored]).flatten();
        let inputs = self.children.iter().chain(self.context.iter().map(|(_, object)| object)).chain([&self.parent]);
        inputs.chain(versions)
    }

    /// About how many bytes the transcript keeps alive.
    pub fn size(&self) -> usize {
        let objects = self.objects().map(|it| size_of::<Object>() + it.body().map_or(0, |it| it.get().len()));
        let calls = self.calls.iter().map(|it| it.request.len() + it.reply.as_ref().map_or(0, |it| it.body.len()));
        let console = self.calls.iter().flat_map(|call| &call.console).map(String::len);
        objects.chain(calls).chain(console).sum()
    }

    /// The parent with the status that the sync left it with.
    pub fn parent_afterwards(&self) -> Result<Value> {
        let written = self.writes.iter().filter(|write| write.role == Role::Parent);
        written.filter_map(|write| write.stored.as_ref()).next_back().unwrap_or(&self.parent).tree()
    }
}

fn context(observed: &Observed) -> impl Iterator<Item = (Arc<Resource>, Arc<Object>)> {
    let groups = observed.kept_in_containers.iter().chain(&observed.related).flat_map(ObjectGroup::iter);
    let revisions = observed.revisions.iter().flat_map(|revisions| {
        revisions.iter().filter_map(|revision| Some((&revisions.resource, revision.stored.as_ref()?)))
    });
    groups.chain(revisions).map(|(resource, object)| (resource.clone(), object.clone()))
}

/// The parent's hold list as the sync left it, if it trips the limit. A saved case needs it to hold the same deletions,
/// since the case has no other parents that could use up the limit.
fn tripping_hold_list(observed: &Observed, writes: &[AppliedWrite]) -> Option<(Arc<Resource>, Arc<Object>)> {
    let list = match writes.iter().rfind(|write| write.action.role == Role::DeletionRecord) {
        Some(write) => write.after.clone(),
        None => observed.deletion_records.as_ref()?.hold_list.clone(),
    };
    Some((Arc::new(revision::resource()), list.filter(|list| list.label(TRIPS_LABEL).is_some())?))
}

impl RecordedWrite {
    fn new(write: &AppliedWrite) -> Self {
        Self {
            operation: write.action.operation(),
            role: write.action.role,
            object: write.action.object.clone(),
            paths: write.action.paths().to_vec(),
            changed_paths: changed_paths(&write.action, write.after.as_ref()),
            before: write.before.clone(),
            intended: intended(write).map(Arc::new),
            stored: write.after.clone(),
            error: if let Effect::Failed(error) = &write.effect { Some(error.clone()) } else { None },
        }
    }

    /// The write without its paths.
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

impl std::fmt::Display for RecordedWrite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&describe(self.operation, &self.object, &self.changed_paths))
    }
}

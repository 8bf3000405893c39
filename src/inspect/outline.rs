//! The *outline* of a sync: its plan as `render` prints it and as a case expects it. Users store this form, so it must
//! not change.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::mask::Mask;
use super::transcript::{RecordedWrite, Transcript};
use crate::api::deletions::Hold;
use crate::api::ledger;
use crate::merge;
use crate::object::DECORATOR_ANNOTATION;
use crate::plan::action::{Operation, Role};
use crate::plan::output::WarningReason;
use crate::plan::parent::UID_LABEL;
use crate::plan::ready_condition::{CLUSTER_UNAVAILABLE, DELETION_HELD, SYNC_FAILED};
use crate::sync::generated_names::SUFFIX_LENGTH;

/// The reasons of the conditions whose message Boathook words.
const OWN_REASONS: [&str; 9] = [
    CLUSTER_UNAVAILABLE,
    SYNC_FAILED,
    DELETION_HELD,
    "ChildrenReady",
    "ChildrenNotReady",
    "Terminating",
    "RolloutProgressing",
    "RolloutWaiting",
    "OnLatestRevision",
];

/// Cases were stored before there were these warnings, and must still pass.
const UNLISTED_WARNINGS: [WarningReason; 3] =
    [WarningReason::NotUpdated, WarningReason::ServerWarning, WarningReason::UnknownAnnotation];

/// Whether an outline has warnings of this reason.
pub fn lists(reason: WarningReason) -> bool {
    !UNLISTED_WARNINGS.contains(&reason)
}

/// The outline of one sync, or of several in a row. It has the actions of all of them, but only the last status,
/// waits and holds.
///
/// It leaves out what is Boathook's business and not the hook's: revisions, ownership, generated names, times and
/// wording.
pub fn outline(syncs: &[Transcript]) -> Result<Vec<Value>> {
    let sets_status = |write: &RecordedWrite| write.operation == Operation::SetStatus;
    let last_with_status = syncs.iter().rposition(|sync| sync.writes.iter().any(sets_status));
    let mut entries = Vec::new();
    for (index, sync) in syncs.iter().enumerate() {
        for write in listed_writes(sync).filter(|write| !sets_status(write) || Some(index) == last_with_status) {
            entries.push(entry(write, sync)?);
        }
    }
    let waits = syncs.last().into_iter().flat_map(|sync| &sync.waits);
    entries.extend(waits.map(|it| json!({"waiting": it.child.to_string(), "for": it.blocker.to_string()})));
    entries.extend(last_holds(syncs).map(|hold| json!({"held": hold.title(), "by": hold.cause.to_string()})));
    let first_remark = entries.len();
    for sync in syncs {
        let events = sync.events.iter().map(|event| json!({"event": event.reason, "message": event.message}));
        let reasons = sync.warnings.iter().map(|warning| warning.reason).filter(|reason| lists(*reason));
        let remarks = events.chain(reasons.map(|reason| json!({"warning": reason.as_str()})));
        let new = Vec::from_iter(remarks.filter(|remark| !entries[first_remark..].contains(remark)));
        entries.extend(new);
    }
    Ok(without_generated_names(entries, syncs))
}

/// The short form of an outline: only the titles of the actions on children, and of those that are held.
pub fn short_outline(syncs: &[Transcript]) -> Vec<Value> {
    let writes = syncs.iter().flat_map(listed_writes).filter(|write| write.role != Role::Parent);
    let holds = last_holds(syncs).map(|hold| format!("hold {}", hold.title()));
    without_generated_names(writes.map(RecordedWrite::title).chain(holds).map(Value::from).collect(), syncs)
}

fn last_holds(syncs: &[Transcript]) -> impl Iterator<Item = &Hold> {
    syncs.last().into_iter().flat_map(|sync| &sync.holds)
}

fn listed_writes(sync: &Transcript) -> impl Iterator<Item = &RecordedWrite> {
    sync.writes.iter().filter(|write| {
        write.role != Role::Revision && write.operation != Operation::UpdateOwnerVersion && write.error.is_none()
    })
}

fn without_generated_names(mut entries: Vec<Value>, syncs: &[Transcript]) -> Vec<Value> {
    for name in syncs.iter().flat_map(|sync| &sync.generated_names) {
        entries.iter_mut().for_each(|entry| mask_suffix(entry, name));
    }
    entries
}

/// Replaces the made-up end of a generated `name` by asterisks, wherever it stands in `value`.
fn mask_suffix(value: &mut Value, name: &str) {
    match value {
        Value::String(text) if text.ends_with(name) => {
            text.replace_range(text.len() - SUFFIX_LENGTH.., &"*".repeat(SUFFIX_LENGTH));
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| mask_suffix(field, name)),
        _ => {}
    }
}

fn entry(write: &RecordedWrite, sync: &Transcript) -> Result<Value> {
    let mut entry = json!({"action": write.title()});
    let Some(intended) = &write.intended else { return Ok(entry) };
    let mut object = Mask::default().tree(intended.tree()?);
    match write.operation {
        Operation::SetStatus => entry["status"] = without_times_and_wording(object["status"].take()),
        Operation::Create => {
            merge::strip_server_fields(&mut object);
            remove_ownership(&mut object["metadata"], sync);
            entry["object"] = object;
        }
        _ if write.paths.is_empty() => {}
        operation => {
            let mut changes =
                Map::from_iter(write.paths.iter().map(|path| (path.to_string(), json!(path.get(&object)))));
            if operation == Operation::Mark {
                changes.retain(|path, _| path.starts_with("metadata.annotations"));
            }
            entry["changes"] = changes.into();
        }
    }
    Ok(entry)
}

fn without_times_and_wording(mut status: Value) -> Value {
    let conditions = status.get_mut("conditions").and_then(Value::as_array_mut);
    for condition in conditions.into_iter().flatten().filter_map(Value::as_object_mut) {
        condition.remove("lastTransitionTime");
        if condition.get("reason").is_some_and(|reason| OWN_REASONS.iter().any(|own| reason == own)) {
            condition.remove("message");
        }
    }
    status
}

fn remove_ownership(metadata: &mut Value, sync: &Transcript) {
    let parent_uid = sync.parent.uid();
    let run_once_finalizer = &sync.controller_kind.run_once_finalizer(&sync.controller_name);
    let Some(metadata) = metadata.as_object_mut() else { return };
    metadata.retain(|name, value| match value {
        Value::Array(owners) if name == "ownerReferences" => {
            owners.retain(|owner| owner["uid"] != parent_uid);
            !owners.is_empty()
        }
        Value::Array(finalizers) if name == "finalizers" => {
            let was_empty = finalizers.is_empty();
            finalizers.retain(|finalizer| finalizer != run_once_finalizer);
            was_empty || !finalizers.is_empty()
        }
        Value::Object(map) => {
            map.retain(|key, _| ![UID_LABEL, DECORATOR_ANNOTATION].iter().chain(&ledger::LABELS).any(|it| it == key));
            !map.is_empty()
        }
        // The action's title has the namespace.
        _ => name != "namespace",
    });
}

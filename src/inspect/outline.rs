//! The *outline* of a sync: its plan as `render` prints it and as a case expects it. Users store this form, so it must
//! not change.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::mask::Mask;
use super::transcript::{Step, Transcript};
use crate::api::ledger;
use crate::merge;
use crate::object::DECORATOR_ANNOTATION;
use crate::plan::action::{Operation, Role};
use crate::plan::parent::UID_LABEL;
use crate::sync::generated_names::SUFFIX_LENGTH;

/// The reasons of the conditions whose message Boathook words.
const OWN_REASONS: [&str; 6] =
    ["ChildrenReady", "ChildrenNotReady", "Terminating", "RolloutProgressing", "RolloutWaiting", "OnLatestRevision"];

/// It leaves out what is Boathook's business and not the hook's: revisions, ownership, generated names, times and
/// wording.
pub fn outline(sync: &Transcript) -> Result<Vec<Value>> {
    let is_listed = |step: &&Step| {
        step.role != Role::Revision && step.operation != Operation::UpdateOwnerVersion && step.error.is_none()
    };
    let steps = sync.steps.iter().filter(is_listed);
    let mut entries = steps.map(|step| entry(step, sync.parent.uid())).collect::<Result<Vec<_>>>()?;
    entries.extend(sync.waits.iter().map(|it| json!({"waiting": it.child.to_string(), "for": it.blocker.to_string()})));
    entries.extend(sync.events.iter().map(|event| json!({"event": event.reason, "message": event.message})));
    entries.extend(sync.warnings.iter().map(|warning| json!({"warning": warning.reason.as_str()})));
    for name in &sync.generated_names {
        entries.iter_mut().for_each(|entry| mask_suffix(entry, name));
    }
    Ok(entries)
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

fn entry(step: &Step, parent_uid: &str) -> Result<Value> {
    let mut entry = json!({"action": step.title()});
    let Some(intended) = &step.intended else { return Ok(entry) };
    let mut object = Mask::Plain.over(intended.tree()?);
    match step.operation {
        Operation::SetStatus => entry["status"] = without_times_and_wording(object["status"].take()),
        Operation::Create => {
            merge::strip_server_fields(&mut object);
            remove_ownership(&mut object["metadata"], parent_uid);
            entry["object"] = object;
        }
        _ if step.paths.is_empty() => {}
        operation => {
            let mut changes =
                Map::from_iter(step.paths.iter().map(|path| (path.to_string(), json!(path.get(&object)))));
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

fn remove_ownership(metadata: &mut Value, parent_uid: &str) {
    let Some(metadata) = metadata.as_object_mut() else { return };
    metadata.retain(|name, value| match value {
        Value::Array(owners) if name == "ownerReferences" => {
            owners.retain(|owner| owner["uid"] != parent_uid);
            !owners.is_empty()
        }
        Value::Object(map) => {
            map.retain(|key, _| ![UID_LABEL, DECORATOR_ANNOTATION].iter().chain(&ledger::LABELS).any(|it| it == key));
            !map.is_empty()
        }
        // The action's title has the namespace.
        _ => name != "namespace",
    });
}

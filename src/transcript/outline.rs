//! The plan, as `render` prints it and as a case expects it. Users store this form, so it must not change.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::mask::Mask;
use super::{Step, Transcript};
use crate::api::ledger;
use crate::merge;
use crate::object::DECORATOR_ANNOTATION;
use crate::plan::UID_LABEL;

/// Of the conditions that Boathook words.
const OWN_REASONS: [&str; 6] =
    ["ChildrenReady", "ChildrenNotReady", "Terminating", "RolloutProgressing", "RolloutWaiting", "OnLatestRevision"];

impl Transcript {
    /// It leaves out what is Boathook's business and not the hook's: revisions, ownership, times and wording.
    pub fn outline(&self) -> Result<Vec<Value>> {
        let steps = self.steps.iter().filter(|step| !step.is_bookkeeping() && step.error.is_none());
        let mut entries = steps.map(|step| step.entry(self.parent.uid())).collect::<Result<Vec<_>>>()?;
        entries.extend(self.waits.iter().map(|it| json!({"waiting": it.child, "for": it.blocker})));
        entries.extend(self.events.iter().map(|it| json!({"event": it.reason, "message": it.message})));
        entries.extend(self.warnings.iter().map(|it| json!({"warning": it.reason})));
        Ok(entries)
    }
}

impl Step {
    fn entry(&self, parent_uid: &str) -> Result<Value> {
        let mut entry = json!({"action": self.title()});
        let Some(intended) = &self.intended else { return Ok(entry) };
        let mut object = Mask::Plain.over(intended.tree()?);
        if self.is_status {
            let conditions = object.pointer_mut("/status/conditions").and_then(Value::as_array_mut);
            for condition in conditions.into_iter().flatten().filter_map(Value::as_object_mut) {
                condition.remove("lastTransitionTime");
                if condition.get("reason").is_some_and(|reason| OWN_REASONS.iter().any(|own| reason == own)) {
                    condition.remove("message");
                }
            }
            entry["status"] = object["status"].take();
        } else if self.before.is_none() {
            merge::strip_server_fields(&mut object);
            unmark(&mut object["metadata"], parent_uid);
            entry["object"] = object;
        } else if !self.paths.is_empty() {
            let values = self.paths.iter().map(|path| (path.to_string(), json!(path.get(&object))));
            let values = values.filter(|(path, _)| self.verb != "mark" || path.starts_with("metadata.annotations"));
            entry["changes"] = Map::from_iter(values).into();
        }
        Ok(entry)
    }
}

fn unmark(metadata: &mut Value, parent_uid: &str) {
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
        // These are in the action.
        _ => name != "namespace",
    });
}

//! A step as a unified diff, with Secrets masked.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use similar::TextDiff;

use super::mask::{MARK, Mask};
use super::transcript::Step;
use crate::merge::{self, Path, last_applied};
use crate::object::{Object, ObjectRef};
use crate::plan::action::Operation;

/// After this long the diff becomes coarser. It is still right.
const SEARCH_LIMIT: Duration = Duration::from_millis(500);

/// Empty if the texts are equal.
pub fn unified(names: [&str; 2], before: &str, after: &str) -> String {
    let diff = TextDiff::configure().timeout(SEARCH_LIMIT).diff_lines(before, after);
    diff.unified_diff().header(names[0], names[1]).to_string()
}

/// The object before and after the step, where null is absent.
fn versions(step: &Step) -> Result<[Value; 2]> {
    let after = match step.operation {
        Operation::Delete | Operation::Recreate => step.intended.as_ref(),
        _ => step.stored.as_ref().or(step.intended.as_ref()),
    };
    let tree = |object: Option<&Arc<Object>>| object.map_or(Ok(Value::Null), |object| object.tree());
    Ok([tree(step.before.as_ref())?, tree(after)?])
}

/// `None` if the server would leave the object as it is. Empty if only its last-applied record changes.
pub fn of_step(step: &Step) -> Result<Option<String>> {
    let [mut before, mut after] = versions(step)?;
    let is_status = step.operation == Operation::SetStatus;
    let changes_the_record = !is_status && last_applied::text(&before) != last_applied::text(&after);
    for version in [&mut before, &mut after].into_iter().filter(|version| !version.is_null()) {
        if is_status {
            *version = json!({"status": version["status"].take()});
        } else {
            merge::strip_server_fields(version);
        }
    }
    if before == after && !changes_the_record && step.operation != Operation::Recreate {
        return Ok(None);
    }
    let changed = Path::differences(&before, &after);
    let [before, mut after] = [before, after].map(|version| Mask::Plain.over(version));
    // Two masked values look the same, so one that changed says so.
    for path in changed.iter().filter(|path| path.get(&before).is_some()) {
        if let Some(value) = path.get_mut(&mut after).filter(|value| Some(&**value) == path.get(&before)) {
            *value = format!("{MARK} (changed)").into();
        }
    }
    let text = |version: &Value| if version.is_null() { Ok(String::new()) } else { crate::api::yaml(version) };
    let ObjectRef { resource, key } = &step.object;
    let [live, synced] =
        ["live", "synced"].map(|side| format!("{side}/{}/{}", resource.kind, key.as_str().escape_debug()));
    Ok(Some(unified([&live, &synced], &text(&before)?, &text(&after)?)))
}

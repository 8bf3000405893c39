//! A write as a unified diff, with Secrets masked.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use similar::TextDiff;

use super::mask::Mask;
use super::transcript::RecordedWrite;
use crate::merge::{self, Path, last_applied};
use crate::object::secret_values::MASK;
use crate::object::{Object, ObjectRef};
use crate::plan::action::Operation;

/// After this long the diff becomes coarser. It is still right.
const SEARCH_LIMIT: Duration = Duration::from_millis(500);

/// Empty if the texts are equal.
pub fn unified(names: [&str; 2], before: &str, after: &str) -> String {
    let diff = TextDiff::configure().timeout(SEARCH_LIMIT).diff_lines(before, after);
    diff.unified_diff().header(names[0], names[1]).to_string()
}

/// The object before and after the write, where null is absent.
fn versions(write: &RecordedWrite) -> Result<[Value; 2]> {
    let after = match write.operation {
        Operation::Delete | Operation::Recreate => write.intended.as_ref(),
        _ => write.stored.as_ref().or(write.intended.as_ref()),
    };
    let tree = |object: Option<&Arc<Object>>| object.map_or(Ok(Value::Null), |object| object.tree());
    let [before, mut after] = [tree(write.before.as_ref())?, tree(after)?];
    if write.operation == Operation::Recreate {
        // The server would give the replacement its defaults again. Both lists are sorted.
        for path in write.paths.iter().filter(|path| write.changed_paths.binary_search(path).is_err()) {
            path.copy(&before, &mut after);
        }
    }
    Ok([before, after])
}

/// What a write would change in its object.
pub struct Difference<'a> {
    pub write: &'a RecordedWrite,
    /// The outermost paths that get another value.
    pub paths: Vec<Path>,
    before: Value,
    after: Value,
}

/// `None` if the server would leave the object as it is. Empty if only its last-applied record changes.
pub fn of_write(write: &RecordedWrite, mask: &Mask) -> Result<Option<String>> {
    Difference::of(write)?.map(|difference| difference.text(mask)).transpose()
}

impl<'a> Difference<'a> {
    /// `None` if the server would leave the object as it is.
    pub fn of(write: &'a RecordedWrite) -> Result<Option<Self>> {
        let [mut before, mut after] = versions(write)?;
        let is_status = write.operation == Operation::SetStatus;
        let changes_the_record = !is_status && last_applied::text(&before) != last_applied::text(&after);
        for version in [&mut before, &mut after].into_iter().filter(|version| !version.is_null()) {
            if is_status {
                *version = json!({"status": version["status"].take()});
            } else {
                merge::strip_server_fields(version);
            }
        }
        if before == after && !changes_the_record && write.operation != Operation::Recreate {
            return Ok(None);
        }
        Ok(Some(Self { write, paths: Path::differences(&before, &after), before, after }))
    }

    /// Whether nothing changes but the object's last-applied record.
    pub fn is_only_the_record(&self) -> bool {
        self.paths.is_empty() && self.write.operation != Operation::Recreate
    }

    /// The unified diff. It is empty if no value changes.
    pub fn text(self, mask: &Mask) -> Result<String> {
        let Self { write, paths: changed, mut before, after } = self;
        // A field that gets a Secret's new value probably held the old one. The mask cannot recognize the old value
        // once the Secret has changed, so it is hidden here.
        for path in changed.iter().filter(|path| path.get(&after).is_some_and(|value| mask.finds_a_value_in(value))) {
            if let Some(old) = path.get_mut(&mut before).filter(|old| !mask.finds_a_value_in(old)) {
                *old = MASK.into();
            }
        }
        let [before, mut after] = [before, after].map(|version| mask.tree(version));
        // Two masked values look the same, so one that changed says so.
        for path in changed.iter().filter(|path| path.get(&before).is_some()) {
            if let Some(value) = path.get_mut(&mut after).filter(|value| Some(&**value) == path.get(&before)) {
                *value = format!("{} (changed)", value.as_str().unwrap_or(MASK)).into();
            }
        }
        let text = |version: &Value| if version.is_null() { Ok(String::new()) } else { crate::api::yaml(version) };
        let ObjectRef { resource, key } = &write.object;
        let [live, synced] = ["live", "synced"].map(|side| {
            format!("{side}/{}/{}{}", resource.kind, key.as_str().escape_debug(), resource.cluster_suffix())
        });
        Ok(unified([&live, &synced], &text(&before)?, &text(&after)?))
    }
}

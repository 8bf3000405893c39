//! A step as a unified diff.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use similar::TextDiff;

use super::Step;
use super::mask::{MARK, Mask};
use crate::merge::{self, Path, last_applied};

/// After this the diff is coarser, and still right.
const SEARCH_LIMIT: Duration = Duration::from_millis(500);

/// Empty if the texts are equal.
pub fn unified(names: [&str; 2], before: &str, after: &str) -> String {
    let diff = TextDiff::configure().timeout(SEARCH_LIMIT).diff_lines(before, after);
    diff.unified_diff().header(names[0], names[1]).to_string()
}

impl Step {
    /// The object before and after, where null is absent.
    fn versions(&self) -> Result<[Value; 2]> {
        let stored = self.stored.as_ref().filter(|_| !matches!(self.verb, "delete" | "recreate"));
        let tree =
            |object: Option<&std::sync::Arc<crate::object::Object>>| object.map_or(Ok(Value::Null), |it| it.tree());
        Ok([tree(self.before.as_ref())?, tree(stored.or(self.intended.as_ref()))?])
    }

    /// `None` if the server would leave the object as it is. Empty if only Boathook's own notes on it change.
    pub fn diff(&self) -> Result<Option<String>> {
        let [mut before, mut after] = self.versions()?;
        let notes_change = !self.is_status && last_applied::text(&before) != last_applied::text(&after);
        for version in [&mut before, &mut after].into_iter().filter(|it| !it.is_null()) {
            match self.is_status {
                true => *version = json!({"status": version["status"].take()}),
                false => merge::strip_server_fields(version),
            }
        }
        if before == after && !notes_change && self.verb != "recreate" {
            return Ok(None);
        }
        let changed = Path::differences(&before, &after);
        let [before, mut after] = [before, after].map(|version| Mask::Plain.over(version));
        for path in changed.iter().filter(|path| path.get(&before).is_some()) {
            if let Some(value) = path.get_mut(&mut after).filter(|value| Some(&**value) == path.get(&before)) {
                *value = format!("{MARK} (changed)").into();
            }
        }
        let text = |version: &Value| if version.is_null() { Ok(String::new()) } else { crate::api::yaml(version) };
        let [live, synced] = ["live", "synced"]
            .map(|side| format!("{side}/{}/{}", self.resource.kind, self.key.as_str().escape_debug()));
        Ok(Some(unified([&live, &synced], &text(&before)?, &text(&after)?)))
    }
}

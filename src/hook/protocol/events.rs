//! The `events` of a reply. Metacontroller ignores the key, so nothing in it may fail a sync.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::protocol::{EventKind, HookEvent};

const MOST_EVENTS: usize = 25;
const LONGEST_REASON: usize = 128;
/// Checked before a tree is built.
const LARGEST_LIST_BYTES: usize = 1 << 20;

/// The events that can be recorded, and a message about the first that cannot.
pub fn read(list: &RawValue) -> (Vec<HookEvent>, Option<String>) {
    let mut events = Vec::new();
    let mut error = None;
    match items(list) {
        Ok(items) => {
            for (index, item) in items.iter().enumerate().take(MOST_EVENTS + 1) {
                match event(index, item).with_context(|| format!("events[{index}]")) {
                    Ok(event) => events.push(event),
                    Err(cause) => _ = error.get_or_insert(cause),
                }
            }
        }
        Err(cause) => error = Some(cause),
    }
    (events, error.map(|error| format!("In the hook's reply, {error:#}")))
}

fn items(list: &RawValue) -> Result<Vec<Value>> {
    ensure!(list.get().len() <= LARGEST_LIST_BYTES, "events is larger than {} MiB", LARGEST_LIST_BYTES >> 20);
    serde_json::from_str(list.get()).ok().context("events is not a list")
}

fn event(index: usize, item: &Value) -> Result<HookEvent> {
    ensure!(index < MOST_EVENTS, "a reply can have {MOST_EVENTS} events at most");
    let text = |key: &str| match &item[key] {
        Value::Null => Ok(""),
        value => value.as_str().with_context(|| format!("{key} is not a string")),
    };
    let kind = match text("type")? {
        "" | "Normal" => EventKind::Normal,
        "Warning" => EventKind::Warning,
        _ => bail!("type is neither Normal nor Warning"),
    };
    let reason = text("reason")?;
    ensure!((1..=LONGEST_REASON).contains(&reason.len()), "reason needs 1 to {LONGEST_REASON} bytes");
    Ok(HookEvent { kind, reason: reason.into(), message: text("message")?.into() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;

    #[test]
    fn a_bad_event_is_named_and_costs_no_other() {
        let good = json!({"reason": "Made"});
        for (list, count, complaint) in [
            (json!([good, {"type": "Warning", "reason": "Low", "message": null}]), 2, ""),
            (json!({"a": 1}), 0, "events is not a list"),
            (json!([null, good]), 1, "events[0]: reason needs 1 to 128 bytes"),
            (json!([good, {"type": "warning", "reason": "A"}]), 1, "events[1]: type is neither Normal nor Warning"),
            (json!([{"reason": "A", "message": 1}]), 0, "events[0]: message is not a string"),
            (json!(vec![good.clone(); 99]), 25, "events[25]: a reply can have 25 events at most"),
            (json!(["x".repeat(1 << 20)]), 0, "events is larger than 1 MiB"),
        ] {
            let (events, warning) = read(&to_raw_value(&list).unwrap());
            let message = warning.unwrap_or_default();
            assert_eq!((events.len(), message.trim_start_matches("In the hook's reply, ")), (count, complaint));
        }
    }
}

//! The inspector's JSON about past syncs.

use serde_json::{Value, json};

use super::mask::Mask;
use super::transcript::{RecordedWrite, Transcript};
use super::{case, diff};
use crate::object::secret_values::may_have_a_secret;
use crate::sync::report::HookCall;

const WRITES_LISTED: usize = 4;
const WITHHELD: &str = "It is withheld, since Secrets are involved and it cannot be masked.";

/// A sync as a row of a list.
pub fn summary(number: u64, sync: &Transcript) -> Value {
    json!({
        "number": number,
        "parent": sync.subject(),
        "started": sync.started.as_millisecond(),
        "milliseconds": sync.duration.as_secs_f64() * 1e3,
        "trigger": sync.trigger,
        "actions": Vec::from_iter(sync.writes.iter().take(WRITES_LISTED).map(RecordedWrite::title)),
        "more": sync.writes.len().saturating_sub(WRITES_LISTED),
        "error": sync.error,
        "warningCount": sync.warnings.len(),
    })
}

pub fn detail(number: u64, sync: &Transcript, mask: &Mask) -> Value {
    let mut detail = summary(number, sync);
    detail["error"] = json!(sync.error.as_deref().map(|error| mask.text(error)));
    detail["writes"] = sync.writes.iter().map(|it| write(it, mask)).collect();
    detail["calls"] = sync.calls.iter().map(|call| exchange(call, mask)).collect();
    detail["warnings"] = sync.warnings.iter().map(|warning| json!(mask.text(&warning.to_string()))).collect();
    detail["waits"] = sync.waits.iter().map(|wait| json!(mask.text(&wait.to_string()))).collect();
    detail["caseCaveat"] = case::caveat(sync, mask).into();
    detail
}

fn write(write: &RecordedWrite, mask: &Mask) -> Value {
    let diff = diff::of_write(write, mask).unwrap_or_else(|error| Some(format!("{error:#}")));
    let error = write.error.as_deref().map(|error| mask.text(error));
    json!({"title": mask.text(&write.to_string()), "diff": diff.unwrap_or_default(), "error": error})
}

fn exchange(call: &HookCall, mask: &Mask) -> Value {
    let reply = match &call.reply {
        None => "None came.".into(),
        Some(reply) if reply.is_sensitive => WITHHELD.into(),
        Some(reply) => masked_body(&reply.body, mask),
    };
    json!({
        "hook": call.hook.to_string(),
        "milliseconds": call.duration.as_secs_f64() * 1e3,
        "request": masked_body(&call.request, mask),
        "reply": reply,
        "console": Vec::from_iter(call.console.iter().map(|text| mask.text(text))),
    })
}

fn masked_body(body: &[u8], mask: &Mask) -> String {
    let mentions = |word: &str| memchr::memmem::find(body, word.as_bytes()).is_some();
    match serde_json::from_slice(body) {
        Ok(tree) => format!("{:#}", mask.tree(tree)),
        // An Event quotes only the start of a body, but the page shows all of it. So here the bare word is enough.
        Err(_) if may_have_a_secret(body) || mentions("Secret") || mentions("secret\"") => WITHHELD.into(),
        Err(_) => mask.text(&String::from_utf8_lossy(body)).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_that_is_not_json_is_withheld_if_it_may_have_a_secret() {
        for (body, expected) in [
            ("children:\n- kind: Secret\n  stringData: {k: hunter2}", WITHHELD),
            ("{'children': [{'kind': 'Secret', 'stringData': {'k': 'hunter2'}}]}", WITHHELD),
            (r#"{"children": [{"kind": "secret", "stringData": {"k": "hunter2"#, WITHHELD),
            ("{{Secret v1} map[k:hunter2]}", WITHHELD),
            (r#"{"secret": "hunter2"#, WITHHELD),
            ("Bad Gateway", "Bad Gateway"),
        ] {
            assert_eq!(masked_body(body.as_bytes(), &Mask::default()), expected);
        }
    }
}

//! What is written to the parent: a composite's status, or a decorator's status, labels and annotations.

use anyhow::{Context, Result, bail};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Action, Amendment, Answer, Family, MetadataEdit, abridged};
use crate::merge::{Path, normalize_numbers};
use crate::object::{Object, fingerprint};

const READY: &str = "Ready";

impl Family<'_> {
    /// Equal for two syncs that would send the same status, times aside.
    pub fn status_fingerprint(&self, status: Option<&RawValue>, conditions: &[Value]) -> u64 {
        let generation = self.policy.is_composite().then(|| self.parent.generation());
        fingerprint((status.map(RawValue::get), generation, conditions))
    }

    /// `conditions` are Boathook's own: a rollout's `Updated`, and `Ready`.
    pub fn status_change(
        &self,
        answered: Option<&RawValue>,
        conditions: &[Value],
        now: &str,
    ) -> Result<Option<Action>> {
        let (is_composite, stored) = (self.policy.is_composite(), self.parent.fields()?.get::<Value>("status")?);
        // The status of a built-in kind has its own controller, which would undo an empty one.
        let is_ours =
            is_composite && (answered.is_some() || !self.kind.resource.is_built_in()) && !self.is_past_hooks();
        let mut status = match answered {
            Some(raw) => serde_json::from_str(raw.get()).context("invalid status")?,
            None if is_ours => json!({}),
            None if self.policy.reports_readiness && !conditions.is_empty() => {
                stored.as_object().cloned().unwrap_or_default().into()
            }
            None => return Ok(None),
        };
        normalize_numbers(&mut status);
        if is_ours {
            status["observedGeneration"] = self.parent.generation().into();
        }
        for mut condition in conditions.iter().cloned() {
            if condition["type"] == READY {
                let mut earlier = stored["conditions"].as_array().into_iter().flatten();
                let unchanged = earlier.find(|it| it["type"] == READY && it["status"] == condition["status"]);
                condition["lastTransitionTime"] =
                    unchanged.and_then(|it| it["lastTransitionTime"].as_str()).unwrap_or(now).into();
            }
            set_condition(&mut status, condition)?;
        }
        let paths = Path::differences(&json!({"status": stored}), &json!({"status": status}));
        Ok((!paths.is_empty()).then(|| self.amend(Amendment::Status { status, paths, alone: is_ours })))
    }

    /// `unready` has what the parent waits for, in words.
    pub fn ready_condition(&self, unready: Vec<String>) -> Option<Value> {
        let (status, reason) = match unready.is_empty() {
            _ if !self.policy.reports_readiness => return None,
            _ if self.parent.is_terminating() => ("False", "Terminating"),
            true => ("True", "ChildrenReady"),
            false => ("False", "ChildrenNotReady"),
        };
        let (message, generation) = (abridged(unready.into_iter()), self.parent.generation());
        Some(
            json!({"type": READY, "status": status, "reason": reason, "message": message, "observedGeneration": generation}),
        )
    }

    pub fn decoration(&self, answer: &Answer) -> Result<Option<Action>> {
        if answer.labels.is_empty() && answer.annotations.is_empty() {
            return Ok(None);
        }
        let edit = MetadataEdit::unmet(&self.parent, answer.labels.clone(), answer.annotations.clone())?;
        Ok((!edit.paths.is_empty()).then(|| self.amend(Amendment::Decorate(edit))))
    }
}

pub fn stored_fingerprint(parent: &Object) -> Result<u64> {
    Ok(fingerprint(parent.fields()?.raw("status").map(RawValue::get)))
}

fn set_condition(status: &mut Value, condition: Value) -> Result<()> {
    match &mut status["conditions"] {
        Value::Array(conditions) => match conditions.iter_mut().find(|other| other["type"] == condition["type"]) {
            Some(other) => *other = condition,
            None => conditions.push(condition),
        },
        conditions @ Value::Null => *conditions = json!([condition]),
        _ => bail!("status.conditions is not a list"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::Verb;
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn a_composite_status_is_replaced_whole_and_only_if_it_differs() {
        let policy = composite(json!({}));
        let family =
            family(&policy, json!({"metadata": {"generation": 2}, "status": {"n": 1, "observedGeneration": 2}}));
        let updated = json!({"type": "Updated", "status": "True"});
        for (answered, condition, expected) in [
            (json!({"n": 1.0, "observedGeneration": 7}), None, None),
            (json!(null), None, Some(json!({"observedGeneration": 2}))),
            (
                json!({"conditions": null}),
                Some(&updated),
                Some(json!({"conditions": [updated], "observedGeneration": 2})),
            ),
            (
                json!({"conditions": [{"type": "Updated"}, {"type": "Other"}]}),
                Some(&updated),
                Some(json!({"conditions": [updated, {"type": "Other"}], "observedGeneration": 2})),
            ),
        ] {
            let answer = Answer { status: serde_json::from_str(&answered.to_string()).unwrap(), ..Answer::default() };
            let sent = family
                .status_change(answer.status.as_deref(), Vec::from_iter(condition.cloned()).as_slice(), "")
                .unwrap()
                .map(|action| match action.verb {
                    Verb::Amend(_, Amendment::Status { status, .. }) => status,
                    _ => unreachable!(),
                });
            assert_eq!(sent, expected, "{answered}");
        }
    }
}

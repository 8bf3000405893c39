//! What is written to the parent: a composite's status, or a decorator's status, labels and annotations.

use anyhow::{Context, Result, bail};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Action, Amendment, Answer, Family};
use crate::api::protocol::MetadataPatch;
use crate::merge::{Path, normalize_numbers};
use crate::object::{Object, fingerprint};

impl Family<'_> {
    /// Equal for two syncs that would send the same status.
    pub fn status_fingerprint(&self, answer: &Answer, condition: Option<&Value>) -> u64 {
        let generation = self.policy.is_composite().then(|| self.parent.generation());
        fingerprint((answer.status.as_deref().map(RawValue::get), generation, condition))
    }

    /// `condition` is a rollout's `Updated`.
    pub fn status_change(&self, answer: &Answer, condition: Option<&Value>) -> Result<Option<Action>> {
        let is_composite = self.policy.is_composite();
        let mut status = match &answer.status {
            Some(raw) => serde_json::from_str(raw.get()).context("invalid status")?,
            // The status of a built-in kind has its own controller, which would undo an empty one.
            None if is_composite && !self.kind.resource.is_built_in() => json!({}),
            None => return Ok(None),
        };
        normalize_numbers(&mut status);
        if is_composite {
            status["observedGeneration"] = self.parent.generation().into();
        }
        if let Some(condition) = condition {
            set_condition(&mut status, condition)?;
        }
        let (stored, wanted) = (self.parent.fields()?.get::<Value>("status")?, json!({"status": status}));
        let paths = Path::differences(&json!({"status": stored}), &wanted);
        Ok((!paths.is_empty()).then(|| self.amend(Amendment::Status { status, paths, alone: is_composite })))
    }

    pub fn decoration(&self, answer: &Answer) -> Result<Option<Action>> {
        if answer.labels.is_empty() && answer.annotations.is_empty() {
            return Ok(None);
        }
        let present = self.parent.annotations()?;
        let labels = unmet(&answer.labels, |key| self.parent.label(key));
        let annotations = unmet(&answer.annotations, |key| present.get(key).map(String::as_str));
        let keys = labels.keys().map(|key| ("labels", key)).chain(annotations.keys().map(|key| ("annotations", key)));
        let paths: Vec<_> = keys.map(|(map, key)| Path::parse(&format!("metadata.{map}[{key}]"))).collect();
        Ok((!paths.is_empty()).then(|| self.amend(Amendment::Decorate { labels, annotations, paths })))
    }
}

pub fn stored_fingerprint(parent: &Object) -> Result<u64> {
    Ok(fingerprint(parent.fields()?.raw("status").map(RawValue::get)))
}

fn unmet<'a>(patch: &MetadataPatch, current: impl Fn(&str) -> Option<&'a str>) -> MetadataPatch {
    let differing = patch.iter().filter(|(key, value)| current(key) != value.as_deref());
    differing.map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn set_condition(status: &mut Value, condition: &Value) -> Result<()> {
    match &mut status["conditions"] {
        Value::Array(conditions) => match conditions.iter_mut().find(|other| other["type"] == condition["type"]) {
            Some(other) => *other = condition.clone(),
            None => conditions.push(condition.clone()),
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
            let sent = family.status_change(&answer, condition).unwrap().map(|action| match action.verb {
                Verb::Amend(_, Amendment::Status { status, .. }) => status,
                _ => unreachable!(),
            });
            assert_eq!(sent, expected, "{answered}");
        }
    }
}

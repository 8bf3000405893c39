//! What is written to the parent: a composite's status, or a decorator's status, labels and annotations.

use anyhow::{Context, Result, bail};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::action::{Action, Phase};
use super::environment::Environment;
use super::observed::Observed;
use super::output::{Plan, SettledStatus};
use super::parent::{Lifecycle, ParentContext};
use super::patch::{MetadataEdit, Patch};
use super::ready_condition::{self, READY};
use super::response::Reply;
use crate::merge::{Path, normalize_numbers};
use crate::object::{Object, fingerprint};

/// Adds the write of the parent's status to `plan`, unless the status is as it should be.
///
/// `conditions` are Boathook's own: a rollout's `Updated`, and `Ready`.
pub fn with_status(
    mut plan: Plan,
    phase: Phase,
    parent: &ParentContext,
    observed: &Observed,
    reply: &Reply,
    conditions: &[Value],
    environment: &Environment,
) -> Plan {
    let replied = reply.status.as_deref();
    let generation = parent.spec.is_composite().then(|| parent.object.generation());
    let sent = fingerprint((replied.map(RawValue::get), generation, conditions));
    let settled = SettledStatus { sent, stored: stored_fingerprint(&parent.object) };
    if observed.settled_status == Some(settled) {
        return plan;
    }
    match status_patch(parent, replied, conditions, environment) {
        Ok(Some(patch)) => {
            plan.actions.push(Action { fingerprint: sent, ..Action::patch_parent(phase, parent, patch) })
        }
        Ok(None) => plan.settled_status = Some(settled),
        Err(error) => plan.failures.push(error.into()),
    }
    plan
}

pub fn stored_fingerprint(parent: &Object) -> u64 {
    let fields = parent.fields().unwrap_or_default();
    fingerprint(fields.raw("status").map(RawValue::get))
}

fn status_patch(
    parent: &ParentContext,
    replied: Option<&RawValue>,
    conditions: &[Value],
    environment: &Environment,
) -> Result<Option<Patch>> {
    let stored: Value = parent.object.fields()?.get("status")?;
    // The status of a built-in kind has its own controller, which would undo an empty one.
    let is_ours_alone = parent.spec.is_composite()
        && (replied.is_some() || !parent.kind.resource.is_built_in())
        && parent.lifecycle != Lifecycle::TearingDown;
    let mut status = match replied {
        Some(raw) => serde_json::from_str(raw.get()).context("invalid status")?,
        None if is_ours_alone => json!({}),
        None if parent.spec.reports_readiness => stored.as_object().cloned().unwrap_or_default().into(),
        None => return Ok(None),
    };
    normalize_numbers(&mut status);
    if is_ours_alone {
        status["observedGeneration"] = parent.object.generation().into();
    }
    patch_with_conditions(&stored, status, conditions, is_ours_alone, environment)
}

/// The plan that sets one condition, and leaves the rest of the status as it is.
pub fn only_condition(parent: &ParentContext, condition: Value, environment: &Environment) -> Plan {
    let patch = || {
        let stored: Value = parent.object.fields()?.get("status")?;
        let status = stored.as_object().cloned().unwrap_or_default().into();
        patch_with_conditions(&stored, status, &[condition], false, environment)
    };
    let mut plan = Plan::default();
    plan.add(patch().map(|patch| Some(Action::patch_parent(Phase::Report, parent, patch?))));
    plan
}

/// The patch from `stored` to `status` with `conditions`, unless these are the same.
fn patch_with_conditions(
    stored: &Value,
    mut status: Value,
    conditions: &[Value],
    is_ours_alone: bool,
    environment: &Environment,
) -> Result<Option<Patch>> {
    for mut condition in conditions.iter().cloned() {
        if condition["type"] == READY {
            let unchanged = ready_condition::find(stored).filter(|earlier| earlier["status"] == condition["status"]);
            condition["lastTransitionTime"] = match unchanged.and_then(|it| it["lastTransitionTime"].as_str()) {
                Some(time) => time.into(),
                None => format!("{:.0}", environment.now).into(),
            };
        }
        set_condition(&mut status, condition)?;
    }
    let paths = Path::differences(&json!({"status": stored}), &json!({"status": status}));
    Ok(if paths.is_empty() { None } else { Some(Patch::Status { status, paths, is_ours_alone }) })
}

/// The write of a decorator's labels and annotations, unless the target has them.
pub fn decoration(parent: &ParentContext, reply: &Reply) -> Result<Option<Action>> {
    if reply.labels.is_empty() && reply.annotations.is_empty() {
        return Ok(None);
    }
    let edit = MetadataEdit::unmet(&parent.object, reply.labels.clone(), reply.annotations.clone())?;
    if edit.paths.is_empty() {
        return Ok(None);
    }
    let action = Action::patch_parent(Phase::Decorate, parent, Patch::Decorate(edit));
    Ok(Some(Action { fingerprint: fingerprint((&reply.labels, &reply.annotations)), ..action }))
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
    use super::*;
    use crate::plan::fixtures::*;

    #[test]
    fn a_composite_status_is_replaced_whole_and_only_if_it_differs() {
        let spec = composite(json!({}));
        let parent = parent(&spec, json!({"metadata": {"generation": 2}, "status": {"n": 1, "observedGeneration": 2}}));
        let updated = json!({"type": "Updated", "status": "True"});
        for (replied, condition, expected) in [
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
            let raw: Option<Box<RawValue>> = serde_json::from_str(&replied.to_string()).unwrap();
            let conditions = Vec::from_iter(condition.cloned());
            let patch = status_patch(&parent, raw.as_deref(), &conditions, &Environment::default()).unwrap();
            let sent = patch.map(|patch| match patch {
                Patch::Status { status, .. } => status,
                _ => unreachable!(),
            });
            assert_eq!(sent, expected, "{replied}");
        }
    }
}

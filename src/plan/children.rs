//! Turns the records of the children into actions, before any guard has had its say.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use super::action::{Action, Phase, Role, Verb};
use super::annotations::LifecycleAnnotations;
use super::body;
use super::change::Write;
use super::child::{Child, ChildState, Diff, Unreachable, Version};
use super::desired::Desired;
use super::observed::Observed;
use super::output::{Plan, Wait, WarningReason};
use super::ownership::claims::is_removable;
use super::ownership::transitions::let_go;
use super::parent::ParentContext;
use crate::merge::Path;
use crate::object::{Identity, Object, ObjectRef, Resource};

/// The cause is the same for every child of a kind, so naming more of them would only flood the log.
const MOST_NOT_UPDATED: usize = 20;

/// Removes each observed child that is not among `children`, and brings each of `children` to its latest form.
pub fn plan(parent: &ParentContext, observed: &Observed, children: &[Child]) -> Plan {
    let mut plan = Plan::of(removals(parent, observed, children));
    for child in children {
        plan.add(write(parent, &child.latest));
        let Desired { object, awaited_definition, .. } = child.latest.desired;
        if let Some(definition) = awaited_definition {
            let cause = "it is not installed".into();
            plan.waits.push(Wait { child: object.clone(), blocker: definition.clone(), cause, is_deletion: false });
        }
    }
    plan
}

fn removals(parent: &ParentContext, observed: &Observed, children: &[Child]) -> Vec<Action> {
    // It also takes in each child that is removed, since a kind may be observed in several versions.
    let mut dealt_with: HashSet<_> = children.iter().map(|child| child.latest.desired.identity()).collect();
    let mut actions = Vec::new();
    for (resource, live) in observed.all_children() {
        if is_removable(parent, live) && dealt_with.insert(Identity::new(resource, live.key())) {
            actions.push(match live.is_kept() {
                true => let_go(Phase::Remove, parent, resource, live),
                false => delete(Phase::Remove, resource, live),
            });
        }
    }
    actions
}

/// Deletes a child. A workload that depends on a sibling is deleted in the foreground: it then stays until its
/// Pods are gone, and so does the sibling.
pub fn delete(phase: Phase, resource: &Arc<Resource>, live: &Arc<Object>) -> Action {
    let has_pods = matches!(resource.group_kind(), ("apps" | "batch", _) | ("", "ReplicationController"));
    let waits_for_pods = has_pods && LifecycleAnnotations::of(live).has_dependencies();
    let propagation = if waits_for_pods { "Foreground" } else { "Background" };
    Action::new(
        phase,
        Role::Child,
        ObjectRef::new(resource, live.key()),
        Verb::Delete { live: live.clone(), propagation },
    )
}

/// The action that brings a child to `version`, if it needs one.
pub fn write(parent: &ParentContext, version: &Version) -> Result<Option<Action>> {
    let desired = version.desired;
    let verb = match &version.state {
        ChildState::Missing => Verb::Create(body::creation(parent, desired)?),
        ChildState::Observed(live, _) if live.is_terminating() => return Ok(None),
        ChildState::Observed(live, Diff::Differs(change)) if change.recreates => {
            let is_echo = matches!(&change.write, Write::Merged { merge, .. } if merge.is_echo);
            let replacement = if is_echo { None } else { Some(Box::new(desired.clone())) };
            Verb::Recreate { live: live.clone(), change: change.clone(), replacement }
        }
        ChildState::Observed(live, Diff::Differs(change)) => {
            Verb::Update { live: live.clone(), change: change.clone() }
        }
        ChildState::Observed(..)
        | ChildState::Taken(_)
        | ChildState::Completed
        | ChildState::KindNotInstalled
        | ChildState::Unreachable(_) => return Ok(None),
    };
    let role = if desired.is_managed { Role::Child } else { Role::UnmanagedChild };
    Ok(Some(Action {
        fingerprint: desired.fingerprint,
        ..Action::new(Phase::Write, role, desired.object.clone(), verb)
    }))
}

/// Adds a warning or a failure for each child that cannot be brought to the form that it is to have.
pub fn with_remarks(mut plan: Plan, parent: &ParentContext, children: &[Child]) -> Plan {
    let held_back = plan.rollout.as_ref().map(|rollout| rollout.held_back.clone()).unwrap_or_default();
    let versions = || children.iter().enumerate().map(|(position, child)| child.version(held_back.contains(&position)));
    // Users' test cases list warnings in order, with these before all others.
    for Version { desired, state, .. } in versions() {
        if let ChildState::Observed(_, Diff::Spared(paths)) = state {
            plan.warn(WarningReason::NotRecreated, not_recreated(desired, paths));
        }
    }
    for Version { desired, state, .. } in versions() {
        if !desired.can_become_ready() {
            plan.warn(WarningReason::UnmanagedChild, unmanaged(desired));
        }
        match state {
            ChildState::Observed(live, Diff::Unknown(failure)) if !live.is_terminating() => {
                plan.failures.push(failure.clone().context(format!("cannot compare {desired}")));
            }
            ChildState::Unreachable(Unreachable::Unlisted(failure)) => {
                plan.failures.push(failure.clone().context(format!("cannot create {desired}")));
            }
            ChildState::Taken(holder) => {
                if let Some(message) = name_conflict(parent, desired, holder) {
                    plan.warn(WarningReason::NameConflict, message);
                }
            }
            _ => {}
        }
    }
    let not_updated = versions().filter_map(|Version { desired, state, .. }| match state {
        ChildState::Observed(live, Diff::NotUpdated(paths)) if !live.is_terminating() => Some((desired, paths)),
        _ => None,
    });
    for (child, paths) in not_updated.take(MOST_NOT_UPDATED) {
        let message = format!(
            "{child} is not updated, although the hook's reply has changed ({}): give {} an updateStrategy.method, \
             such as InPlace, or OnDelete if this is meant",
            Path::summary(paths),
            child.object.resource.plural
        );
        plan.warn(WarningReason::NotUpdated, message);
    }
    plan
}

/// Sorts the actions of each phase by group, version and kind, as Metacontroller does. The sort is stable.
pub fn sorted_by_type(mut plan: Plan) -> Plan {
    fn order(action: &Action) -> (Phase, &str, &str, &str) {
        let resource = &action.object.resource;
        (action.phase, resource.group(), &resource.api_version, &resource.kind)
    }
    plan.actions.sort_by(|a, b| order(a).cmp(&order(b)));
    plan
}

fn not_recreated(child: &Desired, paths: &[Path]) -> String {
    let cause = if child.holds_kept_object {
        "recreating it would delete a kept object in it"
    } else {
        "its deletion policy forbids recreating it"
    };
    format!("{child} differs from the hook's reply ({}), and {cause}", Path::summary(paths))
}

fn unmanaged(child: &Desired) -> String {
    let cause = match child.kind {
        None => "the controller does not declare its kind",
        Some(_) => "it is outside its parent's namespace",
    };
    format!("{child} is created, but never observed, updated or deleted: {cause}")
}

/// `None` if `holder` is what an earlier sync created for an unmanaged child. `boathook adopt` reads the start of the
/// message back from the Event.
fn name_conflict(parent: &ParentContext, child: &Desired, holder: &Object) -> Option<String> {
    let cause = match holder.controller() {
        Some(owner) if owner.uid != parent.uid() => format!("is controlled by {} {}", owner.group_kind.1, owner.name),
        Some(_) if !child.is_managed => return None,
        None if !child.is_managed && child.is_kept => return None,
        Some(_) => "belongs to another controller of this parent".to_owned(),
        None => "is not a child of this parent".to_owned(),
    };
    let is_ownerless = child.is_managed && holder.controller().is_none();
    let remedy = if is_ownerless { ". To give it to this parent, run `boathook adopt`" } else { "" };
    Some(format!("{child} exists and {cause}; the child is created once the name is free{remedy}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::DECORATOR_ANNOTATION;
    use crate::plan::fixtures::*;

    #[test]
    fn a_plan_touches_only_what_is_ours_and_wrong() {
        for (method, verb) in [("InPlace", "update"), ("Recreate", "recreate")] {
            let spec = composite_with_rule(json!({"updateStrategy": {"method": method}}));
            let parent = parent(&spec, json!({}));
            let plain = |name: &str| live(pod(name));
            let terminating = |name: &str| live(terminating(pod(name)));
            let attachment = live(annotated(pod("attached"), DECORATOR_ANNOTATION, "d"));
            let desired = desire(&parent, &["new", "fine", "wrong", "going", "taken", "unclear"].map(pod)).unwrap();
            let states = [
                ChildState::Missing,
                ChildState::Observed(plain("fine"), Diff::UpToDate),
                ChildState::Observed(plain("wrong"), differs(verb == "recreate")),
                ChildState::Observed(terminating("going"), differs(verb == "recreate")),
                ChildState::Taken(plain("taken")),
                ChildState::Observed(plain("unclear"), Diff::Unknown(anyhow::anyhow!("why").into())),
            ];
            let children: Vec<_> =
                desired.iter().zip(states).map(|(desired, state)| Child::new(desired, state)).collect();
            let observed =
                observed(&parent, [plain("fine"), plain("unclear"), plain("old"), terminating("gone"), attachment]);

            let plan = with_remarks(plan(&parent, &observed, &children), &parent, &children);

            assert_eq!(lines(&plan), ["delete Pod ns/old", "create Pod ns/new", &format!("{verb} Pod ns/wrong")]);
            assert_eq!(
                Vec::from_iter(plan.warnings.iter().map(|warning| warning.reason)),
                [WarningReason::NameConflict]
            );
            let failures = Vec::from_iter(plan.failures.iter().map(|failure| &*failure.message));
            assert_eq!(failures, ["cannot compare Pod ns/unclear: why"]);
        }
    }
}

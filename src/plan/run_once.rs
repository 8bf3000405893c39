//! `boathook/run-once`: a Job or a Pod that is never created again once it has succeeded.
//!
//! The parent's annotation `boathook/completed` is the record of that, so it travels with a backup of the parent.
//! Until a child is in the record it has a finalizer. So its success is seen even if it is deleted while Boathook is
//! down.

use std::collections::HashSet;
use std::sync::Arc;

use super::action::{Action, Phase, Precondition, Role};
use super::annotations::LifecycleAnnotations;
use super::child::Child;
use super::completed::{entry, has_succeeded};
use super::observed::Observed;
use super::parent::ParentContext;
use super::patch::{MetadataEdit, Patch};
use crate::api::annotations::COMPLETED;
use crate::object::{Object, Resource};

/// Beyond this many entries the oldest are forgotten, since an object's annotations have a size limit.
const MOST_REMEMBERED: usize = 500;

/// Records the children that have succeeded, and keeps the finalizer on exactly those that may yet succeed.
///
/// It goes by the annotation on the live child, and needs no reply. So a hook that is down keeps no child from going.
pub fn record_successes(parent: &ParentContext, observed: &Observed) -> Vec<Action> {
    let finalizer = &parent.spec.run_once_finalizer;
    let mut new_entries = Vec::new();
    let mut actions = Vec::new();
    for (resource, child) in observed.all_children().filter(|(resource, _)| resource.is_job_or_pod()) {
        // A parent whose children are no longer written will never create this one again.
        let is_followed = parent.lifecycle.writes_children()
            && LifecycleAnnotations::of(child).runs_once()
            && !observed.completed.has(parent, resource, child.key());
        let has_just_succeeded = is_followed && has_succeeded(child);
        if has_just_succeeded {
            new_entries.push(entry(parent, resource, child.key()));
        }
        let needs_finalizer = is_followed && !has_just_succeeded && !child.is_terminating();
        match (child.has_finalizer(finalizer), needs_finalizer) {
            (false, true) => {
                let patch = Patch::AddFinalizer(finalizer.clone());
                actions.push(Action::patch(Phase::Mark, Role::Child, resource, child, patch));
            }
            (true, false) if has_just_succeeded => {
                actions.push(remove_finalizer(parent, resource, child).only_if(Precondition::NothingFailed));
            }
            (true, false) => actions.push(remove_finalizer(parent, resource, child)),
            _ => {}
        }
    }
    if !new_entries.is_empty() {
        actions.push(store(parent, observed.completed.in_order.iter().chain(&new_entries)));
    }
    actions
}

pub fn remove_finalizer(parent: &ParentContext, resource: &Arc<Resource>, child: &Arc<Object>) -> Action {
    let patch = Patch::RemoveFinalizer(parent.spec.run_once_finalizer.clone());
    Action::patch(Phase::Tidy, Role::Child, resource, child, patch)
}

/// Shortens a record that has grown too long. It forgets no child that the hook still returns.
pub fn forget_oldest(parent: &ParentContext, observed: &Observed, children: &[Child]) -> Option<Action> {
    let recorded = &observed.completed.in_order;
    let excess = recorded.len().checked_sub(MOST_REMEMBERED).filter(|excess| *excess > 0)?;
    let desired = children.iter().map(|child| (&child.latest.desired.object.resource, child.latest.desired.key()));
    let live = observed.all_children().map(|(resource, child)| (resource, child.key()));
    let in_use: HashSet<_> = desired.chain(live).map(|(resource, key)| entry(parent, resource, key)).collect();
    let forgotten: HashSet<_> = recorded[..excess].iter().filter(|entry| !in_use.contains(*entry)).collect();
    if forgotten.is_empty() {
        return None;
    }
    Some(store(parent, recorded.iter().filter(|entry| !forgotten.contains(entry))))
}

fn store<'a>(parent: &ParentContext, entries: impl Iterator<Item = &'a String>) -> Action {
    let list = Vec::from_iter(entries.map(String::as_str)).join(",");
    Action::patch_parent(Phase::Decorate, parent, Patch::Decorate(MetadataEdit::of_annotation(COMPLETED, Some(list))))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::annotations::RUN_ONCE;
    use crate::plan::child::ChildState;
    use crate::plan::completed::Completed;
    use crate::plan::fixtures::*;

    fn with_record(list: &str) -> Value {
        annotated(json!({}), COMPLETED, list)
    }

    #[test]
    fn a_child_has_the_finalizer_until_its_success_is_on_record_or_it_is_deleted() {
        let spec = composite(json!({}));
        // (the record, the Pod's phase, whether it has the finalizer, whether it is being deleted)
        for (input, expected) in [
            (("", "Running", false, false), "add finalizer to"),
            (("", "Running", true, false), ""),
            (("", "Running", true, true), "remove finalizer from"),
            (("", "Failed", true, false), ""),
            (("", "Succeeded", true, true), "remove finalizer from, record Pod/a"),
            (("Job/a", "Succeeded", false, false), "record Job/a,Pod/a"),
            (("Pod/a", "Succeeded", true, false), "remove finalizer from"),
            (("Pod/a", "Succeeded", false, false), ""),
        ] {
            let (record, phase, has_finalizer, is_deleted) = input;
            let parent = parent(&spec, with_record(record));
            let finalizers = Vec::from_iter(has_finalizer.then_some(&spec.run_once_finalizer));
            let pod = owned(&parent, annotated(pod("a"), RUN_ONCE, "true"));
            let pod = patched(pod, json!({"metadata": {"finalizers": finalizers}, "status": {"phase": phase}}));
            let pod = live(if is_deleted { terminating(pod) } else { pod });
            let observed = Observed { completed: Completed::of(&parent.object).unwrap(), ..observed(&parent, [pod]) };
            let describe = |action: &Action| match action.role {
                Role::Parent => format!("record {}", after_patch(action).annotations().unwrap()[COMPLETED]),
                _ => action.operation().to_string(),
            };
            let found = Vec::from_iter(record_successes(&parent, &observed).iter().map(describe));
            assert_eq!(found.join(", "), expected, "{input:?}");
        }
    }

    #[test]
    fn a_long_record_loses_its_oldest_entries_but_none_that_the_hook_returns() {
        let spec = composite(json!({}));
        let entries = Vec::from_iter((0..MOST_REMEMBERED + 2).map(|number| format!("Pod/{number}")));
        let forget = |entries: &[String]| {
            let parent = parent(&spec, with_record(&entries.join(",")));
            let observed = Observed { completed: Completed::of(&parent.object).unwrap(), ..observed(&parent, []) };
            let desired = desire(&parent, &[pod("0")]).unwrap();
            let action = forget_oldest(&parent, &observed, &[Child::new(&desired[0], ChildState::Completed)])?;
            Some(Completed::of(&after_patch(&action)).unwrap().in_order)
        };
        let shortened = forget(&entries).unwrap();
        assert_eq!(shortened, [&entries[..1], &entries[2..]].concat());
        assert_eq!(forget(&shortened), None);
    }
}

//! The plan that comes between observing and calling the hook, so that the hook is sent exactly the parent's children.

use std::sync::Arc;

use anyhow::Result;

use super::claims::{Transfer, is_anothers_attachment};
use super::orphan_marker;
use crate::object::selector::Selector;
use crate::object::{Object, Resource};
use crate::plan::action::{Action, Phase, Precondition, Role};
use crate::plan::observed::{Observed, Stray};
use crate::plan::output::Plan;
use crate::plan::parent::ParentContext;
use crate::plan::patch::Patch;
use crate::plan::teardown;

/// Adopts and releases, keeps owner references at the parent's API version, and carries out `--cascade=orphan` for
/// the children that the garbage collector does not know.
pub fn plan(parent: &ParentContext, observed: &Observed) -> Result<Plan> {
    let mut plan = Plan::default();
    if orphan_marker::is_orphaning(parent, observed.orphan_marker.as_deref())? {
        plan = teardown::close_ledger(parent, observed)?;
    }
    plan.actions.extend(observed.strays.iter().map(|stray| transfer(parent, observed.selector.as_ref(), stray)));
    plan.actions.extend(follow_parent_version(parent, observed)?);
    Ok(plan)
}

fn transfer(parent: &ParentContext, selector: Option<&Selector>, stray: &Stray) -> Action {
    // A ControllerRevision is adopted whatever its labels are by then.
    let selector = selector.filter(|_| stray.role == Role::Child).cloned().unwrap_or_default();
    let action = |patch| Action::patch(Phase::Claim, stray.role, &stray.resource, &stray.object, patch);
    match stray.transfer {
        Transfer::Adopt => {
            action(Patch::Adopt { owner: parent.owner_reference(), selector }).only_if(Precondition::ParentIsLive)
        }
        Transfer::Release => action(Patch::Release { owner_uid: parent.uid().to_owned(), selector }),
    }
}

/// The garbage collector looks an owner up in the version that the reference names. Once that version is no longer
/// served, it never deletes the dependent.
fn follow_parent_version(parent: &ParentContext, observed: &Observed) -> Result<Vec<Action>> {
    let api_version = &parent.kind.resource.api_version;
    let follow = |role, resource: &Arc<Resource>, object: &Arc<Object>| {
        let patch = Patch::OwnerVersion { owner_uid: parent.uid().to_owned(), api_version: api_version.clone() };
        Action::patch(Phase::Mark, role, resource, object, patch)
    };
    let is_behind = |object: &Object| {
        object.controller_api_version() != api_version && object.controller().is_some() && !object.is_terminating()
    };
    let mut actions = Vec::new();
    for (resource, child) in observed.all_children() {
        let is_first_version =
            || parent.spec.child_kind(resource.group_kind()).is_some_and(|it| it.resource == *resource);
        if is_behind(child) && !is_anothers_attachment(parent, child) && is_first_version() {
            actions.push(follow(Role::Child, resource, child));
        }
    }
    if let Some(revisions) = &observed.revisions {
        let stored = revisions.iter().filter_map(|revision| revision.stored.as_ref());
        actions.extend(stored.filter(|it| is_behind(it)).map(|it| follow(Role::Revision, &revisions.resource, it)));
    }
    if let Some(marker) = &observed.orphan_marker
        && orphan_marker::owner_api_version(marker)?.is_some_and(|version| version != *api_version)
    {
        actions.push(follow(Role::OrphanMarker, &orphan_marker::resource(), marker));
    }
    Ok(actions)
}

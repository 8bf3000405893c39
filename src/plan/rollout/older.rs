//! Finds the revision that claims each child, and the form that the child has at that revision.

use std::collections::HashMap;

use super::revision::{Revisions, claimed_name};
use crate::plan::child::{Child, ChildState, Diff, Version};
use crate::plan::desired::Desired;
use crate::plan::parent::ParentContext;
use crate::plan::response::Response;

/// Sets `Child::revision`, and returns each child's position and older form if it must be compared with that form too.
///
/// An older revision's reply may lack a child that the revision claims, for instance because the related objects
/// follow the latest spec. Such a child has no older form, and stays as it is until its turn.
pub fn assign_revisions<'a>(
    parent: &ParentContext,
    revisions: &'a Revisions,
    response: &'a Response,
    children: &mut [Child<'a>],
) -> Vec<(usize, &'a Desired)> {
    // A sync that ended between two writes leaves a child claimed twice. The latest revision then wins.
    let mut claimants = HashMap::new();
    for revision in revisions.iter() {
        for name in revision.claimed_names() {
            claimants.entry(name).or_insert(&revision.key);
        }
    }
    let older_forms: HashMap<_, _> = (response.older.iter())
        .flat_map(|(revision, reply)| reply.children.iter().map(move |child| ((revision, child.identity()), child)))
        .collect();

    let mut to_compare = Vec::new();
    for (position, child) in children.iter_mut().enumerate() {
        let desired = child.latest.desired;
        child.revision = claimed_name(parent, desired).and_then(|name| claimants.get(&name).copied());
        let Some(revision) = child.revision else { continue };
        if *revision == revisions.latest.key || child.latest.state.is_up_to_date() {
            continue;
        }
        match (older_forms.get(&(revision, desired.identity())), &child.latest.state) {
            (Some(older), _) => to_compare.push((position, *older)),
            (None, ChildState::Observed(live, _)) => {
                child.older = Some(Box::new(Version::new(desired, ChildState::Observed(live.clone(), Diff::UpToDate))));
            }
            // A lost child has nothing to preserve, so it is created in its latest form.
            (None, _) => {}
        }
    }
    to_compare
}

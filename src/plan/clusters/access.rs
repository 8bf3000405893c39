//! The guard that keeps a way into each cluster for as long as the parent has children there.
//!
//! A kubeconfig Secret may be one of the parent's own children. So may the object that the cluster itself comes from,
//! such as a Cluster of Cluster API, and Boathook cannot tell which child that is.

use std::collections::{HashMap, HashSet};

use crate::object::{Identity, ObjectRef};
use crate::plan::action::Phase;
use crate::plan::desired::Desired;
use crate::plan::observed::Observed;
use crate::plan::output::{Plan, Wait};
use crate::plan::parent::ParentContext;

/// Puts off the removal of a kubeconfig Secret while its cluster has a child. If the parent is being deleted, it puts
/// off all local removals until the remote children are gone.
pub fn guard(mut plan: Plan, parent: &ParentContext, observed: &Observed, desired: &[Desired]) -> Plan {
    let removals = plan.actions.iter().filter(|action| action.phase == Phase::Remove).map(|action| &action.object);
    let local_removals = Vec::from_iter(removals.clone().filter(|object| !object.resource.is_remote()));
    if local_removals.is_empty() || !parent.spec.reaches_other_clusters() {
        return plan;
    }
    let waiting = plan.waits.iter().filter(|wait| wait.is_deletion).map(|wait| &wait.child);
    let leaving: HashSet<_> = removals.chain(waiting).map(ObjectRef::identity).collect();
    let wanted: HashSet<_> = desired.iter().map(Desired::identity).collect();

    let mut users_of_secrets = HashMap::new();
    let mut first_leaving = None;
    for (resource, child) in observed.all_children() {
        let Some(cluster) = &resource.cluster else { continue };
        let identity = Identity::new(resource, child.key());
        let reference = || ObjectRef::new(resource, child.key());
        let is_leaving = child.is_terminating() || leaving.contains(&identity);
        if is_leaving {
            first_leaving.get_or_insert_with(reference);
        }
        // A Namespace that holds a kept object is neither leaving nor wanted. It stays for good, and must block nothing.
        if is_leaving || wanted.contains(&identity) {
            users_of_secrets.entry(cluster.secret(parent.namespace())).or_insert_with(reference);
        }
    }

    let awaited = awaited_by_remote_children(&plan.waits);
    let mut waits = Vec::new();
    for child in local_removals {
        let (blocker, cause) = match (users_of_secrets.get(&child.key), &first_leaving) {
            (Some(user), _) if child.resource.is_secret() => {
                (user, "it is still there, and is reached with this Secret")
            }
            (_, Some(remote)) if parent.is_terminating() && !awaited.contains(&child.identity()) => {
                (remote, "it is still there, and children in other clusters go first")
            }
            _ => continue,
        };
        waits.push(Wait { child: child.clone(), blocker: blocker.clone(), cause: cause.into(), is_deletion: true });
    }
    plan.put_off(waits);
    plan
}

/// The children that the removal of a remote child waits for, directly or through others. They must go first, since
/// they depend on it.
fn awaited_by_remote_children(waits: &[Wait]) -> HashSet<Identity<'_>> {
    let removals = || waits.iter().filter(|wait| wait.is_deletion);
    let blockers: HashMap<_, _> = removals().map(|wait| (wait.child.identity(), wait.blocker.identity())).collect();
    let mut awaited = HashSet::new();
    for wait in removals().filter(|wait| wait.child.resource.is_remote()) {
        let mut next = Some(wait.blocker.identity());
        while let Some(blocker) = next.filter(|blocker| awaited.insert(*blocker)) {
            next = blockers.get(&blocker).copied();
        }
    }
    awaited
}

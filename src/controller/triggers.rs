//! Turns changes in the caches into turns in the queue, and tells the caches which bodies to keep.

use std::sync::Arc;

use parking_lot::RwLock;

use super::interests::{Interest, Interests, Reason};
use super::queue::{Cause, ParentId, Queue};
use crate::cluster::Subscriber;
use crate::object::{Key, Object, Resource, Shard};
use crate::plan::Policy;

pub struct Triggers {
    pub policy: Policy,
    pub queue: Arc<Queue>,
    shard: Shard,
    interests: RwLock<Interests>,
}

/// What a watched resource is to the controller.
#[derive(Clone, Copy)]
pub enum Role {
    Parent(usize),
    Child,
    Revision,
    Related,
}

pub struct Listener {
    pub triggers: Arc<Triggers>,
    pub resource: Arc<Resource>,
    pub role: Role,
}

impl Triggers {
    pub fn new(policy: Policy, shard: Shard) -> Arc<Self> {
        let queue = Queue::new(&format!("{}-{}", policy.kind.name(), policy.name));
        Arc::new(Self { policy, queue, shard, interests: RwLock::default() })
    }

    /// Call this before reading the objects, so that no change falls in between.
    pub fn register(&self, parent: &ParentId, reason: Reason, interests: Vec<Interest>) {
        if !self.interests.read().holds(parent, reason, &interests) {
            self.interests.write().set(parent, reason, interests);
        }
    }

    pub fn forget(&self, parent: &ParentId) {
        self.interests.write().forget(parent);
    }

    /// The cache keeps the body of every parent of interest.
    pub fn is_parent(&self, kind: usize, object: &Object) -> bool {
        object.has_body() && self.is_of_interest(kind, object)
    }

    fn is_of_interest(&self, kind: usize, object: &Object) -> bool {
        self.shard.has(object.key()) && self.policy.is_of_interest(&self.policy.parents[kind], object)
    }

    fn owner(&self, object: &Object) -> Option<ParentId> {
        let owner = object.controller()?;
        let kind = self.policy.parents.iter().position(|kind| kind.resource.group_kind() == owner.group_kind)?;
        let namespace = if self.policy.parents[kind].resource.namespaced { object.key().namespace() } else { "" };
        Some(ParentId { kind, key: Key::new(namespace, owner.name) }).filter(|id| self.shard.has(&id.key))
    }

    fn add_interested(&self, reason: Reason, resource: Option<&Resource>, object: &Object) {
        let interests = self.interests.read();
        interests.parents(reason, resource, object).for_each(|id| self.queue.add(id.clone(), Cause::Change));
    }

    fn parent_changed(&self, kind: usize, before: Option<&Object>, after: Option<&Object>) {
        let [before, after] = [before, after].map(|object| object.filter(|object| self.is_parent(kind, object)));
        let is_status_only = |(before, after): (&Object, &Object)| {
            let is_unedited = matches!((before.edit_fingerprint(), after.edit_fingerprint()), (Ok(a), Ok(b)) if a == b);
            let finalizer = &self.policy.finalizer;
            is_unedited && !after.is_terminating() && before.has_finalizer(finalizer) <= after.has_finalizer(finalizer)
        };
        let is_ignored =
            self.policy.parents[kind].ignores_status_changes && before.zip(after).is_some_and(is_status_only);
        if let Some(parent) = after.or(before).filter(|_| !is_ignored) {
            self.queue.add(ParentId { kind, key: parent.key().clone() }, Cause::Change);
        }
    }

    fn child_changed(&self, resource: &Resource, before: Option<&Object>, after: Option<&Object>) {
        let owners = [before, after].into_iter().flatten().filter_map(|child| self.owner(child));
        owners.for_each(|owner| self.queue.add(owner, Cause::Change));
        match (before, after) {
            (_, Some(orphan)) if orphan.controller().is_none() && !orphan.is_terminating() => {
                self.add_interested(Reason::Orphan, None, orphan);
            }
            (Some(gone), None) => self.add_interested(Reason::Conflict, Some(resource), gone),
            _ => {}
        }
    }
}

impl Subscriber for Listener {
    fn wants(&self, object: &Object) -> bool {
        let (triggers, policy) = (&self.triggers, &self.triggers.policy);
        match self.role {
            Role::Parent(kind) => triggers.is_of_interest(kind, object),
            Role::Child if !policy.is_composite() && object.decorator() != Some(&policy.name) => false,
            Role::Child | Role::Revision => triggers.owner(object).is_some(),
            Role::Related => {
                triggers.interests.read().parents(Reason::Related, Some(&self.resource), object).any(|_| true)
            }
        }
    }

    fn changed(&self, before: Option<&Object>, after: Option<&Object>) {
        match self.role {
            Role::Parent(kind) => self.triggers.parent_changed(kind, before, after),
            Role::Child => self.triggers.child_changed(&self.resource, before, after),
            Role::Revision => {}
            Role::Related => {
                for object in [before, after].into_iter().flatten() {
                    self.triggers.add_interested(Reason::Related, Some(&self.resource), object);
                    self.triggers.add_interested(Reason::Namespace, Some(&self.resource), object);
                }
            }
        }
    }

    fn filled(&self) {
        self.triggers.queue.wake_stalled();
    }
}

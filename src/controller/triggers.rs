//! Turns changes in the caches into turns in the queue, and tells the caches which bodies to keep.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::Settings;
use super::interests::{Interest, Interests, Reason};
use super::queue::{Cause, ParentId, Queue, Turn};
use crate::api::ledger::{CONTROLLER_LABEL, PARENT_LABEL};
use crate::cluster::Subscriber;
use crate::object::{Key, Object, Resource, Shard};
use crate::plan::ResolvedSpec;
use crate::plan::claims::{is_adoptable, tenure};

const CAUSES_KEPT: usize = 5;

pub struct Triggers {
    pub policy: ResolvedSpec,
    pub queue: Arc<Queue>,
    shard: Shard,
    interests: RwLock<Interests>,
    /// The changes that each parent is due a sync for, if anyone asks.
    causes: Option<Mutex<HashMap<ParentId, Vec<String>>>>,
}

/// What a watched resource is to the controller.
#[derive(Clone, Copy)]
pub enum Role {
    Parent(usize),
    Child,
    Revision,
    Ledger,
    Related,
}

pub struct Listener {
    pub triggers: Arc<Triggers>,
    pub resource: Arc<Resource>,
    pub role: Role,
}

impl Triggers {
    pub fn new(policy: ResolvedSpec, settings: &Settings) -> Arc<Self> {
        let queue = Queue::new(&format!("{}-{}", policy.kind.name(), policy.name));
        let causes = settings.journal.is_some().then(Mutex::default);
        Arc::new(Self { policy, queue, shard: settings.shard.clone(), interests: RwLock::default(), causes })
    }

    fn wake(&self, id: ParentId, resource: &Resource, object: &Object) {
        if let Some(causes) = &self.causes {
            let (mut causes, cause) = (causes.lock(), format!("{} {} changed", resource.kind, object.key()));
            let causes = causes.entry(id.clone()).or_default();
            if causes.len() < CAUSES_KEPT && !causes.contains(&cause) {
                causes.push(cause);
            }
        }
        self.queue.add(id, Cause::Change);
    }

    /// Why this turn was due. It is empty unless there is a journal.
    pub fn explain(&self, turn: &Turn) -> String {
        let Some(causes) = &self.causes else { return String::new() };
        match causes.lock().remove(&turn.id) {
            Some(causes) => causes.join(", "),
            None if turn.failures > 0 => "a retry".into(),
            None => "a start, a timer or a request to sync".into(),
        }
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

    fn add_interested(&self, reason: Reason, resource: &Resource, object: &Object) {
        let (interests, filed_under) =
            (self.interests.read(), Some(resource).filter(|_| !matches!(reason, Reason::Orphan | Reason::Listed)));
        interests.parents(reason, filed_under, object).for_each(|id| self.wake(id.clone(), resource, object));
    }

    fn parent_changed(&self, kind: usize, before: Option<&Object>, after: Option<&Object>) {
        let [before, after] = [before, after].map(|object| object.filter(|object| self.is_parent(kind, object)));
        let is_status_only = |(before, after): (&Object, &Object)| {
            let is_unedited = matches!((before.edit_fingerprint(), after.edit_fingerprint()), (Ok(a), Ok(b)) if a == b);
            let is_kept = |finalizer: &&String| before.has_finalizer(finalizer) <= after.has_finalizer(finalizer);
            is_unedited
                && !after.is_terminating()
                && [&self.policy.finalizer, &self.policy.teardown_finalizer].iter().all(is_kept)
        };
        let is_ignored =
            self.policy.parents[kind].ignores_status_changes && before.zip(after).is_some_and(is_status_only);
        if let Some(parent) = after.or(before).filter(|_| !is_ignored) {
            self.wake(ParentId { kind, key: parent.key().clone() }, &self.policy.parents[kind].resource, parent);
        }
    }

    fn child_changed(&self, resource: &Resource, before: Option<&Object>, after: Option<&Object>) {
        let owners = [before, after].into_iter().flatten().filter_map(|child| Some((self.owner(child)?, child)));
        owners.for_each(|(owner, child)| self.wake(owner, resource, child));
        [before, after].into_iter().flatten().for_each(|child| self.add_interested(Reason::Listed, resource, child));
        if let Some(orphan) = after.filter(|object| is_adoptable(object)) {
            self.add_interested(Reason::Orphan, resource, orphan);
        }
        if let Some(holder) = before.filter(|before| after.is_none_or(|after| tenure(before) != tenure(after))) {
            self.add_interested(Reason::Conflict, resource, holder);
        }
    }
}

impl Subscriber for Listener {
    fn wants(&self, object: &Object) -> bool {
        let (triggers, policy) = (&self.triggers, &self.triggers.policy);
        match self.role {
            Role::Parent(kind) => triggers.is_of_interest(kind, object),
            Role::Ledger => object.label(PARENT_LABEL).is_some(),
            Role::Child if object.label(PARENT_LABEL).and(object.label(CONTROLLER_LABEL)) == Some(&policy.label) => {
                true
            }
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
            Role::Revision | Role::Ledger => {}
            Role::Related => {
                for object in [before, after].into_iter().flatten() {
                    self.triggers.add_interested(Reason::Related, &self.resource, object);
                    self.triggers.add_interested(Reason::Namespace, &self.resource, object);
                }
            }
        }
    }

    fn synced(&self) {
        self.triggers.queue.wake_stalled();
    }
}

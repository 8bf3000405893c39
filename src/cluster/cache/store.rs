//! A shared cache: who wants which bodies, who is told of changes, and whether it can be trusted.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;

use super::CacheError;
use super::indexer::{Entry, Indexer};
use crate::cluster::client::{Api, ApiError};
use crate::object::{Key, Object, Query, Resource};

type Result<T, E = CacheError> = std::result::Result<T, E>;

/// These are called with a lock held. They must be quick, and must not call the store.
pub trait Subscriber: Send + Sync {
    /// Whether to keep the object's body. It may be asked about an object that has none.
    fn wants(&self, object: &Object) -> bool;

    fn changed(&self, before: Option<&Object>, after: Option<&Object>);

    /// The store has become readable, for the first time or after an outage.
    fn synced(&self) {}
}

/// The progress of a store's lists, which are numbered from 1 in the order in which they start.
///
/// A waiter names the first list that will do, and any later list does too. So a list that never completes, or a
/// state that the waiter never sees, cannot leave it waiting.
#[derive(Clone, Default)]
struct ListState {
    /// The list that a waiter needs. It is due if it has not started.
    requested: u64,
    started: u64,
    /// The last list that completed, or 0.
    completed: u64,
    /// Why the store cannot be read, until a list completes.
    failure: Option<Arc<ApiError>>,
}

pub struct Store {
    pub resource: Arc<Resource>,
    cache: RwLock<Indexer>,
    /// Held while an object enters the cache, so that a new subscriber misses none.
    subscribers: RwLock<Vec<Arc<dyn Subscriber>>>,
    list_state: watch::Sender<ListState>,
}

impl Store {
    pub(super) fn new(resource: Arc<Resource>) -> Self {
        let (cache, subscribers) = Default::default();
        Self { resource, cache, subscribers, list_state: watch::Sender::default() }
    }

    pub fn is_syncing(&self) -> bool {
        let list_state = self.list_state.borrow();
        list_state.completed == 0 && list_state.failure.is_none()
    }

    /// A cache that is not full, or no longer watched, must not pass for an empty one.
    fn readable(&self) -> Result<RwLockReadGuard<'_, Indexer>> {
        self.check().map(|()| self.cache.read())
    }

    pub fn check(&self) -> Result<()> {
        let ListState { completed, failure, .. } = self.list_state.borrow().clone();
        match failure {
            Some(cause) => Err(CacheError::WatchFailed { resource: self.resource.clone(), cause }),
            None if completed == 0 => Err(CacheError::NotSynced(self.resource.clone())),
            None => Ok(()),
        }
    }

    pub fn get(&self, key: &Key) -> Result<Option<Arc<Object>>> {
        Ok(self.readable()?.get(key).cloned())
    }

    pub fn select(&self, query: &Query) -> Result<Vec<Arc<Object>>> {
        Ok(self.readable()?.select(query, self.resource.namespaced))
    }

    pub fn last_known(&self, query: &Query) -> Vec<Arc<Object>> {
        self.cache.read().select(query, self.resource.namespaced)
    }

    pub fn owned_by(&self, owner: &Object, namespace: &str) -> Result<Vec<Arc<Object>>> {
        Ok(self.readable()?.owned_by(owner.uid(), namespace).cloned().collect())
    }

    pub(super) async fn fill_for(&self, subscriber: &dyn Subscriber) -> Result<()> {
        self.wait_for_list(1).await;
        let lacks_bodies = self.readable()?.iter().any(|object| !object.has_body() && subscriber.wants(object));
        if lacks_bodies { self.refill().await } else { Ok(()) }
    }

    /// Waits for a list that starts after this call. A list that is under way may have dropped bodies already.
    pub async fn refill(&self) -> Result<()> {
        let mut next_list = 0;
        self.list_state.send_modify(|state| {
            next_list = state.started + 1;
            state.requested = next_list;
        });
        self.wait_for_list(next_list).await;
        self.check()
    }

    /// Waits until the list with this number or a later one has completed, or the store has failed.
    async fn wait_for_list(&self, number: u64) {
        _ = self.list_state.subscribe().wait_for(|state| state.completed >= number || state.failure.is_some()).await;
    }

    /// Waits until `refill` needs a list that has not started.
    pub(super) async fn relist_requested(&self) {
        _ = self.list_state.subscribe().wait_for(|state| state.requested > state.started).await;
    }

    pub async fn fetch(&self, api: &Api, key: &Key) -> Result<Option<Arc<Object>>, ApiError> {
        let known = self.cache.read().get(key).cloned();
        let object = api.get(&self.resource, key).await?;
        if let (None, Some(known)) = (&object, known) {
            self.mark_deleted(&known);
        }
        Ok(object.map(|object| self.learn(object)))
    }

    pub fn learn(&self, object: Object) -> Arc<Object> {
        let object = Arc::new(object);
        if object.is_removed() {
            self.mark_deleted(&object);
        } else {
            self.offer(object.clone(), |cache| !cache.has_outlived(&object));
        }
        object
    }

    pub fn mark_deleted(&self, object: &Object) {
        self.remove(|cache| cache.mark_deleted(object.key(), object.uid()).into_iter().collect());
    }

    pub(super) fn put(&self, object: Object) {
        self.offer(Arc::new(object), |_| true);
    }

    pub(super) fn delete(&self, last: &Object) {
        self.remove(|cache| cache.remove(last).into_iter().collect());
    }

    pub(super) fn advance(&self, version: u64) {
        self.cache.write().advance(version);
    }

    fn offer(&self, object: Arc<Object>, is_current: impl FnOnce(&Indexer) -> bool) {
        let subscribers = self.subscribers.read();
        let is_wanted = subscribers.iter().any(|subscriber| subscriber.wants(&object));
        let kept = if is_wanted { object.clone() } else { Arc::new(object.header()) };
        let entry = {
            let mut cache = self.cache.write();
            if is_current(&cache) { cache.offer(kept) } else { Entry::Stale }
        };
        // Whoever waits for the first list reads the whole cache afterwards.
        if let Entry::Advanced(before) = entry
            && self.list_state.borrow().completed > 0
        {
            subscribers.iter().for_each(|subscriber| subscriber.changed(before.as_deref(), Some(&object)));
        }
    }

    fn remove(&self, take: impl FnOnce(&mut Indexer) -> Vec<Arc<Object>>) {
        let subscribers = self.subscribers.read();
        let gone = take(&mut self.cache.write());
        for object in &gone {
            subscribers.iter().for_each(|subscriber| subscriber.changed(Some(object), None));
        }
    }

    pub(super) fn begin_list(&self) {
        self.cache.write().begin_list();
        self.list_state.send_modify(|list_state| list_state.started += 1);
    }

    /// After a restore from a backup, nothing that is cached can be compared with what comes.
    pub(super) fn forget_if_rewound(&self, list_version: u64) {
        if self.cache.read().is_rewound(list_version) {
            self.fail(ApiError::plain("the API server went back to an earlier state".into()));
            self.remove(|cache| cache.end_list(u64::MAX, &HashSet::new()));
            self.advance(0);
        }
    }

    pub(super) fn end_list(&self, version: u64, listed: &HashSet<Key>) {
        self.remove(|cache| cache.end_list(version, listed));
        let was_readable = self.check().is_ok();
        self.list_state.send_modify(|state| {
            state.completed = state.started;
            state.failure = None;
        });
        if !was_readable {
            self.subscribers.read().iter().for_each(|subscriber| subscriber.synced());
        }
    }

    /// Makes the store unreadable until a list completes.
    pub(super) fn fail(&self, cause: ApiError) {
        self.list_state.send_modify(|state| state.failure = Some(cause.into()));
    }

    pub(super) fn subscribe(&self, subscriber: Arc<dyn Subscriber>) {
        self.subscribers.write().push(subscriber);
    }

    pub(super) fn unsubscribe(&self, subscriber: &Arc<dyn Subscriber>) {
        self.subscribers.write().retain(|other| !Arc::ptr_eq(other, subscriber));
    }

    pub fn shed_unwanted_bodies(&self) {
        let subscribers = self.subscribers.read();
        self.cache.write().shed_bodies(|object| subscribers.iter().any(|subscriber| subscriber.wants(object)));
    }
}

//! A shared cache: who wants which bodies, who is told of changes, and whether it can be trusted.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{Notify, watch};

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

#[derive(Clone, Default)]
struct ListState {
    /// How many lists have completed.
    lists: u64,
    is_listing: bool,
    failure: Option<Arc<ApiError>>,
}

pub struct Store {
    pub resource: Arc<Resource>,
    cache: RwLock<Indexer>,
    /// Held while an object enters the cache, so that a new subscriber misses none.
    subscribers: RwLock<Vec<Arc<dyn Subscriber>>>,
    list_state: watch::Sender<ListState>,
    pub(super) relist: Notify,
}

impl Store {
    pub(super) fn new(resource: Arc<Resource>) -> Self {
        let (cache, subscribers) = Default::default();
        Self { resource, cache, subscribers, list_state: watch::Sender::default(), relist: Notify::new() }
    }

    pub fn is_syncing(&self) -> bool {
        let list_state = self.list_state.borrow();
        list_state.lists == 0 && list_state.failure.is_none()
    }

    /// A cache that is not full, or no longer watched, must not pass for an empty one.
    fn readable(&self) -> Result<RwLockReadGuard<'_, Indexer>> {
        self.check().map(|()| self.cache.read())
    }

    pub fn check(&self) -> Result<()> {
        let ListState { lists, failure, .. } = self.list_state.borrow().clone();
        match failure {
            Some(cause) => Err(CacheError::WatchFailed { resource: self.resource.clone(), cause }),
            None if lists == 0 => Err(CacheError::NotSynced(self.resource.clone())),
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
        self.await_lists(1).await;
        let lacks_bodies = self.readable()?.iter().any(|object| !object.has_body() && subscriber.wants(object));
        if lacks_bodies { self.refill().await } else { Ok(()) }
    }

    pub async fn refill(&self) -> Result<()> {
        let ListState { lists, is_listing, .. } = *self.list_state.borrow();
        self.relist.notify_one();
        self.await_lists(lists + 1 + u64::from(is_listing)).await;
        self.check()
    }

    async fn await_lists(&self, count: u64) {
        _ = self
            .list_state
            .subscribe()
            .wait_for(|list_state| list_state.lists >= count || list_state.failure.is_some())
            .await;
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
            && self.list_state.borrow().lists > 0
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
        self.list_state.send_modify(|list_state| list_state.is_listing = true);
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
        let lists = self.list_state.borrow().lists + 1;
        let before = self.list_state.send_replace(ListState { lists, ..ListState::default() });
        if before.lists == 0 || before.failure.is_some() {
            self.subscribers.read().iter().for_each(|subscriber| subscriber.synced());
        }
    }

    /// Makes the store unreadable until a list completes.
    pub(super) fn fail(&self, cause: ApiError) {
        self.list_state
            .send_modify(|list_state| (list_state.failure, list_state.is_listing) = (Some(cause.into()), false));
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

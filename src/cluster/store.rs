//! A shared cache: who wants which bodies, who is told of changes, and whether it can be trusted.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{Notify, watch};

use super::cache::{Cache, Entry};
use super::{Api, ApiError};
use crate::object::{Key, Object, Query, Resource};

/// These are called with a lock held. They must be quick, and must not call the store.
pub trait Subscriber: Send + Sync {
    /// Whether to keep the object's body. It may be asked about an object that has none.
    fn wants(&self, object: &Object) -> bool;

    fn changed(&self, before: Option<&Object>, after: Option<&Object>);

    /// The store has become readable, for the first time or after an outage.
    fn filled(&self) {}
}

#[derive(Clone, Default)]
struct Health {
    /// How many lists have completed.
    lists: u64,
    is_listing: bool,
    failure: Option<Arc<ApiError>>,
}

pub struct Store {
    pub resource: Arc<Resource>,
    cache: RwLock<Cache>,
    /// Held while an object enters the cache, so that a new subscriber misses none.
    subscribers: RwLock<Vec<Arc<dyn Subscriber>>>,
    health: watch::Sender<Health>,
    pub(super) relist: Notify,
}

impl Store {
    pub(super) fn new(resource: Arc<Resource>) -> Self {
        let (cache, subscribers) = Default::default();
        Self { resource, cache, subscribers, health: watch::Sender::default(), relist: Notify::new() }
    }

    pub fn is_filling(&self) -> bool {
        let health = self.health.borrow();
        health.lists == 0 && health.failure.is_none()
    }

    /// A cache that is not full, or no longer watched, must not pass for an empty one.
    fn readable(&self) -> Result<RwLockReadGuard<'_, Cache>> {
        self.check().map(|()| self.cache.read())
    }

    pub fn check(&self) -> Result<()> {
        let Health { lists, failure, .. } = self.health.borrow().clone();
        let Resource { plural, api_version, .. } = &*self.resource;
        if let Some(failure) = failure {
            return Err(ApiError::clone(&failure)).context(format!("cannot watch {plural} in {api_version}"));
        }
        ensure!(lists > 0, "the cache of {plural} in {api_version} is not full yet");
        Ok(())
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
        let Health { lists, is_listing, .. } = *self.health.borrow();
        self.relist.notify_one();
        self.await_lists(lists + 1 + u64::from(is_listing)).await;
        self.check()
    }

    async fn await_lists(&self, count: u64) {
        _ = self.health.subscribe().wait_for(|health| health.lists >= count || health.failure.is_some()).await;
    }

    pub async fn fetch(&self, api: &Api, key: &Key) -> Result<Option<Arc<Object>>, ApiError> {
        let known = self.cache.read().get(key).cloned();
        let object = api.get(&self.resource, key).await?;
        if let (None, Some(known)) = (&object, known) {
            self.bury(&known);
        }
        Ok(object.map(|object| self.learn(object)))
    }

    pub fn learn(&self, object: Object) -> Arc<Object> {
        let object = Arc::new(object);
        if object.is_removed() {
            self.bury(&object);
        } else {
            self.offer(object.clone(), |cache| !cache.has_outlived(&object));
        }
        object
    }

    pub fn bury(&self, object: &Object) {
        self.remove(|cache| cache.bury(object.key(), object.uid()).into_iter().collect());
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

    fn offer(&self, object: Arc<Object>, is_current: impl FnOnce(&Cache) -> bool) {
        let subscribers = self.subscribers.read();
        let is_wanted = subscribers.iter().any(|subscriber| subscriber.wants(&object));
        let kept = if is_wanted { object.clone() } else { Arc::new(object.header()) };
        let entry = {
            let mut cache = self.cache.write();
            if is_current(&cache) { cache.offer(kept) } else { Entry::Stale }
        };
        // Whoever waits for the first list reads the whole cache afterwards.
        if let Entry::Advanced(before) = entry
            && self.health.borrow().lists > 0
        {
            subscribers.iter().for_each(|subscriber| subscriber.changed(before.as_deref(), Some(&object)));
        }
    }

    fn remove(&self, take: impl FnOnce(&mut Cache) -> Vec<Arc<Object>>) {
        let subscribers = self.subscribers.read();
        let gone = take(&mut self.cache.write());
        for object in &gone {
            subscribers.iter().for_each(|subscriber| subscriber.changed(Some(object), None));
        }
    }

    pub(super) fn begin_list(&self) {
        self.cache.write().begin_list();
        self.health.send_modify(|health| health.is_listing = true);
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
        let lists = self.health.borrow().lists + 1;
        let before = self.health.send_replace(Health { lists, ..Health::default() });
        if before.lists == 0 || before.failure.is_some() {
            self.subscribers.read().iter().for_each(|subscriber| subscriber.filled());
        }
    }

    /// Makes the store unreadable until a list completes.
    pub(super) fn fail(&self, cause: ApiError) {
        self.health.send_modify(|health| (health.failure, health.is_listing) = (Some(cause.into()), false));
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

//! The cache of one resource, shared by its subscribers.
//!
//! A store keeps the bodies that its subscribers want, tells them of changes, and knows whether it can be trusted.
//! Reads fail until the first list has completed, while lists fail, and while the watch cannot reconnect.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use super::CacheError;
use super::indexer::{Indexer, Upsert};
use super::list_state::ListState;
use crate::cluster::client::{Api, ApiError};
use crate::object::{Key, Object, Query, Resource};

type Result<T, E = CacheError> = std::result::Result<T, E>;

/// The event handler of one user of a store. Its methods are called with a lock held, so they must be quick and must
/// not call the store.
pub trait Subscriber: Send + Sync {
    /// Whether the store should keep the object's body. The object may be just a header.
    fn wants(&self, object: &Object) -> bool;

    /// Called when an object is added (`before` is `None`), updated, or deleted (`after` is `None`).
    fn changed(&self, before: Option<&Object>, after: Option<&Object>);

    /// Called when the store has become readable, for the first time or after an outage.
    fn synced(&self) {}
}

/// How much one store holds.
pub struct CacheUsage {
    pub resource: Arc<Resource>,
    pub objects: usize,
    /// Of the objects' headers and bodies, without the indexes.
    pub bytes: usize,
}

pub struct Store {
    pub resource: Arc<Resource>,
    indexer: RwLock<Indexer>,
    /// Held while an object enters the cache, so that a new subscriber misses none.
    subscribers: RwLock<Vec<Arc<dyn Subscriber>>>,
    list_state: watch::Sender<ListState>,
    /// How many bytes the server may fill the store with.
    capacity: usize,
}

impl Store {
    pub(super) fn new(resource: Arc<Resource>) -> Self {
        Self {
            resource,
            indexer: RwLock::default(),
            subscribers: RwLock::default(),
            list_state: watch::Sender::default(),
            capacity: usize::MAX,
        }
    }

    pub(super) fn with_capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// Fails if the server has sent more than the store may hold. The store is then emptied, and cannot be read until a
    /// list fits.
    pub(super) fn check_capacity(&self) -> Result<(), ApiError> {
        if self.indexer.read().bytes() <= self.capacity {
            return Ok(());
        }
        let error = ApiError::plain(format!("they take over {} MiB in this namespace", self.capacity >> 20));
        self.fail(error.clone());
        self.indexer.write().clear();
        Err(error)
    }

    /// Waits until `is_reached` holds for the result of `check`.
    pub(super) async fn wait_until(&self, is_reached: impl Fn(Result<()>) -> bool) {
        let mut changes = self.list_state.subscribe();
        while !is_reached(self.check()) {
            _ = changes.changed().await;
        }
    }

    /// Locks the indexer for reading. A store that has not synced, or is no longer watched, must not pass for empty.
    fn read_if_synced(&self) -> Result<RwLockReadGuard<'_, Indexer>> {
        self.check()?;
        Ok(self.indexer.read())
    }

    /// Like `check`, for those who have waited for a list. A watch that is just reconnecting is no failure.
    fn check_listed(&self) -> Result<()> {
        match self.check() {
            Err(CacheError::NotSynced(_)) => Ok(()),
            result => result,
        }
    }

    /// Fails unless the store can be read.
    pub fn check(&self) -> Result<()> {
        self.list_state.borrow().check(&self.resource)
    }

    /// Like `check`, but also fails if the store is polled for want of the permission to watch.
    pub fn check_watch(&self) -> Result<()> {
        self.check()?;
        match self.list_state.borrow().watch_refusal.clone().filter(|cause| cause.code == 403) {
            Some(cause) => Err(CacheError::WatchFailed { resource: self.resource.clone(), cause }),
            None => Ok(()),
        }
    }

    pub(super) fn usage(&self) -> CacheUsage {
        let indexer = self.indexer.read();
        let bytes = indexer.iter().map(|object| object.bytes_in_memory()).sum();
        CacheUsage { resource: self.resource.clone(), objects: indexer.iter().count(), bytes }
    }

    pub fn get(&self, key: &Key) -> Result<Option<Arc<Object>>> {
        Ok(self.read_if_synced()?.get(key).cloned())
    }

    pub fn select(&self, query: &Query) -> Result<Vec<Arc<Object>>> {
        Ok(self.read_if_synced()?.select(query, self.resource.namespaced))
    }

    pub fn has_labelled_orphan(&self, key: &str, value: &str, predicate: impl Fn(&Object) -> bool) -> Result<bool> {
        Ok(self.read_if_synced()?.labelled_orphans(key, value).any(|object| predicate(object)))
    }

    pub fn last_known(&self, query: &Query) -> Vec<Arc<Object>> {
        self.indexer.read().select(query, self.resource.namespaced)
    }

    pub fn owned_by(&self, owner: &Object, namespace: &str) -> Result<Vec<Arc<Object>>> {
        Ok(self.read_if_synced()?.owned_by(owner.uid(), namespace).cloned().collect())
    }

    /// Waits for the first list. `latecomer` is a subscriber that came after bodies which it wants had been dropped. If
    /// it still lacks them, the store is listed again.
    pub(super) async fn wait_for_sync(&self, latecomer: Option<&dyn Subscriber>) -> Result<()> {
        let is_decided = |state: &ListState| state.completed > state.invalidated || state.failure.is_some();
        _ = self.list_state.subscribe().wait_for(is_decided).await;
        self.check_listed()?;
        if latecomer.is_some_and(|subscriber| self.lacks_bodies_for(subscriber)) { self.refill().await } else { Ok(()) }
    }

    fn lacks_bodies_for(&self, subscriber: &dyn Subscriber) -> bool {
        self.indexer.read().iter().any(|object| !object.has_body() && subscriber.wants(object))
    }

    /// Waits for a list that starts after this call. A list that is under way may have dropped bodies already.
    pub async fn refill(&self) -> Result<()> {
        let mut next_list = 0;
        self.list_state.send_modify(|state| {
            next_list = state.started + 1;
            state.requested = next_list;
        });
        self.wait_for_list(next_list).await;
        self.check_listed()
    }

    /// Like `refill`. A store that has failed is emptied instead, so that its subscribers hear of each object once it
    /// recovers, and not only of those that have changed.
    pub(super) async fn catch_up(&self) {
        if self.refill().await.is_err() {
            self.invalidate();
        }
    }

    /// Waits until the list with this number or a later one has completed, or the store has failed.
    async fn wait_for_list(&self, number: u64) {
        _ = self.list_state.subscribe().wait_for(|state| state.completed >= number || state.failure.is_some()).await;
    }

    /// Waits until `refill` needs a list that has not started.
    pub(super) async fn relist_requested(&self) {
        _ = self.list_state.subscribe().wait_for(|state| state.requested > state.started).await;
    }

    /// GETs an object from the server, and caches the result.
    pub async fn fetch(&self, api: &Api, key: &Key) -> Result<Option<Arc<Object>>, ApiError> {
        let known = self.indexer.read().get(key).cloned();
        let object = api.get(&self.resource, key).await?;
        if let (None, Some(known)) = (&object, known) {
            self.mark_deleted(&known);
        }
        Ok(object.map(|object| self.learn(object)))
    }

    /// Caches an object from the reply to a request of ours.
    pub fn learn(&self, object: Object) -> Arc<Object> {
        let object = Arc::new(object);
        if object.is_removed() {
            self.mark_deleted(&object);
        } else {
            self.upsert(object.clone(), |indexer| !indexer.is_already_deleted(&object));
        }
        object
    }

    pub fn mark_deleted(&self, object: &Object) {
        self.remove(|indexer| indexer.mark_deleted(object.key(), object.uid()).into_iter().collect());
    }

    /// Caches an object from a list or a watch event.
    pub(super) fn add(&self, object: Object) {
        let version = object.version();
        self.upsert(Arc::new(object), |indexer| !indexer.is_covered_by_refill(version));
    }

    pub(super) fn delete(&self, last: &Object) {
        self.remove(|indexer| indexer.remove(last).into_iter().collect());
    }

    pub(super) fn set_last_sync_version(&self, version: u64) {
        self.indexer.write().set_last_sync_version(version);
    }

    /// Caches the object, or only its header if no subscriber wants it, and notifies the subscribers.
    fn upsert(&self, object: Arc<Object>, is_current: impl FnOnce(&Indexer) -> bool) {
        let subscribers = self.subscribers.read();
        let is_wanted = subscribers.iter().any(|subscriber| subscriber.wants(&object));
        let kept = if is_wanted { object.clone() } else { Arc::new(object.header()) };
        let outcome = {
            let mut indexer = self.indexer.write();
            if is_current(&indexer) { indexer.upsert(kept) } else { Upsert::Stale }
        };
        // Subscribers read the whole store after its first list, so they need no events before that.
        if let Upsert::Applied(before) = outcome
            && self.list_state.borrow().completed > 0
        {
            subscribers.iter().for_each(|subscriber| subscriber.changed(before.as_deref(), Some(&object)));
        }
    }

    /// Notifies the subscribers of the objects that `take` removes from the indexer.
    fn remove(&self, take: impl FnOnce(&mut Indexer) -> Vec<Arc<Object>>) {
        let subscribers = self.subscribers.read();
        let gone = take(&mut self.indexer.write());
        for object in &gone {
            subscribers.iter().for_each(|subscriber| subscriber.changed(Some(object), None));
        }
    }

    pub(super) fn newest_version(&self) -> u64 {
        self.indexer.read().newest_version()
    }

    pub(super) fn is_contradicted_by(&self, listed: &Object, list_version: u64) -> bool {
        self.indexer.read().is_contradicted_by(listed, list_version)
    }

    /// Makes the store unreadable, until it has been emptied and listed again.
    pub(super) fn invalidate(&self) {
        self.list_state.send_modify(|state| {
            state.invalidated = state.started;
            state.requested = state.started + 1;
        });
    }

    pub(super) fn begin_list(&self) {
        let mut is_invalid = false;
        self.list_state.send_modify(|state| {
            is_invalid = state.invalidated == state.started;
            state.started += 1;
        });
        if is_invalid {
            self.remove(Indexer::clear);
        }
        let mut indexer = self.indexer.write();
        indexer.end_watch();
        indexer.begin_list();
    }

    pub(super) fn end_list(&self, version: u64, listed: &HashSet<Key>) {
        self.remove(|indexer| indexer.end_list(version, listed));
        self.recover(|state| {
            state.completed = state.started;
            state.failure = None;
        });
    }

    /// Begins a list that runs beside the watch, and whose objects go to `learn`. Returns false, and does nothing,
    /// unless the store is readable and watched.
    pub(super) fn begin_refill(&self) -> bool {
        let has_begun = self.list_state.send_if_modified(|state| {
            let is_watched = state.check(&self.resource).is_ok() && state.watch_refusal.is_none();
            state.started += u64::from(is_watched);
            is_watched
        });
        if has_begun {
            self.indexer.write().begin_list();
        }
        has_begun
    }

    /// Unlike `end_list`, this says nothing about the health of the watch.
    pub(super) fn end_refill(&self, version: u64, listed: &HashSet<Key>) {
        self.remove(|indexer| indexer.end_refill(version, listed));
        self.list_state.send_modify(|state| state.completed = state.started);
    }

    pub(super) fn set_watching(&self) {
        self.recover(|state| state.watch_refusal = None);
    }

    /// Ends an interruption, applies `change`, and tells the subscribers if that has made the store readable.
    fn recover(&self, change: impl FnOnce(&mut ListState)) {
        let was_readable = self.check().is_ok();
        self.list_state.send_modify(|state| {
            state.interruption = None;
            change(state);
        });
        if !was_readable && self.check().is_ok() {
            self.subscribers.read().iter().for_each(|subscriber| subscriber.synced());
        }
    }

    pub(super) fn set_polled(&self, refusal: ApiError) {
        self.list_state.send_modify(|state| state.watch_refusal = Some(refusal.into()));
    }

    pub(super) fn is_polled(&self) -> bool {
        self.list_state.borrow().watch_refusal.is_some()
    }

    /// Makes the store unreadable until its watch resumes. It misses changes meanwhile, and nothing may be deleted on
    /// such a view.
    pub(super) fn interrupt(&self, cause: ApiError) {
        self.list_state.send_modify(|state| {
            let since = state.interruption.take().map_or_else(Instant::now, |(since, _)| since);
            state.interruption = Some((since, cause.into()));
        });
    }

    pub(super) fn interrupted_for(&self) -> Duration {
        self.list_state.borrow().interruption.as_ref().map_or(Duration::ZERO, |(since, _)| since.elapsed())
    }

    /// Makes the store unreadable until a list completes.
    pub(super) fn fail(&self, cause: ApiError) {
        self.list_state.send_modify(|state| state.failure = Some(cause.into()));
    }

    /// Returns whether bodies that `subscriber` may want have already been dropped. That cannot be asked later: a header
    /// does not tell whether an annotation selector matches, so each dropped body would seem to be missing.
    pub(super) fn subscribe(&self, subscriber: Arc<dyn Subscriber>) -> bool {
        let mut subscribers = self.subscribers.write();
        let is_late = self.lacks_bodies_for(&*subscriber);
        subscribers.push(subscriber);
        is_late
    }

    pub(super) fn unsubscribe(&self, subscriber: &Arc<dyn Subscriber>) {
        self.subscribers.write().retain(|other| !Arc::ptr_eq(other, subscriber));
    }

    pub fn drop_unwanted_bodies(&self) {
        let subscribers = self.subscribers.read();
        self.indexer.write().drop_bodies(|object| subscribers.iter().any(|subscriber| subscriber.wants(object)));
    }
}

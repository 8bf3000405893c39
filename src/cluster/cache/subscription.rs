//! One watch per resource and scope, shared by all who subscribe and ended with the last.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::reflector::Reflector;
use super::store::Store;
use super::{CacheError, Subscriber};
use crate::cluster::client::{Api, ApiError, Scope};
use crate::object::{Key, Object, Query, Resource};

type Result<T, E = CacheError> = std::result::Result<T, E>;
type Target = (Arc<Resource>, Scope);

pub struct Watches {
    api: Arc<Api>,
    running: Mutex<HashMap<Target, Weak<Watch>>>,
}

struct Watch {
    store: Arc<Store>,
    _task: AbortOnDropHandle<()>,
}

/// The stores of one resource in some namespaces, read as one. Other namespaces are empty to it.
pub struct Subscription {
    pub resource: Arc<Resource>,
    /// By namespace, or under the empty one for all.
    watches: BTreeMap<String, Arc<Watch>>,
    subscriber: Arc<dyn Subscriber>,
}

impl Watches {
    pub fn new(api: Arc<Api>) -> Self {
        Self { api, running: Mutex::default() }
    }

    /// No two of `scopes` share a namespace.
    pub fn subscribe(
        &self,
        resource: &Arc<Resource>,
        scopes: impl IntoIterator<Item = Scope>,
        subscriber: Arc<dyn Subscriber>,
    ) -> Subscription {
        let mut running = self.running.lock();
        running.retain(|_, watch| watch.strong_count() > 0);
        let join = |scope: Scope| {
            let (entry, namespace) =
                (running.entry((resource.clone(), scope.clone())).or_default(), scope.namespace.clone());
            let shared = entry.upgrade();
            let store = shared.as_ref().map_or_else(|| Arc::new(Store::new(resource.clone())), |it| it.store.clone());
            store.subscribe(subscriber.clone());
            let watch = shared.unwrap_or_else(|| {
                let task = tokio::spawn(Reflector { api: self.api.clone(), store: store.clone(), scope }.run());
                Arc::new(Watch { store, _task: AbortOnDropHandle::new(task) })
            });
            *entry = Arc::downgrade(&watch);
            (namespace, watch)
        };
        Subscription { resource: resource.clone(), watches: scopes.into_iter().map(join).collect(), subscriber }
    }
}

impl Subscription {
    fn stores(&self) -> impl Iterator<Item = &Store> {
        self.watches.values().map(|watch| &*watch.store)
    }

    fn store_of(&self, namespace: &str) -> Option<&Store> {
        self.watches.get("").or_else(|| self.watches.get(namespace)).map(|watch| &*watch.store)
    }

    /// What `read` finds in the stores that cover `namespaces`, where the empty one stands for everywhere.
    fn gather<'a>(
        &self,
        namespaces: impl Iterator<Item = &'a str>,
        read: impl Fn(&Store) -> Result<Vec<Arc<Object>>>,
    ) -> Result<Vec<Arc<Object>>> {
        if let Some(everything) = self.watches.get("") {
            return read(&everything.store);
        }
        let mut found = Vec::new();
        for namespace in namespaces {
            for store in self.stores().filter(|_| namespace.is_empty()).chain(self.store_of(namespace)) {
                found.extend(read(store)?);
            }
        }
        Ok(found)
    }

    /// Waits until the stores are full, and have the bodies that this subscriber wants.
    pub async fn wait_for_sync(&self) -> Result<()> {
        try_join_all(self.stores().map(|store| store.fill_for(&*self.subscriber))).await.map(drop)
    }

    /// Lists everything again, for bodies that are wanted now and were not before.
    pub async fn refill(&self) -> Result<()> {
        try_join_all(self.stores().map(Store::refill)).await.map(drop)
    }

    pub fn is_syncing(&self) -> bool {
        self.stores().any(Store::is_syncing)
    }

    /// Fails unless every store can be read.
    pub fn check(&self) -> Result<()> {
        self.stores().try_for_each(Store::check)
    }

    pub fn get(&self, key: &Key) -> Result<Option<Arc<Object>>> {
        self.store_of(key.namespace()).map_or(Ok(None), |store| store.get(key))
    }

    pub fn select(&self, query: &Query) -> Result<Vec<Arc<Object>>> {
        self.gather(query.scopes(), |store| store.select(query))
    }

    /// What the stores held last, also while their watches fail. It is no proof of absence.
    pub fn last_known(&self, query: &Query) -> Vec<Arc<Object>> {
        self.stores().flat_map(|store| store.last_known(query)).collect()
    }

    /// What `owner` controls in `namespace`, or anywhere if it is empty.
    pub fn owned_by(&self, owner: &Object, namespace: &str) -> Result<Vec<Arc<Object>>> {
        self.gather([namespace].into_iter(), |store| store.owned_by(owner, namespace))
    }

    /// Asks the server for one object, and takes note of the answer.
    pub async fn fetch(&self, api: &Api, key: &Key) -> Result<Option<Arc<Object>>, ApiError> {
        match self.store_of(key.namespace()) {
            Some(store) => store.fetch(api, key).await,
            None => Ok(None),
        }
    }

    /// Takes the server's reply to a request of ours.
    pub fn learn(&self, object: Object) -> Arc<Object> {
        match self.store_of(object.key().namespace()) {
            Some(store) => store.learn(object),
            None => Arc::new(object),
        }
    }

    /// A reply showed that this object is gone.
    pub fn mark_deleted(&self, object: &Object) {
        self.store_of(object.key().namespace()).inspect(|store| store.mark_deleted(object));
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.stores().for_each(|store| store.unsubscribe(&self.subscriber));
    }
}

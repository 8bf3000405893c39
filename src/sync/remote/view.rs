//! The kinds and caches that one parent uses in one session with another cluster.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::need::Need;
use super::shared::Shared;
use crate::api::controller::ResourceRule;
use crate::api::ledger::PARENT_LABEL;
use crate::cluster::remote::{Connection, Session};
use crate::cluster::{CacheError, Subscription};
use crate::object::selector::Selector;
use crate::object::{ClusterName, Object, Query, Resource};
use crate::pace::backoff;

/// The pauses between two questions about a kind that a child waits for.
const FIRST_DISCOVERY_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_DISCOVERY_PAUSE: Duration = Duration::from_secs(15);

pub struct View {
    pub session: Arc<Session>,
    /// Keeps the session probed.
    pub(super) connection: Arc<Connection>,
    cluster: ClusterName,
    /// What discovery said of each rule when it was last asked. `None` means that the cluster does not serve it.
    resources: Mutex<HashMap<ResourceRule, Option<Arc<Resource>>>>,
    caches: Mutex<HashMap<Need, Watched>>,
}

struct Watched {
    cache: Arc<Subscription>,
    /// As the last sync found it.
    was_readable: bool,
}

impl View {
    pub(super) fn new(cluster: &ClusterName, connection: Arc<Connection>, session: Arc<Session>) -> Self {
        Self { session, connection, cluster: cluster.clone(), resources: Mutex::default(), caches: Mutex::default() }
    }

    /// Looks up a rule in this cluster. Only a kind that is not known to be served costs a request.
    pub async fn discover(&self, rule: &ResourceRule) -> Result<Option<Arc<Resource>>> {
        let served = self.session.discovery.by_plural_if_served(&rule.api_version, &rule.resource).await?;
        let resource = served.map(|resource| Arc::new(resource.in_cluster(&self.cluster)));
        self.resources.lock().insert(rule.clone(), resource.clone());
        Ok(resource)
    }

    /// The resource of a rule, if it was served when it was last looked up.
    pub fn resource(&self, rule: &ResourceRule) -> Option<Arc<Resource>> {
        self.resources.lock().get(rule)?.clone()
    }

    /// Starts the watches for `needs`, and waits until each can be read or has failed. A kind that the cluster does not
    /// serve gets no watch.
    pub(super) async fn watch(&self, shared: &Shared, needs: &HashSet<Need>) -> Result<()> {
        for rule in needs.iter().map(|need| &need.rule).collect::<HashSet<_>>() {
            self.discover(rule).await?;
        }
        // All watches are started before any is waited for, so that they fill at the same time.
        let caches = Vec::from_iter(needs.iter().filter_map(|need| Some((need, self.subscribe(shared, need)?))));
        for (need, cache) in caches {
            cache.wait_until_decided().await;
            let state = cache.check_readable();
            if matches!(&state, Err(CacheError::WatchFailed { cause, .. }) if cause.code == 404) {
                // Its CRD may have been deleted.
                self.session.discovery.refresh_one(&need.rule.api_version).await;
                if self.discover(&need.rule).await?.is_none() {
                    self.caches.lock().remove(need);
                    continue;
                }
            }
            self.caches.lock().insert(need.clone(), Watched { cache, was_readable: state.is_ok() });
        }
        Ok(())
    }

    fn subscribe(&self, shared: &Shared, need: &Need) -> Option<Arc<Subscription>> {
        let resource = self.resource(&need.rule).filter(|resource| resource.namespaced || need.namespace.is_empty());
        let Some(resource) = resource else {
            self.caches.lock().remove(need);
            return None;
        };
        let cache = shared.cache(&self.session, &resource, &need.namespace);
        self.caches.lock().insert(need.clone(), Watched { cache: cache.clone(), was_readable: true });
        Some(cache)
    }

    pub fn cache(&self, need: &Need) -> Option<Arc<Subscription>> {
        Some(self.caches.lock().get(need)?.cache.clone())
    }

    /// The caches of one kind in one namespace, in whatever version.
    pub fn caches_of(&self, resource: &Resource, namespace: &str) -> Vec<Arc<Subscription>> {
        let resources = self.resources.lock();
        let versions =
            resources.iter().filter(|(_, served)| served.as_ref().is_some_and(|it| it.is_same_kind_as(resource)));
        versions.filter_map(|(rule, _)| self.cache(&Need { rule: rule.clone(), namespace: namespace.into() })).collect()
    }

    /// Whether this view could serve `needs` right now.
    pub(super) fn covers(&self, needs: &HashSet<Need>) -> bool {
        let is_covered = |need: &Need| match (self.resources.lock().get(&need.rule), self.cache(need)) {
            (_, Some(cache)) => cache.check_readable().is_ok(),
            (Some(Some(resource)), None) => !resource.namespaced && !need.namespace.is_empty(),
            (known, None) => known.is_some(),
        };
        self.session.is_trusted() && needs.iter().all(is_covered)
    }

    /// Takes in a parent's children from the view with its earlier credentials. This view's watches may lag behind what
    /// the parent wrote through that one.
    pub(super) fn catch_up_with(&self, earlier: &Self, parent_uid: &str) {
        if !earlier.session.is_trusted() || !earlier.session.identity.is_same_cluster_as(&self.session.identity) {
            return;
        }
        let children = Query { selector: Selector::default().and(PARENT_LABEL, parent_uid), ..Query::default() };
        for (need, Watched { cache: old, .. }) in earlier.caches.lock().iter() {
            let Some(new) = self.cache(need) else { continue };
            for child in old.select(&children).unwrap_or_default().iter().filter(|child| child.has_body()) {
                new.learn(Object::clone(child));
            }
        }
    }

    /// Ends the watches that are not needed any more.
    pub(super) fn retain(&self, is_needed: impl Fn(&Need) -> bool) {
        self.caches.lock().retain(|need, _| is_needed(need));
    }

    /// Each of these completes once a cache has failed or recovered, or a kind in `wanted` has been installed.
    pub(super) fn next_changes(&self, wanted: &HashSet<Need>) -> Vec<BoxFuture<'static, ()>> {
        let mut changes = Vec::new();
        for Watched { cache, was_readable } in self.caches.lock().values() {
            let (cache, was_readable) = (cache.clone(), *was_readable);
            changes.push(async move { cache.wait_for_change_of_health(was_readable).await }.boxed());
        }
        let rules: HashSet<_> = wanted.iter().map(|need| &need.rule).collect();
        for rule in rules.into_iter().filter(|rule| self.resource(rule).is_none()) {
            changes.push(wait_until_served(self.session.clone(), rule.clone()).boxed());
        }
        changes
    }
}

async fn wait_until_served(session: Arc<Session>, rule: ResourceRule) {
    for attempt in 0.. {
        sleep(backoff(FIRST_DISCOVERY_PAUSE, attempt, LONGEST_DISCOVERY_PAUSE)).await;
        if session.discovery.by_plural(&rule.api_version, &rule.resource).await.is_ok() {
            return;
        }
    }
}

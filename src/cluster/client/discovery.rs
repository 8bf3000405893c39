//! Finds resources by kind or plural, and caches the answers.
//!
//! Each group version is fetched on its own when it is first needed, so a broken API affects only the controllers
//! that use it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Api;
use crate::object::{Resource, version_path};

/// For how long a lookup that found nothing is answered from the cache.
const MISS_TTL: Duration = Duration::from_secs(1);
/// A group version is forgotten once nothing has held or asked for its resources for this long. It is longer than the
/// pause between two attempts to start a controller, so that one which waits for its CRD keeps it.
const UNUSED_LIFETIME: Duration = Duration::from_secs(10);

pub struct Discovery {
    api: Arc<Api>,
    versions: Mutex<HashMap<String, Arc<tokio::sync::Mutex<GroupVersion>>>>,
    changes: watch::Sender<()>,
}

/// What is cached of one group version.
#[derive(Default)]
struct GroupVersion {
    resources: Vec<Arc<Resource>>,
    /// Resources that this process has seen, and that are no longer served.
    removed: Vec<Arc<Resource>>,
    fetched_at: Option<Instant>,
    asked_at: Option<Instant>,
    /// Why the last fetch failed, if it did.
    failure: Option<String>,
}

impl GroupVersion {
    fn is_in_use(&self) -> bool {
        self.asked_at.is_some_and(|asked_at| asked_at.elapsed() < UNUSED_LIFETIME)
            || self.resources.iter().chain(&self.removed).any(|resource| Arc::strong_count(resource) > 1)
    }
}

impl Discovery {
    pub fn new(api: Arc<Api>) -> Self {
        Self { api, versions: Mutex::default(), changes: watch::Sender::new(()) }
    }

    pub async fn by_plural(&self, api_version: &str, plural: &str) -> Result<Arc<Resource>> {
        let found = self.by_plural_if_served(api_version, plural).await?;
        found.with_context(|| format!("the API server has no resource {plural:?} in {api_version:?}"))
    }

    /// `None` if the server has answered that it does not serve the resource in this version.
    pub async fn by_plural_if_served(&self, api_version: &str, plural: &str) -> Result<Option<Arc<Resource>>> {
        self.find(api_version, |resource| resource.plural == plural).await
    }

    pub async fn by_kind(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>> {
        let found = self.find(api_version, |resource| resource.kind == kind).await?;
        found.with_context(|| format!("the API server has no kind {kind:?} in {api_version:?}"))
    }

    /// Like `by_kind`, but sends no request. It is for a group version that someone else keeps asking about.
    pub async fn cached_by_kind(&self, api_version: &str, kind: &str) -> Option<Arc<Resource>> {
        let cached = self.versions.lock().get(api_version)?.clone();
        cached.lock().await.resources.iter().find(|resource| resource.kind == kind).cloned()
    }

    /// Whether the server is known to serve such a resource in no version of the group, so that it has no objects.
    /// The server is asked afresh. If it cannot say, as when an aggregated API is down, the answer is no.
    pub async fn is_uninstalled(&self, group: &str, matches: impl Fn(&Resource) -> bool) -> bool {
        let Ok(versions) = self.versions_of(group).await else { return false };
        for api_version in versions {
            match self.fetch(&api_version).await {
                Ok(resources) if !resources.iter().any(|resource| matches(resource)) => {}
                _ => return false,
            }
        }
        true
    }

    /// Returns a resource as it was when it was last served, if this process has ever seen it.
    pub async fn last_seen(&self, api_version: &str, plural: &str) -> Option<Arc<Resource>> {
        let cached = self.versions.lock().get(api_version)?.clone();
        let cached = cached.lock().await;
        cached.resources.iter().chain(&cached.removed).find(|resource| resource.plural == plural).cloned()
    }

    async fn versions_of(&self, group: &str) -> Result<Vec<String>> {
        if group.is_empty() {
            return Ok(vec!["v1".to_owned()]);
        }
        let list: APIGroupList = serde_json::from_slice(&self.api.fetch("/apis").await?)?;
        let versions = list.groups.into_iter().filter(|listed| listed.name == group).flat_map(|listed| listed.versions);
        Ok(versions.map(|version| version.group_version).collect())
    }

    /// Returns a channel that fires when a cached group version gains, loses or changes a resource.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn is_cached(&self, api_version: &str) -> bool {
        self.versions.lock().contains_key(api_version)
    }

    /// Forgets the group versions that are no longer in use, and fetches the others again.
    pub async fn refresh(&self) {
        // A lookup that is under way has a reference of its own.
        self.versions.lock().retain(|_, cached| {
            Arc::strong_count(cached) > 1 || cached.try_lock().is_ok_and(|cached| cached.is_in_use())
        });
        let versions = Vec::from_iter(self.versions.lock().keys().cloned());
        join_all(versions.iter().map(|api_version| self.refresh_one(api_version))).await;
    }

    /// Fetches a group version again, if it is cached.
    pub async fn refresh_one(&self, api_version: &str) {
        let Some(cached) = self.versions.lock().get(api_version).cloned() else { return };
        // The lock is taken afterwards, so that a slow API does not delay lookups of its cached resources.
        let fetched = self.fetch(api_version).await;
        self.update(&mut *cached.lock().await, fetched);
    }

    async fn find(&self, api_version: &str, matches: impl Fn(&Resource) -> bool) -> Result<Option<Arc<Resource>>> {
        let cached = self.versions.lock().entry(api_version.to_owned()).or_default().clone();
        let mut cached = cached.lock().await;
        cached.asked_at = Some(Instant::now());
        let search = |cached: &GroupVersion| cached.resources.iter().find(|resource| matches(resource)).cloned();
        if search(&cached).is_none() && cached.fetched_at.is_none_or(|fetched_at| fetched_at.elapsed() > MISS_TTL) {
            let fetched = self.fetch(api_version).await;
            self.update(&mut cached, fetched);
        }
        match (search(&cached), &cached.failure) {
            (None, Some(failure)) => anyhow::bail!("cannot discover {api_version}: {failure}"),
            (found, _) => Ok(found),
        }
    }

    /// Caches the result of a fetch. After a failure, the resources that were known stay.
    fn update(&self, cached: &mut GroupVersion, fetched: Result<Vec<Arc<Resource>>>) {
        cached.failure = fetched.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(resources) = fetched.ok().filter(|resources| *resources != cached.resources) {
            // A resource that has not changed stays the same `Arc`, whose count shows whether it is in use.
            let known = |new: Arc<Resource>| cached.resources.iter().find(|old| **old == new).cloned().unwrap_or(new);
            let resources = resources.into_iter().map(known).collect();
            let earlier = std::mem::replace(&mut cached.resources, resources);
            cached.removed.extend(earlier);
            cached.removed.retain(|old| cached.resources.iter().all(|served| served.plural != old.plural));
            if cached.fetched_at.is_some() {
                self.changes.send_replace(());
            }
        }
        cached.fetched_at = Some(Instant::now());
    }

    async fn fetch(&self, api_version: &str) -> Result<Vec<Arc<Resource>>> {
        let entries = fetch_resources(&self.api, api_version).await?;
        Ok(entries.into_iter().map(|entry| entry.resource).collect())
    }
}

/// A resource as discovery lists it, with the details that only commands need.
pub struct ApiResource {
    pub resource: Arc<Resource>,
    pub short_names: Vec<String>,
    pub verbs: Vec<String>,
}

/// The resources of one group version, without subresources. A group version that is not served has none.
pub(super) async fn fetch_resources(api: &Api, api_version: &str) -> Result<Vec<ApiResource>> {
    #[derive(Deserialize)]
    struct List {
        resources: Option<Vec<Item>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Item {
        name: String,
        kind: String,
        namespaced: bool,
        short_names: Option<Vec<String>>,
        verbs: Option<Vec<String>>,
    }
    let mut items = match api.fetch(&version_path(api_version)).await {
        Err(error) if error.code == 404 => Vec::new(),
        body => serde_json::from_slice::<List>(&body?)?.resources.unwrap_or_default(),
    };
    items.sort_by(|a, b| a.name.cmp(&b.name));
    let with_status: HashSet<_> = items.iter().filter_map(|item| item.name.strip_suffix("/status")).collect();
    let entries = items.iter().filter(|item| !item.name.contains('/')).map(|item| {
        let has_status = with_status.contains(&*item.name);
        let resource = Resource { has_status, ..Resource::new(api_version, &item.kind, &item.name, item.namespaced) };
        let short_names = item.short_names.clone().unwrap_or_default();
        let verbs = item.verbs.clone().unwrap_or_default();
        ApiResource { resource: Arc::new(resource), short_names, verbs }
    });
    Ok(entries.collect())
}

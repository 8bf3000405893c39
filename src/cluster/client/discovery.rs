//! Finds resources, one group version at a time, so that a broken API hurts only those who use it.

use std::collections::HashMap;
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

/// A resource that is missing is looked for again after this long.
const MISS_LIFETIME: Duration = Duration::from_secs(1);

pub struct Discovery {
    api: Arc<Api>,
    versions: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Listing>>>>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct Listing {
    resources: Vec<Arc<Resource>>,
    /// Resources that this process has seen, and that are no longer served.
    retired: Vec<Arc<Resource>>,
    asked: Option<Instant>,
    failure: Option<String>,
}

impl Discovery {
    pub fn new(api: Arc<Api>) -> Self {
        Self { api, versions: Mutex::default(), changes: watch::Sender::new(()) }
    }

    pub async fn by_plural(&self, api_version: &str, plural: &str) -> Result<Arc<Resource>> {
        let found = self.find(api_version, |resource| resource.plural == plural).await?;
        found.with_context(|| format!("the API server has no resource {plural:?} in {api_version:?}"))
    }

    pub async fn by_kind(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>> {
        let found = self.find(api_version, |resource| resource.kind == kind).await?;
        found.with_context(|| format!("the API server has no kind {kind:?} in {api_version:?}"))
    }

    /// Whether the server is known to serve such a resource in no version of the group, so that it has no objects.
    /// The server is asked afresh. If it cannot say, as when an aggregated API is down, the answer is no.
    pub async fn is_uninstalled(&self, group: &str, is_it: impl Fn(&Resource) -> bool) -> bool {
        let Ok(versions) = self.versions_of(group).await else { return false };
        for api_version in versions {
            match self.fetch(&api_version).await {
                Ok(resources) if !resources.iter().any(|resource| is_it(resource)) => {}
                _ => return false,
            }
        }
        true
    }

    /// A resource as it was when it was last served, if this process has ever seen it.
    pub async fn last_seen(&self, api_version: &str, plural: &str) -> Option<Arc<Resource>> {
        let listing = self.versions.lock().get(api_version)?.clone();
        let listing = listing.lock().await;
        listing.resources.iter().chain(&listing.retired).find(|resource| resource.plural == plural).cloned()
    }

    async fn versions_of(&self, group: &str) -> Result<Vec<String>> {
        if group.is_empty() {
            return Ok(vec!["v1".to_owned()]);
        }
        let list: APIGroupList = serde_json::from_slice(&self.api.fetch("/apis").await?)?;
        let versions = list.groups.into_iter().filter(|listed| listed.name == group).flat_map(|listed| listed.versions);
        Ok(versions.map(|version| version.group_version).collect())
    }

    /// Fires when a group version that was asked for gains, loses or changes a resource.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub async fn refresh(&self) {
        let versions = self.versions.lock().clone();
        let refreshes = versions.iter().map(async |(api_version, listing)| {
            // Unlocked meanwhile: a slow API must not hold up those who know its resources already.
            let fetched = self.fetch(api_version).await;
            self.store(&mut *listing.lock().await, fetched);
        });
        join_all(refreshes).await;
    }

    async fn find(&self, api_version: &str, is_it: impl Fn(&Resource) -> bool) -> Result<Option<Arc<Resource>>> {
        let listing = self.versions.lock().entry(api_version.to_owned()).or_default().clone();
        let mut listing = listing.lock().await;
        let search = |listing: &Listing| listing.resources.iter().find(|resource| is_it(resource)).cloned();
        if search(&listing).is_none() && listing.asked.is_none_or(|asked| asked.elapsed() > MISS_LIFETIME) {
            let fetched = self.fetch(api_version).await;
            self.store(&mut listing, fetched);
        }
        match (search(&listing), &listing.failure) {
            (None, Some(failure)) => anyhow::bail!("cannot discover {api_version}: {failure}"),
            (found, _) => Ok(found),
        }
    }

    /// A failure keeps what was known.
    fn store(&self, listing: &mut Listing, fetched: Result<Vec<Arc<Resource>>>) {
        listing.failure = fetched.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(resources) = fetched.ok().filter(|resources| *resources != listing.resources) {
            let earlier = std::mem::replace(&mut listing.resources, resources);
            listing.retired.extend(earlier);
            listing.retired.retain(|old| listing.resources.iter().all(|served| served.plural != old.plural));
            if listing.asked.is_some() {
                self.changes.send_replace(());
            }
        }
        listing.asked = Some(Instant::now());
    }

    async fn fetch(&self, api_version: &str) -> Result<Vec<Arc<Resource>>> {
        let entries = entries(&self.api, api_version).await?;
        Ok(entries.into_iter().map(|entry| entry.resource).collect())
    }
}

/// A resource, with what only commands need to know of it.
pub struct Entry {
    pub resource: Arc<Resource>,
    pub short_names: Vec<String>,
    pub verbs: Vec<String>,
}

pub(super) async fn entries(api: &Api, api_version: &str) -> Result<Vec<Entry>> {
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
    let entries = items.iter().filter(|item| !item.name.contains('/')).map(|item| {
        let has_status = items.iter().any(|other| other.name.strip_suffix("/status") == Some(&item.name));
        let resource = Resource { has_status, ..Resource::new(api_version, &item.kind, &item.name, item.namespaced) };
        let [short_names, verbs] = [&item.short_names, &item.verbs].map(|list| list.clone().unwrap_or_default());
        Entry { resource: Arc::new(resource), short_names, verbs }
    });
    Ok(entries.collect())
}

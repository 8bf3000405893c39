//! One watch per resource and scope, shared by all who subscribe and ended with the last.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};
use url::form_urlencoded::Serializer;

use super::api::get_request;
use super::{Api, ApiError, Store, Subscriber};
use crate::object::{Key, Object, Resource};
use crate::pace::backoff;

/// A page is in memory whole, with the bodies that nobody wants.
const PAGE_SIZE: &str = "250";
const WATCH_SECONDS: std::ops::Range<u64> = 240..300;
/// The server sends a bookmark each minute, but need not.
const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS.end + 10);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Everything,
    One(Key),
}

type Target = (Arc<Resource>, Scope);

pub struct Watches {
    api: Arc<Api>,
    running: Mutex<HashMap<Target, Weak<Watch>>>,
}

struct Watch {
    store: Arc<Store>,
    _task: AbortOnDropHandle<()>,
}

pub struct Subscription {
    watch: Arc<Watch>,
    subscriber: Arc<dyn Subscriber>,
}

impl Watches {
    pub fn new(api: Arc<Api>) -> Self {
        Self { api, running: Mutex::default() }
    }

    pub fn subscribe(&self, resource: &Arc<Resource>, scope: Scope, subscriber: Arc<dyn Subscriber>) -> Subscription {
        let mut running = self.running.lock();
        running.retain(|_, watch| watch.strong_count() > 0);
        let entry = running.entry((resource.clone(), scope.clone())).or_default();
        let shared = entry.upgrade();
        let store = shared.as_ref().map_or_else(|| Arc::new(Store::new(resource.clone())), |watch| watch.store.clone());
        store.subscribe(subscriber.clone());
        let watch = shared.unwrap_or_else(|| {
            let task = tokio::spawn(Feed { api: self.api.clone(), store: store.clone(), scope }.run());
            Arc::new(Watch { store, _task: AbortOnDropHandle::new(task) })
        });
        *entry = Arc::downgrade(&watch);
        Subscription { watch, subscriber }
    }
}

impl Subscription {
    /// Waits until the store is full, and has the bodies that this subscriber wants.
    pub async fn filled(&self) -> anyhow::Result<()> {
        self.fill_for(&*self.subscriber).await
    }
}

impl Deref for Subscription {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.watch.store
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.unsubscribe(&self.subscriber);
    }
}

/// Lists, then watches, for ever.
struct Feed {
    api: Arc<Api>,
    store: Arc<Store>,
    scope: Scope,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
pub struct WatchEvent<'a> {
    pub r#type: &'a str,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

impl Feed {
    async fn run(self) {
        // Where to resume the watch, or `None` if a list is due.
        let mut resume: Option<String> = None;
        let mut failures = 0;
        loop {
            let (started, was_listing) = (Instant::now(), resume.is_none());
            let result = match &mut resume {
                None => self.list().await.map(|version| resume = Some(version)),
                Some(version) => tokio::select! {
                    result = self.watch(version) => result,
                    () = self.store.relist.notified() => {
                        resume = None;
                        continue;
                    }
                },
            };
            if let Err(error) = &result {
                let resource = &self.store.resource.hook_key;
                let is_expired = error.code == 410 || error.message.contains("Too large resource version");
                let is_denied = matches!(error.code, 401 | 403 | 404 | 405);
                if is_expired {
                    debug!(resource, "the watch expired: {error}");
                } else {
                    warn!(resource, "the watch failed: {error}");
                }
                // While a list is due, the cache has a gap of unknown length.
                if is_denied || (was_listing && !is_expired) {
                    self.store.fail(&error.to_string());
                }
                resume.take_if(|_| is_expired || is_denied);
            }
            if was_listing && result.is_ok() {
                continue;
            }
            if started.elapsed() > Duration::from_secs(1) && !was_listing {
                failures = 0;
            }
            sleep(
                backoff(Duration::from_millis(50), failures, Duration::from_secs(5))
                    .mul_f64(0.5 + fastrand::f64() / 2.0),
            )
            .await;
            failures += 1;
        }
    }

    fn path(&self, parameters: &[(&str, &str)]) -> String {
        let mut query = Serializer::new(String::new());
        query.extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty()));
        let namespace = match &self.scope {
            Scope::Everything => "",
            Scope::One(key) => {
                let name = key.name().replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
                query.append_pair("fieldSelector", &format!("metadata.name={name}"));
                key.namespace()
            }
        };
        format!("{}?{}", self.store.resource.collection_path(namespace), query.finish())
    }

    async fn list(&self) -> Result<String, ApiError> {
        // This list serves whoever has asked for one so far.
        futures::FutureExt::now_or_never(self.store.relist.notified());
        self.store.begin_list();
        let mut listed = HashSet::new();
        let mut next = String::new();
        loop {
            let body = self.api.fetch(&self.path(&[("limit", PAGE_SIZE), ("continue", &next)])).await?;
            let Page { metadata, items } = serde_json::from_slice(&body).map_err(ApiError::no_reply)?;
            let version = metadata.resource_version.parse().unwrap_or(0);
            self.store.forget_if_rewound(version);
            for object in items.into_iter().flatten().filter_map(|item| self.decode(item)) {
                listed.insert(object.key().clone());
                self.store.put(object.with_kind(&self.store.resource));
            }
            next = metadata.r#continue;
            if next.is_empty() {
                self.store.end_list(version, &listed);
                return Ok(metadata.resource_version);
            }
        }
    }

    /// Follows the watch until the server ends it, and keeps `version` up to date.
    async fn watch(&self, version: &mut String) -> Result<(), ApiError> {
        let seconds = fastrand::u64(WATCH_SECONDS).to_string();
        let path = self.path(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ]);
        let mut body = self.api.open(get_request(&path)?).await?.into_body();
        let mut unfinished = Vec::new();
        while let Some(frame) = timeout(SILENCE_LIMIT, body.frame()).await.map_err(ApiError::no_reply)? {
            let Ok(data) = frame.map_err(ApiError::no_reply)?.into_data() else { continue };
            let mut rest = &data[..];
            while let Some(end) = memchr::memchr(b'\n', rest) {
                if unfinished.is_empty() {
                    self.handle(&rest[..end], version)?;
                } else {
                    unfinished.extend_from_slice(&rest[..end]);
                    self.handle(&std::mem::take(&mut unfinished), version)?;
                }
                rest = &rest[end + 1..];
            }
            unfinished.extend_from_slice(rest);
        }
        self.store.shed_unwanted_bodies();
        Ok(())
    }

    fn handle(&self, line: &[u8], version: &mut String) -> Result<(), ApiError> {
        let Ok(WatchEvent { r#type, object: raw }) = serde_json::from_slice(line) else {
            warn!(resource = self.store.resource.hook_key, "skipped a watch event that is not JSON");
            return Ok(());
        };
        if r#type == "ERROR" {
            return Err(serde_json::from_str(raw.get()).unwrap_or_else(ApiError::no_reply));
        }
        let Some(object) = self.decode(raw) else { return Ok(()) };
        let number = object.version();
        *version = match number {
            0 => serde_json::from_str::<Page>(raw.get()).map_err(ApiError::no_reply)?.metadata.resource_version,
            number => number.to_string(),
        };
        match r#type {
            "ADDED" | "MODIFIED" => self.store.put(object),
            "DELETED" => self.store.delete(&object),
            _ => {}
        }
        self.store.advance(number);
        Ok(())
    }

    fn decode(&self, raw: &RawValue) -> Option<Object> {
        let resource = &self.store.resource.hook_key;
        Object::parse(raw).inspect_err(|error| warn!(resource, "skipped an object with bad metadata: {error}")).ok()
    }
}

//! Keeps one store abreast of the server.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::store::Store;
use crate::cluster::client::api::get_request;
use crate::cluster::client::list::{Page, Scope, decode};
use crate::cluster::client::{Api, ApiError};
use crate::pace::backoff;

const WATCH_SECONDS: std::ops::Range<u64> = 240..300;
/// The server sends a bookmark each minute, but need not.
const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS.end + 10);

/// Lists, then watches, for ever.
pub struct Reflector {
    pub api: Arc<Api>,
    pub store: Arc<Store>,
    pub scope: Scope,
}

#[derive(Deserialize)]
pub struct WatchEvent<'a> {
    pub r#type: &'a str,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

impl Reflector {
    pub async fn run(self) {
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
                let is_expired = error.needs_relist();
                let is_denied = matches!(error.code, 401 | 403 | 404 | 405);
                if is_expired {
                    debug!(resource, "the watch expired: {error}");
                } else {
                    warn!(resource, "the watch failed: {error}");
                }
                // While a list is due, the cache has a gap of unknown length.
                if is_denied || (was_listing && !is_expired) {
                    self.store.fail(error.clone());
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

    async fn list(&self) -> Result<String, ApiError> {
        // This list serves whoever has asked for one so far.
        futures::FutureExt::now_or_never(self.store.relist.notified());
        self.store.begin_list();
        let mut listed = HashSet::new();
        let pages = self.api.list(&self.store.resource, &self.scope, |version, objects| {
            self.store.forget_if_rewound(version);
            for object in objects {
                listed.insert(object.key().clone());
                self.store.put(object);
            }
        });
        let version = pages.await?;
        self.store.end_list(version.parse().unwrap_or(0), &listed);
        Ok(version)
    }

    /// Follows the watch until the server ends it, and keeps `version` up to date.
    async fn watch(&self, version: &mut String) -> Result<(), ApiError> {
        let seconds = fastrand::u64(WATCH_SECONDS).to_string();
        let path = self.scope.path(
            &self.store.resource,
            &[
                ("watch", "true"),
                ("allowWatchBookmarks", "true"),
                ("resourceVersion", version),
                ("timeoutSeconds", &seconds),
            ],
        );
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
        let Some(object) = decode(&self.store.resource, raw) else { return Ok(()) };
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
}

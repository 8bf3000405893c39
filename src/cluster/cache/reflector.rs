//! Keeps one store in step with the API server: a list, then a watch, and a new list when the watch cannot resume.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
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

/// After how long the server ends a watch. It is random, so that watches do not all reconnect at once.
const WATCH_SECONDS: std::ops::Range<u64> = 240..300;
/// After how long a silent watch counts as broken. The server usually sends a bookmark each minute, but need not.
const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS.end + 10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A paged list expires if etcd compacts meanwhile, which is no failure. After so many in a row, the store fails,
/// so that its waiters learn why no list completes.
const MOST_EXPIRED_LISTS: u32 = 5;

/// The task that feeds one store.
pub struct Reflector {
    pub api: Arc<Api>,
    pub store: Arc<Store>,
    pub scope: Scope,
}

/// One line of a watch's response.
#[derive(Deserialize)]
pub struct WatchEvent<'a> {
    pub r#type: &'a str,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

impl Reflector {
    /// Lists and watches until the task is aborted.
    pub async fn run(self) {
        // A subscriber's panic unwinds through here. Without a reflector, the store would go stale unnoticed, and
        // nothing would wake its waiters.
        while AssertUnwindSafe(self.list_and_watch()).catch_unwind().await.is_err() {
            self.store.fail(ApiError::plain("the watch panicked".into()));
            sleep(LONGEST_BACKOFF).await;
        }
    }

    /// Alternates between a list and a watch, and never returns.
    async fn list_and_watch(&self) {
        let mut retries = 0;
        loop {
            let mut version = self.list_until_complete(&mut retries).await;
            tokio::select! {
                () = self.watch_until_relist(&mut version, &mut retries) => {}
                () = self.store.relist_requested() => {}
            }
        }
    }

    /// Lists until a list completes, and returns its resourceVersion.
    async fn list_until_complete(&self, retries: &mut u32) -> String {
        let mut expired_lists = 0;
        loop {
            let error = match self.list().await {
                Ok(version) => return version,
                Err(error) => error,
            };
            self.log(&error);
            if error.needs_relist() {
                expired_lists += 1;
            }
            // While a list is due, the store has a gap of unknown length.
            if !error.needs_relist() || expired_lists >= MOST_EXPIRED_LISTS {
                self.store.fail(error);
            }
            back_off(retries).await;
        }
    }

    /// Watches from `version`, reconnecting as often as needed, and returns when only a new list can help.
    async fn watch_until_relist(&self, version: &mut String, retries: &mut u32) {
        let mut can_resume = true;
        while can_resume {
            let started = Instant::now();
            if let Err(error) = self.watch(version).await {
                self.log(&error);
                let is_denied = matches!(error.code, 401 | 403 | 404 | 405);
                can_resume = !is_denied && !error.needs_relist();
                if is_denied {
                    self.store.fail(error);
                }
            }
            if started.elapsed() > Duration::from_secs(1) {
                *retries = 0;
            }
            back_off(retries).await;
        }
    }

    fn log(&self, error: &ApiError) {
        let resource = &self.store.resource.hook_key;
        if error.needs_relist() {
            debug!(resource, "the watch expired: {error}");
        } else {
            warn!(resource, "the watch failed: {error}");
        }
    }

    /// Replaces the store's content with one paged list, and returns the list's resourceVersion.
    async fn list(&self) -> Result<String, ApiError> {
        self.store.begin_list();
        let mut listed = HashSet::new();
        let pages = self.api.list(&self.store.resource, &self.scope, |version, objects| {
            self.store.clear_if_rewound(version);
            for object in objects {
                listed.insert(object.key().clone());
                self.store.add(object);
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
        let mut partial_line = Vec::new();
        while let Some(frame) = timeout(SILENCE_LIMIT, body.frame()).await.map_err(ApiError::no_reply)? {
            let Ok(data) = frame.map_err(ApiError::no_reply)?.into_data() else { continue };
            let mut rest = &data[..];
            while let Some(end) = memchr::memchr(b'\n', rest) {
                if partial_line.is_empty() {
                    self.handle_event(&rest[..end], version)?;
                } else {
                    partial_line.extend_from_slice(&rest[..end]);
                    self.handle_event(&std::mem::take(&mut partial_line), version)?;
                }
                rest = &rest[end + 1..];
            }
            partial_line.extend_from_slice(rest);
        }
        self.store.drop_unwanted_bodies();
        Ok(())
    }

    /// Applies one watch event to the store, and moves `version` to the event's resourceVersion.
    fn handle_event(&self, line: &[u8], version: &mut String) -> Result<(), ApiError> {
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
            "ADDED" | "MODIFIED" => self.store.add(object),
            "DELETED" => self.store.delete(&object),
            _ => {}
        }
        self.store.set_last_sync_version(number);
        Ok(())
    }
}

/// Sleeps for longer with each retry, with jitter.
async fn back_off(retries: &mut u32) {
    let delay = backoff(Duration::from_millis(50), *retries, LONGEST_BACKOFF);
    sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    *retries += 1;
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::pin::pin;

    use futures::poll;
    use serde_json::json;
    use tokio::sync::{mpsc, oneshot};
    use tokio_util::task::AbortOnDropHandle;

    use super::*;
    use crate::cluster::cache::store::Subscriber;
    use crate::object::{Object, Resource};

    const AN_HOUR: Duration = Duration::from_secs(3600);

    /// A reflector that has synced. The test answers each of its lists, and its watches stay silent.
    struct Fixture {
        store: Arc<Store>,
        lists: mpsc::UnboundedReceiver<PendingList>,
        _reflector: AbortOnDropHandle<()>,
    }

    struct PendingList(oneshot::Sender<(u16, String)>);

    impl PendingList {
        fn complete(self, version: u64) {
            let metadata = json!({"name": "a", "resourceVersion": version.to_string()});
            let list = json!({"metadata": {"resourceVersion": version.to_string()}, "items": [{"metadata": metadata}]});
            self.0.send((200, list.to_string())).unwrap();
        }

        fn expire(self) {
            self.0.send((410, String::new())).unwrap();
        }
    }

    impl Fixture {
        async fn new() -> Self {
            let (sender, lists) = mpsc::unbounded_channel();
            let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
                let sender = sender.clone();
                async move {
                    if request.uri().to_string().contains("watch=true") {
                        std::future::pending::<()>().await;
                    }
                    let (respond, response) = oneshot::channel();
                    sender.send(PendingList(respond)).ok().unwrap();
                    let (code, body) = response.await.unwrap();
                    let body = kube::client::Body::from(body.into_bytes());
                    Ok::<_, Infallible>(http::Response::builder().status(code).body(body).unwrap())
                }
            });
            let api = Arc::new(Api::over(kube::Client::new(service, "default")));
            let store = Arc::new(Store::new(Arc::new(Resource::new("v1", "Node", "nodes", false))));
            let reflector = Reflector { api, store: store.clone(), scope: Scope::default() };
            let mut fixture = Self { store, lists, _reflector: AbortOnDropHandle::new(tokio::spawn(reflector.run())) };
            fixture.next_list().await.complete(10);
            fixture.until_readable().await;
            fixture
        }

        async fn next_list(&mut self) -> PendingList {
            timeout(AN_HOUR, self.lists.recv()).await.expect("no list was started").unwrap()
        }

        async fn until_readable(&self) {
            let started = Instant::now();
            while let Err(error) = self.store.check() {
                assert!(started.elapsed() < Duration::from_secs(1), "{error}");
                sleep(Duration::from_millis(1)).await;
            }
        }

        /// Makes the reflector start a list that nobody waits for.
        async fn start_list(&mut self) -> PendingList {
            assert!(self.store.refill().now_or_never().is_none());
            self.next_list().await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_refill_goes_on_after_the_list_that_replaces_an_expired_one() {
        let mut fixture = Fixture::new().await;
        let store = fixture.store.clone();
        let list = fixture.start_list().await;
        let mut refill = pin!(store.refill());
        assert!(poll!(&mut refill).is_pending());
        list.expire();
        fixture.next_list().await.complete(11);
        timeout(AN_HOUR, refill).await.expect("the waiter was forgotten").unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_refill_is_not_served_by_a_list_that_began_before_it() {
        let mut fixture = Fixture::new().await;
        let store = fixture.store.clone();
        let list = fixture.start_list().await;
        let mut refill = pin!(store.refill());
        assert!(poll!(&mut refill).is_pending());
        list.complete(11);
        let list = fixture.next_list().await;
        assert!(poll!(&mut refill).is_pending());
        list.complete(12);
        timeout(AN_HOUR, refill).await.expect("the waiter was forgotten").unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_refill_goes_on_if_a_failure_is_over_before_the_waiter_runs() {
        let mut fixture = Fixture::new().await;
        let store = fixture.store.clone();
        let list = fixture.start_list().await;
        let mut refill = pin!(store.refill());
        assert!(poll!(&mut refill).is_pending());
        list.0.send((500, String::new())).unwrap();
        fixture.next_list().await.complete(11);
        fixture.until_readable().await;
        timeout(AN_HOUR, refill).await.expect("the waiter was forgotten").unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_refill_fails_if_every_list_expires() {
        let mut fixture = Fixture::new().await;
        let store = fixture.store.clone();
        tokio::spawn(async move {
            loop {
                fixture.next_list().await.expire();
            }
        });
        let error = timeout(AN_HOUR, store.refill()).await.expect("the waiter was forgotten").unwrap_err();
        assert!(error.to_string().contains("410"), "{error}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_subscriber_that_panics_fails_the_store_until_the_next_list() {
        struct PanicsAtVersion(u64);
        impl Subscriber for PanicsAtVersion {
            fn wants(&self, object: &Object) -> bool {
                assert_ne!(object.version(), self.0);
                true
            }

            fn changed(&self, _: Option<&Object>, _: Option<&Object>) {}
        }
        let mut fixture = Fixture::new().await;
        let store = fixture.store.clone();
        store.subscribe(Arc::new(PanicsAtVersion(11)));
        let mut refill = pin!(store.refill());
        assert!(poll!(&mut refill).is_pending());
        fixture.next_list().await.complete(11);
        let error = timeout(AN_HOUR, refill).await.expect("the waiter was forgotten").unwrap_err();
        assert!(error.to_string().contains("panicked"), "{error}");

        fixture.next_list().await.complete(12);
        fixture.until_readable().await;
    }
}

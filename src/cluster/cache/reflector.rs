//! Keeps one store in step with the API server: a list, then watches, and a new list when no watch can resume.
//!
//! A resource that can be listed and not watched, as metrics-server's, is polled.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, warn};

use super::restores::Restores;
use super::store::Store;
use super::watch::{self, End};
use crate::cluster::client::list::Scope;
use crate::cluster::client::{Api, ApiError};
use crate::object::{Key, Object};
use crate::pace::backoff;

const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// A paged list expires if etcd compacts meanwhile, which is no failure. After so many in a row, the store fails,
/// so that its waiters learn why no list completes.
const MOST_EXPIRED_LISTS: u32 = 5;

/// The task that feeds one store.
pub struct Reflector {
    pub api: Arc<Api>,
    pub store: Arc<Store>,
    pub scope: Scope,
    pub restores: Arc<Restores>,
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
                biased;
                () = self.refill_until_relist() => {}
                () = self.watch_until_relist(&mut version, &mut retries) => {}
            }
        }
    }

    /// Makes each requested list beside the watch, so that changes keep arriving meanwhile. Returns when such a list
    /// fails or cannot begin. The watch must then end, and start again from a new list.
    async fn refill_until_relist(&self) {
        loop {
            self.store.relist_requested().await;
            if !self.store.begin_refill() || self.refill().await.is_err() {
                return;
            }
        }
    }

    async fn refill(&self) -> Result<(), ApiError> {
        let (version, listed) = self.read_list(|object| drop(self.store.learn(object))).await?;
        let version =
            version.parse().map_err(|_| ApiError::expired("the list cannot be put in order with the watch"))?;
        self.store.end_refill(version, &listed);
        Ok(())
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
        let listed_at = Instant::now();
        let mut may_be_restored = false;
        let mut can_resume = true;
        while can_resume {
            let started = Instant::now();
            let end = async {
                if may_be_restored {
                    self.check_history().await?;
                }
                watch::follow(&self.api, &self.store, &self.scope, version).await
            };
            let end = end.await;
            may_be_restored = !matches!(end, Ok(End::OnTime));
            if let Err(error) = end {
                if matches!(error.code, 403 | 405) {
                    self.start_polling(error);
                    return sleep_until(listed_at + POLL_INTERVAL).await;
                }
                self.log(&error);
                can_resume = !matches!(error.code, 401 | 404) && !error.needs_relist();
                if can_resume {
                    self.store.interrupt(error);
                } else if !error.needs_relist() {
                    self.store.fail(error);
                }
            }
            if started.elapsed() > Duration::from_secs(1) {
                *retries = 0;
            }
            back_off(retries).await;
        }
    }

    fn start_polling(&self, refusal: ApiError) {
        if !self.store.is_polled() {
            let resource = &self.store.resource.hook_key;
            warn!(resource, "it is listed every {POLL_INTERVAL:?}, since it cannot be watched: {refusal}");
        }
        self.store.set_polled(refusal);
    }

    /// Fails if etcd has been restored. The server would accept a watch from a version that it has yet to reach, and
    /// say nothing until it gets there.
    async fn check_history(&self) -> Result<(), ApiError> {
        let known = self.store.newest_version();
        let current = self.api.current_version(&self.store.resource, &self.scope).await?;
        if !is_behind(current, known) {
            return Ok(());
        }
        self.restores.notice(&self.store);
        Err(ApiError::expired("the API server went back to an earlier state"))
    }

    fn log(&self, error: &ApiError) {
        let resource = &self.store.resource.hook_key;
        if error.needs_relist() {
            debug!(resource, "the watch expired: {error}");
        } else {
            warn!(resource, host = self.api.host(), "the watch failed: {error}");
        }
    }

    /// Replaces the store's content with one paged list, and returns the list's resourceVersion.
    async fn list(&self) -> Result<String, ApiError> {
        self.store.begin_list();
        let (version, listed) = self.read_list(|object| self.store.add(object)).await?;
        self.store.end_list(version.parse().unwrap_or(0), &listed);
        Ok(version)
    }

    /// Hands each object of one paged list to `keep`, and returns the list's resourceVersion and keys. If the list shows
    /// that etcd has been restored, the store is unreadable afterwards.
    async fn read_list(&self, keep: impl Fn(Object)) -> Result<(String, HashSet<Key>), ApiError> {
        let known = self.store.newest_version();
        let mut listed = HashSet::new();
        let mut is_restored = false;
        let pages = self.api.list_checked(&self.store.resource, &self.scope, |version, objects| {
            is_restored |= is_behind(version, known);
            for object in objects {
                is_restored |= self.store.is_contradicted_by(&object, version);
                listed.insert(object.key().clone());
                keep(object);
            }
            self.store.check_capacity()
        });
        let version = pages.await?;
        if is_restored && self.store.is_polled() {
            // Such APIs are not backed by etcd, so their versions say nothing about other resources.
            self.store.invalidate();
        } else if is_restored {
            self.restores.notice(&self.store);
        }
        Ok((version, listed))
    }
}

/// Whether the server's `current` version is older than one that it had sent before it was asked. 0 is unknown.
fn is_behind(current: u64, known: u64) -> bool {
    current != 0 && current < known
}

/// Sleeps for longer with each retry, with jitter.
async fn back_off(retries: &mut u32) {
    let delay = backoff(Duration::from_millis(50), *retries, LONGEST_BACKOFF);
    sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    *retries += 1;
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use bytes::Bytes;
    use futures::future::BoxFuture;
    use futures::poll;
    use http::{Request, Response};
    use serde_json::json;
    use tokio::sync::{mpsc, oneshot};
    use tokio::time::timeout;
    use tokio_util::task::AbortOnDropHandle;

    use super::*;
    use crate::cluster::cache::store::Subscriber;
    use crate::cluster::{Body, Traffic, Transport, whole_body};
    use crate::object::Resource;

    const AN_HOUR: Duration = Duration::from_secs(3600);

    /// A reflector that has synced. The test answers each of its lists, and its watches stay silent.
    struct Fixture {
        store: Arc<Store>,
        lists: mpsc::UnboundedReceiver<PendingList>,
        _reflector: AbortOnDropHandle<()>,
    }

    struct PendingList(oneshot::Sender<(u16, String)>);

    /// Hands each list to the test.
    struct Server(mpsc::UnboundedSender<PendingList>);

    impl Transport for Server {
        fn send(&self, _: Request<Bytes>, traffic: Traffic) -> BoxFuture<'_, anyhow::Result<Response<Body>>> {
            Box::pin(async move {
                if traffic == Traffic::Watch {
                    return std::future::pending().await;
                }
                let (respond, response) = oneshot::channel();
                self.0.send(PendingList(respond)).ok().unwrap();
                let (code, body) = response.await?;
                Ok(Response::builder().status(code).body(whole_body(body))?)
            })
        }

        fn fork(self: Arc<Self>) -> Arc<dyn Transport> {
            self
        }
    }

    impl PendingList {
        fn complete(self, version: u64) {
            self.complete_with_object_at(version, version);
        }

        fn complete_with_object_at(self, version: u64, object_version: u64) {
            let metadata = json!({"name": "a", "resourceVersion": object_version.to_string()});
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
            let api = Arc::new(Api::over(Arc::new(Server(sender))));
            let store = Arc::new(Store::new(Arc::new(Resource::new("v1", "Node", "nodes", false))));
            let reflector = Reflector { api, store: store.clone(), scope: Scope::default(), restores: Arc::default() };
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
    async fn a_refill_and_the_watch_beside_it_bring_back_no_deleted_object() {
        let at = |name: &str, version: u64| {
            Object::from_tree(&json!({"metadata": {"name": name, "resourceVersion": version.to_string()}})).unwrap()
        };
        let mut fixture = Fixture::new().await;
        let store = fixture.store.clone();
        let has = |name: &str| store.get(&Key::new("", name)).unwrap().is_some();

        // The watch is ahead of the list, which still has `a`.
        let list = fixture.start_list().await;
        store.delete(&at("a", 21));
        store.set_last_sync_version(21);
        list.complete_with_object_at(20, 10);
        let list = fixture.start_list().await;
        assert!(!has("a"));
        list.complete(30);
        let _next_list = fixture.start_list().await;

        // The watch is behind the list, which no longer has `b`.
        store.add(at("b", 25));
        store.set_last_sync_version(25);
        store.learn(at("b", 26));
        store.add(at("c", 31));
        assert_eq!((has("b"), has("c")), (false, true));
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
    async fn a_list_from_another_history_replaces_what_is_cached() {
        // The restored server is still behind us, or has passed our version with other writes.
        for version in [8, 12] {
            let mut fixture = Fixture::new().await;
            fixture.start_list().await.complete_with_object_at(version, 7);
            let second = fixture.next_list().await;
            assert!(fixture.store.check().is_err());
            second.complete_with_object_at(version, 7);
            fixture.until_readable().await;
            assert_eq!(fixture.store.get(&Key::new("", "a")).unwrap().unwrap().version(), 7);
        }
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

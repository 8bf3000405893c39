//! The share of its controller's capacity that a sync holds.
//!
//! A sync gives it back while it waits for another cluster, so that a slow cluster delays no other parent.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// The bound on one controller's hook calls.
pub struct Workers {
    pub permits: Arc<Semaphore>,
    /// Told when a running sync needs a worker again. The dispatcher holds one while it waits for the next parent, and
    /// with `--workers=1` that is the only one.
    pub is_wanted: Notify,
}

pub struct SyncPermits {
    workers: Arc<Workers>,
    /// Held until the hooks have answered.
    worker: Mutex<Option<OwnedSemaphorePermit>>,
    /// One of the places for running syncs.
    place: Mutex<Option<OwnedSemaphorePermit>>,
    is_awaited: Box<dyn Fn() -> bool + Send + Sync>,
    news: Arc<Notify>,
}

impl Workers {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self { permits: Arc::new(Semaphore::new(count)), is_wanted: Notify::new() })
    }
}

impl SyncPermits {
    /// `is_awaited` tells whether a real change, or a stop, waits for the end of this sync. `news` is told when a
    /// change may have made it true.
    pub fn new(
        workers: &Arc<Workers>,
        worker: OwnedSemaphorePermit,
        place: OwnedSemaphorePermit,
        is_awaited: impl Fn() -> bool + Send + Sync + 'static,
        news: Arc<Notify>,
    ) -> Self {
        let (worker, place) = (Mutex::new(Some(worker)), Mutex::new(Some(place)));
        Self { workers: workers.clone(), worker, place, is_awaited: Box::new(is_awaited), news }
    }

    /// For a command, whose syncs nothing waits for. The sync takes a worker when it first calls a hook.
    pub fn unhurried(workers: &Arc<Workers>) -> Self {
        Self {
            workers: workers.clone(),
            worker: Mutex::default(),
            place: Mutex::default(),
            is_awaited: Box::new(|| false),
            news: Arc::default(),
        }
    }

    pub fn is_awaited(&self) -> bool {
        (self.is_awaited)()
    }

    /// Completes once a real change waits for the end of this sync.
    pub async fn until_awaited(&self) {
        loop {
            let news = self.news.notified();
            if self.is_awaited() {
                return;
            }
            news.await;
        }
    }

    /// Waits for a worker, unless the sync has one.
    pub(super) async fn hold_worker(&self) {
        if self.worker.lock().is_some() {
            return;
        }
        // The first future joins the line, so the worker that the second one asks for cannot go to anyone behind it.
        let (worker, ()) = tokio::join!(biased; self.workers.permits.clone().acquire_owned(), async { self.workers.is_wanted.notify_one() });
        *self.worker.lock() = worker.ok();
    }

    pub(super) fn release_worker(&self) {
        *self.worker.lock() = None;
    }

    pub(super) fn release_all(&self) {
        self.release_worker();
        *self.place.lock() = None;
    }
}

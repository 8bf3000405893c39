//! The parents that are due a sync, in two lanes. Triggers coalesce, and no parent is handed out twice at once.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::metrics::{Backlog, METRICS};
use crate::pace::{Bucket, backoff};
use crate::sync::parent_id::ParentId;

/// One item in so many comes from the slow lane, so that it never starves.
const SLOW_LANE_SHARE: u32 = 8;
const FIRST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_FORBIDDEN_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(1000);
/// The limit on retries for all parents together, as in client-go's default rate limiter.
const RETRIES_PER_SECOND: f64 = 10.0;
const RETRY_BURST: u32 = 100;

/// Why a parent is due. A change takes the fast lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Change,
    Timer,
}

/// A parent that is handed to a worker.
pub struct WorkItem {
    pub id: ParentId,
    /// A timer is among the causes.
    pub is_timed: bool,
    /// How many syncs of this parent in a row have not succeeded.
    pub failures: u32,
}

/// When a parent is synced again, if no trigger comes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requeue {
    Never,
    /// Never, and the hook's timer is dropped too: the parent is gone, or no longer of interest.
    Forget,
    /// The sync failed. It is retried with backoff, within the controller's limit on retries.
    AfterFailure,
    /// The sync lacked a permission. The backoff stays short, since no event tells of a grant.
    AfterForbidden,
    /// The sync lost a race. It is repeated with backoff, without using up the limit on retries.
    AfterConflict,
    After(Duration),
    /// When `wake_stalled` is called.
    WhenCacheSynced,
}

pub struct Queue {
    state: Mutex<State>,
    wake: Notify,
    adds: Counter,
    retries: Counter,
    waiting_time: Histogram,
    working_time: Histogram,
}

struct State {
    entries: HashMap<ParentId, Entry>,
    /// By `Cause`. A promoted parent leaves a stale copy in the slow lane.
    lanes: [VecDeque<ParentId>; 2],
    timers: BTreeSet<(Instant, Cause, ParentId)>,
    /// How many items have been handed out.
    taken: u32,
    retry_limit: Bucket,
}

#[derive(Default, PartialEq)]
struct Entry {
    due: Option<(Cause, Instant)>,
    is_timed: bool,
    running_since: Option<Instant>,
    failures: u32,
    is_stalled: bool,
    /// By `Cause`: our own retry, and the hook's timer.
    timers: [Option<Instant>; 2],
}

impl Queue {
    pub fn new(name: &str) -> Arc<Self> {
        let labels = vec![("name", name.to_owned()), ("controller", name.to_owned())];
        let state = State {
            entries: HashMap::new(),
            lanes: Default::default(),
            timers: BTreeSet::new(),
            taken: 0,
            retry_limit: Bucket::new(RETRIES_PER_SECOND, RETRY_BURST),
        };
        let queue = Arc::new(Self {
            state: Mutex::new(state),
            wake: Notify::new(),
            adds: METRICS.queue_adds.get_or_create_owned(&labels),
            retries: METRICS.queue_retries.get_or_create_owned(&labels),
            waiting_time: METRICS.queue_wait.get_or_create_owned(&labels),
            working_time: METRICS.queue_work.get_or_create_owned(&labels),
        });
        METRICS.watch_queue(labels, Arc::<Self>::downgrade(&queue));
        queue
    }

    pub fn add(&self, id: ParentId, cause: Cause) {
        self.enqueue(&mut self.state.lock(), id, cause);
    }

    /// Of two timers for one parent, the earlier wins.
    pub fn add_after(&self, id: &ParentId, delay: Duration) {
        self.state.lock().arm(id, Cause::Timer, delay);
        self.wake.notify_one();
    }

    /// Retries at once the syncs that failed or wait for a cache, since a cache, a CRD or a credential has come.
    pub fn wake_stalled(&self) {
        let mut state = self.state.lock();
        let stalled: Vec<_> = state.entries.iter().filter(|(_, it)| it.is_stalled).map(|(id, _)| id.clone()).collect();
        for id in stalled {
            self.enqueue(&mut state, id, Cause::Change);
        }
    }

    /// Waits for the next parent that is due. There must be a single caller, which calls `finish` for each item.
    pub async fn next(&self) -> WorkItem {
        loop {
            let deadline = {
                let mut state = self.state.lock();
                let now = Instant::now();
                while let Some((_, cause, id)) = state.timers.first().filter(|timer| timer.0 <= now).cloned() {
                    state.disarm(&id, cause);
                    self.enqueue(&mut state, id, cause);
                }
                if let Some((item, since)) = state.take(now) {
                    self.waiting_time.observe((now - since).as_secs_f64());
                    return item;
                }
                state.timers.first().map(|timer| timer.0)
            };
            match deadline {
                Some(deadline) => _ = timeout_at(deadline, self.wake.notified()).await,
                None => self.wake.notified().await,
            }
        }
    }

    pub fn finish(&self, id: &ParentId, requeue: Requeue) {
        let state = &mut *self.state.lock();
        let Some(entry) = state.entries.get_mut(id) else { return };
        if let Some(since) = entry.running_since.take() {
            self.working_time.observe(since.elapsed().as_secs_f64());
        }
        let pause = backoff(FIRST_RETRY, entry.failures, LONGEST_RETRY);
        let (failures, delay) = match requeue {
            Requeue::Never | Requeue::Forget => (0, None),
            Requeue::AfterFailure => (entry.failures + 1, Some(pause.max(state.retry_limit.reserve()))),
            Requeue::AfterForbidden => {
                (entry.failures + 1, Some(pause.min(LONGEST_FORBIDDEN_RETRY).max(state.retry_limit.reserve())))
            }
            Requeue::AfterConflict => (entry.failures + 1, Some(pause)),
            Requeue::After(delay) => (entry.failures, Some(delay)),
            // The wake-up may have come while the sync ran.
            Requeue::WhenCacheSynced => (entry.failures, Some(Duration::from_secs(1))),
        };
        entry.failures = failures;
        entry.is_stalled =
            matches!(requeue, Requeue::AfterFailure | Requeue::AfterForbidden | Requeue::WhenCacheSynced);
        if let Some((cause, _)) = entry.due {
            state.lanes[cause as usize].push_back(id.clone());
            self.wake.notify_one();
        }
        if let Some(delay) = delay {
            self.retries.inc();
            state.arm(id, Cause::Change, delay);
            self.wake.notify_one();
        } else if requeue == Requeue::Forget {
            state.disarm(id, Cause::Timer);
        }
        if state.entries.get(id) == Some(&Entry::default()) {
            state.entries.remove(id);
        }
    }

    /// Whether a sync runs, is due, or will be tried again. The hooks' own timers do not count.
    pub fn is_busy(&self) -> bool {
        let is_busy =
            |it: &Entry| it.due.is_some() || it.running_since.is_some() || it.timers[Cause::Change as usize].is_some();
        self.state.lock().entries.values().any(is_busy)
    }

    fn enqueue(&self, state: &mut State, id: ParentId, cause: Cause) {
        let entry = state.entries.entry(id.clone()).or_default();
        entry.is_timed |= cause == Cause::Timer;
        if entry.due.is_some_and(|(earlier, _)| earlier <= cause) {
            return;
        }
        self.adds.inc_by(entry.due.is_none().into());
        entry.due = Some((cause, entry.due.map_or_else(Instant::now, |(_, since)| since)));
        if entry.running_since.is_none() {
            state.lanes[cause as usize].push_back(id);
            self.wake.notify_one();
        }
    }
}

impl State {
    fn take(&mut self, now: Instant) -> Option<(WorkItem, Instant)> {
        let prefers_slow_lane = self.taken % SLOW_LANE_SHARE == SLOW_LANE_SHARE - 1;
        for lane in if prefers_slow_lane { [Cause::Timer, Cause::Change] } else { [Cause::Change, Cause::Timer] } {
            while let Some(id) = self.lanes[lane as usize].pop_front() {
                let Some(entry) = self.entries.get_mut(&id).filter(|it| it.running_since.is_none()) else { continue };
                let Some((_, since)) = entry.due.take_if(|(cause, _)| *cause == lane) else { continue };
                entry.running_since = Some(now);
                entry.is_stalled = false;
                let item = WorkItem { is_timed: std::mem::take(&mut entry.is_timed), failures: entry.failures, id };
                self.disarm(&item.id, Cause::Change);
                self.taken = self.taken.wrapping_add(1);
                return Some((item, since));
            }
        }
        None
    }

    fn arm(&mut self, id: &ParentId, cause: Cause, delay: Duration) {
        let wanted = Instant::now() + delay;
        let time = self.disarm(id, cause).map_or(wanted, |armed| armed.min(wanted));
        self.entries.entry(id.clone()).or_default().timers[cause as usize] = Some(time);
        self.timers.insert((time, cause, id.clone()));
    }

    fn disarm(&mut self, id: &ParentId, cause: Cause) -> Option<Instant> {
        let time = self.entries.get_mut(id)?.timers[cause as usize].take()?;
        self.timers.remove(&(time, cause, id.clone()));
        Some(time)
    }
}

impl Backlog for Queue {
    fn backlog(&self) -> (usize, Vec<Duration>) {
        let state = self.state.lock();
        let running = state.entries.values().filter_map(|entry| Some(entry.running_since?.elapsed()));
        (state.entries.values().filter(|entry| entry.due.is_some()).count(), running.collect())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::object::Key;

    fn id(name: impl ToString) -> ParentId {
        ParentId { kind: 0, key: Key::new("", &name.to_string()) }
    }

    fn drain(queue: &Queue) -> Vec<String> {
        let items = std::iter::from_fn(|| queue.next().now_or_never());
        items.inspect(|item| queue.finish(&item.id, Requeue::Never)).map(|item| item.id.key.to_string()).collect()
    }

    async fn wait_after(queue: &Queue, requeue: Requeue) -> u128 {
        let started = Instant::now();
        queue.finish(&id("a"), requeue);
        queue.next().await;
        started.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn changes_go_first_and_timers_do_not_starve() {
        let queue = Queue::new("test");
        ["x", "y", "3"].into_iter().for_each(|name| queue.add(id(name), Cause::Timer));
        (0..9).for_each(|name| queue.add(id(name), Cause::Change));
        assert_eq!(drain(&queue).concat(), "0123456x78y");
        assert!(queue.state.lock().entries.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn triggers_during_a_sync_make_one_more() {
        let queue = Queue::new("test");
        queue.add(id("a"), Cause::Change);
        let item = queue.next().await;
        (0..3).for_each(|_| queue.add(id("a"), Cause::Change));
        assert!(drain(&queue).is_empty());
        queue.finish(&item.id, Requeue::Never);
        assert_eq!(drain(&queue), ["a"]);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_and_a_pause_keeps_their_count() {
        let queue = Queue::new("test");
        queue.add(id("a"), Cause::Change);
        queue.next().await;
        let mut waits = Vec::new();
        for requeue in [
            Requeue::AfterFailure,
            Requeue::AfterFailure,
            Requeue::After(Duration::from_secs(3)),
            Requeue::AfterConflict,
        ] {
            waits.push(wait_after(&queue, requeue).await);
        }
        assert_eq!(waits, [5, 10, 3000, 20]);
        queue.add(id("a"), Cause::Change);
        assert_eq!(wait_after(&queue, Requeue::Never).await, 0);
        assert_eq!(wait_after(&queue, Requeue::AfterFailure).await, 5);
    }

    #[tokio::test(start_paused = true)]
    async fn a_missing_permission_is_tried_again_soon_however_long_it_lasts() {
        let queue = Queue::new("test");
        queue.add(id("a"), Cause::Change);
        queue.next().await;
        for _ in 0..20 {
            wait_after(&queue, Requeue::AfterForbidden).await;
        }
        assert_eq!(wait_after(&queue, Requeue::AfterForbidden).await, 5000);
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_timer_wins_and_outlasts_other_syncs() {
        let queue = Queue::new("test");
        let started = Instant::now();
        [5, 2, 9].into_iter().for_each(|seconds| queue.add_after(&id("a"), Duration::from_secs(seconds)));
        queue.add(id("a"), Cause::Change);
        assert_eq!(drain(&queue), ["a"]);
        assert!(!queue.is_busy());
        assert!(queue.next().await.is_timed);
        assert_eq!(started.elapsed().as_secs(), 2);
        queue.finish(&id("a"), Requeue::Never);
        assert!(queue.state.lock().timers.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_wake_up_ends_a_stall_but_not_a_pause() {
        let queue = Queue::new("test");
        for (name, requeue) in [("a", Requeue::WhenCacheSynced), ("b", Requeue::After(Duration::from_secs(9)))] {
            queue.add(id(name), Cause::Change);
            queue.finish(&queue.next().await.id, requeue);
        }
        queue.wake_stalled();
        assert_eq!(drain(&queue), ["a"]);
    }
}

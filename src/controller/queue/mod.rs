//! The parents that are due a sync. Triggers coalesce, and no parent is handed out twice at once.
//!
//! `entry` decides when a parent is due, and `lanes` in which order those that are due go.

mod entry;
mod lanes;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

pub use self::entry::{Cause, HookId, Requeue};
use self::entry::{Entry, Running, Stall, Timer};
use self::lanes::Lanes;
use crate::metrics::{Backlog, METRICS, Series};
use crate::object::ParentId;

/// A parent that is handed to a worker.
pub struct WorkItem {
    pub id: ParentId,
    /// A timer is among the causes.
    pub is_timed: bool,
    /// How many syncs of this parent in a row have not succeeded.
    pub failures: u32,
    /// The sync may call a hook that is down.
    pub is_probe: bool,
}

pub struct Queue {
    state: Mutex<State>,
    wake: Notify,
    /// Tells all its waiters when a real change comes for a parent whose sync is running.
    pub change_during_sync: Arc<Notify>,
    adds: Series<Counter>,
    retries: Series<Counter>,
    waiting_time: Series<Histogram>,
    working_time: Series<Histogram>,
}

struct State {
    entries: HashMap<ParentId, Entry>,
    lanes: Lanes,
    timers: BTreeSet<(Instant, Timer, ParentId)>,
}

impl Queue {
    pub fn new(name: &str, workers: usize) -> Arc<Self> {
        let labels = vec![("name", name.to_owned()), ("controller", name.to_owned())];
        let state = State { entries: HashMap::new(), lanes: Lanes::new(workers), timers: BTreeSet::new() };
        let queue = Arc::new(Self {
            state: Mutex::new(state),
            wake: Notify::new(),
            change_during_sync: Arc::default(),
            adds: Series::new(&METRICS.queue_adds, &labels),
            retries: Series::new(&METRICS.queue_retries, &labels),
            waiting_time: Series::new(&METRICS.queue_wait, &labels),
            working_time: Series::new(&METRICS.queue_work, &labels),
        });
        METRICS.watch_queue(labels, Arc::<Self>::downgrade(&queue));
        queue
    }

    pub fn add(&self, id: ParentId, cause: Cause) {
        self.enqueue(&mut self.state.lock(), id, cause, false);
    }

    /// Of two timers for one parent, the earlier wins.
    pub fn add_after(&self, id: &ParentId, delay: Duration) {
        self.state.lock().arm(id, Timer::Hook, delay, Cause::Timer);
        self.wake.notify_one();
    }

    /// Retries at once the syncs that failed or wait for a cache, since a cache, a CRD or a credential has come.
    pub fn wake_stalled(&self) {
        self.wake_all(Stall::Dependency);
    }

    /// Syncs the parents that wait for `hook`.
    pub fn wake_waiting(&self, hook: HookId) {
        self.wake_all(Stall::Hook(hook));
    }

    /// Gives the parents that wait for `hook` the benefit of the doubt: it was the hook that was slow, and not they.
    pub fn forget_slowness(&self, hook: HookId) {
        let waits = |entry: &&mut Entry| entry.stall.is_some_and(|(stall, _)| stall == Stall::Hook(hook));
        // One that is due has its place in a lane already.
        for entry in self.state.lock().entries.values_mut().filter(waits).filter(|entry| entry.due.is_none()) {
            entry.is_slow = false;
        }
    }

    fn wake_all(&self, wanted: Stall) {
        let mut state = self.state.lock();
        let cause_of = |entry: &Entry| entry.stall.filter(|(stall, _)| *stall == wanted).map(|(_, cause)| cause);
        let woken = Vec::from_iter(state.entries.iter().filter_map(|(id, entry)| Some((id.clone(), cause_of(entry)?))));
        for (id, cause) in woken {
            self.enqueue(&mut state, id, cause, false);
        }
    }

    pub fn probe_with(&self, id: ParentId) {
        self.enqueue(&mut self.state.lock(), id, Cause::Recovery, true);
    }

    /// Makes a probe of one parent that waits for `hook`: an edited one, or else the one that has failed least.
    /// Returns false if no parent waits, and no probe is under way.
    pub fn probe_with_a_waiting_parent(&self, hook: HookId) -> bool {
        let mut state = self.state.lock();
        let waiting = state.entries.iter().filter_map(|(id, entry)| match entry.stall {
            Some((Stall::Hook(other), cause)) if other == hook && !entry.is_probe => Some((cause, entry.failures, id)),
            _ => None,
        });
        let next = waiting.min_by_key(|(cause, failures, _)| (*cause != Cause::Edit, *failures, *cause));
        let Some((cause, _, id)) = next else { return state.entries.values().any(|entry| entry.is_probe) };
        // Probes that hang must not pile up in the queue.
        let is_one_due = state.entries.values().any(|entry| entry.is_probe && entry.running.is_none());
        if cause == Cause::Edit || !is_one_due {
            let id = id.clone();
            self.enqueue(&mut state, id, cause, true);
        }
        true
    }

    /// Waits for the next parent that is due. There must be a single caller, which calls `finish` for each item.
    ///
    /// The caller has a worker for the item, and `is_last_worker` tells whether all others are busy.
    pub async fn next(&self, is_last_worker: impl Fn() -> bool) -> WorkItem {
        loop {
            let deadline = {
                let mut state = self.state.lock();
                let now = Instant::now();
                while let Some((_, timer, id)) = state.timers.first().filter(|timer| timer.0 <= now).cloned() {
                    if let Some((_, cause)) = state.disarm(&id, timer) {
                        self.enqueue(&mut state, id, cause, false);
                    }
                }
                // Asked before the lanes are, so that a token which comes in between is not missed.
                let next_retry = state.lanes.next_retry();
                if let Some((item, due_since)) = state.take(is_last_worker()) {
                    self.waiting_time.observe((now - due_since).as_secs_f64());
                    return item;
                }
                state.timers.first().map(|timer| timer.0).into_iter().chain(next_retry).min()
            };
            match deadline {
                Some(deadline) => _ = timeout_at(deadline, self.wake.notified()).await,
                None => self.wake.notified().await,
            }
        }
    }

    pub fn finish(&self, WorkItem { id, is_probe, .. }: &WorkItem, requeue: Requeue) {
        let state = &mut *self.state.lock();
        let Some(entry) = state.entries.get_mut(id) else { return };
        let Some(running) = entry.running.take() else { return };
        let duration = running.since.elapsed();
        self.working_time.observe(duration.as_secs_f64());
        state.lanes.finish(running.lane);
        entry.is_probe &= !is_probe;

        let was_slow = entry.is_slow;
        let timer = entry.conclude(requeue, running.cause, duration);
        if entry.is_slow && !was_slow {
            state.lanes.reserve_last_worker(duration * 2);
        }
        if let Some(lane) = entry.lane() {
            state.lanes.push(lane, id.clone());
        }
        if let Some((delay, cause)) = timer {
            self.retries.inc();
            state.arm(id, Timer::Requeue, delay, cause);
        } else if requeue == Requeue::Forget {
            state.disarm(id, Timer::Hook);
        }
        if state.entries.get(id) == Some(&Entry::default()) {
            state.entries.remove(id);
        }
        self.wake.notify_one();
    }

    /// Whether a real change has caused the running sync of this parent, or waits for its end.
    pub fn is_urgent(&self, id: &ParentId) -> bool {
        let state = self.state.lock();
        let Some(entry) = state.entries.get(id) else { return false };
        let causes = [entry.running.map(|running| running.cause), entry.due.map(|(cause, _)| cause)];
        causes.into_iter().flatten().any(|cause| cause <= Cause::Change)
    }

    /// Whether a sync runs, is due, or will be tried again. The hooks' own timers do not count.
    pub fn is_busy(&self) -> bool {
        let will_retry = |it: &Entry| it.stall.is_some() || it.timers[Timer::Requeue as usize].is_some();
        self.state.lock().entries.values().any(|it| it.due.is_some() || it.running.is_some() || will_retry(it))
    }

    fn enqueue(&self, state: &mut State, id: ParentId, cause: Cause, is_probe: bool) {
        let entry = state.entries.entry(id.clone()).or_default();
        let earlier_lane = entry.lane();
        entry.is_timed |= cause == Cause::Timer;
        entry.is_probe |= is_probe;
        self.adds.inc_by(entry.due.is_none().into());
        entry.due = Some(match entry.due {
            Some((earlier, since)) => (earlier.min(cause), since),
            None => (cause, Instant::now()),
        });
        if entry.running.is_some() && cause <= Cause::Change {
            self.change_during_sync.notify_waiters();
        }
        if let Some(lane) = entry.lane().filter(|lane| Some(*lane) != earlier_lane) {
            state.lanes.push(lane, id);
            self.wake.notify_one();
        }
    }
}

impl State {
    /// Returns the next item, and since when it was due.
    fn take(&mut self, is_last_worker: bool) -> Option<(WorkItem, Instant)> {
        let is_in = |id: &ParentId, lane| self.entries.get(id).and_then(Entry::lane) == Some(lane);
        let (id, lane) = self.lanes.pop(is_last_worker, is_in)?;
        self.disarm(&id, Timer::Requeue);
        let entry = self.entries.get_mut(&id)?;
        let (cause, due_since) = entry.due.take()?;
        // An edit that has had to wait is still an edit.
        let cause = entry.stall.take().map_or(cause, |(_, earlier)| earlier.min(cause));
        entry.running = Some(Running { since: Instant::now(), cause, lane });
        let is_timed = std::mem::take(&mut entry.is_timed);
        Some((WorkItem { id, is_timed, failures: entry.failures, is_probe: entry.is_probe }, due_since))
    }

    fn arm(&mut self, id: &ParentId, timer: Timer, delay: Duration, cause: Cause) {
        let wanted = Instant::now() + delay;
        let time = self.disarm(id, timer).map_or(wanted, |(armed, _)| armed.min(wanted));
        self.entries.entry(id.clone()).or_default().timers[timer as usize] = Some((time, cause));
        self.timers.insert((time, timer, id.clone()));
    }

    fn disarm(&mut self, id: &ParentId, timer: Timer) -> Option<(Instant, Cause)> {
        let (time, cause) = self.entries.get_mut(id)?.timers[timer as usize].take()?;
        self.timers.remove(&(time, timer, id.clone()));
        Some((time, cause))
    }
}

impl Backlog for Queue {
    fn backlog(&self) -> (usize, Vec<Duration>) {
        let state = self.state.lock();
        let running = state.entries.values().filter_map(|entry| Some(entry.running?.since.elapsed()));
        (state.entries.values().filter(|entry| entry.due.is_some()).count(), running.collect())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::hook::HookName;
    use crate::object::Key;

    const SYNC: HookId = HookId { version: 0, name: HookName::Sync };

    fn id(name: impl ToString) -> ParentId {
        ParentId { kind: 0, key: Key::new("", &name.to_string()) }
    }

    fn item(name: &str) -> WorkItem {
        WorkItem { id: id(name), is_timed: false, failures: 0, is_probe: false }
    }

    fn drain(queue: &Queue) -> Vec<String> {
        let items = std::iter::from_fn(|| queue.next(|| false).now_or_never());
        items.inspect(|item| queue.finish(item, Requeue::Never)).map(|item| item.id.key.to_string()).collect()
    }

    async fn wait_after(queue: &Queue, requeue: Requeue) -> u128 {
        let started = Instant::now();
        queue.finish(&item("a"), requeue);
        queue.next(|| false).await;
        started.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn changes_go_first_and_timers_do_not_starve() {
        let queue = Queue::new("test", 5);
        ["x", "y", "3"].into_iter().for_each(|name| queue.add(id(name), Cause::Timer));
        (0..9).for_each(|name| queue.add(id(name), Cause::Change));
        assert_eq!(drain(&queue).concat(), "0123456x78y");
        assert!(queue.state.lock().entries.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn triggers_during_a_sync_make_one_more() {
        let queue = Queue::new("test", 5);
        queue.add(id("a"), Cause::Change);
        let item = queue.next(|| false).await;
        (0..3).for_each(|_| queue.add(id("a"), Cause::Change));
        assert!(drain(&queue).is_empty());
        queue.finish(&item, Requeue::Never);
        assert_eq!(drain(&queue), ["a"]);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_and_a_pause_keeps_their_count() {
        let queue = Queue::new("test", 5);
        queue.add(id("a"), Cause::Change);
        queue.next(|| false).await;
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
        let queue = Queue::new("test", 5);
        queue.add(id("a"), Cause::Change);
        queue.next(|| false).await;
        for _ in 0..20 {
            wait_after(&queue, Requeue::AfterForbidden).await;
        }
        assert_eq!(wait_after(&queue, Requeue::AfterForbidden).await, 5000);
    }

    #[tokio::test(start_paused = true)]
    async fn triggers_that_fail_run_up_no_debt_with_the_limit_on_retries() {
        let queue = Queue::new("test", 5);
        for _ in 0..5000 {
            queue.add(id("a"), Cause::Change);
            queue.finish(&queue.next(|| false).await, Requeue::AfterHookFailure);
        }
        let started = Instant::now();
        queue.next(|| false).await;
        assert_eq!(started.elapsed().as_secs(), 20);
    }

    #[tokio::test(start_paused = true)]
    async fn retries_keep_to_their_limit_and_hold_up_no_change() {
        let queue = Queue::new("test", 5);
        (0..150).for_each(|name| queue.add(id(name), Cause::Retry));
        assert_eq!(drain(&queue).len(), 100);
        queue.add(id("changed"), Cause::Change);
        assert_eq!(drain(&queue), ["changed"]);
        let started = Instant::now();
        queue.next(|| false).await;
        assert!((100..=101).contains(&started.elapsed().as_millis()));
    }

    #[tokio::test(start_paused = true)]
    async fn an_edit_is_the_next_probe_and_the_first_to_go_when_the_hook_is_back() {
        let queue = Queue::new("test", 5);
        let wait = |was_called| Requeue::WhenHookAnswers { hook: SYNC, was_called };
        for (name, cause, was_called) in
            [("failed", Cause::Edit, true), ("untried", Cause::Timer, false), ("edited", Cause::Edit, false)]
        {
            queue.add(id(name), cause);
            queue.finish(&queue.next(|| false).await, wait(was_called));
        }
        assert!(drain(&queue).is_empty() && !queue.probe_with_a_waiting_parent(HookId { version: 1, ..SYNC }));
        for expected in ["edited", "untried"] {
            assert!(queue.probe_with_a_waiting_parent(SYNC));
            let probe = queue.next(|| false).await;
            assert_eq!((probe.id.key.as_str(), probe.is_probe), (expected, true));
            queue.finish(&probe, wait(true));
        }
        queue.add(id("untried"), Cause::Edit);
        queue.finish(&queue.next(|| false).await, wait(false));
        queue.wake_waiting(SYNC);
        let order = drain(&queue);
        assert_eq!((&*order[0], order.len()), ("untried", 3));
        assert!(queue.state.lock().entries.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_timer_wins_and_outlasts_other_syncs() {
        let queue = Queue::new("test", 5);
        let started = Instant::now();
        [5, 2, 9].into_iter().for_each(|seconds| queue.add_after(&id("a"), Duration::from_secs(seconds)));
        queue.add(id("a"), Cause::Change);
        assert_eq!(drain(&queue), ["a"]);
        assert!(!queue.is_busy());
        assert!(queue.next(|| false).await.is_timed);
        assert_eq!(started.elapsed().as_secs(), 2);
        queue.finish(&item("a"), Requeue::Never);
        assert!(queue.state.lock().timers.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_wake_up_ends_a_stall_but_not_a_pause() {
        let queue = Queue::new("test", 5);
        for (name, requeue) in [("a", Requeue::WhenCacheSynced), ("b", Requeue::After(Duration::from_secs(9)))] {
            queue.add(id(name), Cause::Change);
            queue.finish(&queue.next(|| false).await, requeue);
        }
        queue.wake_stalled();
        assert_eq!(drain(&queue), ["a"]);
    }
}

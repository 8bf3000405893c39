//! This replica's share of the parents, and how it changes when a member joins or leaves.
//!
//! ```text
//! give_up ─▶ all members publish the new split ─▶ take_over ─▶ the caches catch up ─▶ steady
//! ```
//!
//! The parents that this replica has in both splits are synced throughout.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::cluster::Watches;
use crate::object::{Key, Shard};

/// Which parents this replica syncs. The default is for a process without `--sharding`, which always has them all.
#[derive(Default)]
pub struct Share {
    pub is_sharded: bool,
    state: watch::Sender<ShareState>,
    running: Mutex<Running>,
}

#[derive(Clone, Default)]
pub struct ShareState {
    /// The parents that may be synced.
    pub synced: Arc<Shard>,
    /// The parents whose bodies and children the caches keep. They include those of every running sync.
    cached: Arc<Shard>,
    phase: Phase,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// `synced` is this member's part of the split that all have agreed on.
    #[default]
    Steady,
    /// `synced` lacks the parents that go to another member.
    GivingUp,
    /// All members have agreed on `cached`. The caches may still lack what the earlier owners of its parents wrote.
    CatchingUp,
}

/// The syncs that run now, by a serial number.
#[derive(Default)]
struct Running {
    syncs: HashMap<u64, (Key, CancellationToken)>,
    next_number: u64,
}

/// Keeps a parent from going to another replica, until it is dropped.
pub struct ParentLock<'a> {
    share: &'a Share,
    number: u64,
    /// Cancelled when the controller stops, or when another replica is waiting for the parent.
    pub stop: CancellationToken,
}

impl ShareState {
    /// Whether `synced` is this member's whole part of a split.
    pub fn is_steady(&self) -> bool {
        self.phase == Phase::Steady
    }
}

impl Share {
    pub fn new(shard: Shard) -> Self {
        let shard = Arc::new(shard);
        let state = ShareState { synced: shard.clone(), cached: shard, phase: Phase::Steady };
        Self { is_sharded: true, state: watch::Sender::new(state), running: Mutex::default() }
    }

    pub fn changes(&self) -> watch::Receiver<ShareState> {
        self.state.subscribe()
    }

    pub fn state(&self) -> ShareState {
        self.state.borrow().clone()
    }

    /// The parents whose bodies and children the caches are to keep.
    pub fn cached(&self) -> Arc<Shard> {
        self.state.borrow().cached.clone()
    }

    /// `None` if this replica may not sync the parent with this key now.
    pub fn lock(&self, key: &Key, stop: &CancellationToken) -> Option<ParentLock<'_>> {
        let mut running = self.running.lock();
        if !self.state.borrow().synced.has(key) {
            return None;
        }
        let number = running.next_number;
        let stop = stop.child_token();
        running.next_number += 1;
        running.syncs.insert(number, (key.clone(), stop.clone()));
        Some(ParentLock { share: self, number, stop })
    }

    /// Stops syncing the parents that `next` gives to other members. Returns whether their last syncs have ended.
    pub(super) fn give_up(&self, next: &Shard) -> bool {
        let running = self.running.lock();
        self.state.send_if_modified(|state| {
            let is_news = state.phase != Phase::GivingUp || !next.includes(&state.synced);
            if is_news {
                state.synced = Arc::new(state.synced.intersection(next));
                state.phase = Phase::GivingUp;
            }
            is_news
        });
        let mut have_ended = true;
        for (_, stop) in running.syncs.values().filter(|(key, _)| !next.has(key)) {
            stop.cancel();
            have_ended = false;
        }
        have_ended
    }

    /// Takes note that all members have agreed on `next`. Its parents are synced once `follow` has seen to the caches.
    pub(super) fn take_over(&self, next: Shard) {
        self.state.send_if_modified(|state| {
            let is_news = state.phase == Phase::GivingUp;
            if is_news {
                state.cached = Arc::new(next);
                state.phase = Phase::CatchingUp;
            }
            is_news
        });
    }

    /// Brings the caches in line with each new split. It never returns.
    pub async fn follow(&self, watches: &Watches) -> ! {
        let mut changes = self.changes();
        loop {
            let ShareState { synced, cached, phase } = changes.borrow_and_update().clone();
            if phase == Phase::CatchingUp {
                watches.drop_unwanted_bodies();
                // A watch may lag behind the writes of a parent's earlier owner, and a new list cannot.
                if !synced.includes(&cached) {
                    watches.catch_up().await;
                }
                self.end_catching_up(&cached);
            }
            _ = changes.changed().await;
        }
    }

    /// Lets the parents of `caught_up` be synced, unless the split has changed again.
    fn end_catching_up(&self, caught_up: &Arc<Shard>) {
        self.state.send_if_modified(|state| {
            let is_current = state.phase == Phase::CatchingUp && Arc::ptr_eq(&state.cached, caught_up);
            if is_current {
                state.synced = caught_up.clone();
                state.phase = Phase::Steady;
            }
            is_current
        });
    }
}

impl Drop for ParentLock<'_> {
    fn drop(&mut self) {
        self.share.running.lock().syncs.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shard(members: &str) -> Shard {
        Shard::new("a", members.split(','))
    }

    fn key_where(holds: impl Fn(&Key) -> bool) -> Key {
        (0..).map(|number| Key::new("ns", &format!("p{number}"))).find(holds).unwrap()
    }

    #[test]
    fn only_the_parents_that_move_are_stopped_and_waited_for() {
        let (before, after) = (shard("a,b"), shard("a,c"));
        let staying = key_where(|key| before.has(key) && after.has(key));
        let leaving = key_where(|key| before.has(key) && !after.has(key));
        let coming = key_where(|key| !before.has(key) && after.has(key));
        let (share, stop) = (Share::new(before), CancellationToken::new());
        let may_sync = || [&staying, &leaving, &coming].map(|key| share.lock(key, &stop).is_some());
        assert_eq!(may_sync(), [true, true, false]);

        let (stays, leaves) = (share.lock(&staying, &stop).unwrap(), share.lock(&leaving, &stop).unwrap());
        assert!(!share.give_up(&after));
        assert_eq!((stays.stop.is_cancelled(), leaves.stop.is_cancelled()), (false, true));
        assert_eq!(may_sync(), [true, false, false]);
        drop(leaves);
        assert!(share.give_up(&after));

        share.take_over(after);
        assert_eq!(may_sync(), [true, false, false]);
        share.end_catching_up(&share.cached());
        assert_eq!(may_sync(), [true, false, true]);
    }

    #[test]
    fn caches_that_caught_up_for_an_earlier_split_release_no_parent() {
        let coming = key_where(|key| !shard("a,b").has(key));
        let share = Share::new(shard("a,b"));
        share.give_up(&shard("a"));
        share.take_over(shard("a"));
        let first = share.cached();
        share.give_up(&shard("a,c"));
        share.end_catching_up(&first);
        share.take_over(shard("a"));
        share.end_catching_up(&first);
        assert!(share.lock(&coming, &CancellationToken::new()).is_none());
    }
}

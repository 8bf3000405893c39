//! The order in which the parents that are due get a worker.
//!
//! Edits go first, then other changes, then whatever can wait. Two things bend that order. No lane may starve, so
//! each eighth turn goes to the lanes below. And parents that hang must not hold every worker.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::object::ParentId;
use crate::pace::Bucket;

/// After so many turns in a row, a lane lets the lanes below it have one.
const TURNS_IN_A_ROW: u32 = 7;
/// The limit on retries for all parents together, as in client-go's default rate limiter.
const RETRIES_PER_SECOND: f64 = 10.0;
const RETRY_BURST: u32 = 100;
/// While the last worker is reserved, only a change that is at most this old gets it.
const FRESH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Edit,
    /// Syncs that are urgent and may well hang: a probe of a hook that is down, or an edit of a slow parent. They
    /// leave one worker free.
    Risky,
    Change,
    Timer,
    Retry,
    /// Parents whose last sync was slow to fail. They share a quarter of the workers.
    Slow,
}

const BACKGROUND: [Lane; 3] = [Lane::Timer, Lane::Retry, Lane::Slow];

pub struct Lanes {
    /// By `Lane`, with the time of arrival. A parent that changes its lane leaves a stale copy behind.
    waiting: [VecDeque<(ParentId, Instant)>; 6],
    /// By `Lane`, how many of the running syncs came from it.
    running: [usize; 6],
    workers: usize,
    edits_in_a_row: u32,
    changes_in_a_row: u32,
    /// The background lanes take turns at being asked first.
    background_turns: usize,
    retry_limit: Bucket,
    reserved_until: Instant,
}

impl Lanes {
    pub fn new(workers: usize) -> Self {
        Self {
            waiting: Default::default(),
            running: [0; 6],
            workers,
            edits_in_a_row: 0,
            changes_in_a_row: 0,
            background_turns: 0,
            retry_limit: Bucket::new(RETRIES_PER_SECOND, RETRY_BURST),
            reserved_until: Instant::now(),
        }
    }

    pub fn push(&mut self, lane: Lane, id: ParentId) {
        self.waiting[lane as usize].push_back((id, Instant::now()));
    }

    /// Takes the parent whose turn it is. `is_in` tells whether a parent really waits in a lane, or has left a copy.
    pub fn pop(&mut self, is_last_worker: bool, is_in: impl Fn(&ParentId, Lane) -> bool) -> Option<(ParentId, Lane)> {
        let popped = if is_last_worker && self.is_reserved() { self.pop_fresh(is_in) } else { self.pop_in_turn(is_in) };
        popped.inspect(|(_, lane)| self.count_turn(*lane))
    }

    pub fn finish(&mut self, lane: Lane) {
        self.running[lane as usize] -= 1;
    }

    /// Keeps the last worker for fresh changes for a while. Where one parent has just been found to hang, more may
    /// be waiting that nobody knows of yet.
    pub fn reserve_last_worker(&mut self, duration: Duration) {
        self.reserved_until = self.reserved_until.max(Instant::now() + duration);
    }

    /// When the limit on retries lets the next one go, if one is waiting for that.
    pub fn next_retry(&mut self) -> Option<Instant> {
        let wait = self.retry_limit.time_until_token();
        (!self.waiting[Lane::Retry as usize].is_empty() && !wait.is_zero()).then(|| Instant::now() + wait)
    }

    /// How many running syncs are expected to hang.
    fn hanging(&self) -> usize {
        self.running[Lane::Risky as usize] + self.running[Lane::Slow as usize]
    }

    /// If every other worker is expected to hang, the last one is all that the rest has, so it is not reserved.
    fn is_reserved(&self) -> bool {
        Instant::now() < self.reserved_until && self.hanging() + 1 < self.workers
    }

    fn pop_fresh(&mut self, is_in: impl Fn(&ParentId, Lane) -> bool) -> Option<(ParentId, Lane)> {
        [Lane::Edit, Lane::Change].into_iter().find_map(|lane| {
            let waiting = &mut self.waiting[lane as usize];
            let mut fresh = std::iter::from_fn(|| waiting.pop_back_if(|(_, arrived)| arrived.elapsed() < FRESH));
            fresh.find(|(id, _)| is_in(id, lane)).map(|(id, _)| (id, lane))
        })
    }

    fn pop_in_turn(&mut self, is_in: impl Fn(&ParentId, Lane) -> bool) -> Option<(ParentId, Lane)> {
        let mut order = [Lane::Edit, Lane::Risky, Lane::Change, BACKGROUND[0], BACKGROUND[1], BACKGROUND[2]];
        order[3..].rotate_left(self.background_turns % BACKGROUND.len());
        if self.changes_in_a_row >= TURNS_IN_A_ROW {
            order[2..].rotate_left(1);
        }
        if self.edits_in_a_row >= TURNS_IN_A_ROW {
            order.rotate_left(1);
        }
        order.into_iter().find_map(|lane| {
            let waiting = &mut self.waiting[lane as usize];
            while waiting.pop_front_if(|(id, _)| !is_in(id, lane)).is_some() {}
            if waiting.is_empty() || !self.admits(lane) {
                return None;
            }
            self.waiting[lane as usize].pop_front().map(|(id, _)| (id, lane))
        })
    }

    /// Whether one more sync may start from `lane`. For a retry, a yes uses up a token.
    fn admits(&mut self, lane: Lane) -> bool {
        let leaves_a_worker = self.hanging() < (self.workers - 1).max(1);
        match lane {
            Lane::Edit | Lane::Change | Lane::Timer => true,
            Lane::Risky => leaves_a_worker,
            Lane::Slow => leaves_a_worker && self.running[Lane::Slow as usize] < (self.workers / 4).max(1),
            Lane::Retry => self.retry_limit.try_take(),
        }
    }

    fn count_turn(&mut self, lane: Lane) {
        self.running[lane as usize] += 1;
        self.edits_in_a_row = if lane == Lane::Edit { self.edits_in_a_row.saturating_add(1) } else { 0 };
        if lane == Lane::Change {
            self.changes_in_a_row = self.changes_in_a_row.saturating_add(1);
        } else if let Some(position) = BACKGROUND.iter().position(|other| *other == lane) {
            self.changes_in_a_row = 0;
            self.background_turns = position + 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Key;

    /// Each parent is named by one letter.
    fn lanes(workers: usize, waiting: &[(Lane, &str)]) -> Lanes {
        let mut lanes = Lanes::new(workers);
        waiting.iter().for_each(|(lane, names)| push(&mut lanes, *lane, names));
        lanes
    }

    fn push(lanes: &mut Lanes, lane: Lane, names: &str) {
        names.chars().for_each(|name| lanes.push(lane, ParentId { kind: 0, key: Key::new("", &name.to_string()) }));
    }

    /// Starts every sync that may start, and finishes none.
    fn start_all(lanes: &mut Lanes, is_last_worker: bool) -> String {
        std::iter::from_fn(|| lanes.pop(is_last_worker, |_, _| true)).map(|(id, _)| id.key.to_string()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn edits_go_first_and_no_lane_starves() {
        let waiting =
            [(Lane::Retry, "rr"), (Lane::Timer, "tt"), (Lane::Change, "ccccccccc"), (Lane::Edit, "eeeeeeeee")];
        assert_eq!(start_all(&mut lanes(5, &waiting), false), "eeeeeeeceecccccctccrtr");
    }

    #[tokio::test(start_paused = true)]
    async fn parents_that_hang_leave_a_worker_free() {
        for (workers, risky, expected) in
            [(5, "", "s"), (8, "", "ss"), (5, "rrrrr", "rrrr"), (2, "r", "r"), (1, "", "s")]
        {
            let mut lanes = lanes(workers, &[(Lane::Slow, "sssss"), (Lane::Risky, risky)]);
            assert_eq!(start_all(&mut lanes, false), expected, "{workers} workers");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_reserved_worker_takes_fresh_changes_only() {
        let mut lanes = lanes(5, &[(Lane::Edit, "a"), (Lane::Change, "b"), (Lane::Timer, "t")]);
        lanes.reserve_last_worker(FRESH * 2);
        tokio::time::advance(FRESH).await;
        push(&mut lanes, Lane::Edit, "e");
        assert_eq!(start_all(&mut lanes, true), "e");
        tokio::time::advance(FRESH).await;
        assert_eq!(start_all(&mut lanes, true), "abt");
    }
}

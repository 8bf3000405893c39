//! Looks at one replica's parents: which of them move now, and how the moved ones are doing.

use std::collections::HashMap;
use std::time::Duration;

use super::health::{Health, Verdict};
use super::strategy::Strategy;
use crate::api::hook_rollout::{MOST_LISTED, Tally};
use crate::api::rollout_records::{Baseline, Move, Rollout};
use crate::object::Object;

const PAUSED: &str = "it is paused";

/// The moves in all pages, by the parent's UID.
pub type Moves = HashMap<String, Move>;

/// A rollout with its moves. It says which version serves a parent.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub rollout: &'a Rollout,
    pub moves: &'a Moves,
}

/// A parent that its controller selects, and that is not being deleted.
pub struct Member<'a> {
    pub kind: &'a str,
    pub object: &'a Object,
    pub is_paused: bool,
    /// Under the version that serves the parent. `None` for a parent that has come during the present step, and that
    /// no version has synced.
    pub health: Option<&'a Health>,
}

#[derive(Default)]
pub struct Survey {
    pub tally: Tally,
    /// Whether some parent keeps the present step from ending.
    pub is_blocked: bool,
    /// The parents that move now, by UID.
    pub new_moves: Vec<(String, Move)>,
}

impl<'a> Placement<'a> {
    /// The move of the parent with this UID, if the new version serves it.
    pub fn present_move(self, uid: &str) -> Option<&'a Move> {
        self.moves.get(uid).filter(|it| it.rollout == self.rollout.number && self.rollout.phase.has_two_versions())
    }

    /// The move of a parent that has gone back to the stable version, and has not been seen healthy since.
    ///
    /// Its baseline still holds. A new one would exempt the parents that a bad version broke from judging the next.
    pub fn undone_move(self, uid: &str) -> Option<&'a Move> {
        self.moves.get(uid).filter(|it| it.rollout > self.rollout.last_completed && self.present_move(uid).is_none())
    }

    pub fn version_of(self, uid: &str) -> &'a str {
        if self.present_move(uid).is_some() { &self.rollout.version } else { &self.rollout.stable_version }
    }

    /// Whether the parent moves without a sync under the stable version first, since that is not needed for its
    /// baseline.
    pub fn moves_at_once(self, strategy: &Strategy, member: &Member) -> bool {
        let uid = member.object.uid();
        self.rollout.phase.is_active()
            && self.present_move(uid).is_none()
            && (member.health.is_none() || self.undone_move(uid).is_some())
            && strategy.reaches(self.rollout, member.kind, member.object)
    }

    /// The move of a parent that the steps reach, or `None` while its baseline is not known.
    fn new_move(self, member: &Member, now: Duration) -> Option<Move> {
        let before = match (self.undone_move(member.object.uid()), member.health) {
            (Some(undone), _) => undone.before.clone(),
            _ if member.is_paused => Some(Baseline { trouble: Some(PAUSED.into()), had_children_at: None }),
            (None, Some(health)) => Some(health.baseline(now)?),
            (None, None) => None,
        };
        Some(Move {
            kind: member.kind.to_owned(),
            key: member.object.key().to_string(),
            rollout: self.rollout.number,
            times_forced: self.rollout.times_forced,
            before,
        })
    }

    /// Why a moved parent that is not healthy neither blocks nor fails a step, if that is so.
    fn exemption(self, member: &Member, its_move: &Move) -> Option<String> {
        if member.is_paused {
            return Some(PAUSED.into());
        }
        if let Some(trouble) = its_move.before.as_ref().and_then(|before| before.trouble.as_ref()) {
            return Some(format!("already before its move: {trouble}"));
        }
        (its_move.times_forced < self.rollout.times_forced).then(|| "a forced promotion has accepted it".into())
    }
}

/// `members` must come in a steady order, so that the tally changes only when a parent does.
pub fn survey<'a>(
    placement: Placement,
    strategy: &Strategy,
    members: impl Iterator<Item = Member<'a>>,
    now: Duration,
) -> Survey {
    let mut survey = Survey::default();
    let mut waited_for = Vec::new();
    let unsynced = Health::default();
    for member in members {
        let tally = &mut survey.tally;
        tally.parents += 1;
        let Some(its_move) = placement.present_move(member.object.uid()) else {
            if strategy.reaches(placement.rollout, member.kind, member.object) {
                survey.is_blocked = true;
                survey
                    .new_moves
                    .extend(placement.new_move(&member, now).map(|it| (member.object.uid().to_owned(), it)));
            }
            continue;
        };
        tally.moved += 1;
        let list = |list: &mut Vec<String>, cause: &str| {
            if list.len() < MOST_LISTED {
                list.push(format!("{} {}: {cause}", member.kind, member.object.key()));
            }
        };
        match (member.health.unwrap_or(&unsynced).verdict(strategy, now), placement.exemption(&member, its_move)) {
            (Verdict::Healthy { has_soaked }, exemption) if !member.is_paused => {
                tally.healthy += 1;
                // New parents may come more often than a soak lasts, so they need only be healthy.
                survey.is_blocked |= !has_soaked && exemption.is_none() && its_move.before.is_some();
            }
            (_, Some(exemption)) => {
                tally.ignored += 1;
                list(&mut tally.ignored_parents, &exemption);
            }
            (Verdict::Unhealthy { cause, has_failed: true }, None) => {
                tally.failed += 1;
                list(&mut tally.unhealthy_parents, cause);
            }
            (Verdict::Unhealthy { cause, has_failed: false }, None) => {
                survey.is_blocked = true;
                list(&mut waited_for, cause);
            }
            (Verdict::Healthy { .. }, None) => {}
        }
    }
    survey.tally.add(&Tally { unhealthy_parents: waited_for, ..Tally::default() });
    survey
}

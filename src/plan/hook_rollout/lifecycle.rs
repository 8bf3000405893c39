//! How a rollout goes from one phase or step to the next.
//!
//! ```text
//!            an edit              a pause step
//! Complete ──────────▶ RollingOut ◀──────────▶ Paused
//!    ▲   the last step   │  │        promote     │
//!    └───────────────────┘  └─────────┬──────────┘
//!                                     ▼ failures, or abort
//!                              Failed or Reverted
//! ```
//!
//! In any phase, an edit starts again from the stable version, and restoring that version completes at once.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::strategy::{Step, Strategy};
use crate::api::annotations::RolloutRequests;
use crate::api::hook_rollout::{ABORT_ANNOTATION, OnFailure, PROMOTE_ANNOTATION, Phase, Tally};
use crate::api::rollout_records::{Cutoff, FORMAT, Rollout, ShardTally};

const ABORTED: &str = "it was aborted";

/// The record of a controller whose parents all have `version`, before its first rollout.
pub fn first(version: String, strategy: &Strategy, now: &Time) -> Rollout {
    Rollout {
        format: FORMAT,
        generation: 0,
        stable_version: version.clone(),
        version,
        number: 0,
        last_completed: 0,
        phase: Phase::Complete,
        step: 1,
        step_started: now.clone(),
        steps_digest: strategy.steps_digest.clone(),
        cutoff: Cutoff::default(),
        times_forced: 0,
        cause: String::new(),
        tally: Tally::default(),
        shards: BTreeMap::new(),
    }
}

/// The rollout once the controller, at `generation`, declares `version` and `strategy`.
pub fn declare(mut rollout: Rollout, version: String, generation: i64, strategy: &Strategy, now: &Time) -> Rollout {
    if version != rollout.version {
        let Rollout { stable_version, number, last_completed, .. } = rollout;
        let is_restored = version == stable_version;
        rollout = Rollout { version, number: number + 1, last_completed, ..first(stable_version, strategy, now) };
        if !is_restored {
            rollout = enter(rollout, 1, strategy, now);
        }
    } else if rollout.steps_digest != strategy.steps_digest {
        // The old step's number means nothing among other steps. The moved parents stay moved.
        rollout =
            Rollout { steps_digest: strategy.steps_digest.clone(), step: 1, cutoff: Cutoff::default(), ..rollout };
        if rollout.phase.is_active() {
            rollout = enter(rollout, 1, strategy, now);
        }
    }
    // Another spec may select other parents.
    if rollout.generation != generation {
        rollout.shards.clear();
    }
    Rollout { generation, ..rollout }
}

/// The rollout once the replica `name` has reported on its parents.
pub fn report(mut rollout: Rollout, name: &str, own: ShardTally, strategy: &Strategy, now: &Time) -> Rollout {
    let members = own.members.clone();
    rollout.shards.insert(name.to_owned(), own);
    rollout.shards.retain(|other, report| report.members == members && (other == name || members.contains(other)));
    let have_all_reported = rollout.shards.len() >= members.len();

    let mut reports = Vec::from_iter(rollout.shards.values());
    reports.sort_by_key(|report| report.tally.failed == 0);
    let mut sum = Tally::default();
    reports.iter().for_each(|report| sum.add(&report.tally));
    let is_step_done = have_all_reported && reports.iter().all(|report| report.is_done);
    rollout.cause = reports.iter().map(|report| report.hindrance.clone()).max().unwrap_or_default();

    if sum.failed > strategy.max_failed {
        let example = sum.unhealthy_parents.first().cloned().unwrap_or_default();
        let cause = format!("moved parents that were not healthy in time: {}, such as {example}", sum.failed);
        return fail(Rollout { tally: sum, ..rollout }, cause, strategy);
    }
    if have_all_reported {
        rollout.tally = sum;
    }
    if is_step_done && rollout.phase == Phase::RollingOut { pass(rollout, strategy, now) } else { rollout }
}

/// Stops the rollout as `onFailure` says.
pub fn fail(rollout: Rollout, cause: String, strategy: &Strategy) -> Rollout {
    match strategy.on_failure {
        OnFailure::Pause => Rollout { phase: Phase::Failed, cause, shards: BTreeMap::new(), ..rollout },
        OnFailure::Revert => revert(rollout, cause),
    }
}

/// The rollout after what the controller's annotations ask for. `None` if they ask for nothing that applies.
pub fn obey(rollout: &Rollout, requests: &RolloutRequests, strategy: &Strategy, now: &Time) -> Option<Rollout> {
    if rollout.phase.has_two_versions() && requests.abort == Some(id(rollout)) {
        return Some(revert(rollout.clone(), ABORTED.into()));
    }
    // Steps that were edited and could not be declared yet do not say what comes next.
    let knows_the_steps = rollout.steps_digest == strategy.steps_digest;
    if !knows_the_steps || requests.promote.is_none() || requests.promote != promotion(rollout) {
        return None;
    }
    Some(match rollout.phase {
        Phase::Failed => {
            let forced = Rollout { times_forced: rollout.times_forced + 1, ..rollout.clone() };
            enter(forced, rollout.step, strategy, now)
        }
        _ => pass(rollout.clone(), strategy, now),
    })
}

/// Names a rollout. The version is in it since numbers start again for a controller that is created again.
pub fn id(rollout: &Rollout) -> String {
    format!("{}-{}", rollout.version, rollout.number)
}

/// The value of the annotation that lets the rollout go on, if it is paused or has failed. The two differ, so that a
/// promotion which was meant for a pause never overrides a failure that came just before it.
pub fn promotion(rollout: &Rollout) -> Option<String> {
    match rollout.phase {
        Phase::Paused => Some(format!("{}/step-{}", id(rollout), rollout.step)),
        Phase::Failed => Some(format!("{}/force-{}", id(rollout), rollout.times_forced + 1)),
        Phase::RollingOut | Phase::Reverted | Phase::Complete => None,
    }
}

/// Warnings about annotations whose values can name no rollout at all, such as `true`.
pub fn caveats(requests: &RolloutRequests) -> Vec<String> {
    let is_id = |text: &str| text.split_once('-').is_some_and(|(_, number)| number.parse::<u64>().is_ok());
    let is_promotion = |text: &str| text.split_once('/').is_some_and(|(id, stop)| is_id(id) && is_id(stop));
    let mut caveats = Vec::new();
    if requests.promote.as_deref().is_some_and(|value| !is_promotion(value)) {
        caveats.push(format!("{PROMOTE_ANNOTATION} has no effect: give it the value of status.rollout.promoteWith"));
    }
    if requests.abort.as_deref().is_some_and(|value| !is_id(value)) {
        caveats.push(format!("{ABORT_ANNOTATION} has no effect: give it the value of status.rollout.id"));
    }
    caveats
}

/// Ends the present step.
fn pass(rollout: Rollout, strategy: &Strategy, now: &Time) -> Rollout {
    let next = rollout.step + 1;
    if next <= strategy.step_count() {
        return enter(rollout, next, strategy, now);
    }
    Rollout {
        phase: Phase::Complete,
        stable_version: rollout.version.clone(),
        last_completed: rollout.number,
        shards: BTreeMap::new(),
        ..rollout
    }
}

fn enter(rollout: Rollout, step: usize, strategy: &Strategy, now: &Time) -> Rollout {
    let mut rollout = Rollout { step, step_started: now.clone(), cause: String::new(), ..rollout };
    rollout.shards.values_mut().for_each(|report| report.is_done = false);
    let is_pause = strategy.present_step(&rollout) == Some(&Step::Pause);
    Rollout { phase: if is_pause { Phase::Paused } else { Phase::RollingOut }, ..rollout }
}

/// The failed parents stay listed, since they say why.
fn revert(rollout: Rollout, cause: String) -> Rollout {
    let Tally { parents, failed, unhealthy_parents, .. } = rollout.tally.clone();
    let tally = Tally { parents, failed, unhealthy_parents, ..Tally::default() };
    Rollout { phase: Phase::Reverted, cause, tally, shards: BTreeMap::new(), ..rollout }
}

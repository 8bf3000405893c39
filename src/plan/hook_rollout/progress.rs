//! A rollout in users' words: `status.rollout`, the message of the `Progressing` condition, and Events.

use super::lifecycle;
use super::strategy::Strategy;
use crate::api::hook_rollout::{Phase, RolloutStatus, Tally};
use crate::api::protocol::EventKind;
use crate::api::rollout_records::Rollout;
use crate::api::status::shorten;

/// What a controller's status says of its rollout.
#[derive(Clone, PartialEq)]
pub struct Progress {
    pub status: RolloutStatus,
    /// It is empty once the rollout is complete, since a controller's messages say what needs attention.
    pub message: String,
    /// The generation of the controller that the rollout is about.
    pub generation: i64,
}

/// An Event on the controller.
#[derive(Debug, PartialEq)]
pub struct Announcement {
    pub kind: EventKind,
    pub reason: &'static str,
    pub message: String,
}

pub fn progress(rollout: &Rollout, strategy: &Strategy) -> Progress {
    let is_complete = rollout.phase == Phase::Complete;
    let status = RolloutStatus {
        id: lifecycle::id(rollout),
        phase: rollout.phase,
        version: rollout.version.clone(),
        stable_version: rollout.stable_version.clone(),
        step: if is_complete { strategy.step_count() } else { rollout.step } as u64,
        steps: strategy.step_count() as u64,
        promote_with: lifecycle::promotion(rollout).unwrap_or_default(),
        tally: rollout.tally.clone(),
    };
    let message = if is_complete { String::new() } else { shorten(&describe(rollout, strategy)) };
    Progress { status, message, generation: rollout.generation }
}

/// Where the rollout stands. A cause comes last, since a long message is cut off.
fn describe(rollout: &Rollout, strategy: &Strategy) -> String {
    let Rollout { version, stable_version, cause, tally, .. } = rollout;
    let step = format!("step {} of {}", rollout.step, strategy.step_count());
    let counts = counts(tally);
    match rollout.phase {
        Phase::RollingOut if !cause.is_empty() => format!("version {version} waits at {step}: {cause}"),
        Phase::RollingOut => match tally.unhealthy_parents.get(tally.failed as usize) {
            Some(parent) => format!("version {version} is at {step}: {counts}; waiting for {parent}"),
            None => format!("version {version} is at {step}: {counts}"),
        },
        Phase::Paused => format!("version {version} waits at {step} for `boathook rollout promote`: {counts}"),
        Phase::Failed => format!("version {version} has failed at {step}, and every parent stays where it is: {cause}"),
        Phase::Reverted => {
            format!("version {version} was stopped at {step}, and all parents return to {stable_version}: {cause}")
        }
        Phase::Complete => format!("version {version} serves all parents"),
    }
}

/// Such as `20 of 200 parents moved, 19 healthy, 1 ignored`.
pub fn counts(tally: &Tally) -> String {
    let Tally { parents, moved, healthy, failed, ignored, .. } = tally;
    let mut text = format!("{moved} of {parents} parents moved, {healthy} healthy");
    for (count, word) in [(failed, "failed"), (ignored, "ignored")] {
        if *count > 0 {
            text += &format!(", {count} {word}");
        }
    }
    text
}

/// The Events for a change of the rollout.
pub fn announcements(before: &Rollout, after: &Rollout, strategy: &Strategy) -> Vec<Announcement> {
    let normal = |reason, message: String| Announcement { kind: EventKind::Normal, reason, message };
    let warning =
        |reason, message: String| Announcement { kind: EventKind::Warning, reason, message: shorten(&message) };
    let Rollout { version, stable_version, .. } = after;
    let is_new = before.number != after.number;
    let mut all = Vec::new();
    if is_new && after.phase.is_active() {
        all.push(normal("RolloutStarted", format!("version {version} begins to replace {stable_version}")));
    } else if !is_new && (before.phase, before.step) == (after.phase, after.step) {
        return all;
    }
    let has_passed = before.phase == Phase::RollingOut && (after.step > before.step || after.phase == Phase::Complete);
    if !is_new && has_passed && after.tally.healthy == 0 && after.tally.parents > 0 {
        let message = format!("step {} has passed without a healthy parent: {}", before.step, counts(&after.tally));
        all.push(warning("RolloutUnchecked", message));
    }
    let message = describe(after, strategy);
    all.extend(match after.phase {
        Phase::RollingOut if is_new => None,
        Phase::RollingOut => Some(normal("RolloutProgressed", message)),
        Phase::Paused => Some(normal("RolloutPaused", message)),
        Phase::Failed => Some(warning("RolloutFailed", message)),
        Phase::Reverted => Some(warning("RolloutReverted", message)),
        Phase::Complete => Some(normal("RolloutComplete", message)),
    });
    all
}

//! Turns what one or several processes report about a controller into its status.

use crate::api::hook_rollout::{PROGRESSING, Phase};
use crate::api::status::{Condition, ControllerStatus, Readiness, Report};
use crate::object::Shard;
use crate::plan::hook_rollout::progress::Progress;

/// What a process knows of a controller's rollout of hooks. All replicas read it from the same record.
#[derive(Clone, PartialEq)]
pub enum RolloutReport {
    /// The controller runs without `hookRollout`.
    None,
    /// The controller does not run, so its rollout stands where the stored status says.
    Unknown,
    Known(Box<Progress>),
}

/// The status that follows from the `stored` one and this process's `own` report.
pub fn status(stored: &ControllerStatus, own: Report, shard: &Shard, now: &str) -> ControllerStatus {
    if shard.members.len() < 2 {
        return summary(stored, &[&own], now);
    }
    let generation = own.observed_generation;
    let mut shards = stored.shards.clone();
    shards.insert(shard.name.clone(), own);
    shards.retain(|name, _| shard.members.contains(name));
    let current: Vec<_> = shards.values().filter(|report| report.observed_generation == generation).collect();
    // The last replica to report sums up.
    let total = if current.len() == shard.members.len() { summary(stored, &current, now) } else { stored.clone() };
    ControllerStatus { shards, ..total }
}

fn summary(stored: &ControllerStatus, reports: &[&Report], now: &str) -> ControllerStatus {
    let is_running = |report: &Report| report.reason == Readiness::Running.reason();
    let worst = reports.iter().find(|report| !is_running(report)).unwrap_or(&reports[0]);
    let parents = reports.iter().map(|report| report.parents).sum();
    let failing = reports.iter().map(|report| report.failing).sum();
    let condition = |condition_type: &str, holds: bool, reason: &str, message: String| {
        let status = if holds { "True" } else { "False" };
        Condition {
            message,
            observed_generation: worst.observed_generation,
            ..transition(stored, condition_type, status, reason, now)
        }
    };
    let degraded = match reports.iter().find(|report| report.failing > 0) {
        Some(report) => condition("Degraded", true, "ParentsFailing", report.problem.clone()),
        None => condition("Degraded", false, "NoParentFailing", String::new()),
    };
    let mut conditions = vec![condition("Ready", is_running(worst), &worst.reason, worst.message.clone()), degraded];
    let held_deletions = reports.iter().filter_map(|report| report.held_deletions).reduce(u64::saturating_add);
    conditions.extend(held_deletions.map(|count| match reports.iter().find(|report| !report.hold.is_empty()) {
        Some(Report { hold, .. }) => {
            condition("DeletionsHeld", true, "ApprovalNeeded", format!("deletions held: {count}, such as for {hold}"))
        }
        None => condition("DeletionsHeld", false, "NothingHeld", String::new()),
    }));
    ControllerStatus {
        observed_generation: worst.observed_generation,
        parents,
        failing,
        not_ready: reports.iter().filter_map(|report| report.not_ready).reduce(u64::saturating_add),
        held_deletions,
        conditions,
        ..Default::default()
    }
}

/// Adds `rollout` and the `Progressing` condition to `status`. The condition's status is as a Deployment's would be.
pub fn with_rollout(
    mut status: ControllerStatus,
    stored: &ControllerStatus,
    report: &RolloutReport,
    now: &str,
) -> ControllerStatus {
    let (rollout, condition) = match report {
        RolloutReport::None => (None, None),
        RolloutReport::Unknown => (stored.rollout.clone(), stored.condition(PROGRESSING).cloned()),
        RolloutReport::Known(progress) => {
            let phase = progress.status.phase;
            let holds = match phase {
                Phase::RollingOut | Phase::Complete => "True",
                Phase::Paused => "Unknown",
                Phase::Failed | Phase::Reverted => "False",
            };
            let condition = Condition {
                message: progress.message.clone(),
                observed_generation: progress.generation,
                ..transition(stored, PROGRESSING, holds, phase.reason(), now)
            };
            (Some(progress.status.clone()), Some(condition))
        }
    };
    status.conditions.retain(|condition| condition.condition_type != PROGRESSING);
    status.conditions.extend(condition);
    ControllerStatus { rollout, ..status }
}

/// A condition without a message or a generation. Its time moves only if its status differs from the `stored` one.
fn transition(stored: &ControllerStatus, condition_type: &str, status: &str, reason: &str, now: &str) -> Condition {
    let unchanged = stored.condition(condition_type).filter(|earlier| earlier.status == status);
    Condition {
        condition_type: condition_type.into(),
        status: status.into(),
        reason: reason.into(),
        message: String::new(),
        observed_generation: 0,
        last_transition_time: unchanged.map_or(now, |earlier| &earlier.last_transition_time).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(generation: i64, readiness: Readiness, failing: u64) -> Report {
        let problem = if failing > 0 { "why" } else { "" }.into();
        Report {
            observed_generation: generation,
            reason: readiness.reason(),
            parents: 10,
            failing,
            problem,
            ..Default::default()
        }
    }

    fn brief(status: &ControllerStatus) -> String {
        let conditions =
            status.conditions.iter().map(|it| format!(" {}:{}@{}", it.status, it.reason, it.last_transition_time));
        format!("{} {}/{}{}", status.observed_generation, status.failing, status.parents, String::from_iter(conditions))
    }

    #[test]
    fn failing_parents_degrade_and_a_time_moves_only_with_its_status() {
        let mut stored = ControllerStatus::default();
        for (now, own, expected) in [
            ("a", report(1, Readiness::Running, 0), "1 0/10 True:Running@a False:NoParentFailing@a"),
            ("b", report(1, Readiness::Running, 2), "1 2/10 True:Running@a True:ParentsFailing@b"),
            ("c", report(2, Readiness::Forbidden, 3), "2 3/10 False:Forbidden@c True:ParentsFailing@b"),
            ("d", report(2, Readiness::Paused, 0), "2 0/10 False:Paused@c False:NoParentFailing@d"),
        ] {
            stored = status(&stored, own, &Shard::default(), now);
            assert_eq!(brief(&stored), expected);
        }
    }

    #[test]
    fn parents_that_are_not_ready_are_summed_only_if_they_are_counted() {
        for (counts, expected) in [([Some(2), Some(3)], Some(5)), ([None, None], None)] {
            let mut stored = ControllerStatus::default();
            for (name, not_ready) in ["x", "y"].into_iter().zip(counts) {
                let own = Report { not_ready, ..report(1, Readiness::Running, 0) };
                stored = status(&stored, own, &Shard::new(name, ["x", "y"]), "t");
            }
            assert_eq!(stored.not_ready, expected);
        }
    }

    #[test]
    fn shards_are_summed_once_all_members_have_reported() {
        let mut stored = ControllerStatus::default();
        for (name, members, own, expected) in [
            ("x", &["x", "y"][..], report(1, Readiness::Running, 0), "0 0/0"),
            ("y", &["x", "y"], report(1, Readiness::Running, 1), "1 1/20 True:Running@t True:ParentsFailing@t"),
            ("x", &["x", "y"], report(2, Readiness::Running, 0), "1 1/20 True:Running@t True:ParentsFailing@t"),
            ("z", &["x", "z"], report(2, Readiness::Forbidden, 0), "2 0/20 False:Forbidden@t False:NoParentFailing@t"),
            ("x", &["x"], report(2, Readiness::Running, 0), "2 0/10 True:Running@t False:NoParentFailing@t"),
        ] {
            stored = status(&stored, own, &Shard::new(name, members.iter().copied()), "t");
            assert_eq!(brief(&stored), expected);
        }
        assert!(stored.shards.is_empty());
    }
}

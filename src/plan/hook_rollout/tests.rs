use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::health::{Finding, Health, Observation, Verdict};
use super::strategy::{self, Strategy};
use super::survey::{Member, Moves, Placement, survey};
use super::{lifecycle, pages, progress};
use crate::api::annotations::RolloutRequests;
use crate::api::hook_rollout::Tally;
use crate::api::rollout_records::{Baseline, FORMAT, Move, Rollout, ShardTally, StoredVersion};
use crate::object::Object;

const NOW: Time = Time(Timestamp::UNIX_EPOCH);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn try_strategy(spec: Value) -> anyhow::Result<Strategy> {
    Strategy::new(&serde_json::from_value(spec).unwrap())
}

fn strategy(spec: Value) -> Strategy {
    try_strategy(spec).unwrap()
}

/// A rollout from `v1` to `v2` that has just begun.
fn begun(strategy: &Strategy) -> Rollout {
    lifecycle::declare(lifecycle::first("v1".into(), strategy, &NOW), "v2".into(), 1, strategy, &NOW)
}

fn parent(name: &str, ring: &str) -> Object {
    Object::from_tree(&json!({"metadata": {"name": name, "uid": name, "labels": {"ring": ring}}})).unwrap()
}

fn a_move(rollout: u64, trouble: Option<&str>) -> Move {
    let before = Some(Baseline { trouble: trouble.map(String::from), had_children_at: None });
    Move { kind: "Thing".into(), key: "p".into(), rollout, times_forced: 0, before }
}

/// The health after these findings, each with its time in seconds and the parent's generation.
fn health(soak: u64, history: &[(u64, i64, Finding)]) -> Health {
    let mut health = Health::default();
    for (time, generation, finding) in history.iter().cloned() {
        health.observe(Observation { finding, generation, has_children: true }, seconds(soak), seconds(time));
    }
    health
}

fn not_ready() -> Finding {
    Finding::NotReady("slow".into())
}

fn shard_tally(members: &[&str], is_done: bool, failed: u64) -> ShardTally {
    let members = members.iter().map(|name| name.to_string()).collect();
    ShardTally { members, is_done, hindrance: String::new(), tally: Tally { parents: 10, failed, ..Tally::default() } }
}

fn brief(rollout: &Rollout) -> String {
    format!("{:?} {} {}>{}", rollout.phase, rollout.step, rollout.stable_version, rollout.version)
}

#[test]
fn a_mistake_in_the_spec_is_refused_with_its_field() {
    for (spec, cause) in [
        (json!({"steps": [{}]}), "hookRollout.steps[0]: give exactly one"),
        (json!({"steps": [{"pause": false}]}), "hookRollout.steps[0]: give exactly one"),
        (json!({"steps": [{"pause": true}, {"pause": true, "percent": 5}]}), "hookRollout.steps[1]: give exactly one"),
        (json!({"steps": [{"percent": 0}]}), "hookRollout.steps[0]: percent is 0"),
        (json!({"steps": [{"percent": 101}]}), "hookRollout.steps[0]: percent is 101"),
        (json!({"steps": [{"selector": {"matchLabels": {}}}]}), "hookRollout.steps[0]: an empty selector"),
        (json!({"steps": [], "soak": "5"}), "hookRollout.soak: invalid duration"),
        (json!({"steps": [], "timeout": "0s"}), "hookRollout.timeout must be more than zero"),
        (json!({"steps": [], "maxFailed": -1}), "hookRollout.maxFailed must not be negative"),
    ] {
        let error = format!("{:#}", try_strategy(spec).unwrap_err());
        assert!(error.starts_with(cause), "{error}");
    }
    let caveats = strategy(json!({"steps": [{"percent": 25}, {"percent": 25}, {"percent": 26}]})).caveats();
    assert!(caveats.len() == 1 && caveats[0].starts_with("hookRollout.steps[1] moves no parent"), "{caveats:?}");
}

#[test]
fn versions_and_ranks_are_the_same_in_every_release() {
    let hooks = json!({"sync": {"version": "v1", "webhook": {"url": "http://hook/sync"}}});
    let config_maps = [("ns/scripts".to_owned(), [("hook.js".to_owned(), "é<".to_owned())].into())].into();
    assert_eq!(StoredVersion { format: FORMAT, hooks, config_maps }.id(), "1563eeb807");
    assert_eq!(strategy::rank("Thing", &parent("p", "")), "0588d74e786bf428b34865ddd0250b2429c37f03");
}

#[test]
fn percentages_round_up_count_earlier_steps_and_never_drop_a_parent() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let percents = [rng.u32(1..=100), rng.u32(1..=100)];
        let early = json!({"selector": {"matchLabels": {"ring": "early"}}});
        let strategy = strategy(json!({"steps": [early, {"percent": percents[0]}, {"percent": percents[1]}]}));
        let ring = |rng: &mut fastrand::Rng| if rng.u8(..10) == 0 { "early" } else { "late" };
        let parents = Vec::from_iter((0..rng.usize(..60)).map(|number| parent(&format!("p{number}"), ring(&mut rng))));
        let mut rollout = begun(&strategy);
        let reached = |rollout: &Rollout| -> HashSet<_> {
            parents.iter().filter(|it| strategy.reaches(rollout, "Thing", it)).map(Object::uid).collect()
        };
        for percent in percents {
            let earlier = reached(&rollout);
            rollout.step += 1;
            if let Some(percent) = strategy.percent_due(&rollout) {
                let others = parents.iter().filter(|it| !earlier.contains(it.uid()));
                let ranks = others.map(|it| strategy::rank("Thing", it)).collect();
                rollout.cutoff = strategy::cutoff(&rollout.cutoff, percent, earlier.len(), ranks);
            }
            let wanted = (parents.len() as f64 * f64::from(percent) / 100.0 - 1e-9).ceil() as usize;
            assert_eq!(reached(&rollout).len(), wanted.max(earlier.len()), "{percents:?} of {}", parents.len());
            assert!(reached(&rollout).is_superset(&earlier));
        }
        rollout.step += 1;
        assert_eq!(reached(&rollout).len(), parents.len());
    }
}

#[test]
fn a_hundred_percent_also_reach_a_parent_that_comes_later() {
    let strategy = strategy(json!({"steps": [{"percent": 100}, {"pause": true}]}));
    let rollout =
        Rollout { cutoff: strategy::cutoff(&Default::default(), 100, 0, vec!["0".into()]), ..begun(&strategy) };
    assert!(strategy.reaches(&rollout, "Thing", &parent("p", "")));
}

#[test]
fn a_parent_is_healthy_once_it_has_settled_and_fails_once_its_trouble_has_lasted() {
    use Finding::{Healthy, StillWriting};
    let strategy = strategy(json!({"steps": [], "soak": "10s", "timeout": "100s"}));
    let healthy = |has_soaked| Verdict::Healthy { has_soaked };
    let slow = |has_failed| Verdict::Unhealthy { cause: "slow", has_failed };
    for (what, history, now, expected) in [
        (
            "no sync",
            vec![],
            999,
            Verdict::Unhealthy { cause: "the new version has not synced it yet", has_failed: false },
        ),
        (
            "a write",
            vec![(0, 1, StillWriting)],
            100,
            Verdict::Unhealthy { cause: "its syncs are still writing", has_failed: true },
        ),
        ("soaking", vec![(0, 1, StillWriting), (5, 1, Healthy)], 14, healthy(false)),
        ("a later write", vec![(0, 1, Healthy), (9, 1, StillWriting)], 10, healthy(true)),
        ("a relapse", vec![(0, 1, Healthy), (8, 1, not_ready()), (9, 1, Healthy)], 18, healthy(false)),
        ("an edit", vec![(0, 1, Healthy), (8, 2, not_ready()), (9, 2, Healthy)], 10, healthy(true)),
        ("in time", vec![(1, 1, not_ready())], 100, slow(false)),
        ("flapping", vec![(0, 1, not_ready()), (90, 1, Healthy), (99, 1, not_ready())], 100, slow(true)),
        ("after a soak", vec![(0, 1, not_ready()), (80, 1, Healthy), (99, 1, not_ready())], 198, slow(false)),
    ] {
        assert_eq!(health(10, &history).verdict(&strategy, seconds(now)), expected, "{what}");
    }
    let mut blind = health(10, &[(0, 1, not_ready())]);
    blind.restart_clocks(seconds(90));
    assert_eq!(blind.verdict(&strategy, seconds(100)), slow(false));
}

#[test]
fn only_a_parents_own_lasting_trouble_exempts_it() {
    let failing = || Finding::Failing("boom".into());
    let down = || Finding::HookDown("refused".into());
    // The finding and its age in seconds, and then whether the baseline is known, and its trouble.
    for (finding, age, expected) in [
        (Finding::Healthy, 0, Some(None)),
        (not_ready(), 0, Some(Some("slow"))),
        (failing(), 4, None),
        (failing(), 5, Some(Some("boom"))),
        (down(), 4, None),
        (down(), 5, Some(None)),
        (Finding::StillWriting, 0, None),
    ] {
        let baseline = health(0, &[(0, 1, finding.clone())]).baseline(seconds(age));
        assert_eq!(baseline.as_ref().map(|it| it.trouble.as_deref()), expected, "{finding:?} for {age} s");
    }
    assert_eq!(Health::default().baseline(seconds(99)), None);
}

#[test]
fn a_parent_that_loses_all_its_children_is_not_healthy_unless_it_was_edited() {
    for (had_children_at, generation, has_children, is_healthy) in
        [(Some(3), 3, false, false), (Some(3), 4, false, true), (Some(3), 3, true, true), (None, 3, false, true)]
    {
        let observation = Observation { finding: Finding::Healthy, generation, has_children };
        let finding = observation.compared_with(&Baseline { trouble: None, had_children_at }).finding;
        assert_eq!(finding == Finding::Healthy, is_healthy, "{had_children_at:?} {generation} {has_children}");
    }
}

#[test]
fn a_survey_says_who_moves_who_blocks_and_who_is_ignored() {
    let strategy =
        strategy(json!({"steps": [{"selector": {"matchLabels": {"ring": "early"}}}], "soak": "9s", "timeout": "20s"}));
    let rollout = Rollout { number: 2, ..begun(&strategy) };
    let at = |time, finding| Some(health(9, &[(time, 1, finding)]));
    let (well, soaking) = (|| at(0, Finding::Healthy), || at(15, Finding::Healthy));
    let new_parent = Move { before: None, ..a_move(2, None) };
    // The parent's ring, move, health and pause. Then [moved, healthy, failed, ignored], whether it blocks, and the
    // trouble in its new move.
    for (what, input, expected) in [
        ("not reached", ("late", None, at(0, not_ready()), false), ([0; 4], false, None)),
        ("reached", ("early", None, well(), false), ([0; 4], true, Some(None))),
        ("not synced yet", ("early", None, Some(Health::default()), false), ([0; 4], true, None)),
        ("new", ("early", None, None, false), ([0; 4], true, Some(None))),
        ("unhealthy", ("early", None, at(0, not_ready()), false), ([0; 4], true, Some(Some("slow")))),
        (
            "broken by the last version",
            ("early", Some(a_move(1, None)), at(0, not_ready()), false),
            ([0; 4], true, Some(None)),
        ),
        ("paused", ("early", None, Some(Health::default()), true), ([0; 4], true, Some(Some("it is paused")))),
        ("relabelled", ("late", Some(a_move(2, None)), well(), false), ([1, 1, 0, 0], false, None)),
        ("soaking", ("early", Some(a_move(2, None)), soaking(), false), ([1, 1, 0, 0], true, None)),
        ("new and soaking", ("early", Some(new_parent), soaking(), false), ([1, 1, 0, 0], false, None)),
        ("waited for", ("early", Some(a_move(2, None)), at(1, not_ready()), false), ([1, 0, 0, 0], true, None)),
        ("failed", ("early", Some(a_move(2, None)), at(0, not_ready()), false), ([1, 0, 1, 0], false, None)),
        ("as before", ("early", Some(a_move(2, Some("slow"))), at(0, not_ready()), false), ([1, 0, 0, 1], false, None)),
        ("paused since", ("early", Some(a_move(2, None)), well(), true), ([1, 0, 0, 1], false, None)),
    ] {
        let (ring, its_move, health, is_paused) = input;
        let moves = Moves::from_iter(its_move.map(|it| ("p".to_owned(), it)));
        let member = Member { kind: "Thing", object: &parent("p", ring), is_paused, health: health.as_ref() };
        let found =
            survey(Placement { rollout: &rollout, moves: &moves }, &strategy, [member].into_iter(), seconds(20));
        let Tally { moved, healthy, failed, ignored, .. } = found.tally;
        let new_move = found.new_moves.first().map(|(_, it)| it.before.as_ref().and_then(|it| it.trouble.as_deref()));
        assert_eq!(([moved, healthy, failed, ignored], found.is_blocked, new_move), expected, "{what}");
    }
}

#[test]
fn pages_hold_exactly_the_moves_that_were_entered() {
    let mut rng = fastrand::Rng::with_seed(2);
    let (mut stored, mut expected) = (pages::Pages::new(), Moves::new());
    for round in 1..=20 {
        let mut uids = |most| HashSet::<_>::from_iter((0..rng.usize(..most)).map(|_| rng.usize(..3000).to_string()));
        let (added, removed) = (uids(1500), uids(if round % 5 == 0 { 30_000 } else { 500 }));
        expected.retain(|uid, _| !removed.contains(uid));
        let added = Vec::from_iter(added.into_iter().map(|uid| (uid, a_move(round, None))));
        expected.extend(added.clone());
        stored.extend(pages::edit(&stored, added, &removed));
        stored.retain(|_, page| !page.moves.is_empty());
        assert_eq!(pages::index(&stored), expected);
        assert_eq!(stored.values().map(|page| page.moves.len()).sum::<usize>(), expected.len());
        assert!(stored.values().all(|page| page.moves.len() <= 1000));
    }
}

#[test]
fn a_step_ends_only_when_every_shard_of_one_split_is_done_with_it() {
    let strategy = strategy(json!({"steps": [{"percent": 10}], "maxFailed": 1}));
    let mut rollout = begun(&strategy);
    for (name, own, expected) in [
        ("x", shard_tally(&["x", "y"], true, 0), "RollingOut 1 v1>v2"),
        ("z", shard_tally(&["x", "z"], true, 0), "RollingOut 1 v1>v2"),
        ("x", shard_tally(&["x", "z"], false, 1), "RollingOut 1 v1>v2"),
        ("x", shard_tally(&["x", "z"], true, 1), "RollingOut 2 v1>v2"),
        ("x", shard_tally(&["x", "z"], true, 1), "RollingOut 2 v1>v2"),
    ] {
        rollout = lifecycle::report(rollout, name, own, &strategy, &NOW);
        assert_eq!(brief(&rollout), expected);
    }
    for (failed, expected) in [(0, "Complete 2 v2>v2"), (1, "Failed 2 v1>v2")] {
        let last = lifecycle::report(rollout.clone(), "z", shard_tally(&["x", "z"], true, failed), &strategy, &NOW);
        assert_eq!((&*brief(&last), last.tally.parents), (expected, 20));
    }
}

#[test]
fn an_annotation_acts_only_on_the_rollout_and_the_stop_that_it_names() {
    let strategy = strategy(json!({"steps": [{"pause": true}, {"pause": true}]}));
    let paused = begun(&strategy);
    let failed = lifecycle::fail(paused.clone(), "why".into(), &strategy);
    let next_pause = Rollout { step: 2, ..paused.clone() };
    let failed_again = Rollout { times_forced: 1, ..failed.clone() };
    let of_other_steps = Rollout { step: 9, steps_digest: "other".into(), ..paused.clone() };
    let second_try = Rollout { number: 3, ..paused.clone() };
    for (rollout, promote, abort, expected) in [
        (&paused, "v2-1/step-1", "", Some("Paused 2 v1>v2")),
        (&next_pause, "v2-1/step-1", "", None),
        (&next_pause, "v2-1/step-2", "v2-1", Some("Reverted 2 v1>v2")),
        (&failed, "v2-1/step-1", "", None),
        (&failed, "v2-1/force-1", "", Some("Paused 1 v1>v2")),
        (&failed, "", "v2-1", Some("Reverted 1 v1>v2")),
        (&failed_again, "v2-1/force-1", "", None),
        (&second_try, "v2-1/step-1", "v2-1", None),
        (&of_other_steps, "v2-1/step-9", "", None),
        (&paused, "true", "true", None),
    ] {
        let requests = RolloutRequests { promote: Some(promote.into()), abort: Some(abort.into()) };
        let next = lifecycle::obey(rollout, &requests, &strategy, &NOW);
        assert_eq!(next.as_ref().map(brief).as_deref(), expected, "{} {requests:?}", brief(rollout));
    }
}

#[test]
fn an_edit_starts_from_the_stable_version_and_other_steps_keep_the_moves() {
    let steps = strategy(json!({"steps": [{"percent": 10}, {"percent": 20}]}));
    let fewer = strategy(json!({"steps": [{"pause": true}]}));
    let running = Rollout { step: 2, ..begun(&steps) };
    let failed = lifecycle::fail(running.clone(), "why".into(), &steps);
    let moves = Moves::from([("p".to_owned(), a_move(1, None))]);
    // Then the rollout, the version of the moved parent, and the reasons of the Events.
    for (before, version, strategy, expected) in [
        (&running, "v2", &steps, ("RollingOut 2 v1>v2", "v2", &[][..])),
        (&running, "v2", &fewer, ("Paused 1 v1>v2", "v2", &["RolloutPaused"])),
        (&failed, "v2", &fewer, ("Failed 1 v1>v2", "v2", &["RolloutFailed"])),
        (&failed, "v3", &steps, ("RollingOut 1 v1>v3", "v1", &["RolloutStarted"])),
        (&running, "v1", &steps, ("Complete 1 v1>v1", "v1", &["RolloutComplete"])),
    ] {
        let after = lifecycle::declare(before.clone(), version.into(), 2, strategy, &NOW);
        let served_by = Placement { rollout: &after, moves: &moves }.version_of("p");
        let reasons = Vec::from_iter(progress::announcements(before, &after, strategy).iter().map(|it| it.reason));
        assert_eq!((&*brief(&after), served_by, &reasons[..]), expected);
    }
}

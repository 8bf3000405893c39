//! Which parent has which version, from the first step to the last.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::common::*;
use crate::support::*;

fn with_pauses() -> Value {
    json!({"steps": [early_step(), {"pause": true}, {"percent": 45}, {"pause": true}]})
}

#[tokio::test]
async fn a_good_release_reaches_the_parents_step_by_step() {
    for number in [0, 3, 4, 7] {
        let fleet = Fleet::new(Variant::number(number), 10, with_pauses()).await;
        let old = fleet.until_phase("Complete").await["version"].take();
        fleet.release("v2").await;
        let paused = fleet.until_phase("Paused").await;
        assert_eq!(fleet.parents_with("v2").await, first(EARLY));
        let counts = ["step", "steps", "parents", "moved", "healthy", "failed"].map(|field| paused[field].clone());
        assert_eq!((json!(counts), &paused["stableVersion"]), (json!([2, 5, 10, 2, 2, 0]), &old));

        assert_contains(&fleet.rollout("promote").await.ok(), &["promoted"]);
        fleet.until_rollout("is at the second pause", |rollout| rollout["step"] == 4).await;
        let half = fleet.parents_with("v2").await;
        assert!(half.len() == 5 && half.is_superset(&first(EARLY)), "{half:?}");

        // The annotation of the first pause is still there, and must not end the second.
        fleet.restart();
        for parent in first(10) {
            fleet.patch("Thing", &parent, json!({"spec": {"text": "edited"}})).await;
            fleet.until_has("Gadget", &parent, "/spec/text", "edited").await;
        }
        assert_eq!(fleet.parents_with("v2").await, half);

        fleet.promote_by_annotation().await;
        assert_contains(
            &fleet.rollout("status").await.ok(),
            &["serves all parents: 10 of 10 parents moved, 10 healthy"],
        );
        assert_eq!(fleet.parents_with("v2").await, first(10));
        fleet.assert_none_went_back("v1", "v2");
        fleet.until_records(&["state", "version"]).await;
        fleet.until_event(&["Normal RolloutComplete"]).await;
        fleet.assert_no_event("Warning").await;
    }
}

#[tokio::test]
async fn a_new_parent_gets_the_version_of_the_present_step_and_a_relabelled_one_never_goes_back() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 4, with_pauses()).await;
    fleet.release("v2").await;
    fleet.until_phase("Paused").await;
    fleet.add_parent("new-early", "early").await;
    fleet.add_parent("new-late", "late").await;
    fleet.patch("Thing", "p2", json!({"metadata": {"labels": {"ring": "early"}}})).await;
    fleet.until_has("Gadget", "p2", "/spec/release", "v2").await;
    fleet.until_has("Gadget", "new-early", "/spec/release", "v2").await;
    fleet.until_has("Gadget", "new-late", "/spec/release", "v1").await;

    fleet.kill();
    fleet.patch("Thing", "p0", json!({"metadata": {"labels": {"ring": null}}})).await;
    // A creation time has whole seconds, and this one must be later than the step's start.
    let step_started = boathook::object::time::now();
    until("the next second", async || boathook::object::time::now() != step_started).await;
    fleet.add_parent("while-down", "early").await;
    fleet.delete("Thing", "p1").await;
    fleet.until_gone("Gadget", "p1").await;
    fleet.add_parent("p1", "late").await;
    fleet.restart();
    fleet.until_has("Gadget", "while-down", "/spec/release", "v2").await;
    fleet.until_has("Gadget", "p1", "/spec/release", "v1").await;
    assert_eq!(fleet.poke("Thing", "p0").await.path, "/v2");
    assert!(fleet.called_with("v1").is_disjoint(&BTreeSet::from(["new-early".into(), "while-down".into()])));
    fleet.assert_none_went_back("v1", "v2");
}

#[tokio::test]
async fn each_version_has_its_own_finalize_hook_and_other_changes_apply_at_once() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 4, json!({"steps": []})).await;
    fleet.edit_controller(json!({"hooks": {"finalize": fleet.hook.at("v1/finalize")}})).await;
    fleet.rollout("status").await.ok();
    let hooks = json!({"sync": fleet.hook.at("v2"), "finalize": null});
    fleet.edit_controller(json!({"hooks": hooks, "hookRollout": with_pauses(), "resyncPeriodSeconds": 3000})).await;
    fleet.until_phase("Paused").await;

    let unmoved = fleet.poke("Thing", "p2").await;
    let spec = &unmoved.body["controller"]["spec"];
    assert_eq!((&spec["resyncPeriodSeconds"], &spec["hookRollout"]), (&json!(3000), &Value::Null));
    assert_eq!(spec["hooks"]["sync"]["webhook"]["url"], fleet.hook.url("v1"));
    for parent in ["p0", "p2"] {
        fleet.delete("Thing", parent).await;
        fleet.until_gone("Thing", parent).await;
    }
    assert_eq!(fleet.called_with("v1/finalize"), BTreeSet::from(["p2".into()]));
}

#[tokio::test]
async fn a_version_is_never_sent_the_etag_or_the_related_rules_of_another() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 1, json!({"steps": [{"pause": true}]})).await;
    fleet.hook.answer(|call| {
        let body = if call.path.ends_with("customize") {
            json!({})
        } else {
            json!({"children": [config_map("a", json!({}))]})
        };
        hook::Reply::Http(200, vec![("etag", "\"same\"".into())], body.to_string().into())
    });
    let hooks = |release: &str| {
        let sync = patched(fleet.hook.at(release), json!({"webhook": {"etag": {"enabled": true}}}));
        json!({"hooks": {"sync": sync, "customize": fleet.hook.at(&format!("{release}/customize"))}})
    };
    for release in ["v2", "v3"] {
        fleet.edit_controller(hooks(release)).await;
        fleet.promote_by_annotation().await;
        fleet.rollout("status").await.ok();
    }
    let calls = fleet.hook.calls();
    let first_call = calls.iter().position(|call| call.path == "/v3").unwrap();
    assert_eq!((&*calls[first_call - 1].path, calls[first_call].header("if-none-match")), ("/v3/customize", ""));
}

#[tokio::test]
async fn the_next_step_waits_for_the_soak() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 3, json!({"steps": [early_step()], "soak": "2s"})).await;
    fleet.release("v2").await;
    fleet.until_all_have("v2").await;
    let moved_at = |parent: &str| -> Instant {
        fleet.hook.calls().iter().find(|call| call.path == "/v2" && name(call.parent()) == parent).unwrap().at
    };
    assert!(moved_at("p2") - moved_at("p0") >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_further_edit_starts_again_and_the_old_hooks_come_back_at_once() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 10, with_pauses()).await;
    fleet.release("v2").await;
    fleet.promote_by_annotation().await;
    fleet.until_rollout("is at the second pause", |rollout| rollout["step"] == 4).await;

    let mark = fleet.hook.calls().len();
    fleet.release("v3").await;
    fleet.until_phase("Paused").await;
    fleet.until_parents_with("v1", &(&first(10) - &first(EARLY))).await;
    assert_eq!(fleet.parents_with("v3").await, first(EARLY));
    let detour = fleet.hook.calls()[mark..].iter().any(|call| call.path == "/v1" && name(call.parent()) == "p0");
    assert!(!detour, "an early parent went through the old version on its way to the new one");

    fleet.release("v1").await;
    assert_eq!(fleet.controller().await["status"]["rollout"]["phase"], "Complete");
    fleet.until_all_have("v1").await;
    fleet.until_records(&["state", "version"]).await;
}

#[tokio::test]
async fn a_step_that_checks_nothing_is_warned_of() {
    let typo = json!({"selector": {"matchLabels": {"rign": "early"}}});
    let fleet = Fleet::new(Variant::WEB_HOOK, 3, json!({"steps": [typo, {"percent": 50}, {"percent": 50}]})).await;
    fleet.until_event(&["Warning IgnoredSetting", "hookRollout.steps[2] moves no parent"]).await;
    fleet.release("v2").await;
    fleet.until_event(&["Warning RolloutUnchecked", "step 1 has passed without a healthy parent: 0 of 3"]).await;
}

#[tokio::test]
async fn the_server_refuses_a_rollout_that_would_move_more_than_was_meant() {
    let world = World::new().await;
    for (rollout, cause) in [
        (json!({"steps": [{"precent": 10}]}), "give exactly one of selector, percent and pause: true"),
        (json!({"steps": [{"percent": 10, "pause": true}]}), "give exactly one of"),
        (json!({"steps": [{"selector": {"ring": "early"}}]}), "give matchLabels or matchExpressions"),
        (json!({"steps": [{"percent": "10%"}]}), "must be of type integer"),
        (json!({"step": []}), "spec.hookRollout.steps: Required value"),
        (json!({"steps": [], "soak": "5 min"}), "spec.hookRollout.soak"),
        (json!({"steps": [], "onFailure": "Rollback"}), "supported values: \"Pause\", \"Revert\""),
    ] {
        let refusal = world.try_create(&world.composite_object(json!({"hookRollout": rollout}))).await.unwrap_err();
        assert_contains(text(&refusal["message"]), &[cause]);
    }
}

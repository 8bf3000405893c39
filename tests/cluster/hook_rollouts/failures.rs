//! What counts as a failure, and what follows from one.

use super::common::*;
use crate::support::program::spare_port;
use crate::support::*;

fn early_first(options: Value) -> Value {
    patched(json!({"steps": [early_step()], "timeout": "2s"}), options)
}

fn listed(rollout: &Value, list: &str) -> String {
    Vec::from_iter(rollout[list].as_array().unwrap().iter().map(text)).join("\n")
}

#[tokio::test]
async fn a_failed_rollout_leaves_everyone_where_they_are_until_it_is_forced_or_aborted() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 4, early_first(json!({}))).await;
    fleet.release("unready").await;
    let waited = fleet.rollout("status").await;
    assert_contains(&waited.stdout, &[&format!("not healthy: Thing {}/p0: Gadget", fleet.name)]);
    waited.fails_with("has failed at step 1 of 2, and every parent stays where it is");
    let condition = fleet.progressing().await;
    assert_eq!((&condition["status"], &condition["reason"]), (&json!("False"), &json!("Failed")));
    fleet.until_event(&["Warning RolloutFailed"]).await;
    fleet.until_metric("boathook_controller_rollout_phase", ",phase=\"Failed\"", 1).await;
    fleet.until_metric("boathook_controller_rollout_parents", ",state=\"moved\"", 2).await;

    fleet.restart();
    fleet.add_parent("new", "early").await;
    fleet.until_has("Gadget", "new", "/spec/release", "v1").await;
    fleet.delete("Thing", "new").await;
    assert_eq!(fleet.poke("Thing", "p0").await.path, "/unready");
    fleet.rollout("promote").await.fails_with("give --force");

    fleet.rollout("promote --force").await.ok();
    let rollout = fleet.until_rollout("fails again", |it| it["phase"] == "Failed" && it["step"] == 2).await;
    assert_contains(&listed(&rollout, "ignoredParents"), &["p0: a forced promotion has accepted it"]);

    assert_contains(&fleet.rollout("abort").await.ok(), &["all parents return to"]);
    fleet.until_all_have("v1").await;
    fleet.rollout("status").await.fails_with("it was aborted");
    fleet.rollout("promote --force").await.fails_with("An edit of the hooks starts a new rollout");
}

#[tokio::test]
async fn a_loop_and_a_held_deletion_are_failures() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 3, early_first(json!({"onFailure": "Revert"}))).await;
    fleet.assert_contained("looping").await;

    fleet.edit_controller(json!({"deletionLimit": {"count": 0, "period": "1h"}})).await;
    let children = fleet.child_versions().await;
    fleet.release("empty").await;
    let rollout = fleet.until_phase("Reverted").await;
    assert_contains(&listed(&rollout, "unhealthyParents"), &["its deletion is held by deletionLimit"]);
    fleet.until_held(&[]).await;
    assert_eq!((fleet.child_versions().await, fleet.called_with("empty")), (children, first(EARLY)));
}

#[tokio::test]
async fn up_to_max_failed_parents_may_fail() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 4, early_first(json!({"maxFailed": 1}))).await;
    fleet.patch("Thing", "p0", json!({"spec": {"failsIn": ["v2"], "unreadyIn": ["v4"]}})).await;
    fleet.patch("Thing", "p3", json!({"spec": {"failsIn": ["v4"]}})).await;
    fleet.release("v2").await;
    assert_contains(&fleet.rollout("status").await.ok(), &["p0: Sync error", "3 healthy, 1 failed"]);

    fleet.release("v3").await;
    fleet.until_phase("Complete").await;
    fleet.until_all_have("v3").await;
    fleet.release("v4").await;
    let rollout = fleet.until_phase("Failed").await;
    assert_eq!((&rollout["step"], &rollout["failed"]), (&json!(2), &json!(2)));
}

#[tokio::test]
async fn a_parent_that_was_unhealthy_or_is_paused_is_listed_and_neither_blocks_nor_fails() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 5, json!({"steps": [{"percent": 100}, {"pause": true}]})).await;
    for (parent, field) in [("p0", "failsIn"), ("p1", "unreadyIn"), ("p2", "loopsIn")] {
        fleet.patch("Thing", parent, json!({"spec": {field: ["v1", "v2"]}})).await;
    }
    fleet.annotate("Thing", "p3", "boathook/paused", "true").await;
    fleet.release("v2").await;
    fleet.until_phase("Paused").await;

    // After their move, only the records can tell that these parents were unhealthy before.
    fleet.restart();
    fleet.promote_by_annotation().await;
    let rollout = fleet.until_phase("Complete").await;
    assert_eq!((&rollout["ignored"], &rollout["healthy"]), (&json!(4), &json!(1)), "{rollout}");
    assert_contains(
        &listed(&rollout, "ignoredParents"),
        &[
            "p0: already before its move: Sync error",
            "p1: already before its move: Gadget",
            "p2: already",
            "p3: it is paused",
        ],
    );
    assert_eq!(fleet.get("Gadget", "p3").await["spec"]["release"], "v1");
}

#[tokio::test]
async fn parents_that_one_release_broke_still_judge_the_next() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 4, early_first(json!({}))).await;
    // Like a workload that is slow to recover, they stay unready under the old version too.
    fleet.release("unready").await;
    fleet.until_phase("Failed").await;
    for parent in first(EARLY) {
        fleet.patch("Thing", &parent, json!({"spec": {"unreadyIn": ["v1", "v3"]}})).await;
    }
    fleet.release("v1").await;
    fleet.until_all_have("v1").await;
    fleet.release("v3").await;
    assert_eq!(fleet.until_phase("Failed").await["step"], 1);
    assert_eq!(fleet.called_with("v3"), first(EARLY));
}

#[tokio::test]
async fn a_hook_that_is_down_holds_up_only_its_own_parents_and_exempts_none() {
    let nowhere = json!({"hooks": {"sync": {"webhook": {"url": format!("http://127.0.0.1:{}/", spare_port())}}}});
    let fleet = Fleet::new(Variant::WEB_HOOK, 4, json!({"steps": [early_step()]})).await;
    fleet.edit_controller(nowhere.clone()).await;
    assert_contains(&fleet.until_readiness("HookDown").await, &["in version ", "the sync hook is down"]);
    assert_eq!(fleet.poke("Thing", "p3").await.path, "/v1");
    fleet.rollout("abort").await.ok();
    fleet.until_readiness("Running").await;

    // Now it is the old version that is down.
    fleet.edit_controller(json!({"hookRollout": null})).await;
    fleet.until_records(&[]).await;
    fleet.edit_controller(json!({"hookRollout": early_first(json!({}))})).await;
    fleet.until_phase("Complete").await;
    fleet.release("unready").await;
    assert_eq!(fleet.until_phase("Failed").await["step"], 1);
    fleet.release("v2").await;
    fleet.until_phase("Complete").await;
    fleet.until_all_have("v2").await;
}

//! What `status`, `rollout` and the inspector show of a rollout.

use super::common::*;
use crate::support::*;

#[tokio::test]
async fn status_and_the_inspector_show_each_parents_version_and_the_progress() {
    let spec = json!({"hookRollout": {"steps": [early_step(), {"pause": true}]}});
    let fleet = Fleet::declare(World::new().await, Variant::WEB_HOOK, 3, spec).await;
    let inspector = fleet.start_inspected(&[]);
    fleet.until_started().await;
    fleet.rollout("promote").await.fails_with("there is nothing to promote");
    fleet.rollout("abort").await.fails_with("there is nothing to abort");
    fleet.boathook("rollout status nobody").await.fails_with("there is no controller \"nobody\"");
    fleet.release("v2").await;
    let rollout = fleet.until_phase("Paused").await;
    let [new, old] = ["version", "stableVersion"].map(|field| text(&rollout[field]));
    let progress = format!("version {new} waits at step 2 of 3 for `boathook rollout promote`: 2 of 3 parents moved");

    let table = fleet.boathook("status").await.ok();
    assert_contains(
        table.lines().find(|line| line.contains(&format!(" {} ", fleet.name))).unwrap(),
        &["Paused:2/3", &progress],
    );
    assert_contains(
        &fleet.boathook("status thing/p0").await.ok(),
        &[&format!("hooks: version {new}. Rollout: {progress}")],
    );
    assert_eq!(fleet.boathook("status thing/p2 -o json").await.json()["hookVersions"][0]["version"], old);
    assert_contains(&fleet.rollout("status --watch=false").await.ok(), &[&progress]);
    for (annotation, field) in [("boathook/rollout-promote", "promoteWith"), ("boathook/rollout-abort", "id")] {
        fleet.annotate(fleet.kind(), &fleet.name, annotation, "true").await;
        fleet.until_event(&["IgnoredSetting", annotation, &format!("status.rollout.{field}")]).await;
    }
    fleet.rollout("status --timeout=1s").await.fails_with("has not ended within 1s");

    let fetch = async |path: String| -> Value {
        serde_json::from_str(
            &http_client().get(format!("{inspector}{path}")).send().await.unwrap().text().await.unwrap(),
        )
        .unwrap()
    };
    assert_contains(text(&fetch("/api/controllers".into()).await[0]["rollout"]["message"]), &[&progress]);
    let query = format!("controller=CompositeController/{0}&kind=Thing&key={0}/p0", fleet.name);
    let parents = fetch(format!("/api/parents?{query}")).await;
    assert_eq!(
        Vec::from_iter(parents["items"].as_array().unwrap().iter().map(|it| text(&it["version"]))),
        [new, new, old]
    );
    let family = fetch(format!("/api/family?{query}")).await;
    assert_contains(&family["root"]["notes"].to_string(), &[&format!("hooks at version {new}")]);
}

#[tokio::test]
async fn a_rollout_stands_still_and_stays_in_the_status_while_its_controller_is_paused() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 3, json!({"steps": [early_step(), {"pause": true}]})).await;
    fleet.release("v2").await;
    fleet.until_phase("Paused").await;
    fleet.annotate(fleet.kind(), &fleet.name, "boathook/paused", "true").await;
    fleet.edit_controller(json!({"resyncPeriodSeconds": 3000})).await;
    fleet.until_has(fleet.kind(), &fleet.name, "/status/observedGeneration", 3).await;
    assert_contains(&fleet.rollout("status --watch=false").await.ok(), &["waiting for the controller (Paused)"]);

    fleet.kill();
    fleet.annotate(fleet.kind(), &fleet.name, "boathook/paused", Value::Null).await;
    fleet.restart();
    assert_eq!(fleet.poke("Thing", "p2").await.path, "/v1");
}

#[tokio::test]
async fn a_secrets_value_in_a_childs_condition_reaches_neither_the_status_nor_the_records() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 1, json!({"steps": [{"percent": 100}, {"pause": true}]})).await;
    fleet.answer_children(|_| json!([secret("db", json!({"password": "hunter2-hunter2"})), gadget("p0", json!({}))]));
    fleet.edit_controller(json!({"childResources": [rule("gadgets", "InPlace"), rule("v1/secrets", "InPlace")]})).await;
    fleet.until_exists("Secret", "db").await;
    let condition = json!({"type": "Ready", "status": "False", "message": "login with hunter2-hunter2 was refused"});
    fleet.patch_status("Gadget", "p0", json!({"conditions": [condition]})).await;
    fleet.release("v2").await;
    let shown = json!([fleet.until_phase("Paused").await, fleet.records().await]).to_string();
    assert!(shown.contains("was refused") && !shown.contains("hunter2"), "{shown}");
}

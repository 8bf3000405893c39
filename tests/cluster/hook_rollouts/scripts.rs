//! Versions that cannot be read or loaded. The stored ones keep running.

use super::common::*;
use crate::support::*;

async fn assert_serves(fleet: &Fleet, parent: &str, release: &str) {
    let text = fastrand::u32(..).to_string();
    fleet.patch("Thing", parent, json!({"spec": {"text": text}})).await;
    assert_eq!(fleet.until_has("Gadget", parent, "/spec/text", text).await["spec"]["release"], release);
}

#[tokio::test]
async fn a_script_that_does_not_load_fails_the_rollout_and_reaches_no_parent() {
    let fleet = Fleet::new(Variant::SCRIPT, 3, json!({"steps": [early_step()]})).await;
    fleet.patch("ConfigMap", "scripts", json!({"data": {"release.js": "export const RELEASE = ;"}})).await;
    // The controller's generation is as it was, and its status still says Complete.
    fleet.rollout("status").await.fails_with("release.js");
    fleet.rollout("promote --force").await.fails_with("the rollout has not gone on");
    fleet.restart();
    assert_serves(&fleet, "p0", "v1").await;
    fleet.until_readiness("Running").await;

    fleet.declare_release("v2").await;
    fleet.rollout("status").await.ok();
    assert_eq!(fleet.parents_with("v2").await, first(3));
}

#[tokio::test]
async fn both_versions_run_from_their_records_while_the_config_map_is_gone_or_too_large() {
    let fleet = Fleet::new(Variant::SCRIPT, 3, json!({"steps": [early_step(), {"pause": true}]})).await;
    fleet.release("v2").await;
    fleet.until_phase("Paused").await;
    let data = fleet.get("ConfigMap", "scripts").await["data"].take();
    fleet.delete("ConfigMap", "scripts").await;
    assert_contains(
        &fleet.until_readiness("WaitingForResource").await,
        &["the stored hooks keep running", "does not exist"],
    );
    fleet.restart();
    assert_serves(&fleet, "p0", "v2").await;
    assert_serves(&fleet, "p2", "v1").await;
    fleet.rollout("promote").await.fails_with("nothing can be promoted yet");

    fleet.create(config_map("scripts", patched(data, json!({"notes": "\"".repeat(700_000)})))).await;
    assert_contains(&fleet.until_readiness("InvalidSpec").await, &["remove the keys that no script imports"]);
    assert_serves(&fleet, "p0", "v2").await;

    fleet.patch("ConfigMap", "scripts", json!({"data": {"notes": null}})).await;
    fleet.until_readiness("Running").await;
    fleet.rollout("promote").await.ok();
    fleet.until_all_have("v2").await;
}

#[tokio::test]
async fn a_first_script_that_never_ran_is_no_version_to_roll_out_from() {
    let spec = json!({"hookRollout": {"steps": [{"pause": true}]}});
    let fleet = Fleet::declare(World::new().await, Variant::SCRIPT, 2, spec).await;
    fleet.patch("ConfigMap", "scripts", json!({"data": {"release.js": "}"}})).await;
    fleet.restart();
    fleet.until_readiness("InvalidSpec").await;
    fleet.rollout("status").await.fails_with("is invalid");
    fleet.declare_release("v1").await;
    fleet.until_started().await;
}

#[tokio::test]
async fn a_version_whose_secret_is_missing_waits_for_it() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 3, json!({"steps": [early_step()]})).await;
    let authorization = json!({"secretRef": {"name": "token", "namespace": fleet.name, "key": "token"}});
    let sync = patched(fleet.hook.at("v2"), json!({"webhook": {"authorization": authorization}}));
    fleet.edit_controller(json!({"hooks": {"sync": sync}})).await;
    until("the rollout says what it waits for", async || text(&fleet.progressing().await["message"]).contains("token"))
        .await;
    assert_serves(&fleet, "p0", "v1").await;

    fleet.create(secret("token", json!({"token": "hunter2"}))).await;
    fleet.until_all_have("v2").await;
    assert!(!json!(fleet.records().await).to_string().contains("hunter2"));
}

#[tokio::test]
async fn a_script_is_not_rolled_out_while_its_schema_is_refused() {
    let world = World::new().await;
    let group = format!("{}.example.com", world.name);
    let api_version = format!("{group}/v1");
    let source = |release: &str| {
        format!(
            "export const sync = ({{parent}}) => ({{children: [], status: {{seen: {release:?} + parent.spec.size}}}});"
        )
    };
    world.create(config_map("scripts", json!({"hook.js": source("old ")}))).await;
    let schema = |size: &str| json!({"kind": "Site", "spec": {"size": size}, "status": {"seen": "string"}});
    let parents =
        json!({"apiVersion": api_version, "resource": "sites", "labelSelector": null, "schema": schema("integer")});
    let sync = crate::scripts::common::script(json!({"configMapRef": {"name": "scripts", "namespace": world.name}}));
    world.composite(json!({"parentResource": parents, "hooks": {"sync": sync}, "hookRollout": {"steps": []}})).await;
    world.start(&[]);
    world.until_has("CompositeController", &world.name, "/status/rollout/phase", "Complete").await;
    world.discover(&api_version).await;
    world.create(object(&api_version, "Site", "a", json!({"spec": {"size": 1}}))).await;

    let edit = json!({"spec": {"parentResource": {"schema": schema("boolean")}}});
    world.patch("CompositeController", &world.name, edit).await;
    world.until_readiness("InvalidSpec").await;
    world.patch("ConfigMap", "scripts", json!({"data": {"hook.js": source("new ")}})).await;
    world.start(&[]);
    world.patch("Site", "a", json!({"spec": {"size": 2}})).await;
    world.until_has("Site", "a", "/status/seen", "old 2").await;
    world.kill();
    world.delete("CustomResourceDefinition", &format!("sites.{group}")).await;
}

//! Refusals that must not be taken for something else.

use crate::support::admission::review;
use crate::support::*;

#[tokio::test]
async fn a_webhooks_409_is_neither_a_lost_race_nor_a_child_that_exists() {
    let case = async |rules: Value, wants_it_first: bool, then: Value| {
        let world = World::with_composite(json!({"childResources": rules})).await;
        world.thing(json!({"children": wants_it_first.then(|| [config_map("a", json!({"k": "1"}))])})).await;
        world.until_has("Thing", "p", "/status/seen", u8::from(wants_it_first)).await;
        let admission = world.admission_webhook().await;
        let status = json!({"code": 409, "reason": "AlreadyExists", "message": "the host is taken"});
        admission.answer(move |call| review(call, json!({"allowed": false, "status": status})));
        world.edit(json!({"children": then})).await;
        world.until_event(&["SyncError", "the host is taken"]).await;
        world.delete("ValidatingWebhookConfiguration", &world.name).await;
    };
    let changed = json!([config_map("a", json!({"k": "2"}))]);
    futures::future::join_all([
        case(json!([]), false, changed.clone()),
        case(json!([rule("v1/configmaps", "InPlace")]), true, changed.clone()),
        case(json!([rule("v1/configmaps", "InPlace")]), true, json!([])),
        case(json!([rule("v1/configmaps", "Recreate")]), true, changed),
    ])
    .await;
}

#[tokio::test]
async fn server_side_apply_takes_the_characters_that_yaml_refuses() {
    let (world, value) = (World::new().await, "a \u{85} b\u{7f}\u{9f}\u{feff}\u{ffff}");
    world.composite(json!({})).await;
    world.start(&["--apply-strategy=server-side-apply"]);
    world.thing(json!({"children": [config_map("a", json!({"k": value}))]})).await;
    assert_eq!(world.until_exists("ConfigMap", "a").await["data"]["k"], value);
}

/// A default PriorityClass would give its priority to the Pods of other tests, so this has a server of its own.
#[tokio::test]
async fn the_default_priority_class_is_recreated_unless_another_is_the_default() {
    let server = Server::without_controllers().await;
    let world = World::on(&server).await;
    let classes = rule("scheduling.k8s.io/v1/priorityclasses", "Recreate");
    world.composite(json!({"parentResource": {"resource": "realms"}, "childResources": [classes]})).await;
    world.start(&[]);
    let class = |name, value: u32, is_default: bool| {
        object("scheduling.k8s.io/v1", "PriorityClass", name, json!({"value": value, "globalDefault": is_default}))
    };
    let spec = |value, is_other_default| json!({"spec": {"children": [class("main", value, true), class("other", value, is_other_default)]}});
    world.create(world.ours(object(TEST_API, "Realm", "p", spec(1, false)))).await;
    world.until_exists("PriorityClass", "main").await;
    world.patch("Realm", "p", spec(2, false)).await;
    world.until_has("PriorityClass", "main", "/value", 2).await;
    let other = world.until_has("PriorityClass", "other", "/value", 2).await;

    world.patch("Realm", "p", spec(2, true)).await;
    let is_kept = |event: &Value| text(&event["message"]).contains("other: it is kept");
    until("the other is kept", async || world.within("default").list_events("").await.iter().any(is_kept)).await;
    assert_eq!(uid(&world.get("PriorityClass", "other").await), uid(&other));
}

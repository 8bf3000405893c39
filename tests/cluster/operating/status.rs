//! A controller's status, and the annotations and reply keys that steer it.

use tokio_util::sync::CancellationToken;

use crate::support::*;

const CC: &str = "CompositeController";

#[tokio::test]
async fn kubectl_shows_what_is_wrong_and_can_wait_until_nothing_is() {
    let world = World::with_composite(json!({"childResources": [rule("stragglers", "InPlace")]})).await;
    assert_contains(&world.until_readiness("WaitingForResource").await, &["stragglers"]);
    let get = format!("get cc {}", world.name);
    assert_contains(&world.kubectl(&get, "").await.ok(), &["READY", "False", "WaitingForResource", "stragglers"]);

    world
        .patch(
            CC,
            &world.name,
            json!({"spec": {"hooks": {"sync": {"webhook": {"url": "ftp://x"}}}, "childResources": []}}),
        )
        .await;
    assert_contains(&world.until_readiness("InvalidSpec").await, &["hooks.sync.webhook", "http://"]);

    world.thing(json!({})).await;
    world.named_thing("bad", json!({"reply": {"children": [null]}})).await;
    world.patch(CC, &world.name, json!({"spec": {"hooks": {"sync": world.hook.at("sync")}}})).await;
    world.kubectl(&format!("wait --for=condition=Ready --timeout=90s cc/{}", world.name), "").await.ok();
    let status = world.until_has(CC, &world.name, "/status/failing", 1).await["status"].take();
    assert_eq!([&status["parents"], &status["observedGeneration"]], [2, 3]);
    assert_eq!([&status["conditions"][0]["status"], &status["conditions"][1]["status"]], ["True", "True"]);
    assert_contains(&world.kubectl(&get, "").await.ok(), &["Running", "/bad: Sync error", "children[0]"]);

    world.delete("Thing", "bad").await;
    let healed = world.until_has(CC, &world.name, "/status/conditions/1/status", "False").await;
    assert_eq!(healed["status"]["conditions"][0], status["conditions"][0]);
}

#[tokio::test]
async fn status_writes_cause_no_sync_and_are_fewer_than_the_changes() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({})).await;
    world.until_readiness("Running").await;
    world.settle().await;
    let (calls, mark) = (world.hook.calls().len(), world.proxy.mark());
    for number in 0..30 {
        world.named_thing(&format!("more-{number}"), json!({})).await;
    }
    world.until_has(CC, &world.name, "/status/parents", 31).await;
    world.poke("Thing", "p").await;
    assert_eq!(world.hook.calls()[calls..].iter().filter(|call| name(call.parent()) == "p").count(), 1);
    let writes = world.proxy.since(mark).iter().filter(|it| it.path.contains("/compositecontrollers/")).count();
    assert!(writes < 5, "{writes}");
}

#[tokio::test]
async fn a_crd_without_the_status_fields_gets_one_warning_and_no_write() {
    let server = Server::without_controllers().await;
    let world = World::on(&server).await;
    let mut definition = boathook::api::crds::all().remove(0);
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = json!({"type": "object"});
    server.sandbox.apply_all(&[definition]).await.unwrap();
    let created = world.create(world.composite_object(json!({}))).await;
    world.start(&["--discovery-interval=100ms"]);
    until("it has warned", async || world.log().contains("controllers get no status")).await;
    assert_eq!(world.get(CC, &world.name).await, created);

    world.annotate(CC, &world.name, "boathook/paused", "true").await;
    until("it has tried again", async || world.proxy.since(0).iter().filter(|it| it.is_dry_run()).count() > 1).await;
    assert_eq!(world.log().matches("controllers get no status").count(), 1);
    server.sandbox.apply_all(&boathook::api::crds::all()).await.unwrap();
    world.until_readiness("Paused").await;
}

#[tokio::test]
async fn a_paused_controller_does_nothing_until_it_is_resumed() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    world.settle().await;
    world.annotate(CC, &world.name, "boathook/paused", "true").await;
    world.until_readiness("Paused").await;
    let (calls, mark) = (world.hook.calls().len(), world.proxy.mark());
    world.edit(json!({"children": []})).await;
    world.patch(CC, &world.name, json!({"spec": {"resyncPeriodSeconds": 100}})).await;
    world.until_has(CC, &world.name, "/status/observedGeneration", 2).await;
    assert_eq!((world.hook.calls().len(), world.proxy.writes_since(mark)), (calls, vec![]));
    world.annotate(CC, &world.name, "boathook/paused", Value::Null).await;
    world.until_gone("ConfigMap", "a").await;
}

#[tokio::test]
async fn a_paused_parent_is_left_alone_until_it_is_deleted_but_a_target_cannot_opt_out() {
    let world = World::new().await;
    world.composite(json!({"hooks": {"finalize": world.hook.at("finalize")}})).await;
    world.start(&["--workers=1"]);
    world.thing(json!({"children": [config_map("a", json!({}))], "reply": {"finalized": true}})).await;
    world.named_thing("other", json!({})).await;
    world.settle().await;
    world
        .patch(
            "Thing",
            "p",
            json!({"metadata": {"annotations": {"boathook/paused": "true"}}, "spec": {"children": []}}),
        )
        .await;
    world.settle_parent("Thing", "other").await;
    let saw_the_pause = |call: &Call| call.parent()["metadata"]["annotations"]["boathook/paused"] == "true";
    assert!(!world.hook.calls().iter().any(|call| saw_the_pause(call)) && world.find("ConfigMap", "a").await.is_some());

    world.decorator(json!({})).await;
    world.until_call("the paused target", |call| saw_the_pause(call) && call.body.get("object").is_some()).await;
    world.delete("Thing", "p").await;
    world.until_gone("Thing", "p").await;
}

#[tokio::test]
async fn a_pause_that_comes_during_a_sync_stops_its_writes() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({})).await;
    world.named_thing("other", json!({})).await;
    world.settle().await;
    // An undeclared kind is looked up between the hook's answer and the writes.
    let gate = CancellationToken::new();
    let held = gate.clone();
    world.proxy.inject(move |it| if it.path == "/apis/batch/v1" { Fault::Hold(held.clone()) } else { Fault::None });
    world.edit(json!({"children": [config_map("a", json!({})), object("batch/v1", "Job", "b", json!({}))]})).await;
    until("the sync waits", async || world.proxy.since(0).iter().any(|it| it.path == "/apis/batch/v1")).await;
    world.annotate("Thing", "p", "boathook/paused", "true").await;
    world.poke("Thing", "other").await;
    gate.cancel();
    world.settle_parent("Thing", "other").await;
    assert_eq!(world.find("ConfigMap", "a").await, None);
}

#[tokio::test]
async fn a_new_sync_request_syncs_every_parent_without_a_restart() {
    let world = World::with_composite(json!({})).await;
    for parent in ["p", "q"] {
        world.named_thing(parent, json!({})).await;
        world.settle_parent("Thing", parent).await;
    }
    world.hook.answer(|_| json!({"status": {"from": "elsewhere"}}));
    world.annotate(CC, &world.name, "boathook/sync-requested", "1").await;
    for parent in ["p", "q"] {
        world.until_has("Thing", parent, "/status/from", "elsewhere").await;
    }
    assert_eq!(world.log().matches("Started controller").count(), 1);
}

#[tokio::test]
async fn a_replys_events_are_recorded_once_and_a_bad_one_fails_nothing() {
    let world = World::with_composite(json!({"hooks": {"sync": {"version": "v2"}}})).await;
    let events = json!([{"reason": "Scaled", "message": "to 3"}, {"type": "Warning", "reason": "Low", "message": "disk"}, {"type": "Odd"}]);
    world.thing(json!({"children": [config_map("a", json!({}))], "reply": {"events": events}})).await;
    world.until_exists("ConfigMap", "a").await;
    for event in ["Normal Scaled: to 3", "Warning Low: disk", "Warning IgnoredEvent: In the hook's reply, events[2]"] {
        world.until_event(&[event]).await;
    }
    world.settle().await;
    world.flush_events().await;
    assert_eq!(Vec::from_iter(world.list("Event").await.iter().map(|event| event["count"].clone())), [1, 1, 1]);
}

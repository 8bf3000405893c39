use std::sync::atomic::{AtomicU64, Ordering};

use tokio_util::sync::CancellationToken;

use crate::drop_in::related::{gadgets, with_customize};
use crate::support::*;

#[tokio::test]
async fn a_new_parent_costs_only_its_writes_and_few_hook_calls() {
    let world = World::with_composite(
        json!({"childResources": [rule("v1/configmaps", "InPlace"), rule("gadgets", "InPlace")]}),
    )
    .await;
    world.hook.answer(|call| patched(call.mirror(), json!({"status": {"seen": null}})));
    world.thing(json!({"children": [config_map("a", json!({})), gadget("a", json!({}))]})).await;
    world.until_call("its status", |call| call.parent()["status"].is_object()).await;
    world.poke("Thing", "p").await;
    let mut requests: Vec<_> =
        world.proxy.since(0).iter().filter(|it| it.is_from_a_sync()).map(|it| it.brief()).collect();
    requests.sort();
    assert_eq!(requests, ["POST configmaps", "POST gadgets", "PUT things/p/status"]);
    assert_eq!(world.hook.calls().len(), 3, "one to create, one that sees the result, and the poke");
}

#[tokio::test]
async fn one_id_is_made_however_far_the_watches_lag() {
    for loses_replies in [false, true] {
        let world = World::with_composite(json!({})).await;
        let ids = AtomicU64::new(0);
        world.hook.answer(move |call| {
            let id = call.parent()["status"]["id"].as_u64().unwrap_or_else(|| ids.fetch_add(1, Ordering::Relaxed));
            json!({"status": {"id": id}, "children": [config_map(&format!("id-{id}"), json!({}))], "resyncAfterSeconds": 0.01})
        });
        let gate = CancellationToken::new();
        let held = gate.clone();
        world.proxy.inject(move |request| match request.is_write() {
            true if loses_replies && held.is_cancelled() => Fault::LoseReply,
            true => Fault::Hold(held.clone()),
            false => Fault::None,
        });
        world.thing(json!({})).await;
        world.until_call("the parent", |_| true).await;
        world.proxy.freeze_watches(&["things", "configmaps"]);
        gate.cancel();
        world.until_more_calls(10).await;
        assert!(
            world.hook.calls()[1..]
                .iter()
                .all(|call| call.parent()["status"]["id"] == 0 && call.children().count() == 1)
        );
        assert_eq!(world.proxy.writes_since(0), ["POST configmaps", "PUT things/p/status"]);
    }
}

#[tokio::test]
async fn a_status_key_that_the_crd_prunes_is_written_once() {
    let world = World::new().await;
    let schema = json!({"type": "object", "properties": {"status": {"type": "object", "properties": {"kept": {"type": "string"}}}}});
    let strict =
        patched(patched(version("v1", true), json!({"schema": null})), json!({"schema": {"openAPIV3Schema": schema}}));
    world.define(definition("Pruner", json!({"versions": [strict]}))).await;
    world.composite(json!({"parentResource": {"resource": "pruners"}})).await;
    world.hook.answer(|_| json!({"status": {"kept": "1", "pruned": "1"}}));
    world.start(&[]);
    world.create(world.ours(object(TEST_API, "Pruner", "p", json!({})))).await;
    world.until_has("Pruner", "p", "/status", json!({"kept": "1"})).await;
    assert_eq!(world.settle_parent("Pruner", "p").await, NOTHING);
    assert_eq!(world.proxy.writes_since(0), ["PUT pruners/p/status"]);
}

#[tokio::test]
async fn a_600_kb_config_map_is_created_updated_and_loses_a_key() {
    let few = |fill: &str| json!({"big": fill.repeat(600_000)});
    let many = |fill: &str| Value::from_iter((0..3000).map(|number| (format!("k{number}"), fill.repeat(200))));
    for data in [few, many] {
        let world = World::with_composite(json!({})).await;
        world.thing(json!({})).await;
        for data in [patched(data("a"), json!({"old": "x"})), data("b")] {
            let child = config_map("a", data.clone());
            world.hook.answer(move |_| json!({"children": [child]}));
            assert_eq!(world.resync().await, NOTHING);
            assert!(world.get("ConfigMap", "a").await["data"] == data);
        }
        let mark = world.proxy.mark();
        world.start(&[]);
        world.settle().await;
        assert_eq!(world.proxy.writes_since(mark), NOTHING);
        world.delete("Thing", "p").await;
    }
}

#[tokio::test]
async fn the_hook_waits_until_the_related_cache_is_full() {
    let (world, gate) = (with_customize("v1", "v1").await, CancellationToken::new());
    let held = gate.clone();
    world.proxy.inject(
        move |request| if request.path.ends_with("/gadgets") { Fault::Hold(held.clone()) } else { Fault::None },
    );
    world.create(gadget("source", json!({}))).await;
    world.thing(json!({"related": [gadgets(json!({}))]})).await;
    for round in 0..3 {
        world.edit(json!({"round": round})).await;
        world.until_call("the edit", |call| call.spec()["round"] == round).await;
    }
    assert!(world.hook.calls().iter().all(|call| call.path == "/customize"));
    gate.cancel();
    let call = world.until_call("the related object", |call| call.path == "/sync").await;
    assert_eq!(keys(&call.body["related"][format!("Gadget.{TEST_API}")]), ["source"]);
    world.assert_no_event("SyncError").await;
}

#[tokio::test]
async fn a_second_controller_sees_bodies_that_the_shared_cache_had_dropped() {
    let world = World::with_composite(json!({})).await;
    let target = world.create(world.ours(config_map("target", json!({"k": "v"})))).await;
    world.thing(json!({})).await;
    world.settle().await;
    world.decorator(json!({"resources": [world.target("v1/configmaps", json!({}))]})).await;
    assert_eq!(*world.until_call("the target", |call| name(call.parent()) == "target").await.parent(), target);
}

#[tokio::test]
async fn removing_the_field_of_another_actor_is_reported() {
    let world = World::with_composite(json!({"childResources": [rule("v1/services", "InPlace")]})).await;
    world.thing(json!({"children": [object("v1", "Service", "a", json!({"spec": {"ports": [{"name": "web", "port": 80}]}}))]})).await;
    world.until_exists("Service", "a").await;
    world.patch("Service", "a", json!({"spec": {"ports": [{"name": "web", "port": 81}]}})).await;
    world.until_event(&["Warning FieldsRemoved", "tests", "spec.ports"]).await;
    world.until_has("Service", "a", "/spec/ports/0/port", 80).await;
}

#[tokio::test]
async fn a_cache_that_fails_while_its_controller_starts_loses_no_parent() {
    let (world, gate) = (World::new().await, tokio_util::sync::CancellationToken::new());
    world.composite(json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    let (held, mut lists) = (gate.clone(), 0);
    world.proxy.inject(move |request| match request.path.rsplit('/').next().unwrap() {
        "configmaps" => Fault::Hold(held.clone()),
        "things" if request.is_watch() => Fault::Refuse(410),
        "things" if !request.query.contains("continue=") || request.query.ends_with("continue=") => {
            lists += 1;
            if lists == 1 { Fault::None } else { Fault::Refuse(500) }
        }
        _ => Fault::None,
    });
    world.start(&[]);
    until("the second list has failed", async || world.log().contains("injected 500")).await;
    gate.cancel();
    until("the controller has started", async || world.log().contains("Started controller")).await;
    world.proxy.heal();
    world.until_exists("ConfigMap", "a").await;
}

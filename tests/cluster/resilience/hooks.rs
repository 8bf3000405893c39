//! Hooks that are down, that hang, or that answer with too much.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use boathook::sandbox::process::free_port;
use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use crate::support::*;

const CC: &str = "CompositeController";

async fn create_parents(world: &World, prefix: &str, count: usize) {
    let names = Vec::from_iter((0..count).map(|number| format!("{prefix}{number}")));
    join_all(names.iter().map(|name| world.named_thing(name, json!({})))).await;
}

async fn until_parents_have(world: &World, count: usize, field: &str, value: u32) {
    let has_it = |parent: &&Value| parent["status"][field] == value;
    until("the parents are synced", async || world.list("Thing").await.iter().filter(has_it).count() == count).await;
}

#[tokio::test]
async fn a_hook_that_is_down_is_probed_reported_once_and_then_serves_all_who_wait() {
    const PARENTS: usize = 100;
    let world = World::with_composite(json!({})).await;
    create_parents(&world, "p", PARENTS).await;
    until_parents_have(&world, PARENTS, "seen", 0).await;
    world.until_idle().await;

    world.hook.answer(|_| Reply::text(503, "no healthy upstream"));
    let (calls_before, went_down) = (world.hook.calls().len(), Instant::now());
    for round in 0..12 {
        world.annotate(CC, &world.name, "boathook/sync-requested", round.to_string()).await;
        world.until_idle().await;
    }
    assert_contains(&world.until_readiness("HookDown").await, &["sync hook is down", "503", "no healthy upstream"]);
    world.until_has(CC, &world.name, "/status/failing", PARENTS).await;
    world.until_event(&["Warning HookDown", "503"]).await;
    // Beside the probes, there are the calls by which the outage is found, and their first retries.
    let calls = world.hook.calls().len() - calls_before;
    assert!(calls <= 40 + went_down.elapsed().as_secs() as usize, "{calls} calls in {:?}", went_down.elapsed());

    world.hook.answer(|_| json!({"status": {"back": 1}}));
    until_parents_have(&world, PARENTS, "back", 1).await;
    world.until_readiness("Running").await;
    world.until_has(CC, &world.name, "/status/failing", 0).await;
}

#[tokio::test]
async fn a_hook_that_refuses_connections_is_down_and_holds_up_no_other_hook() {
    let world = World::new().await;
    let nobody = json!({"webhook": {"url": format!("http://127.0.0.1:{}/", free_port().unwrap())}});
    world.composite(json!({"hooks": {"finalize": nobody}})).await;
    world.start(&[]);
    world.thing(json!({})).await;
    world.named_thing("leaving", json!({})).await;
    until_parents_have(&world, 2, "seen", 0).await;
    world.delete("Thing", "leaving").await;
    assert_contains(&world.until_readiness("HookDown").await, &["finalize hook is down", "cannot connect"]);
    world.assert_syncs("a").await;

    // With nobody left who needs the hook, it no longer counts as down.
    world.patch("Thing", "leaving", json!({"metadata": {"finalizers": null}})).await;
    world.until_readiness("Running").await;
}

#[tokio::test]
async fn parents_that_fail_on_their_own_are_no_outage() {
    let world = World::with_composite(json!({})).await;
    world.hook.answer(|call| match name(call.parent()) {
        "p" => call.mirror().into(),
        _ => Reply::text(500, "a bad spec"),
    });
    world.thing(json!({})).await;
    world.settle().await;
    create_parents(&world, "bad", 30).await;
    until("each has failed by itself", async || {
        let events = world.list_events("reason=SyncError").await;
        BTreeSet::from_iter(events.iter().map(|event| text(&event["involvedObject"]["name"]))).len() == 30
    })
    .await;
    world.assert_syncs("a").await;
    world.until_has(CC, &world.name, "/status/failing", 30).await;
    world.until_readiness("Running").await;
    world.assert_no_event("HookDown").await;
}

#[tokio::test]
async fn parents_that_keep_timing_out_share_one_worker() {
    const HANGING: usize = 8;
    const TIMEOUT: Duration = Duration::from_secs(2);
    let world = World::with_composite(json!({"hooks": {"sync": {"webhook": {"timeout": "2s"}}}})).await;
    world.hook.answer(|call| if name(call.parent()) == "p" { call.mirror().into() } else { Reply::Hang });
    world.thing(json!({})).await;
    world.settle().await;
    create_parents(&world, "hanging", HANGING).await;
    world.until_has(CC, &world.name, "/status/conditions/1/status", "True").await;
    until("each has timed out", async || world.list_events("reason=SyncError").await.len() == HANGING).await;

    let mark = world.hook.calls().len();
    world.annotate(CC, &world.name, "boathook/sync-requested", "now").await;
    world.assert_syncs("a").await;
    let hanging =
        || Vec::from_iter(world.hook.calls().split_off(mark).into_iter().filter(|it| name(it.parent()) != "p"));
    until("three more have been tried", async || hanging().len() >= 3).await;
    // With two of them in flight at a time, three calls would begin within one timeout.
    assert!(hanging()[2].at - hanging()[0].at > TIMEOUT * 5 / 4);
}

#[tokio::test]
async fn huge_replies_take_turns_across_controllers_and_small_ones_pass() {
    let world = World::with_composite(json!({})).await;
    world.decorator(json!({})).await;
    let padding = " ".repeat(24 << 20);
    world.hook.answer(move |call| {
        let is_decorator = call.body.get("object").is_some();
        if name(call.parent()) == "p" || call.children().count() > 0 {
            let children = Value::from_iter(call.children().map(|child| config_map(name(child), json!({}))));
            return json!({if is_decorator { "attachments" } else { "children" }: children}).into();
        }
        let child = config_map(&format!("{}-{is_decorator}", name(call.parent())), json!({}));
        Reply::text(200, &format!(r#"{{"children": [{child}], "attachments": [{child}]{padding}}}"#))
    });
    let gate = CancellationToken::new();
    let held = gate.clone();
    let is_creation = |request: &proxy::Request| request.brief() == "POST configmaps";
    world.proxy.inject(move |request| if is_creation(request) { Fault::Hold(held.clone()) } else { Fault::None });
    create_parents(&world, "huge", 2).await;
    let creations = || world.proxy.since(0).iter().filter(|request| is_creation(request)).count();
    until("all four replies are there, and one is in use", async || world.hook.calls().len() >= 4 && creations() > 0)
        .await;

    world.thing(json!({})).await;
    for _ in 0..10 {
        world.poke("Thing", "p").await;
    }
    assert_eq!(creations(), 1);
    gate.cancel();
    for child in ["huge0-true", "huge0-false", "huge1-true", "huge1-false"] {
        world.until_exists("ConfigMap", child).await;
    }
}

#[tokio::test]
async fn a_child_that_no_server_could_store_is_refused_before_any_write() {
    let world = World::with_composite(json!({})).await;
    let children = [config_map("fine", json!({})), config_map("huge", json!({"k": "x".repeat(4 << 20)}))];
    world.hook.answer(move |_| json!({"children": children}));
    world.thing(json!({})).await;
    world.until_event(&["SyncError", "children[1]: larger than 3 MiB"]).await;
    assert_eq!(world.proxy.writes_since(0), NOTHING);
}

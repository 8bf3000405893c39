use std::sync::atomic::{AtomicU64, Ordering};

use crate::support::*;

/// A hook whose reply has a new number on every call, as one that returns the time does.
async fn with_clock(rule: Value, reply: fn(String) -> Value) -> World {
    let world = World::with_composite(json!({"childResources": [rule]})).await;
    let clock = AtomicU64::new(0);
    world.hook.answer(move |call| {
        patched(reply(clock.fetch_add(1, Ordering::Relaxed).to_string()), call.spec()["reply"].clone())
    });
    world.thing(json!({"reply": {}})).await;
    world
}

/// Pauses of 1 s and 2 s lie between the next calls. A slow machine only makes them longer.
async fn assert_slowed(world: &World, calls: usize) {
    let earlier = world.hook.calls().len();
    world.until_more_calls(calls).await;
    let all = world.hook.calls();
    let waited = all[earlier + calls - 1].at - all[earlier - 1].at;
    assert!(waited.as_secs() >= 1, "{calls} calls came within {waited:?}");
}

#[tokio::test]
async fn a_time_in_the_status_is_slowed_and_reported() {
    let world = with_clock(rule("v1/configmaps", "InPlace"), |time| json!({"status": {"time": time}})).await;
    world.until_event(&["Warning NotSettling", "status.time"]).await;
    assert_slowed(&world, 2).await;
}

#[tokio::test]
async fn a_time_in_a_child_that_another_controller_answers_is_slowed() {
    let world = with_clock(rule("apps/v1/deployments", "InPlace"), |time| {
        let template = json!({"metadata": {"labels": {"app": "a"}}, "spec": pod("", "app:1")["spec"]});
        let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": "a"}}, "template": template});
        json!({"children": [object("apps/v1", "Deployment", "a", json!({"metadata": {"annotations": {"time": time}}, "spec": spec}))]})
    })
    .await;
    world.until_event(&["Warning NotSettling", "Deployment", "metadata.annotations.time"]).await;
    assert_slowed(&world, 2).await;
}

#[tokio::test]
async fn endless_recreation_is_slowed_while_the_child_exists() {
    let world = with_clock(
        rule("v1/configmaps", "Recreate"),
        |time| json!({"children": [config_map("a", json!({"time": time}))]}),
    )
    .await;
    world.until_event(&["Warning NotSettling", "recreate ConfigMap", "data.time"]).await;
    assert_slowed(&world, 5).await;
    world.until_exists("ConfigMap", "a").await;
}

#[tokio::test]
async fn a_fight_names_the_other_manager() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({"k": "ours"}))]})).await;
    for _ in 0..13 {
        world.until_has("ConfigMap", "a", "/data/k", "ours").await;
        world.patch("ConfigMap", "a", json!({"data": {"k": "theirs"}})).await;
    }
    world.until_event(&["Warning NotSettling", "data.k", "\"tests\" also writes"]).await;
}

#[tokio::test]
async fn a_fight_over_a_decorators_label_is_reported() {
    let world = World::new().await;
    world.decorator(json!({})).await;
    world.start(&[]);
    world.thing(json!({"reply": {"labels": {"k": "ours"}}})).await;
    for _ in 0..13 {
        world.until_has("Thing", "p", "/metadata/labels/k", "ours").await;
        world.patch("Thing", "p", json!({"metadata": {"labels": {"k": null}}})).await;
    }
    world.until_event(&["Warning NotSettling", "metadata.labels.k", "\"tests\" also writes"]).await;
}

/// If any of these counted, the pauses would add up to hours.
#[tokio::test]
async fn edits_timers_and_the_progress_of_others_are_never_slowed() {
    const ROUNDS: u32 = 25;
    let world = World::with_composite(json!({"childResources": [rule("gadgets", "InPlace")]})).await;
    world.thing(json!({})).await;
    for round in 0..ROUNDS {
        world.edit(json!({"children": [gadget("a", json!({"v": round}))]})).await;
        world.until_has("Gadget", "a", "/spec/v", round).await;
    }
    world.hook.answer(|call| json!({"children": call.children().map(|it| gadget("a", json!({"v": it["status"]["done"]}))).collect::<Value>()}));
    for round in 100..100 + ROUNDS {
        world.patch_status("Gadget", "a", json!({"done": round})).await;
        world.until_has("Gadget", "a", "/spec/v", round).await;
    }
    world.assert_no_event("NotSettling").await;

    let looping =
        with_clock(rule("gadgets", "InPlace"), |time| json!({"status": {"time": time}, "resyncAfterSeconds": 0.1}))
            .await;
    looping.until_more_calls(ROUNDS as usize * 2).await;
}

/// Waits until the syncs of a looping `p` are two seconds apart, so that the pause now running is of four.
async fn until_long_pause(world: &World) {
    let since = std::time::Instant::now();
    until("the pauses are long", async || {
        let calls = world.hook.calls();
        let times = Vec::from_iter(calls.iter().filter(|call| name(call.parent()) == "p").map(|call| call.at));
        times.windows(2).any(|pair| pair[0] > since && (pair[1] - pair[0]).as_secs() >= 2)
    })
    .await;
}

/// Waits until the controller has taken the last change of `p` from its queue, whether to sync or to pause.
///
/// One watch delivers the changes of both parents in order, so `p` is queued before the witness.
async fn until_change_is_handled(world: &World) {
    world.poke("Thing", "witness").await;
    world.until_idle().await;
}

#[tokio::test]
async fn a_slowed_parent_still_follows_edits_and_is_finalized() {
    let world = World::new().await;
    world.composite(json!({"hooks": {"finalize": world.hook.at("finalize")}})).await;
    let clock = AtomicU64::new(0);
    world.hook.answer(move |call| {
        if name(call.parent()) == "witness" {
            return call.mirror();
        }
        let time = clock.fetch_add(1, Ordering::Relaxed);
        let step = call.parent()["status"]["step"].as_u64().unwrap_or(0) + u64::from(call.path == "/finalize");
        // If the steps of finalizing were slowed, their pauses would add up to hours.
        patched(call.mirror(), json!({"status": {"time": time, "step": step}, "finalized": step > 30}))
    });
    world.start(&[]);
    world.named_thing("witness", json!({})).await;
    world.thing(json!({})).await;
    world.until_event(&["NotSettling"]).await;

    until_long_pause(&world).await;
    world.edit(json!({"children": [config_map("a", json!({}))]})).await;
    until_change_is_handled(&world).await;
    assert!(world.find("ConfigMap", "a").await.is_some(), "the edit waits for the end of the pause");
    world.until_has("Thing", "p", "/status/seen", 1).await;

    // This edit lands just before a write of the status, so the server's answer to that write has the edit in it.
    until_long_pause(&world).await;
    let held = world.proxy.hold(|request| request.path.ends_with("/p/status"));
    until("a write of the status is held", async || held.has_arrived()).await;
    world.edit(json!({"children": [config_map("b", json!({}))]})).await;
    held.release();
    until_change_is_handled(&world).await;
    assert!(world.find("ConfigMap", "b").await.is_some(), "the edit is taken for the controller's own write");

    until_long_pause(&world).await;
    world.delete("Thing", "p").await;
    until_change_is_handled(&world).await;
    let is_finalizing = world.hook.calls().iter().any(|call| call.path == "/finalize");
    assert!(is_finalizing, "the deletion waits for the end of the pause");
    world.until_gone("Thing", "p").await;
}

#[tokio::test]
async fn a_long_rollout_is_never_slowed() {
    use crate::drop_in::rollouts::{rolling, set_of, settled_set};
    let world = settled_set(rolling("RollingRecreate", false), set_of(25), &[]).await;
    world.edit(json!({"template": {"v": 2}})).await;
    world.until_has("Gadget", "g24", "/spec/v", 2).await;
    world.assert_no_event("NotSettling").await;
}

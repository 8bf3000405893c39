//! A script that runs away fails its own sync, and nothing else.

use nix::sys::signal::Signal::SIGKILL;

use super::common::{OBEDIENT, script};
use crate::support::program::runners_of;
use crate::support::*;

/// QuickJS looks at the clock only between steps, and this one step would take hours.
const ONE_ENDLESS_STEP: &str = "'a'.repeat(2e7).indexOf('a'.repeat(1e6) + 'b')";

fn with_timeout(timeout: Option<&str>) -> Value {
    json!({"hooks": {"sync": script(json!({"source": OBEDIENT, "timeout": timeout}))}})
}

fn runners(world: &World) -> Vec<u32> {
    runners_of(world.program.lock().as_ref().unwrap().id())
}

/// Waits until the composite's script runs this many times at once.
async fn until_calls_in_flight(world: &World, count: u32) {
    let end = format!("controller_type=\"CompositeController\"}} {count}");
    let is_it = |line: &str| line.starts_with("metacontroller_sync_in_flight_requests") && line.ends_with(&end);
    until("the calls are in flight", async || world.scrape().await.is_ok_and(|page| page.lines().any(is_it))).await;
}

#[tokio::test]
async fn each_runaway_fails_its_own_parent_and_the_next_sync_is_clean() {
    for (timeout, code, cause) in [
        (None, "for (;;) {}", "it did not finish within 1s"),
        (Some("900ms"), ONE_ENDLESS_STEP, "it did not finish within 900ms"),
        (Some("60s"), "(function deeper() { return deeper() + 1 })()", "Maximum call stack size exceeded"),
        (Some("60s"), "for (const all = []; ; ) all.push(new ArrayBuffer(1 << 20))", "more than its 64 MiB"),
    ] {
        let world = World::with_composite(with_timeout(timeout)).await;
        world.thing(json!({"text": "before"})).await;
        world.until_exists("ConfigMap", "p").await;
        world.edit(json!({"code": code})).await;
        world.until_event(&["SyncError", cause]).await;
        world.named_thing("other", json!({"text": "a"})).await;
        world.until_exists("ConfigMap", "other").await;
        world.edit(json!({"code": null, "text": "after"})).await;
        world.until_has("ConfigMap", "p", "/data/text", "after").await;
        assert_eq!(world.deletions(), NOTHING);
    }
}

/// The calls that hang have a timeout of an hour, so whatever is synced here has not waited for them.
#[tokio::test]
async fn scripts_that_hang_in_every_worker_hold_up_no_other_controller_and_end_with_the_process() {
    let world = World::new().await;
    let hang = "export function sync() { for (;;) {} }";
    world.composite(json!({"hooks": {"sync": script(json!({"source": hang, "timeout": "1h"}))}})).await;
    world.decorator(with_timeout(Some("60s"))).await;
    world.start(&["--workers=3"]);
    for name in ["a", "b", "c", "d"] {
        world.named_thing(name, json!({"text": "first"})).await;
    }
    until_calls_in_flight(&world, 3).await;
    world.patch("Thing", "d", json!({"spec": {"text": "second"}})).await;
    world.until_has("ConfigMap", "d", "/data/text", "second").await;

    let busy = runners(&world);
    assert!(busy.len() > 3, "{busy:?}");
    world.kill();
    let has_ended = |id: &u32| std::fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default().is_empty();
    until("the runners have ended", async || busy.iter().all(has_ended)).await;
}

#[tokio::test]
async fn a_runner_that_is_killed_is_replaced() {
    let world = World::with_composite(with_timeout(Some("1h"))).await;
    world.thing(json!({"text": "a"})).await;
    world.until_has("Thing", "p", "/status/observedGeneration", 1).await;
    world.until_idle().await;
    let idle = runners(&world);
    assert!(!idle.is_empty());
    for id in idle {
        assert_eq!(std::fs::read(format!("/proc/{id}/environ")).unwrap(), b"MALLOC_TRIM_THRESHOLD_=4194304\0TZ=UTC0\0");
        signal(id, SIGKILL);
    }
    until("the idle runners have ended", async || runners(&world).is_empty()).await;
    world.edit(json!({"text": "b"})).await;
    world.until_has("ConfigMap", "p", "/data/text", "b").await;
    world.assert_no_event("SyncError").await;

    world.edit(json!({"code": "for (;;) {}"})).await;
    until_calls_in_flight(&world, 1).await;
    world.edit(json!({"code": null, "text": "c"})).await;
    runners(&world).into_iter().for_each(|id| signal(id, SIGKILL));
    world.until_event(&["SyncError", "the process that ran it ended with signal: 9"]).await;
    world.until_has("ConfigMap", "p", "/data/text", "c").await;
}

#[tokio::test]
async fn a_reply_past_the_limit_is_refused_unread() {
    let world = World::new().await;
    world.composite(with_timeout(Some("60s"))).await;
    world.start(&["--max-hook-response-bytes=1000"]);
    world.thing(json!({"text": "x".repeat(1000)})).await;
    world.until_event(&["SyncError", "larger than --max-hook-response-bytes"]).await;
    world.edit(json!({"text": "short"})).await;
    world.until_has("ConfigMap", "p", "/data/text", "short").await;
}

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::support::*;

#[tokio::test]
async fn a_request_has_every_key_and_whole_objects() {
    let hooks = json!({"sync": {"webhook": {"timeout": "60s"}}});
    let children = [rule("v1/configmaps", "InPlace"), rule("apps/v1/statefulsets", "InPlace")];
    let world = World::new().await;
    world.create(config_map("unrelated", json!({}))).await;
    world.thing(json!({"children": [config_map("a", json!({"k": "v"}))]})).await;
    world.composite(json!({"hooks": hooks, "childResources": children})).await;
    world.start(&[]);
    world.settle().await;
    // After a restart the child comes from a list, whose items lack their kind.
    world.start(&[]);
    let call = world.poke("Thing", "p").await;
    assert_eq!((call.header("content-type"), call.header("transfer-encoding")), ("application/json", ""));
    assert_eq!(keys(&call.body), ["children", "controller", "finalizing", "parent", "related"]);
    let child = world.get("ConfigMap", "a").await;
    assert_eq!(call.body["children"], json!({"ConfigMap.v1": {"a": child}, "StatefulSet.apps/v1": {}}));
    assert_eq!(call.body["parent"], world.get("Thing", "p").await);
    assert_eq!((&call.body["related"], &call.body["finalizing"]), (&json!({}), &json!(false)));
    let controller = &call.body["controller"];
    assert_eq!((text(&controller["kind"]), &controller["status"]), ("CompositeController", &json!({})));
    assert_eq!(controller["spec"]["hooks"]["sync"]["webhook"]["timeout"], "1m0s");
    assert_eq!(
        controller["spec"]["childResources"][0]["updateStrategy"],
        json!({"method": "InPlace", "statusChecks": {}})
    );
}

#[tokio::test]
async fn v2_keys_have_the_namespace_and_unknown_keys_are_refused() {
    let world = World::with_composite(json!({"hooks": {"sync": {"version": "v2"}}})).await;
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    world.settle().await;
    assert_eq!(keys(&world.hook.last().body["children"]["ConfigMap.v1"]), [format!("{}/a", world.name)]);
    world.edit(json!({"children": [], "reply": {"childern": []}})).await;
    world.until_event(&["SyncError", "childern"]).await;
    world.get("ConfigMap", "a").await;

    let loose = json!({"spec": {"hooks": {"sync": {"webhook": {"responseUnMarshallMode": "loose"}}}}});
    world.patch("CompositeController", &world.name, loose).await;
    world.until_gone("ConfigMap", "a").await;
}

#[tokio::test]
async fn of_two_children_with_one_name_the_last_wins() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({"v": "1"})), config_map("a", json!({"v": "2"}))]})).await;
    assert_eq!(world.until_exists("ConfigMap", "a").await["data"]["v"], "2");
}

#[tokio::test]
async fn every_kind_of_timer_syncs_again() {
    for (spec, reply, flag) in [
        (json!({"resyncPeriodSeconds": 0}), json!({}), "--cache-flush-interval=30m"),
        (json!({}), json!({"resyncAfterSeconds": 0.1}), "--cache-flush-interval=30m"),
        (json!({}), json!({}), "--cache-flush-interval=1s"),
    ] {
        let world = World::new().await;
        world.composite(spec).await;
        world.thing(json!({"reply": reply})).await;
        world.start(&[flag]);
        world.until_call("its status", |call| call.parent()["status"].is_object()).await;
        world.until_more_calls(2).await;
    }
}

#[tokio::test]
async fn status_changes_can_be_ignored() {
    let world = World::with_composite(json!({"parentResource": {"ignoreStatusChanges": true}})).await;
    world.thing(json!({})).await;
    world.settle().await;
    world.patch_status("Thing", "p", json!({"foreign": true})).await;
    // Events of one kind arrive in order, so this parent's sync comes after any that the status caused.
    world.named_thing("witness", json!({})).await;
    world.until_has("Thing", "witness", "/status/seen", 0).await;
    world.until_idle().await;
    assert!(world.hook.calls().iter().all(|call| call.parent()["status"]["foreign"].is_null()));
    world.edit(json!({"any": 1})).await;
    world.until_has("Thing", "p", "/status", json!({"seen": 0, "observedGeneration": 2})).await;
}

#[tokio::test]
async fn a_429_pauses_without_an_event() {
    const PAUSE: Duration = Duration::from_secs(2);
    let world = World::with_composite(json!({})).await;
    let is_busy = AtomicBool::new(true);
    world.hook.answer(move |call| match is_busy.swap(false, Ordering::Relaxed) {
        true => Reply::Http(429, vec![("retry-after", PAUSE.as_secs().to_string())], Vec::new()),
        false => call.mirror().into(),
    });
    // A parent that arrives during the start may be queued twice, and a second trigger ends the pause.
    world.until_event(&["Started"]).await;
    world.thing(json!({})).await;
    world.until_has("Thing", "p", "/status/seen", 0).await;
    let calls = world.hook.calls();
    let pause = calls[1].at - calls[0].at;
    assert!(pause >= PAUSE, "the hook was called again after {pause:?}");
    world.assert_no_event("SyncError").await;
}

#[tokio::test]
async fn a_304_or_412_replays_the_tagged_reply() {
    let etag = json!({"enabled": true, "cacheTimeoutSeconds": 600, "cacheCleanupSeconds": 600});
    let world = World::with_composite(json!({"hooks": {"sync": {"webhook": {"etag": etag}}}})).await;
    world.hook.answer(|call| match (call.header("if-none-match"), call.spec()["code"].as_u64().unwrap()) {
        ("W/\"1\"", code) => Reply::text(code as u16, ""),
        _ => Reply::Http(
            200,
            vec![("etag", "W/\"1\"".into())],
            json!({"children": [config_map("a", json!({}))]}).to_string().into(),
        ),
    });
    world.thing(json!({"code": 304})).await;
    for code in [304, 412] {
        world.edit(json!({"code": code})).await;
        world.settle().await;
        world.delete("ConfigMap", "a").await;
        world.until_exists("ConfigMap", "a").await;
    }
    assert_eq!(world.hook.calls().iter().filter(|call| call.header("if-none-match").is_empty()).count(), 1);
}

#[tokio::test]
async fn only_200_in_time_is_success() {
    let world = World::with_composite(json!({"hooks": {"sync": {"webhook": {"timeout": "300ms"}}}})).await;
    world.hook.answer(|call| match call.spec()["code"].as_u64() {
        Some(code) => Reply::text(code as u16, "{}"),
        None => Reply::Hang,
    });
    for (name, spec) in [("slow", json!({})), ("created", json!({"code": 201})), ("untagged", json!({"code": 304}))] {
        world.named_thing(name, spec).await;
        let is_reported = |event: &Value| event["involvedObject"]["name"] == name && event["reason"] == "SyncError";
        until("the failure is reported", async || world.list("Event").await.iter().any(is_reported)).await;
    }
    assert_eq!(world.proxy.writes_since(0), NOTHING);
}

#[tokio::test]
async fn redirects_and_gzip_are_followed() {
    let world = World::with_composite(json!({})).await;
    world.hook.answer(|call| match &*call.path {
        "/sync" => Reply::Http(307, vec![("location", "/moved".into())], Vec::new()),
        _ => Reply::gzipped(call.mirror().to_string().as_bytes()),
    });
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    world.until_has("Thing", "p", "/status/seen", 1).await;
}

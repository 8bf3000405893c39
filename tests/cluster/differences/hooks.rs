use std::sync::atomic::{AtomicU32, Ordering};

use boathook::sandbox::process::free_port;

use crate::drop_in::connections::sync_through_a_plain_server;
use crate::drop_in::process::page;
use crate::drop_in::related::{gadgets, neighbour, until_related, with_customize};
use crate::drop_in::rollouts::{gadget_set, rolling, set_of};
use crate::support::*;

fn etag(settings: Value) -> Value {
    json!({"hooks": {"sync": {"webhook": {"etag": settings}}}})
}

#[tokio::test]
async fn a_null_child_is_a_sync_error() {
    let world = World::with_composite(json!({})).await;
    world.hook.answer(|_| json!({"children": [null]}));
    world.thing(json!({})).await;
    world.until_event(&["SyncError", "children[0]"]).await;
}

#[tokio::test]
async fn a_null_related_rule_is_a_sync_error() {
    let world = with_customize("v1", "v1").await;
    world.hook.answer(|_| json!({"relatedResources": [null]}));
    world.thing(json!({})).await;
    world.until_event(&["SyncError", "relatedResources[0]"]).await;
}

#[tokio::test]
async fn a_missing_sync_hook_is_a_sync_error() {
    let world = World::new().await;
    let mut controller = world.composite_object(rolling("RollingInPlace", false));
    controller["spec"]["hooks"] = json!({});
    world.create(controller).await;
    world.start(&[]);
    world.thing(set_of(1)).await;
    world.until_event(&["SyncError", "no sync hook"]).await;
}

#[tokio::test]
async fn an_etag_timeout_needs_no_cleanup_period() {
    let world = World::with_composite(etag(json!({"enabled": true, "cacheTimeoutSeconds": 1}))).await;
    let count = AtomicU32::new(0);
    world.hook.answer(move |call| match call.header("if-none-match") {
        "" => {
            let reply =
                json!({"status": {"count": count.fetch_add(1, Ordering::Relaxed).min(1)}, "resyncAfterSeconds": 0.2});
            Reply::Http(200, vec![("etag", "1".into())], reply.to_string().into())
        }
        _ => Reply::text(304, ""),
    });
    world.thing(json!({})).await;
    world.until_has("Thing", "p", "/status/count", 1).await;
}

#[tokio::test]
async fn an_etag_belongs_to_one_parent_uid_and_one_revision() {
    let settings = etag(json!({"enabled": true}));
    let world = World::with_composite(patched(rolling("RollingInPlace", true), settings)).await;
    let tag = |call: &Call| format!("{}-{}", uid(call.parent()), call.spec()["template"]["v"]);
    world.hook.answer(move |call| Reply::Http(200, vec![("etag", tag(call))], gadget_set(call).to_string().into()));
    for _ in 0..2 {
        world.thing(set_of(2)).await;
        world.until_has("Thing", "p", "/status/seen", 2).await;
        world.edit(json!({"template": {"v": 2}})).await;
        world.settle().await;
        world.delete("Thing", "p").await;
        until("the children are collected", async || world.list("Gadget").await.is_empty()).await;
    }
    let calls = world.hook.calls();
    let tagged: Vec<_> = calls.iter().filter(|call| !call.header("if-none-match").is_empty()).collect();
    assert!(!tagged.is_empty() && tagged.iter().all(|call| call.header("if-none-match") == tag(call)));
}

#[tokio::test]
async fn a_429_without_a_usable_time_backs_off() {
    let (world, port) = (World::new().await, free_port().unwrap());
    world.composite(json!({})).await;
    world.hook.answer(|_| Reply::Http(429, vec![("retry-after", "soon".into())], Vec::new()));
    world.start(&[&format!("--metrics-address=127.0.0.1:{port}")]);
    // A parent that arrives during the start may be queued twice, and a second trigger ends a wait.
    world.until_event(&["Started"]).await;
    world.thing(json!({})).await;
    until("the hook is called nine times", async || world.hook.calls().len() >= 9).await;
    // Eight waits of 5 ms × 2ⁿ. A slow machine only makes them longer.
    let calls = world.hook.calls();
    let waited = calls[8].at - calls[0].at;
    assert!(waited.as_millis() >= 1275, "nine calls came within {waited:?}");
    assert!(page(port, "/metrics").await.contains("code=\"429\""));
}

#[tokio::test]
async fn rotated_credentials_are_used_and_broken_ones_are_not() {
    let world = World::new().await;
    world.create(secret("login", json!({"token": "old"}))).await;
    let reference = json!({"name": "login", "namespace": world.name, "key": "token"});
    world.composite(json!({"hooks": {"sync": {"webhook": {"authorization": {"secretRef": reference}}}}})).await;
    world.start(&[]);
    world.thing(json!({})).await;
    world.settle().await;
    world.patch("Secret", "login", json!({"stringData": {"token": "new"}})).await;
    until("the new token is sent", async || world.poke("Thing", "p").await.header("authorization") == "Bearer new")
        .await;
    world.delete("Secret", "login").await;
    until("the loss is reported", async || {
        assert_eq!(world.poke("Thing", "p").await.header("authorization"), "Bearer new");
        world.events_so_far().await.concat().contains("Warning CredentialsError")
    })
    .await;
}

#[tokio::test]
async fn a_password_stays_out_of_metrics_and_a_long_reply_out_of_events() {
    let (world, port) = (World::new().await, free_port().unwrap());
    let url = world.hook.url("sync").replace("//", "//ann:hunter2@");
    world.composite(json!({"hooks": {"sync": {"webhook": {"url": url}}}})).await;
    world.hook.answer(|_| Reply::text(500, &"long ".repeat(10_000)));
    world.start(&[&format!("--metrics-address=127.0.0.1:{port}")]);
    world.thing(json!({})).await;
    let event = world.until_event(&["SyncError", "long"]).await;
    let shows_password =
        [page(port, "/metrics").await, world.events().await.concat(), world.log()].map(|text| text.contains("hunter2"));
    assert_eq!((shows_password, event.len() / 1024), ([false; 3], 0));
}

#[tokio::test]
async fn a_single_threaded_server_may_keep_connections_alive_or_hang_up() {
    for style in ["keeps alive", "hangs up"] {
        let world = sync_through_a_plain_server(style).await;
        world.assert_no_event("SyncError").await;
    }
}

#[tokio::test]
async fn the_customize_hook_is_asked_again_after_a_metadata_edit() {
    let world = with_customize("v1", "v1").await;
    world.hook.answer(
        |call| json!({"relatedResources": [gadgets(json!({"names": [call.parent()["metadata"]["labels"]["use"]]}))]}),
    );
    for name in ["a", "b"] {
        world.create(gadget(name, json!({}))).await;
    }
    world.create(labelled(world.ours(object(TEST_API, "Thing", "p", json!({}))), json!({"use": "a"}))).await;
    until_related(&world, &["a"]).await;
    world.patch("Thing", "p", json!({"metadata": {"labels": {"use": "b"}}})).await;
    until_related(&world, &["b"]).await;
}

#[tokio::test]
async fn a_relabelled_namespace_triggers_and_unselected_parents_are_never_sent() {
    let world = with_customize("v2", "v2").await;
    let next = neighbour(&world).await;
    world.create(object(TEST_API, "Thing", "unselected", json!({}))).await;
    world
        .thing(json!({"related": [gadgets(json!({"namespaceSelector": {"matchLabels": {"near": world.name}}}))]}))
        .await;
    until_related(&world, &[&format!("{next}/a")]).await;
    world.settle().await;
    world.patch("Namespace", &next, json!({"metadata": {"labels": {"near": null}}})).await;
    until_related(&world, &[]).await;
    assert!(world.hook.calls().iter().all(|call| name(call.parent()) == "p"));
}

#[tokio::test]
async fn a_v1_customize_hook_stays_in_the_parents_namespace() {
    let world = with_customize("v1", "v2").await;
    neighbour(&world).await;
    world.create(gadget("a", json!({}))).await;
    world.thing(json!({"related": [gadgets(json!({"names": ["a"]}))]})).await;
    until_related(&world, &[&format!("{}/a", world.name)]).await;
}

#[tokio::test]
async fn finalized_counts_only_from_the_finalize_hook() {
    let world = World::new().await;
    world.composite(json!({"hooks": {"finalize": world.hook.at("finalize")}})).await;
    world.start(&[]);
    world.thing(json!({"reply": {"finalized": true}})).await;
    world.until_has("Thing", "p", "/status/seen", 0).await;
    world.settle().await;
    assert_eq!(world.get("Thing", "p").await["metadata"]["finalizers"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_finalize_hook_without_a_webhook_adds_no_finalizer() {
    let world = World::with_composite(json!({"hooks": {"finalize": {}}})).await;
    world.thing(json!({})).await;
    world.settle().await;
    assert_eq!(world.get("Thing", "p").await["metadata"]["finalizers"], Value::Null);
}

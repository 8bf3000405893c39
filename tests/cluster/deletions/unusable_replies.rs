//! Whatever makes a reply unusable is found before the first write.

use super::common::*;
use crate::support::*;

/// Stands in a reply for text that `serde_json` cannot produce.
const PLACEHOLDER: &str = "PLACEHOLDER";

/// A reply that calls for every sort of write: it drops `dropped`, adds `added`, and gives `marked` a dependency,
/// which takes an annotation on that child and a finalizer on the parent. `added_patch` is laid over the new child.
fn busy_reply(added_patch: Value, status: Value) -> String {
    let marked = after(config_map("marked", json!({})), "ConfigMap/added");
    json!({"children": [marked, patched(config_map("added", json!({})), added_patch)], "status": status}).to_string()
}

/// Edits a settled parent so that the hook answers with `reply`, and asserts that the sync fails without a write.
/// Returns the Event.
async fn assert_refused_before_any_write(controller: Value, reply: String) -> String {
    let world = World::with_composite(controller).await;
    world.hook.answer(move |call| match call.spec()["broken"].as_bool() {
        Some(true) => Reply::text(200, &reply),
        _ => call.mirror().into(),
    });
    world.thing(json!({"children": [config_map("dropped", json!({})), config_map("marked", json!({}))]})).await;
    world.until_has("Thing", "p", "/status/seen", 2).await;
    world.settle().await;

    let mark = world.proxy.mark();
    world.edit(json!({"broken": true})).await;
    world.until_event(&["Warning SyncError"]).await;
    // Boathook may report the failure in the parent's own conditions, but must not store the reply's status.
    let mut writes = world.proxy.writes_since(mark);
    writes.retain(|write| !write.ends_with("things/p/status"));
    assert_eq!(writes, NOTHING);
    assert_eq!(world.get("Thing", "p").await["status"]["seen"], 2);
    world.until_event(&["Warning SyncError", "invalid reply"]).await
}

#[tokio::test]
async fn conditions_that_are_no_list_write_nothing_under_a_ready_condition() {
    let reply = busy_reply(json!({}), json!({"conditions": {}}));
    let event = assert_refused_before_any_write(json!({"readyCondition": true}), reply).await;
    assert!(event.contains("conditions"), "{event}");
}

#[tokio::test]
async fn conditions_that_are_no_list_write_nothing_under_a_rolling_method() {
    let controller = json!({"childResources": [rule("v1/configmaps", "RollingRecreate")]});
    let reply = busy_reply(json!({}), json!({"conditions": "Ready"}));
    let event = assert_refused_before_any_write(controller, reply).await;
    assert!(event.contains("conditions"), "{event}");
}

#[tokio::test]
async fn a_child_whose_owner_references_are_no_list_writes_nothing() {
    let reply = busy_reply(json!({"metadata": {"ownerReferences": {"name": "p"}}}), json!({}));
    let event = assert_refused_before_any_write(json!({}), reply).await;
    assert!(event.contains("ownerReferences"), "{event}");
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Child,
    Status,
}

/// Asserts that a reply is refused before any write if a child or the status has the JSON text `value` in it.
async fn assert_value_is_refused(value: &str) {
    for_each_case([Place::Child, Place::Status], async |place| {
        let reply = match place {
            Place::Child => busy_reply(json!({"data": {"value": PLACEHOLDER}}), json!({})),
            Place::Status => busy_reply(json!({}), json!({"value": PLACEHOLDER})),
        };
        let reply = reply.replace(&format!("\"{PLACEHOLDER}\""), value);
        assert_refused_before_any_write(json!({}), reply).await;
    })
    .await;
}

#[tokio::test]
async fn a_number_out_of_range_writes_nothing() {
    assert_value_is_refused("1e999").await;
}

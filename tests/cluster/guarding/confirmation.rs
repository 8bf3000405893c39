//! `confirmDeletion`, and the annotation that approves a deletion.

use crate::deletions::common::for_each_case;
use crate::operating::privilege::{confine, denials};
use crate::support::*;

const APPROVAL: &str = "/metadata/annotations/boathook~1deletion-approved";

fn confirming(method: &str) -> Value {
    json!([rule_with("v1/configmaps", method, json!({"confirmDeletion": true})), rule("v1/secrets", "InPlace")])
}

/// A running parent whose child `a` has been dropped, and is held. Returns that child.
async fn hold_a(world: &World) -> Value {
    world.thing(json!({"children": config_maps(&["a"])})).await;
    let child = world.until_exists("ConfigMap", "a").await;
    world.edit(json!({"children": []})).await;
    world.until_held(&["a"]).await;
    child
}

#[tokio::test]
async fn a_dropped_child_stays_observed_until_its_deletion_is_approved() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(confirming("InPlace"), json!({})).await;
        world.thing(json!({"children": [config_map("a", json!({})), secret("old", json!({}))]})).await;
        let child = world.until_exists("ConfigMap", "a").await;
        world.until_exists("Secret", "old").await;

        world.edit(json!({"children": [secret("new", json!({}))]})).await;
        world.until_exists("Secret", "new").await;
        world.until_gone("Secret", "old").await;
        world.until_event(&["Warning DeletionHeld", "/a: its deletion is held by confirmDeletion"]).await;
        if let Some(message) = setup.until_ready_reason(&world, "DeletionHeld").await {
            assert_contains(&message, &["ConfigMap", "/a: its deletion is held"]);
            world.until_metric("boathook_controller_held_deletions", "", 1).await;
        }
        let kind = setup.controller_kind();
        let controller = world.until_has(kind, &world.name, "/status/conditions/2/status", "True").await;
        assert_eq!(controller["status"]["conditions"][2]["type"], "DeletionsHeld");
        assert_eq!(controller["status"]["heldDeletions"], 1);
        assert_eq!(world.settle().await, NOTHING);
        assert!(world.hook.last().children().any(|sent| *sent == child), "the held child was changed, or not sent");

        world.approve("ConfigMap", "a").await;
        world.until_gone("ConfigMap", "a").await;
        world.until_held(&[]).await;
        setup.until_ready_reason(&world, "ChildrenReady").await;
        world.until_has(kind, &world.name, "/status/conditions/2/status", "False").await;
    })
    .await;
}

#[tokio::test]
async fn a_recreation_is_held_and_its_approval_does_not_reach_the_next_one() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(confirming("Recreate"), json!({})).await;
        let at = |value: &str| json!({"children": [config_map("a", json!({"v": value}))]});
        world.thing(at("1")).await;
        world.until_exists("ConfigMap", "a").await;
        for value in ["2", "3"] {
            let mark = world.deletions().len();
            world.edit(at(value)).await;
            world.until_held(&["a"]).await;
            world.settle().await;
            assert_eq!(world.deletions().len(), mark);
            world.approve("ConfigMap", "a").await;
            world.until_has("ConfigMap", "a", "/data/v", value).await;
            world.until_held(&[]).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_hold_ends_by_itself_when_the_hook_is_mended() {
    let world = Setup::PLAIN.world(confirming("InPlace"), json!({})).await;
    let child = hold_a(&world).await;
    world.settle().await;
    // No object changes, so nothing but the hold's own timer asks the hook again.
    world.answer_children(|_| config_maps(&["a"]));
    world.until_held(&[]).await;
    world.until_ready_reason("p", "ChildrenReady").await;
    assert_eq!(world.get("ConfigMap", "a").await, child);
}

#[tokio::test]
async fn an_approval_that_was_not_used_is_withdrawn() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(confirming("Recreate"), json!({})).await;
        let child = hold_a(&world).await;
        world.kill();
        world.approve("ConfigMap", "a").await;
        world.edit(json!({"children": config_maps(&["a"])})).await;
        setup.start(&world);
        world.until_has("ConfigMap", "a", APPROVAL, Value::Null).await;
        world.until_held(&[]).await;

        world.edit(json!({"children": []})).await;
        world.until_held(&["a"]).await;
        world.settle().await;
        assert_eq!(uid(&world.get("ConfigMap", "a").await), uid(&child));
    })
    .await;
}

#[tokio::test]
async fn only_the_uid_approves_and_a_wrong_value_is_reported() {
    let world = Setup::PLAIN.world(confirming("InPlace"), json!({})).await;
    let child = hold_a(&world).await;
    world.annotate("ConfigMap", "a", "boathook/deletion-approved", "true").await;
    world.until_event(&["DeletionHeld", "approves nothing", uid(&child)]).await;
    assert_eq!(world.deletions(), NOTHING);
}

#[tokio::test]
async fn a_hook_cannot_approve_a_deletion_of_its_own_child_or_of_its_target() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(confirming("Recreate"), json!({})).await;
        world.hook.answer(|call| {
            let approval = |object: &Value| json!({"boathook/deletion-approved": object["metadata"]["uid"]});
            let mut child = config_map("a", json!({"v": call.spec()["v"]}));
            if let Some(live) = call.children().next() {
                child = annotated(child, approval(live));
            }
            match call.body.get("object") {
                Some(target) => json!({"attachments": [child], "annotations": approval(target)}),
                None => json!({"children": [child]}),
            }
        });
        world.thing(json!({"v": "1"})).await;
        world.until_exists("ConfigMap", "a").await;
        world.settle().await;
        world.edit(json!({"v": "2"})).await;
        world.until_held(&["a"]).await;
        world.settle().await;
        assert_eq!(world.deletions(), NOTHING);
        assert_eq!(world.get("ConfigMap", "a").await.pointer(APPROVAL), None);
        assert_eq!(world.get("Thing", "p").await.pointer(APPROVAL), None);
    })
    .await;
}

#[tokio::test]
async fn a_parent_that_is_being_deleted_is_not_guarded() {
    for_each_case(Setup::ALL, async |setup| {
        let world = World::new().await;
        let spec =
            json!({"hooks": {"finalize": world.hook.at("finalize")}, "deletionLimit": {"count": 0, "period": "1h"}});
        setup.declare(&world, confirming("InPlace"), spec).await;
        setup.start(&world);
        world.hook.answer(|call| {
            let key = if call.body.get("object").is_some() { "attachments" } else { "children" };
            let is_finalizing = call.path == "/finalize";
            let children = if is_finalizing { json!([]) } else { call.spec()["children"].clone() };
            json!({key: children, "finalized": is_finalizing && call.children().count() == 0})
        });
        hold_a(&world).await;
        world.delete("Thing", "p").await;
        world.until_gone("Thing", "p").await;
        assert_eq!(world.deletions(), ["DELETE configmaps/a"]);
        world.until_held(&[]).await;
    })
    .await;
}

#[tokio::test]
async fn a_parent_that_is_no_longer_selected_is_guarded_and_keeps_its_finalizer_meanwhile() {
    for_each_case(Setup::ALL, async |setup| {
        let world = World::new().await;
        setup.declare(&world, confirming("InPlace"), json!({"hooks": {"finalize": world.hook.at("finalize")}})).await;
        setup.start(&world);
        world.thing(json!({"children": config_maps(&["a"])})).await;
        world.until_exists("ConfigMap", "a").await;
        world.patch("Thing", "p", json!({"metadata": {"labels": {"test": null}}})).await;
        world.until_held(&["a"]).await;
        world.settle().await;
        assert_eq!(world.deletions(), NOTHING);

        world.approve("ConfigMap", "a").await;
        world.until_gone("ConfigMap", "a").await;
        world.until_has("Thing", "p", "/metadata/finalizers", Value::Null).await;
        world.until_held(&[]).await;
    })
    .await;
}

#[tokio::test]
async fn a_namespace_is_neither_deleted_nor_recreated_around_a_child_that_needs_confirmation() {
    let anywhere = json!({"anyNamespace": true});
    let rules = json!([
        rule_with("v1/configmaps", "InPlace", patched(anywhere.clone(), json!({"confirmDeletion": true}))),
        rule_with("v1/namespaces", "Recreate", anywhere),
    ]);
    let world = Setup::PLAIN.world(rules, json!({})).await;
    let inner = format!("{}-inner", world.name);
    let namespace = |value: &str| labelled(object("v1", "Namespace", &inner, json!({})), json!({"v": value}));
    let child = after(placed(config_map("a", json!({})), &inner), &format!("Namespace/{inner}"));
    world.thing(json!({"children": [namespace("1"), child]})).await;
    world.within(&inner).until_exists("ConfigMap", "a").await;

    world.edit(json!({"children": [namespace("2"), child]})).await;
    world.until_held(&[&inner]).await;
    world.edit(json!({"children": []})).await;
    world.until_held(&["a"]).await;
    world.settle().await;
    assert_eq!(world.deletions(), NOTHING);
}

#[tokio::test]
async fn the_printed_rights_are_enough_to_hold_count_and_withdraw() {
    let mut world = World::new().await;
    let setup = Setup { is_composite: false, is_server_side: true };
    setup.declare(&world, confirming("OnDelete"), json!({"deletionLimit": {"count": 5, "period": "1h"}})).await;
    confine(&mut world, "--apply-strategy=server-side-apply").await;
    setup.start(&world);
    hold_a(&world).await;
    for name in ["first", "second", "third"] {
        world.edit(json!({"children": [config_map("a", json!({})), secret(name, json!({}))]})).await;
        world.until_exists("Secret", name).await;
    }
    world.approve("ConfigMap", "a").await;
    world.until_has("ConfigMap", "a", APPROVAL, Value::Null).await;
    world.until_gone("Secret", "second").await;
    assert_eq!(denials(&world), NOTHING);
}

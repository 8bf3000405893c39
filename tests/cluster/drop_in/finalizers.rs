use crate::support::*;

/// The finalize hook drops the children, and is done once they are gone and the parent allows it.
async fn start(is_composite: bool) -> World {
    let world = World::new().await;
    let hooks = json!({"hooks": {"finalize": world.hook.at("finalize")}});
    if is_composite {
        world.composite(hooks).await
    } else {
        world.decorator(hooks).await
    }
    world.hook.answer(|call| match &*call.path {
        "/finalize" => json!({"finalized": call.children().count() == 0 && call.spec()["held"] != true}),
        _ => call.mirror(),
    });
    world.start(&[]);
    let children = [config_map("a", json!({}))];
    world.thing(json!({"children": children, "attachments": children, "held": true})).await;
    world.settle().await;
    world
}

#[tokio::test]
async fn a_deleted_parent_stays_until_it_is_finalized() {
    for (is_composite, kind) in [(true, "composite"), (false, "decorator")] {
        let world = start(is_composite).await;
        let finalizers = json!([format!("metacontroller.io/{kind}controller-{}", world.name)]);
        assert_eq!(world.hook.calls()[0].parent()["metadata"]["finalizers"], finalizers);
        world.delete("Thing", "p").await;
        world.until_gone("ConfigMap", "a").await;
        world.settle().await;
        assert!(world.hook.calls().iter().all(|call| call.body["finalizing"] == (call.path == "/finalize")));
        world.edit(json!({"held": false})).await;
        world.until_gone("Thing", "p").await;
    }
}

#[tokio::test]
async fn a_parent_that_is_no_longer_selected_is_finalized_and_stays() {
    for is_composite in [true, false] {
        let world = start(is_composite).await;
        world.patch("Thing", "p", json!({"metadata": {"labels": null}, "spec": {"held": false}})).await;
        world.until_has("Thing", "p", "/metadata/finalizers", Value::Null).await;
        assert_eq!(world.find("ConfigMap", "a").await, None);
    }
}

#[tokio::test]
async fn removing_the_finalize_hook_removes_the_finalizer() {
    let world = start(true).await;
    world.patch("CompositeController", &world.name, json!({"spec": {"hooks": {"finalize": null}}})).await;
    world.until_has("Thing", "p", "/metadata/finalizers", Value::Null).await;
    assert!(world.find("ConfigMap", "a").await.is_some());
}

#[tokio::test]
async fn an_orphaning_deletion_keeps_the_children() {
    let world = start(true).await;
    let before = world.get("ConfigMap", "a").await;
    world.delete_with("Thing", "p", "Orphan").await;
    world.until_has("ConfigMap", "a", "/metadata/ownerReferences", Value::Null).await;
    world.edit(json!({"held": false})).await;
    world.until_gone("Thing", "p").await;
    assert_eq!(uid(&world.get("ConfigMap", "a").await), uid(&before));
}

#[tokio::test]
async fn without_a_finalize_hook_a_terminating_parent_gets_status_but_no_children() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({})).await;
    world.patch("Thing", "p", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    world.delete("Thing", "p").await;
    world.edit(json!({"children": [config_map("a", json!({}))], "reply": {"status": {"late": true}}})).await;
    world.until_has("Thing", "p", "/status/late", true).await;
    assert_eq!(world.find("ConfigMap", "a").await, None);
}

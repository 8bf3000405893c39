use crate::support::*;

async fn start(patch: Value) -> World {
    let world = World::new().await;
    world.decorator(patch).await;
    world.start(&[]);
    world
}

#[tokio::test]
async fn labels_annotations_and_status_are_patched_onto_the_target() {
    let world = start(json!({})).await;
    let reply =
        json!({"labels": {"added": "1"}, "annotations": {"note": "any text!"}, "status": {"phase": "Decorated"}});
    world.thing(json!({"reply": reply})).await;
    let target = world.until_has("Thing", "p", "/metadata/labels/added", "1").await;
    assert_eq!(target["metadata"]["annotations"]["note"], "any text!");
    assert_eq!(target["status"], json!({"phase": "Decorated"}));
    assert_eq!(keys(&world.hook.last().body), ["attachments", "controller", "finalizing", "object", "related"]);

    // Only a null removes; what is no longer mentioned stays.
    world.hook.answer(|_| json!({"labels": {"added": null}}));
    world.resync().await;
    let target = world.get("Thing", "p").await;
    assert_eq!(keys(&target["metadata"]["labels"]), ["test"]);
    assert_eq!(
        (text(&target["metadata"]["annotations"]["note"]), text(&target["status"]["phase"])),
        ("any text!", "Decorated")
    );
}

#[tokio::test]
async fn attachments_are_marked_updated_and_deleted_and_others_are_not() {
    let world = start(json!({})).await;
    let target = world.thing(json!({"attachments": [config_map("a", json!({"v": "1"}))]})).await;
    let attachment = world.until_exists("ConfigMap", "a").await;
    assert_eq!(attachment["metadata"]["annotations"]["metacontroller.k8s.io/decorator-controller"], world.name);
    assert_eq!(attachment["metadata"]["ownerReferences"][0]["uid"], uid(&target));
    let owners = json!({"metadata": {"ownerReferences": attachment["metadata"]["ownerReferences"]}});
    let unmarked = world.create(patched(config_map("unmarked", json!({})), owners)).await;

    world.edit(json!({"attachments": [config_map("a", json!({"v": "2"}))]})).await;
    assert_eq!(uid(&world.until_has("ConfigMap", "a", "/data/v", "2").await), uid(&attachment));
    world.edit(json!({"attachments": []})).await;
    world.until_gone("ConfigMap", "a").await;
    world.settle().await;
    assert_eq!(world.get("ConfigMap", "unmarked").await, unmarked);
}

#[tokio::test]
async fn a_target_needs_both_selectors_and_may_be_of_any_listed_kind() {
    let world = World::new().await;
    let wanted = json!({"annotationSelector": {"matchExpressions": [{"key": "wanted", "operator": "Exists"}]}});
    world
        .decorator(json!({"resources": [world.target("v1/configmaps", wanted), world.target("things", json!({}))]}))
        .await;
    world.hook.answer(|_| json!({"labels": {"decorated": "yes"}}));
    let annotated = |object| patched(object, json!({"metadata": {"annotations": {"wanted": ""}}}));
    world.create(world.ours(config_map("label-only", json!({})))).await;
    world.create(annotated(config_map("annotation-only", json!({})))).await;
    world.create(annotated(world.ours(config_map("both", json!({}))))).await;
    world.thing(json!({})).await;
    world.start(&[]);
    world.until_has("ConfigMap", "both", "/metadata/labels/decorated", "yes").await;
    world.until_has("Thing", "p", "/metadata/labels/decorated", "yes").await;
    assert!(world.hook.calls().iter().all(|call| matches!(name(call.parent()), "both" | "p")));

    world.patch("ConfigMap", "label-only", annotated(json!({}))).await;
    world.until_has("ConfigMap", "label-only", "/metadata/labels/decorated", "yes").await;
}

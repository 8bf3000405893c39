use crate::support::*;

#[tokio::test]
async fn a_controller_that_is_relabelled_out_of_the_selector_stops() {
    let world = World::with_composite(json!({})).await;
    world.until_event(&["Started"]).await;
    world.patch("CompositeController", &world.name, json!({"metadata": {"labels": null}})).await;
    world.until_event(&["Stopped"]).await;
}

#[tokio::test]
async fn a_namespace_can_be_a_parent() {
    let world = World::with_composite(json!({"parentResource": {"apiVersion": "v1", "resource": "namespaces"}})).await;
    world.hook.answer(|call| json!({"children": [patched(config_map("a", json!({})), json!({"metadata": {"namespace": name(call.parent())}}))]}));
    world.poke("Namespace", &world.name).await;
    world.until_exists("ConfigMap", "a").await;
    assert_eq!(world.settle_parent("Namespace", &world.name).await, NOTHING);
    assert_eq!(world.get("Namespace", &world.name).await["status"]["phase"], "Active");
}

#[tokio::test]
async fn a_status_subresource_that_is_added_later_is_noticed() {
    let world = World::new().await;
    let bare = definition("Sprout", json!({"versions": [patched(version("v1", true), json!({"subresources": null}))]}));
    world.define(bare.clone()).await;
    world.composite(json!({"parentResource": {"resource": "sprouts"}})).await;
    world.create(world.ours(object(TEST_API, "Sprout", "p", json!({})))).await;
    world.start(&["--discovery-interval=1s"]);
    world.until_event(&["does not have subresource"]).await;
    world.patch("CustomResourceDefinition", name(&bare), json!({"spec": {"versions": [version("v1", true)]}})).await;
    world.until_has("Sprout", "p", "/status/seen", 0).await;
}

#[tokio::test]
async fn ignoring_status_changes_hides_no_edit_of_a_kind_without_a_generation() {
    let world = World::new().await;
    world.decorator(json!({"resources": [world.target("v1/configmaps", json!({"ignoreStatusChanges": true}))]})).await;
    world.start(&[]);
    world.create(world.ours(config_map("p", json!({"v": "1"})))).await;
    world.settle_parent("ConfigMap", "p").await;
    world.patch("ConfigMap", "p", json!({"data": {"v": "2"}})).await;
    world.until_call("the new data", |call| call.parent()["data"]["v"] == "2").await;
}

async fn decorates(annotations: &[Value]) {
    let world = World::new().await;
    let target = |wanted: &Value| world.target("things", json!({"annotationSelector": {"matchAnnotations": wanted}}));
    world.decorator(json!({"resources": Vec::from_iter(annotations.iter().map(target))})).await;
    world.start(&[]);
    let parent = json!({"metadata": {"annotations": annotations[0]}, "spec": {"reply": {"labels": {"k": "v"}}}});
    world.create(world.ours(object(TEST_API, "Thing", "p", parent))).await;
    world.until_has("Thing", "p", "/metadata/labels/k", "v").await;
}

#[tokio::test]
async fn any_rule_for_a_kind_selects() {
    decorates(&[json!({"rule": "first"}), json!({"rule": "last"})]).await;
}

#[tokio::test]
async fn an_annotation_selector_takes_any_text() {
    decorates(&[json!({"note": "any text, really!"})]).await;
}

#[tokio::test]
async fn a_timeout_that_does_not_parse_fails_only_its_own_controller() {
    let server = Server::without_controllers().await;
    let world = World::on(&server).await;
    world.composite(json!({"hooks": {"sync": {"webhook": {"timeout": "1d"}}}})).await;
    world.create(patched(world.composite_object(json!({})), json!({"metadata": {"name": "healthy"}}))).await;
    world.start(&[]);
    world.thing(json!({})).await;
    world.until_has("Thing", "p", "/status/seen", 0).await;
    world.until_event(&["CreateError", "hooks.sync.webhook", "\"1d\""]).await;
}

#[tokio::test]
async fn settings_that_do_nothing_are_reported() {
    let world = World::new().await;
    world.composite(json!({"hooks": {"preUpdateChild": world.hook.at("never")}})).await;
    world.decorator(json!({"attachments": [rule("gadgets", "RollingInPlace")]})).await;
    world.start(&[]);
    let gadgets = |v: u32| json!({"attachments": [gadget("a", json!({"v": v})), gadget("b", json!({"v": v}))]});
    world.thing(gadgets(1)).await;
    world.until_exists("Gadget", "b").await;
    world.edit(gadgets(2)).await;
    world.until_has("Gadget", "b", "/spec/v", 2).await;
    assert!(world.hook.calls().iter().all(|call| call.path == "/sync"));
    world.until_event(&["Warning IgnoredSetting", "preUpdateChild"]).await;
    world.until_event(&["Warning IgnoredSetting", "RollingInPlace"]).await;
}

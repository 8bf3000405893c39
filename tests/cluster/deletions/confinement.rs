//! Under `--namespace`, a namespace that Boathook may not use must not cost a child.

use super::common::*;
use crate::support::*;

#[tokio::test]
async fn a_child_that_the_hook_moves_out_of_bounds_is_not_deleted() {
    let world = World::new().await;
    let outside = World::new().await;
    world.composite(json!({"parentResource": {"resource": "realms"}})).await;
    world.start(&["--namespace", &world.name]);
    let child_in = |namespace: &str| json!({"children": [placed(config_map("child", json!({})), namespace)]});
    let parent = create_realm(&world, child_in(&world.name)).await;
    let child = world.until_exists("ConfigMap", "child").await;

    world.patch("Realm", name(&parent), json!({"spec": child_in(&outside.name)})).await;
    until_event_about(&world, &parent, &["Warning SyncError", &format!("\"{}\"", outside.name), "--namespace"]).await;
    assert_eq!(world.find("ConfigMap", "child").await, Some(child));
    assert_eq!(outside.find("ConfigMap", "child").await, None);
}

#[tokio::test]
async fn a_namespace_selector_that_matches_out_of_bounds_fails_the_sync() {
    let world = World::new().await;
    let outside = World::new().await;
    let select = async |namespace: &str, value: Option<&str>| {
        world.patch("Namespace", namespace, json!({"metadata": {"labels": {"source-for": value}}})).await;
    };
    select(&world.name, Some(&world.name)).await;
    select(&outside.name, Some(&world.name)).await;
    outside.create(gadget("source", json!({}))).await;

    // The hook wants its child only while it sees a related Gadget.
    let customize = patched(world.hook.at("customize"), json!({"version": "v2"}));
    world.composite(json!({"hooks": {"customize": customize, "sync": {"version": "v2"}}})).await;
    world.hook.answer(|call| {
        let sees_no_gadget = keys(&call.body["related"][format!("Gadget.{TEST_API}")]).is_empty();
        if call.path == "/sync" && sees_no_gadget { json!({"children": []}) } else { call.mirror() }
    });
    world.start(&[]);
    let selector = json!({"matchLabels": {"source-for": world.name}});
    let related = json!([{"apiVersion": TEST_API, "resource": "gadgets", "namespaceSelector": selector}]);
    world.thing(json!({"related": related, "children": [config_map("child", json!({}))]})).await;
    let child = world.until_exists("ConfigMap", "child").await;

    world.start(&["--namespace", &world.name]);
    world.until_event(&["Warning SyncError", &format!("\"{}\"", outside.name), "--namespace"]).await;
    assert_eq!(world.find("ConfigMap", "child").await, Some(child));

    // A selector that matches only within bounds is fine, and then there really is no related Gadget.
    select(&outside.name, None).await;
    world.until_gone("ConfigMap", "child").await;
}

#[tokio::test]
async fn a_parent_that_is_out_of_bounds_is_not_taken_for_deleted() {
    let (world, outside) = (World::new().await, World::new().await);
    world
        .composite(json!({"childResources": [rule_with("v1/configmaps", "InPlace", json!({"anyNamespace": true}))]}))
        .await;
    world.start(&[]);
    let spec = json!({"children": [placed(config_map("child", json!({})), &world.name)]});
    outside.create(world.ours(object(TEST_API, "Thing", "far", json!({"spec": spec})))).await;
    let child = world.until_exists("ConfigMap", "child").await;
    world.thing(json!({})).await;
    world.settle().await;

    // Its ledger is found at the start, and is no business of this process.
    world.kill();
    let mark = world.proxy.mark();
    world.start(&["--namespace", &world.name]);
    world.settle().await;
    let requests = world.proxy.since(mark);
    assert_eq!(Vec::from_iter(requests.iter().filter(|it| it.path.contains("/far")).map(|it| it.brief())), NOTHING);
    assert_eq!(world.find("ConfigMap", "child").await, Some(child));
}

//! `boathook/depends-on`: a dependency whose readiness is out of date, and a value that a child only inherited.

use super::common::*;
use crate::support::*;

const DEPENDS_ON: &str = "boathook/depends-on";

#[tokio::test]
async fn a_dependent_waits_while_its_dependencys_ready_condition_is_about_an_older_generation() {
    let world = World::with_composite(json!({"childResources": [rule("gadgets", "InPlace")]})).await;
    let spec = |v: u32| json!({"children": [gadget("db", json!({"v": v})), after(gadget("app", json!({"v": v})), "Gadget/db")]});
    let report_ready = async |db: Value| {
        let ready = json!({"type": "Ready", "status": "True", "observedGeneration": db["metadata"]["generation"]});
        world.patch_status("Gadget", "db", json!({"conditions": [ready]})).await;
    };
    let parent = world.thing(spec(1)).await;
    world.until_exists("Gadget", "app").await;
    report_ready(world.get("Gadget", "db").await).await;

    world.edit(spec(2)).await;
    let db = world.until_has("Gadget", "db", "/spec/v", 2).await;
    run_one_sync(&world, &parent).await;
    assert_eq!(world.get("Gadget", "app").await["spec"]["v"], 1);
    world.until_event(&["Normal Waiting", "/app waits for Gadget"]).await;

    report_ready(db).await;
    world.until_has("Gadget", "app", "/spec/v", 2).await;
}

/// Creates a parent that looks like an ordered child of another controller: it depends on a sibling of its own.
async fn create_ordered_parent(world: &World, children: Value) -> Value {
    let parent = object(TEST_API, "Thing", "p", json!({"spec": {"children": children}}));
    world.create(world.ours(annotated(after(parent, "Gadget/db"), json!({"team": "storage"})))).await
}

#[tokio::test]
async fn a_dependency_that_the_hook_copied_from_the_parent_is_ignored() {
    for_each_case(STRATEGIES, async |strategy| {
        let world = World::new().await;
        world.composite(json!({})).await;
        world.hook.answer(|call| {
            // Without the test's own poke, which would change the children in every sync.
            let annotations = patched(call.parent()["metadata"]["annotations"].clone(), json!({"poke": null}));
            json!({"children": (["a", "b"].map(|name| annotated(config_map(name, json!({})), annotations.clone())))})
        });
        world.start(&[strategy]);
        let parent = create_ordered_parent(&world, Value::Null).await;
        world.until_exists("ConfigMap", "a").await;
        world.until_exists("ConfigMap", "b").await;
        assert_a_sync_makes_no_request(&world, &parent).await;
        for child in ["a", "b"] {
            assert_eq!(world.get("ConfigMap", child).await["metadata"]["annotations"]["team"], "storage");
        }
        // A dependency that counted would give the parent the finalizer for an ordered teardown.
        assert_eq!(world.get("Thing", "p").await["metadata"]["finalizers"], Value::Null);
    })
    .await;
}

#[tokio::test]
async fn a_dependency_that_differs_from_the_parents_and_names_no_sibling_still_fails() {
    let world = World::with_composite(json!({})).await;
    create_ordered_parent(&world, json!([after(config_map("a", json!({})), "Gadget/cache")])).await;
    world.until_event(&["Warning SyncError", "\"Gadget/cache\": the hook's reply has no such child"]).await;
    assert_eq!(world.find("ConfigMap", "a").await, None);
}

#[tokio::test]
async fn a_dependency_that_equals_the_parents_and_names_a_sibling_still_counts() {
    let gadgets = rule_with("gadgets", "InPlace", json!({"readyWhen": "@.status.up == true"}));
    let world = World::with_composite(json!({"childResources": [gadgets]})).await;
    let children = json!([gadget("db", json!({})), after(gadget("app", json!({})), "Gadget/db")]);
    let parent = create_ordered_parent(&world, children).await;
    world.until_exists("Gadget", "db").await;
    run_one_sync(&world, &parent).await;
    assert_eq!(world.find("Gadget", "app").await, None);

    world.patch_status("Gadget", "db", json!({"up": true})).await;
    assert_eq!(world.until_exists("Gadget", "app").await["metadata"]["annotations"][DEPENDS_ON], "Gadget/db");
}

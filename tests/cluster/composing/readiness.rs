use crate::support::*;

fn ready(parent: &Value) -> &Value {
    parent["status"]["conditions"].as_array().unwrap().iter().find(|it| it["type"] == "Ready").unwrap()
}

#[tokio::test]
async fn the_ready_condition_names_what_it_waits_for_and_moves_only_with_its_status() {
    let gadgets = rule_with("gadgets", "InPlace", json!({"readyWhen": "@.status.v == @.spec.v"}));
    let world = World::with_composite(
        json!({"readyCondition": true, "childResources": [gadgets, rule("v1/configmaps", "InPlace")]}),
    )
    .await;
    let children = |v: u32, text: &str| json!([gadget("g", json!({"v": v})), config_map("c", json!({"k": text}))]);
    let own = json!({"type": "Own", "status": "True"});
    world.thing(json!({"children": children(1, "a"), "reply": {"status": {"conditions": [own]}}})).await;
    let cause = format!("Gadget {}/g: @.status.v == @.spec.v does not hold", world.name);
    world.until_has("Thing", "p", "/status/conditions/1/message", &*cause).await;
    assert_contains(
        &world.boathook("status thing/p").await.ok(),
        &["not ready: @.status.v == @.spec.v does not hold", "/c  ready"],
    );
    // A strict hook knows only Metacontroller's fields.
    let spec = world.hook.last().body["controller"]["spec"].to_string();
    assert!(!spec.contains("readyWhen") && !spec.contains("readyCondition"));

    world.patch_status("Gadget", "g", json!({"v": 1})).await;
    world.kubectl(&format!("wait thing/p -n {} --for=condition=Ready --timeout=90s", world.name), "").await.ok();
    let mut conditions = world.get("Thing", "p").await["status"]["conditions"].take();
    assert_eq!(conditions[0], own);
    conditions[1]["lastTransitionTime"] = "2001-01-01T00:00:00Z".into();
    world.patch_status("Thing", "p", json!({"conditions": conditions})).await;
    world.edit(json!({"children": children(1, "b")})).await;
    let parent = world.until_has("Thing", "p", "/status/conditions/1/observedGeneration", 2).await;
    assert_eq!([&ready(&parent)["status"], &ready(&parent)["lastTransitionTime"]], ["True", "2001-01-01T00:00:00Z"]);
    assert_eq!(world.settle().await, NOTHING);

    world.edit(json!({"children": children(2, "b")})).await;
    let parent = world.until_has("Thing", "p", "/status/conditions/1/status", "False").await;
    assert_ne!(ready(&parent)["lastTransitionTime"], "2001-01-01T00:00:00Z");
}

#[tokio::test]
async fn a_parent_that_is_a_child_is_not_ready_before_its_own_children_are() {
    let rules = [rule("gadgets", "InPlace"), rule("v1/configmaps", "InPlace")];
    let world = World::new().await;
    world.composite(json!({"readyCondition": true, "childResources": rules})).await;
    let inner = json!({"readyCondition": true, "parentResource": {"resource": "gadgets"}, "childResources": [rule("v1/pods", "OnDelete")]});
    let inner_name = format!("{}-inner", world.name);
    let metadata = json!({"name": inner_name, "annotations": {"boathook/paused": "true"}});
    world.create(patched(world.composite_object(inner), json!({"metadata": metadata}))).await;
    world.start(&[]);
    let nested = world.ours(gadget("g", json!({"children": [pod("db", "db")]})));
    world.thing(json!({"children": [nested, after(config_map("last", json!({})), "Gadget/g")]})).await;
    let until_message = async |part: &str| {
        let message = async || world.get("Thing", "p").await["status"]["conditions"][0]["message"].clone();
        until(part, async || text(&message().await).contains(part)).await;
        world.settle().await;
        assert_eq!(world.find("ConfigMap", "last").await, None);
    };
    until_message("it has no Ready condition yet").await;
    world.annotate("CompositeController", &inner_name, "boathook/paused", Value::Null).await;
    until_message("/db: its phase is Pending").await;
    world.patch_status("Pod", "db", json!({"phase": "Succeeded"})).await;
    world.until_has("Thing", "p", "/status/conditions/0/status", "True").await;
    world.get("ConfigMap", "last").await;
}

#[tokio::test]
async fn a_built_in_parent_gets_the_condition_and_keeps_the_rest_of_its_status() {
    let world = World::new().await;
    let parent = json!({"apiVersion": "v1", "resource": "namespaces"});
    world.composite(json!({"readyCondition": true, "parentResource": parent})).await;
    world.hook.answer(|call| json!({"children": [placed(config_map("c", json!({})), name(call.parent()))]}));
    world.start(&[]);
    let namespace = world.until_has("Namespace", &world.name, "/status/conditions/0/status", "True").await;
    assert_eq!(namespace["status"]["phase"], "Active");
    assert_eq!(world.settle_parent("Namespace", &world.name).await, NOTHING);
}

#[tokio::test]
async fn a_filter_that_does_not_parse_is_an_invalid_spec() {
    let world = World::with_composite(
        json!({"childResources": [rule_with("gadgets", "InPlace", json!({"readyWhen": "@.a = 1"}))]}),
    )
    .await;
    assert_contains(&world.until_readiness("InvalidSpec").await, &["childResources[0].readyWhen", "@.a = 1"]);
}

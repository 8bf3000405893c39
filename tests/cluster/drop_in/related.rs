use crate::support::*;

pub async fn with_customize(customize: &str, sync: &str) -> World {
    let world = World::new().await;
    let customize = patched(world.hook.at("customize"), json!({"version": customize}));
    world.composite(json!({"hooks": {"customize": customize, "sync": {"version": sync}}})).await;
    world.start(&[]);
    world
}

pub fn gadgets(filter: Value) -> Value {
    patched(json!({"apiVersion": TEST_API, "resource": "gadgets"}), filter)
}

pub async fn until_related(world: &World, expected: &[&str]) {
    eventually(&format!("the related Gadgets are {expected:?}"), async || {
        let call = world.hook.calls().into_iter().rfind(|call| call.path == "/sync").ok_or("no call")?;
        let found = keys(&call.body["related"][format!("Gadget.{TEST_API}")]);
        if found == expected { Ok(()) } else { Err(format!("{found:?}")) }
    })
    .await;
}

/// A second namespace, with one Gadget `a`.
pub async fn neighbour(world: &World) -> String {
    let name = format!("{}-next", world.name);
    world.create(object("v1", "Namespace", &name, json!({"metadata": {"labels": {"near": world.name}}}))).await;
    world.within(&name).create(gadget("a", json!({}))).await;
    name
}

#[tokio::test]
async fn related_objects_are_sent_and_their_changes_trigger() {
    let world = with_customize("v1", "v1").await;
    neighbour(&world).await;
    world.create(gadget("a", json!({}))).await;
    world.create(labelled(gadget("b", json!({})), json!({"pick": "me"}))).await;
    world.create(gadget("c", json!({}))).await;
    let rules = [
        gadgets(json!({"names": ["a", "later"]})),
        gadgets(json!({"labelSelector": {"matchLabels": {"pick": "me"}}})),
        json!({"apiVersion": "v1", "resource": "limitranges"}),
    ];
    let parent = world.thing(json!({"related": rules})).await;
    until_related(&world, &["a", "b"]).await;
    assert_eq!(keys(&world.hook.calls()[0].body), ["controller", "parent"]);
    assert_eq!(world.hook.last().body["related"]["LimitRange.v1"], json!({}));

    world.create(gadget("later", json!({}))).await;
    until_related(&world, &["a", "b", "later"]).await;
    world.patch("Gadget", "b", json!({"metadata": {"labels": null}})).await;
    until_related(&world, &["a", "later"]).await;
    world.delete("Gadget", "a").await;
    until_related(&world, &["later"]).await;
    let is_about_it = |call: &Call| call.path == "/customize" && uid(call.parent()) == uid(&parent);
    assert_eq!(world.hook.calls().iter().filter(|call| is_about_it(call)).count(), 1);

    world.edit(json!({"related": [gadgets(json!({"names": ["c"]}))]})).await;
    until_related(&world, &["c"]).await;
    assert_eq!(world.hook.last().body["related"][format!("Gadget.{TEST_API}")]["c"], world.get("Gadget", "c").await);
}

#[tokio::test]
async fn v2_reaches_other_namespaces_and_cluster_scope() {
    let world = with_customize("v2", "v2").await;
    let next = neighbour(&world).await;
    let namespace = json!({"apiVersion": "v1", "resource": "namespaces", "names": [next]});
    world.thing(json!({"related": [gadgets(json!({"namespaceSelector": {"matchLabels": {"near": world.name}}})), namespace]})).await;
    until_related(&world, &[&format!("{next}/a")]).await;
    assert_eq!(keys(&world.hook.last().body["related"]["Namespace.v1"]), [&next]);
}

#[tokio::test]
async fn a_v1_sync_hook_sees_only_its_own_namespace() {
    let world = with_customize("v2", "v1").await;
    let next = neighbour(&world).await;
    world.create(gadget("own", json!({}))).await;
    world
        .thing(json!({"related": [gadgets(json!({"namespace": next})), gadgets(json!({"namespace": world.name}))]}))
        .await;
    until_related(&world, &["own"]).await;
}

#[tokio::test]
async fn a_bad_rule_fails_the_sync_before_the_sync_hook() {
    let world = with_customize("v1", "v1").await;
    let rules = [
        json!({"names": ["a"], "labelSelector": {}}),
        json!({"namespace": "default"}),
        json!({"resource": "unknowns"}),
    ];
    for (number, filter) in rules.into_iter().enumerate() {
        let parent = world.named_thing(&format!("p{number}"), json!({"related": [gadgets(filter)]})).await;
        let is_reported =
            |event: &Value| event["involvedObject"]["uid"] == uid(&parent) && event["reason"] == "SyncError";
        until("the rule is reported", async || world.list("Event").await.iter().any(is_reported)).await;
    }
    assert!(world.hook.calls().iter().all(|call| call.path == "/customize"));
}

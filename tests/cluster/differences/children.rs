use crate::support::*;

const SERVER_SIDE: &str = "--apply-strategy=server-side-apply";

async fn settled(rules: &[Value], flags: &[&str], children: &[Value]) -> World {
    let world = World::new().await;
    world.composite(json!({"childResources": rules})).await;
    answer(&world, children);
    world.start(flags);
    world.thing(json!({})).await;
    world.settle().await;
    world
}

/// Not through the parent's spec, where the server would drop nulls.
fn answer(world: &World, children: &[Value]) {
    let reply = json!({"children": children});
    world.hook.answer(move |_| reply.clone());
}

#[tokio::test]
async fn a_settled_parent_costs_no_request_and_no_namespace_watch() {
    let world = settled(&[rule("v1/configmaps", "InPlace")], &[], &[config_map("a", json!({}))]).await;
    assert_eq!(world.settle().await, NOTHING);
    assert!(!world.proxy.since(0).iter().any(|request| request.path == "/api/v1/namespaces"));
}

#[tokio::test]
async fn list_items_that_share_a_port_number_stay_apart() {
    let service = |port: u16| {
        let ports =
            json!([{"name": "tcp", "port": 53, "targetPort": port}, {"name": "udp", "port": 53, "protocol": "UDP"}]);
        object("v1", "Service", "a", json!({"spec": {"ports": ports}}))
    };
    let world = settled(&[rule("v1/services", "InPlace")], &[], &[service(1)]).await;
    answer(&world, &[service(2)]);
    world.resync().await;
    assert_eq!(world.get("Service", "a").await["spec"]["ports"][0]["targetPort"], 2);
}

#[tokio::test]
async fn what_the_server_rewrites_is_no_difference() {
    let world = settled(&[rule("v1/secrets", "Recreate")], &[], &[secret("a", json!({"k": "v"}))]).await;
    assert_eq!(world.proxy.writes_since(0).iter().filter(|write| write.contains("secrets")).count(), 1);
}

#[tokio::test]
async fn an_echoed_record_is_dropped() {
    let child = patched(config_map("a", json!({"k": "v"})), json!({"metadata": {"annotations": {RECORD: "{}"}}}));
    let world = settled(&[rule("v1/configmaps", "Recreate")], &[], &[child]).await;
    let record = world.get("ConfigMap", "a").await["metadata"]["annotations"][RECORD].clone();
    assert!(text(&record).contains(r#""annotations":{}"#), "{record}");
}

#[tokio::test]
async fn a_field_can_change_its_type() {
    let world = settled(&[rule("gadgets", "InPlace")], &[], &[gadget("a", json!({"x": {"y": 1}, "z": [1]}))]).await;
    answer(&world, &[gadget("a", json!({"x": "text", "z": {"y": 1}}))]);
    world.poke("Thing", "p").await;
    world.until_has("Gadget", "a", "/spec", json!({"x": "text", "z": {"y": 1}})).await;
}

#[tokio::test]
async fn dropping_all_our_annotations_keeps_those_of_others() {
    let annotated = |key: &str| json!({"metadata": {"annotations": {key: "1"}}});
    let world =
        settled(&[rule("gadgets", "InPlace")], &[], &[patched(gadget("a", json!({})), annotated("ours"))]).await;
    world.patch("Gadget", "a", annotated("theirs")).await;
    answer(&world, &[gadget("a", json!({}))]);
    world.resync().await;
    assert_eq!(keys(&world.get("Gadget", "a").await["metadata"]["annotations"]), [RECORD, "theirs"]);
}

#[tokio::test]
async fn an_annotation_that_is_no_string_is_refused() {
    let world = World::with_composite(json!({})).await;
    answer(
        &world,
        &[patched(config_map("a", json!({})), json!({"metadata": {"annotations": {"count": 1, "kept": "1"}}}))],
    );
    world.thing(json!({})).await;
    world.until_event(&["SyncError", "children[0]", "annotations.count"]).await;
}

#[tokio::test]
async fn a_status_conflict_hides_no_error_and_is_retried() {
    let world = World::with_composite(json!({})).await;
    world.proxy.inject(|request| if request.path.ends_with("/status") { Fault::Refuse(409) } else { Fault::None });
    world.thing(json!({"children": [config_map("a", json!({"no spaces": ""}))]})).await;
    world.until_event(&["SyncError", "no spaces"]).await;
    world.edit(json!({"children": []})).await;
    world.until_more_calls(3).await;
    world.proxy.heal();
    world.until_has("Thing", "p", "/status/observedGeneration", 2).await;
}

#[tokio::test]
async fn a_conflict_on_the_target_does_not_hold_back_attachments() {
    let world = World::new().await;
    world.decorator(json!({})).await;
    world.proxy.inject(|request| if request.brief() == "PUT things/p" { Fault::Refuse(409) } else { Fault::None });
    world.start(&[]);
    world.thing(json!({"attachments": [config_map("a", json!({}))], "reply": {"labels": {"k": "v"}}})).await;
    world.until_exists("ConfigMap", "a").await;
    world.proxy.heal();
    world.until_has("Thing", "p", "/metadata/labels/k", "v").await;
}

async fn a_held_name_is_left_alone(flags: &[&str]) {
    let world = World::new().await;
    let holder = world.create(config_map("a", json!({"k": "theirs"}))).await;
    world.composite(json!({})).await;
    world.start(flags);
    world.thing(json!({"children": [config_map("a", json!({"k": "ours"}))]})).await;
    let requests = world.settle().await;
    assert_eq!(world.get("ConfigMap", "a").await, holder);
    assert_eq!(requests, NOTHING);
    world.until_event(&["Warning NameConflict", "ConfigMap", "/a "]).await;
    world.delete("ConfigMap", "a").await;
    world.until_has("ConfigMap", "a", "/data/k", "ours").await;
}

#[tokio::test]
async fn a_name_that_another_object_holds_is_reported_and_awaited() {
    a_held_name_is_left_alone(&[]).await;
}

#[tokio::test]
async fn server_side_apply_takes_no_foreign_object() {
    a_held_name_is_left_alone(&[SERVER_SIDE]).await;
}

#[tokio::test]
async fn a_foreign_object_that_the_cache_has_not_seen_is_not_taken_either() {
    for flags in [&[][..], &[SERVER_SIDE]] {
        let world = settled(&[rule("v1/configmaps", "InPlace")], flags, &[]).await;
        world.proxy.freeze_watches(&["configmaps"]);
        let holder = world.create(config_map("a", json!({"k": "theirs"}))).await;
        answer(&world, &[config_map("a", json!({"k": "ours"}))]);
        world.resync().await;
        assert_eq!(world.get("ConfigMap", "a").await, holder);
        world.until_event(&["NameConflict"]).await;
    }
}

#[tokio::test]
async fn children_that_cannot_be_observed_are_created_and_reported() {
    let world = World::with_composite(json!({"childResources": [rule("realms", "InPlace")]})).await;
    world.thing(json!({"children": [gadget("a", json!({})), object(TEST_API, "Realm", &world.name, json!({}))]})).await;
    world.until_exists("Gadget", "a").await;
    world.until_exists("Realm", &world.name).await;
    world.until_event(&["Warning UnmanagedChild", "Gadget", "does not declare"]).await;
    world.until_event(&["Warning UnmanagedChild", "Realm", "outside"]).await;
}

#[tokio::test]
async fn server_side_apply_recreates_for_a_new_generation_or_an_immutable_field() {
    let children = |value: &str| {
        [gadget("a", json!({"v": value})), patched(config_map("a", json!({"v": value})), json!({"immutable": true}))]
    };
    let world =
        settled(&[rule("gadgets", "Recreate"), rule("v1/configmaps", "Recreate")], &[SERVER_SIDE], &children("1"))
            .await;
    answer(&world, &children("2"));
    world.poke("Thing", "p").await;
    assert_eq!(world.until_has("Gadget", "a", "/spec/v", "2").await["metadata"]["generation"], 1);
    world.until_has("ConfigMap", "a", "/data/v", "2").await;
}

#[tokio::test]
async fn server_side_apply_repairs_labels_and_reports_refusals() {
    let world = settled(
        &[rule("gadgets", "InPlace")],
        &[SERVER_SIDE],
        &[labelled(gadget("a", json!({})), json!({"k": "ours"}))],
    )
    .await;
    world.patch("Gadget", "a", json!({"metadata": {"labels": {"k": "theirs"}}})).await;
    world.until_has("Gadget", "a", "/metadata/labels/k", "ours").await;
    world.proxy.inject(|request| {
        if request.method == "PATCH" && request.path.contains("gadgets") { Fault::Refuse(403) } else { Fault::None }
    });
    answer(&world, &[gadget("a", json!({"v": 2}))]);
    world.poke("Thing", "p").await;
    world.until_event(&["SyncError", "injected 403"]).await;
}

#[tokio::test]
async fn a_child_keeps_its_uid_while_controller_and_hook_switch_versions() {
    for method in ["InPlace", "Recreate"] {
        let world = World::new().await;
        world.define(definition("Widget", json!({"versions": [version("v1", true), version("v2", false)]}))).await;
        let widget =
            |version: &str| object(&format!("{TEST_GROUP}/{version}"), "Widget", "a", json!({"spec": {"v": 1}}));
        let rules =
            |version: &str| json!({"childResources": [rule(&format!("{TEST_GROUP}/{version}/widgets"), method)]});
        world.composite(rules("v1")).await;
        world.start(&[]);
        world.thing(json!({"children": [widget("v1")]})).await;
        let before = world.until_exists("Widget", "a").await;
        // The hook goes first on the way up, and the controller on the way down.
        for (declared, answered) in [("v1", "v2"), ("v2", "v2"), ("v1", "v2"), ("v2", "v1"), ("v1", "v1")] {
            world.patch("CompositeController", &world.name, json!({"spec": rules(declared)})).await;
            world.edit(json!({"children": [widget(answered)]})).await;
            let key = format!("Widget.{TEST_GROUP}/{declared}");
            until("the controller has switched", async || {
                world.poke("Thing", "p").await.body["children"][&key].is_object()
            })
            .await;
            world.settle().await;
            assert_eq!(uid(&world.get("Widget", "a").await), uid(&before), "{method}: {declared}, {answered}");
        }
        world.edit(json!({"children": [patched(widget("v2"), json!({"spec": {"v": 2}}))]})).await;
        world.until_has("Widget", "a", "/spec/v", 2).await;
        assert_eq!(world.settle().await, NOTHING);
    }
}

#[tokio::test]
async fn a_namespace_on_a_cluster_scoped_child_is_ignored() {
    let world = World::with_composite(
        json!({"parentResource": {"resource": "realms"}, "childResources": [rule("realms", "Recreate")]}),
    )
    .await;
    let child =
        object(TEST_API, "Realm", &format!("{}-child", world.name), json!({"metadata": {"namespace": world.name}}));
    world.create(world.ours(object(TEST_API, "Realm", &world.name, json!({"spec": {"children": [child]}})))).await;
    world.settle_parent("Realm", &world.name).await;
    world.until_has("Realm", &world.name, "/status/seen", 1).await;
}

#[tokio::test]
async fn a_composite_leaves_a_decorators_attachments_alone() {
    let mut world = World::with_composite(json!({})).await;
    world.witnesses = BOTH_KINDS;
    world.decorator(json!({})).await;
    world
        .thing(
            json!({"children": [config_map("child", json!({}))], "attachments": [config_map("attached", json!({}))]}),
        )
        .await;
    world.until_exists("ConfigMap", "attached").await;
    world.settle().await;
    assert_eq!(world.get("ConfigMap", "attached").await["metadata"]["ownerReferences"][0]["name"], "p");
    assert!(!world.proxy.writes_since(0).iter().any(|write| write.ends_with("configmaps/attached")));
}

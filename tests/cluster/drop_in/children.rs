use crate::support::*;

fn by_selector() -> Value {
    json!({"generateSelector": false})
}

fn member(name: &str) -> Value {
    labelled(config_map(name, json!({"from": "hook"})), json!({"app": "p"}))
}

fn members(names: &[&str]) -> Value {
    json!({"selector": {"matchLabels": {"app": "p"}}, "children": Vec::from_iter(names.iter().map(|name| member(name)))})
}

#[tokio::test]
async fn a_child_is_created_with_owner_label_and_record() {
    let world = World::with_composite(json!({})).await;
    let parent = world.thing(json!({"children": [config_map("a", json!({"k": "<é\u{2028}>&\n"}))]})).await;
    let child = world.until_exists("ConfigMap", "a").await;
    let (uid, namespace) = (uid(&parent), &world.name);
    let owner = json!({"apiVersion": TEST_API, "kind": "Thing", "name": "p", "uid": uid, "controller": true, "blockOwnerDeletion": true});
    assert_eq!(child["metadata"]["ownerReferences"], json!([owner]));
    let record = format!(
        r#"{{"apiVersion":"v1","data":{{"k":"\u003cé\u2028\u003e\u0026\n"}},"kind":"ConfigMap","metadata":{{"labels":{{"controller-uid":"{uid}"}},"name":"a","namespace":"{namespace}"}}}}"#
    );
    assert_eq!(child["metadata"]["annotations"], json!({RECORD: record}));
    assert_eq!(child["metadata"]["managedFields"][0]["manager"], "metacontroller");
    world.until_has("Thing", "p", "/status", json!({"seen": 1, "observedGeneration": 1})).await;
}

#[tokio::test]
async fn in_place_updates_removes_our_fields_and_keeps_those_of_others() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({"changed": "1", "dropped": "1"}))]})).await;
    let before = world.until_exists("ConfigMap", "a").await;
    world.patch("ConfigMap", "a", json!({"metadata": {"labels": {"theirs": "1"}}, "data": {"theirs": "1"}})).await;
    world.edit(json!({"children": [config_map("a", json!({"changed": "2"}))]})).await;
    let after = world.until_has("ConfigMap", "a", "/data", json!({"changed": "2", "theirs": "1"})).await;
    assert_eq!((uid(&after), &after["metadata"]["labels"]["theirs"]), (uid(&before), &json!("1")));
    world.until_has("Thing", "p", "/status/observedGeneration", 2).await;
}

#[tokio::test]
async fn drift_is_repaired_and_a_deleted_child_comes_back() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({"k": "ours"}))]})).await;
    world.settle().await;
    let before = world.patch("ConfigMap", "a", json!({"data": {"k": "theirs"}})).await;
    world.until_has("ConfigMap", "a", "/data/k", "ours").await;
    world.delete("ConfigMap", "a").await;
    assert_ne!(uid(&world.until_exists("ConfigMap", "a").await), uid(&before));
}

#[tokio::test]
async fn scaling_down_deletes_only_what_is_no_longer_desired() {
    let world = World::with_composite(by_selector()).await;
    world.thing(members(&["a", "b", "c"])).await;
    world.settle().await;
    let mark = world.proxy.mark();
    world.edit(members(&["a", "c"])).await;
    world.until_has("Thing", "p", "/status/seen", 2).await;
    let mut writes = world.proxy.writes_since(mark);
    writes.retain(|write| write.contains("configmaps"));
    writes.dedup();
    assert_eq!(writes, ["DELETE configmaps/b"]);

    // A reply without the key means no children.
    world.hook.answer(|_| json!({}));
    world.poke("Thing", "p").await;
    world.until_gone("ConfigMap", "a").await;
    world.until_has("Thing", "p", "/status", json!({"observedGeneration": 2})).await;
}

#[tokio::test]
async fn recreate_replaces_a_child_and_on_delete_waits() {
    let rules = json!({"childResources": [rule("v1/configmaps", "Recreate"), rule("gadgets", "OnDelete")]});
    let world = World::with_composite(rules).await;
    let children =
        |value: &str| json!({"children": [config_map("a", json!({"v": value})), gadget("a", json!({"v": value}))]});
    world.thing(children("1")).await;
    world.settle().await;
    let before = world.get("ConfigMap", "a").await;
    world.edit(children("2")).await;
    assert_ne!(uid(&world.until_has("ConfigMap", "a", "/data/v", "2").await), uid(&before));
    world.settle().await;
    assert_eq!(world.get("Gadget", "a").await["spec"]["v"], "1");
    world.delete("Gadget", "a").await;
    world.until_has("Gadget", "a", "/spec/v", "2").await;
}

#[tokio::test]
async fn matching_orphans_are_adopted_and_relabelled_children_released() {
    let world = World::with_composite(by_selector()).await;
    let orphan = world.create(patched(member("a"), json!({"data": {"from": "before"}}))).await;
    let parent = world.thing(members(&["a"])).await;
    let adopted = world.until_has("ConfigMap", "a", "/data/from", "hook").await;
    assert_eq!((uid(&adopted), text(&adopted["metadata"]["ownerReferences"][0]["uid"])), (uid(&orphan), uid(&parent)));

    // An orphan that comes later is noticed, and goes since the hook does not want it.
    world.settle().await;
    world.create(member("surplus")).await;
    world.until_gone("ConfigMap", "surplus").await;

    world.patch("ConfigMap", "a", json!({"metadata": {"labels": {"app": "other"}}})).await;
    let released = world.until_has("ConfigMap", "a", "/metadata/ownerReferences", Value::Null).await;
    assert_eq!(uid(&released), uid(&orphan));
    world.until_has("Thing", "p", "/status/seen", 0).await;
}

#[tokio::test]
async fn the_children_of_another_controller_are_left_alone() {
    let world = World::with_composite(by_selector()).await;
    let other = world.create(gadget("other", json!({}))).await;
    let owner =
        json!({"apiVersion": TEST_API, "kind": "Gadget", "name": "other", "uid": uid(&other), "controller": true});
    let theirs = world.create(patched(member("theirs"), json!({"metadata": {"ownerReferences": [owner]}}))).await;
    world.thing(members(&["a"])).await;
    world.settle().await;
    assert_eq!(keys(&world.hook.last().body["children"]["ConfigMap.v1"]), ["a"]);
    assert_eq!(world.get("ConfigMap", "theirs").await, theirs);
}

#[tokio::test]
async fn children_are_collected_with_their_parent() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    world.settle().await;
    world.delete("Thing", "p").await;
    world.until_gone("ConfigMap", "a").await;
}

#[tokio::test]
async fn a_failing_hook_deletes_nothing_and_is_retried() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    world.settle().await;
    world.hook.answer(|_| Reply::text(500, "out of cheese"));
    let mark = world.proxy.mark();
    world.edit(json!({"children": []})).await;
    world.until_event(&["Warning SyncError: Sync error: ", "out of cheese"]).await;
    world.until_more_calls(2).await;
    assert_eq!(world.proxy.writes_since(mark), NOTHING);
    world.hook.answer(Call::mirror);
    world.until_gone("ConfigMap", "a").await;
}

#[tokio::test]
async fn a_bad_selector_or_label_ends_the_sync_before_any_write() {
    let world = World::with_composite(by_selector()).await;
    world.named_thing("flat", json!({"selector": {"app": "p"}, "children": [member("a")]})).await;
    world.until_event(&["SyncError", "selector"]).await;
    assert!(world.hook.calls().is_empty());
    world.thing(patched(members(&[]), json!({"children": [member("a"), config_map("bare", json!({}))]}))).await;
    world.until_event(&["SyncError", "labels", "bare"]).await;
    assert_eq!(world.proxy.writes_since(0), NOTHING);
}

#[tokio::test]
async fn one_refused_child_stops_neither_the_others_nor_the_status() {
    let world = World::with_composite(json!({})).await;
    world
        .thing(json!({"children": [config_map("bad", json!({"no spaces": ""})), config_map("good", json!({}))]}))
        .await;
    world.until_has("Thing", "p", "/status/seen", 1).await;
    world.until_event(&["SyncError", "no spaces"]).await;
}

#[tokio::test]
async fn a_cluster_parent_has_children_at_any_scope() {
    let children = [rule("v1/configmaps", "InPlace"), rule("rbac.authorization.k8s.io/v1/clusterroles", "InPlace")];
    let world =
        World::with_composite(json!({"parentResource": {"resource": "realms"}, "childResources": children})).await;
    let name = &world.name;
    let local = patched(config_map("a", json!({})), json!({"metadata": {"namespace": name}}));
    let global = object("rbac.authorization.k8s.io/v1", "ClusterRole", name, json!({}));
    world.create(world.ours(object(TEST_API, "Realm", name, json!({"spec": {"children": [local, global]}})))).await;
    world.until_has("Realm", name, "/status/seen", 2).await;
    let call = world.poke("Realm", name).await;
    assert_eq!(keys(&call.body["children"]["ConfigMap.v1"]), [format!("{name}/a")]);
    assert_eq!(keys(&call.body["children"]["ClusterRole.rbac.authorization.k8s.io/v1"]), [name]);
}

#[tokio::test]
async fn server_side_apply_writes_no_record_and_removes_dropped_fields() {
    let world = World::new().await;
    world.composite(json!({})).await;
    world.start(&["--apply-strategy=server-side-apply", "--apply-strategy-ssa-field-manager=custom"]);
    world.thing(json!({"children": [config_map("a", json!({"changed": "1", "dropped": "1"}))]})).await;
    world.settle().await;
    let child = world.patch("ConfigMap", "a", json!({"data": {"theirs": "1"}})).await;
    let entry = &child["metadata"]["managedFields"][0];
    assert_eq!((text(&entry["manager"]), text(&entry["operation"])), ("custom", "Apply"));
    assert_eq!(child["metadata"]["annotations"], Value::Null);
    world.edit(json!({"children": [config_map("a", json!({"changed": "2"}))]})).await;
    world.until_has("ConfigMap", "a", "/data", json!({"changed": "2", "theirs": "1"})).await;
}

#[tokio::test]
async fn a_switch_to_server_side_apply_removes_the_record_in_place() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({"k": "1"}))]})).await;
    let before = world.until_exists("ConfigMap", "a").await;
    world.start(&["--apply-strategy=server-side-apply"]);
    assert_eq!(uid(&world.until_has("ConfigMap", "a", "/metadata/annotations", Value::Null).await), uid(&before));
}

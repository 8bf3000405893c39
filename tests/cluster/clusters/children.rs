//! A child in another cluster gets all that a local one gets.

use crate::applications::in_place_or_recreate::immutable;
use crate::applications::replaces::{gadget_rule, successor};
use crate::applications::run_once::{COMPLETED, once};
use crate::deletions::common::{OWNERS, PrivateKind, create_realm, for_each_case, until_event_about};
use crate::support::remote::{Remote, anywhere, at};
use crate::support::*;

fn valued(name: &str, value: &str) -> Value {
    config_map(name, json!({"v": value}))
}

fn gadgets_anywhere() -> Value {
    patched(gadget_rule(), json!({"anyCluster": true}))
}

#[tokio::test]
async fn remote_children_are_made_watched_repaired_and_then_cost_nothing() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(json!([anywhere("v1/configmaps"), anywhere("apps/v1/deployments")]), json!({})).await;
        let east = world.east().await;
        let app = |image: &str| at("east", workload("Deployment", "app", json!({"image": image})));
        world.thing(json!({"children": [valued("a", "here"), at("east", valued("a", "there")), app("app:1")]})).await;

        let remote = east.until_has("ConfigMap", "a", "/data/v", "there").await;
        assert_eq!(remote.pointer(OWNERS), None);
        world.until_has("ConfigMap", "a", "/data/v", "here").await;
        assert_eq!(world.settle_with(&[&east]).await, NOTHING);
        let children = &world.hook.last().body[if setup.is_composite { "children" } else { "attachments" }];
        assert_eq!(keys(&children["ConfigMap.v1"]), ["a", &format!("east/{}/a", world.name)]);
        assert!(world.find("Deployment", "app").await.is_none());

        east.patch("ConfigMap", "a", json!({"data": {"v": "drifted", "theirs": "stays"}})).await;
        east.until_has("ConfigMap", "a", "/data", json!({"v": "there", "theirs": "stays"})).await;
        east.delete("ConfigMap", "a").await;
        east.until_has("ConfigMap", "a", "/data", json!({"v": "there"})).await;

        world.edit(json!({"children": [valued("a", "here"), app("app:2")]})).await;
        east.until_gone("ConfigMap", "a").await;
        east.until_has("Deployment", "app", "/spec/template/spec/containers/0/image", "app:2").await;
        assert_eq!(world.settle_with(&[&east]).await, NOTHING);
        assert_eq!(world.deletions(), NOTHING);

        let mark = east.proxy.mark();
        setup.start(&world);
        assert_eq!(world.settle_with(&[&east]).await, NOTHING);
        assert_eq!(east.proxy.writes_since(mark), NOTHING);
    })
    .await;
}

#[tokio::test]
async fn the_two_test_clusters_differ_in_version() {
    let world = World::new().await;
    let east = world.east().await;
    let (local, remote) = (world.fetch("/version").await.unwrap(), east.fetch("/version").await.unwrap());
    assert!(text(&remote["gitVersion"]).contains(&server::remote_version()), "{remote}");
    assert_ne!(local["minor"], remote["minor"]);
}

#[tokio::test]
async fn a_controller_without_any_cluster_refuses_the_annotation_and_is_sent_no_list() {
    let world = Setup::PLAIN.world(json!([rule("v1/configmaps", "InPlace")]), json!({})).await;
    world.thing(json!({"children": [at("east", valued("a", "1"))]})).await;
    world.until_event(&["children[0]", "boathook/cluster", "anyCluster: true"]).await;
    assert!(world.find("ConfigMap", "a").await.is_none());
    assert_eq!(world.hook.last().body.get("unavailableClusters"), None);
}

#[tokio::test]
async fn a_child_that_changes_its_cluster_is_created_before_it_is_deleted() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps")]), json!({})).await;
    let (east, west) = (world.east().await, world.west().await);
    world.thing(json!({"children": [valued("a", "1")]})).await;
    world.until_exists("ConfigMap", "a").await;

    world.edit(json!({"children": [at("east", valued("a", "1"))]})).await;
    world.until_gone("ConfigMap", "a").await;
    east.get("ConfigMap", "a").await;

    west.proxy.inject(|request| if request.is_write() { Fault::Refuse(403) } else { Fault::None });
    world.edit(json!({"children": [at("west", valued("a", "1"))]})).await;
    world.until_event(&["a@west", "injected 403"]).await;
    world.poke("Thing", "p").await;
    assert_eq!(east.deletions(), NOTHING);

    let held = west.proxy.hold(|request| request.is_write());
    world.edit(json!({"children": [at("west", valued("a", "2"))]})).await;
    world.until_ready_reason("p", "ClusterUnavailable").await;
    world.poke("Thing", "p").await;
    assert_eq!(east.deletions(), NOTHING);
    held.release();
    east.until_gone("ConfigMap", "a").await;
    west.get("ConfigMap", "a").await;
    assert_eq!(world.settle_with(&[&east, &west]).await, NOTHING);
}

/// The CRD of `kind`, in which `spec.slots` is a list with these extensions.
fn with_slots(kind: &PrivateKind, extensions: Value) -> Value {
    let slot = json!({"type": "object", "required": ["slot"], "properties": {"slot": {"type": "string"}, "v": {"type": "string"}}});
    let slots = patched(json!({"type": "array", "items": slot}), extensions);
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": {"slots": slots}}}});
    let mut crd = kind.crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema;
    crd
}

#[tokio::test]
async fn the_merge_uses_the_schema_of_the_childs_cluster() {
    for_each_case([false, true], async |is_also_local| {
        let world = World::new().await;
        let (east, kind) = (world.east().await, PrivateKind::new(&world));
        east.define(with_slots(
            &kind,
            json!({"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["slot"]}),
        ))
        .await;
        if is_also_local {
            world.define(with_slots(&kind, json!({"x-kubernetes-list-type": "atomic"}))).await;
        }
        let schema = format!("/openapi/v3/apis/{}", kind.api_version());
        until("the schema is published", async || east.fetch(&schema).await.is_ok()).await;
        Setup::PLAIN.declare(&world, json!([anywhere(&kind.resource())]), json!({})).await;
        world.start(&[]);
        let ours = |value: &str| json!({"slot": "ours", "v": value});
        let child = |value: &str| at("east", patched(kind.object("w"), json!({"spec": {"slots": [ours(value)]}})));
        world.thing(json!({"children": [child("1")]})).await;
        east.until_exists(&kind.kind, "w").await;

        let theirs = json!({"slot": "theirs"});
        east.patch(&kind.kind, "w", json!({"spec": {"slots": [ours("1"), theirs]}})).await;
        world.edit(json!({"children": [child("2")]})).await;
        east.until_has(&kind.kind, "w", "/spec/slots", json!([ours("2"), theirs])).await;
        assert_eq!(world.settle_with(&[&east]).await, NOTHING);
        world.until_readiness("Running").await;
    })
    .await;
}

#[tokio::test]
async fn a_child_waits_for_its_crd_in_its_own_cluster() {
    let world = World::new().await;
    let (east, kind) = (world.east().await, PrivateKind::new(&world));
    let rules = json!([anywhere(&kind.resource()), anywhere("apiextensions.k8s.io/v1/customresourcedefinitions")]);
    Setup::PLAIN.declare(&world, rules, json!({})).await;
    world.start(&[]);
    world.thing(json!({"children": [at("east", kind.object("w"))]})).await;
    let message = text(&world.until_ready_reason("p", "ChildrenNotReady").await["message"]).to_owned();
    assert_contains(&message, &["w@east", "its kind is not installed"]);

    world.edit(json!({"children": [at("east", kind.object("w")), at("east", kind.crd())]})).await;
    world.until_ready_reason("p", "ChildrenReady").await;
    east.discover(&kind.api_version()).await;
    east.get(&kind.kind, "w").await;
    let definitions = &world.hook.last().body["children"]["CustomResourceDefinition.apiextensions.k8s.io/v1"];
    assert_eq!(keys(definitions), [format!("east//{}", kind.crd_name())]);

    world.delete("Thing", "p").await;
    world.until_gone("Thing", "p").await;
    east.until_gone("CustomResourceDefinition", &kind.crd_name()).await;
}

#[tokio::test]
async fn readiness_and_order_reach_across_clusters() {
    let world = Setup::PLAIN.world(json!([gadgets_anywhere(), anywhere("v1/configmaps")]), json!({})).await;
    let (east, west) = (world.east().await, world.west().await);
    let app = gadget("app", json!({}));
    let children = [
        at("east", app.clone()),
        at("west", after(app, "Gadget/app@east")),
        after(valued("dns", "1"), "Gadget/app@west"),
    ];
    world.thing(json!({"children": children})).await;

    east.until_exists("Gadget", "app").await;
    world.settle_with(&[&east, &west]).await;
    assert!(west.find("Gadget", "app").await.is_none());
    assert_contains(text(&world.until_ready_reason("p", "ChildrenNotReady").await["message"]), &["app@east"]);
    east.patch_status("Gadget", "app", json!({"up": true})).await;
    west.until_exists("Gadget", "app").await;
    assert!(world.find("ConfigMap", "dns").await.is_none());
    west.patch_status("Gadget", "app", json!({"up": true})).await;
    world.until_ready_reason("p", "ChildrenReady").await;

    west.patch("Gadget", "app", json!({"metadata": {"finalizers": ["example.com/slow"]}})).await;
    world.delete("Thing", "p").await;
    until("the child in west is being deleted", async || !west.deletions().is_empty()).await;
    world.until_idle().await;
    assert!(world.find("ConfigMap", "dns").await.is_none());
    assert_eq!(east.deletions(), NOTHING);
    west.patch("Gadget", "app", json!({"metadata": {"finalizers": null}})).await;
    world.until_gone("Thing", "p").await;
    assert!(east.find("Gadget", "app").await.is_none());
}

#[tokio::test]
async fn a_child_replaces_one_in_another_cluster_once_it_is_ready() {
    let world = Setup::PLAIN.world(json!([gadgets_anywhere()]), json!({})).await;
    let (east, west) = (world.east().await, world.west().await);
    world.thing(json!({"children": [at("east", gadget("app", json!({})))]})).await;
    east.until_exists("Gadget", "app").await;

    world.edit(json!({"children": [at("west", successor("app", "app@east"))]})).await;
    west.until_exists("Gadget", "app").await;
    world.settle_with(&[&east, &west]).await;
    assert_eq!(east.deletions(), NOTHING);
    west.patch_status("Gadget", "app", json!({"up": true})).await;
    east.until_gone("Gadget", "app").await;
}

#[tokio::test]
async fn remote_children_run_once_and_are_recreated() {
    let with_method = |resource, method| rule_with(resource, method, json!({"anyCluster": true}));
    let rules = json!([with_method("v1/pods", "Recreate"), with_method("v1/configmaps", "InPlaceOrRecreate")]);
    let world = Setup::PLAIN.world(rules, json!({})).await;
    let east = world.east().await;
    let children = |value: &str| {
        let settings = after(immutable("settings", json!({"v": value})), "Pod/migrate");
        json!({"children": [at("east", once(pod("migrate", "psql"))), at("east", settings)]})
    };
    world.thing(children("1")).await;
    east.until_exists("Pod", "migrate").await;
    east.patch_status("Pod", "migrate", json!({"phase": "Succeeded"})).await;
    east.until_exists("ConfigMap", "settings").await;
    east.delete("Pod", "migrate").await;
    east.until_gone("Pod", "migrate").await;

    world.edit(children("2")).await;
    east.until_has("ConfigMap", "settings", "/data/v", "2").await;
    assert_eq!(world.settle_with(&[&east]).await, NOTHING);
    assert!(east.find("Pod", "migrate").await.is_none());
    assert_contains(text(world.get("Thing", "p").await.pointer(COMPLETED).unwrap()), &["migrate@east"]);
}

#[tokio::test]
async fn a_rolling_update_takes_namesakes_in_two_clusters_one_at_a_time() {
    let checks = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let rolling =
        rule_with("gadgets", "RollingInPlace", json!({"anyCluster": true, "updateStrategy": {"statusChecks": checks}}));
    let world = Setup::PLAIN.world(json!([rolling]), json!({})).await;
    let (east, west) = (world.east().await, world.west().await);
    world.answer_children(|call| {
        Value::from_iter(["east", "west"].map(|it| at(it, gadget("app", call.spec().clone()))))
    });
    world.thing(json!({"v": 1})).await;
    west.until_exists("Gadget", "app").await;
    world.settle_with(&[&east, &west]).await;

    world.edit(json!({"v": 2})).await;
    east.until_has("Gadget", "app", "/spec/v", 2).await;
    world.settle_with(&[&east, &west]).await;
    assert_eq!(west.get("Gadget", "app").await["spec"]["v"], 1);
    east.patch_status("Gadget", "app", checks).await;
    west.until_has("Gadget", "app", "/spec/v", 2).await;
}

#[tokio::test]
async fn a_strangers_object_is_taken_only_with_adopt_existing() {
    for_each_case([false, true], async |adopts| {
        let rule = patched(anywhere("v1/configmaps"), json!({"adoptExisting": adopts}));
        let world = Setup::PLAIN.world(json!([rule]), json!({})).await;
        let east = world.east().await;
        let existing = east.create(valued("a", "theirs")).await;
        world.thing(json!({"children": [at("east", valued("a", "ours"))]})).await;
        if adopts {
            let adopted = east.until_has("ConfigMap", "a", "/data/v", "ours").await;
            assert_eq!((uid(&adopted), adopted.pointer(OWNERS)), (uid(&existing), None));
        } else {
            world.until_event(&["Warning", "a@east"]).await;
        }
        world.delete("Thing", "p").await;
        world.until_gone("Thing", "p").await;
        assert_eq!(east.find("ConfigMap", "a").await, Some(existing).filter(|_| !adopts));
    })
    .await;
}

#[tokio::test]
async fn a_cluster_scoped_parent_names_the_namespace_of_the_secret() {
    let world = World::new().await;
    let east = Remote::new(&world, "east", server::remote()).await;
    world.create(east.secret()).await;
    let parents = json!({"parentResource": {"resource": "realms"}});
    Setup::PLAIN.declare(&world, json!([anywhere("v1/configmaps")]), parents).await;
    world.start(&[]);
    let children = |cluster: &str| json!({"children": [at(cluster, placed(valued("a", "1"), &world.name))]});
    let parent = create_realm(&world, children("east")).await;
    until_event_about(&world, &parent, &["NAMESPACE/NAME"]).await;

    let cluster = format!("{}/east", world.name);
    world.patch("Realm", &world.name, json!({"spec": children(&cluster)})).await;
    let key = format!("{cluster}/{}/a", world.name);
    world.until_call("the remote child", |call| call.body["children"]["ConfigMap.v1"].get(&key).is_some()).await;
    world.delete("Realm", &world.name).await;
    world.until_gone("Realm", &world.name).await;
    assert!(east.find("ConfigMap", "a").await.is_none());
}

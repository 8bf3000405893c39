//! `boathook/create-only`.

use crate::deletions::common::{combinations, for_each_case};
use crate::support::*;

fn create_only(child: Value, pointers: &str) -> Value {
    annotated(child, json!({"boathook/create-only": pointers}))
}

fn deployment(replicas: Option<u32>, image: &str) -> Value {
    patched(
        workload("Deployment", "app", json!({"image": image})),
        json!({"spec": {"replicas": replicas, "paused": true}}),
    )
}

/// Scales as an autoscaler does.
async fn scale(world: &World, replicas: u32) {
    let path = world.path("Deployment", "app") + "/scale";
    world
        .send(http::Method::PATCH, &path, client::MERGE_PATCH, &json!({"spec": {"replicas": replicas}}))
        .await
        .unwrap();
}

#[tokio::test]
async fn replicas_are_handed_to_an_autoscaler_without_a_drop() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(json!([rule("apps/v1/deployments", "InPlace")]), json!({})).await;
        let image = "/spec/template/spec/containers/0/image";
        world.thing(json!({"children": [deployment(Some(6), "v1")]})).await;
        world.until_exists("Deployment", "app").await;

        // The hook stops sending the field, and then sends another value.
        for (replicas, version) in [(None, "v2"), (Some(2), "v3")] {
            world.edit(json!({"children": [create_only(deployment(replicas, version), "/spec/replicas")]})).await;
            assert_eq!(world.until_has("Deployment", "app", image, version).await["spec"]["replicas"], 6);
        }
        world.settle().await;
        let mark = world.proxy.mark();
        scale(&world, 9).await;
        assert_eq!(world.settle().await, NOTHING);
        assert_eq!(world.child_writes(mark), NOTHING);
        world.edit(json!({"children": [create_only(deployment(None, "v4"), "/spec/replicas")]})).await;
        assert_eq!(world.until_has("Deployment", "app", image, "v4").await["spec"]["replicas"], 9);
    })
    .await;
}

#[tokio::test]
async fn an_update_that_races_with_the_autoscaler_does_not_undo_it() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(json!([rule("apps/v1/deployments", "InPlace")]), json!({})).await;
        let at = |image| json!({"children": [create_only(deployment(Some(3), image), "/spec/replicas")]});
        world.thing(at("v1")).await;
        world.until_has("Deployment", "app", "/spec/replicas", 3).await;
        world.settle().await;
        let gate = tokio_util::sync::CancellationToken::new();
        let (held, mark) = (gate.clone(), world.proxy.mark());
        let is_update = |request: &proxy::Request| request.is_write() && request.path.ends_with("/deployments/app");
        world.proxy.inject(move |request| if is_update(request) { Fault::Hold(held.clone()) } else { Fault::None });
        world.edit(at("v2")).await;
        until("the update is on its way", async || world.proxy.since(mark).iter().any(is_update)).await;
        scale(&world, 7).await;
        gate.cancel();
        let updated = world.until_has("Deployment", "app", "/spec/template/spec/containers/0/image", "v2").await;
        assert_eq!(updated["spec"]["replicas"], 7);
    })
    .await;
}

#[tokio::test]
async fn a_password_that_is_new_in_each_reply_is_set_once_and_costs_no_request() {
    let cases = combinations(&Setup::ALL, &[("InPlace", "/data/password"), ("Recreate", "/stringData/password")]);
    for_each_case(cases, async |(setup, (method, pointer))| {
        let world = setup.world(json!([rule("v1/secrets", method)]), json!({})).await;
        world.answer_children(move |call| {
            let data = json!({"password": fastrand::u64(..).to_string(), "user": call.spec()["user"]});
            json!([create_only(secret("db", data), pointer)])
        });
        world.thing(json!({"user": "a"})).await;
        let first = world.until_exists("Secret", "db").await;
        world.resync().await;
        assert_eq!(world.resync().await, NOTHING);
        assert_eq!(world.get("Secret", "db").await, first);

        if method == "InPlace" {
            world.edit(json!({"user": "b"})).await;
            let updated = world.until_has("Secret", "db", "/data/user", "Yg==").await;
            assert_eq!(updated["data"]["password"], first["data"]["password"]);
        }
    })
    .await;
}

#[tokio::test]
async fn the_rules_of_an_aggregated_cluster_role_are_left_to_kubernetes() {
    for_each_case(Setup::ALL, async |setup| {
        let rules =
            json!([rule_with("rbac.authorization.k8s.io/v1/clusterroles", "InPlace", json!({"anyNamespace": true}))]);
        let world = setup.world(rules, json!({})).await;
        let role = |name: &str, rest| object("rbac.authorization.k8s.io/v1", "ClusterRole", name, rest);
        let granted = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
        world.create(world.ours(role(&format!("{}-part", world.name), json!({"rules": granted})))).await;
        let aggregated =
            role(&world.name, json!({"aggregationRule": {"clusterRoleSelectors": [world.selector()]}, "rules": []}));
        let at =
            |value| json!({"children": [labelled(create_only(aggregated.clone(), "/rules"), json!({"v": value}))]});
        world.thing(at("1")).await;
        world.until_has("ClusterRole", &world.name, "/rules", granted.clone()).await;
        world.settle().await;

        let mark = world.proxy.mark();
        world.edit(at("2")).await;
        assert_eq!(world.until_has("ClusterRole", &world.name, "/metadata/labels/v", "2").await["rules"], granted);
        world.settle().await;
        assert_eq!(world.child_writes(mark).len(), 1);
    })
    .await;
}

#[tokio::test]
async fn an_item_is_found_by_its_name_although_another_was_put_before_it() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(json!([rule("apps/v1/deployments", "InPlace")]), json!({})).await;
        let at = |value: &str| {
            let child = workload("Deployment", "app", json!({"image": value, "args": [value]}));
            json!({"children": [create_only(child, "/spec/template/spec/containers/0/image")]})
        };
        world.thing(at("v1")).await;
        world.until_exists("Deployment", "app").await;
        let sidecar = json!([{"op": "add", "path": "/spec/template/spec/containers/0", "value": {"name": "proxy", "image": "proxy"}}]);
        let path = world.path("Deployment", "app");
        world.send(http::Method::PATCH, &path, "application/json-patch+json", &sidecar).await.unwrap();

        world.edit(at("v2")).await;
        let updated = world.until_has("Deployment", "app", "/spec/template/spec/containers/1/args/0", "v2").await;
        let containers = updated["spec"]["template"]["spec"]["containers"].as_array().unwrap();
        assert_eq!(Vec::from_iter(containers.iter().map(|it| text(&it["image"]))), ["proxy", "v1"]);
    })
    .await;
}

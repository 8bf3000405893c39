//! What an operator, or Boathook itself, needs in order to repair a cluster.

use boathook::api::API_VERSION;
use http::Method;

use super::privilege::confine;
use crate::support::*;

#[tokio::test]
async fn release_frees_the_parents_of_a_crd_that_is_being_deleted() {
    // Other tests search every kind, and must not meet one that vanishes.
    let server = Server::without_controllers().await;
    let world = World::on(&server).await;
    let finalizer = format!("metacontroller.io/compositecontroller-{}", world.name);
    world.create(object(TEST_API, "Thing", "p", json!({"metadata": {"finalizers": [finalizer]}}))).await;
    world.delete("CustomResourceDefinition", "things.test.example.com").await;
    until("discovery omits patch", async || {
        let list = world.fetch(&format!("/apis/{TEST_API}")).await.unwrap();
        let things = list["resources"].as_array().unwrap().iter().find(|resource| resource["name"] == "things");
        things.is_some_and(|things| !things["verbs"].as_array().unwrap().contains(&json!("patch")))
    })
    .await;

    let output = world.boathook(&format!("release {}", world.name)).await.ok();
    assert_eq!(output, format!("released Thing {}/p\n", world.name));
    world.until_gone("CustomResourceDefinition", "things.test.example.com").await;
}

#[tokio::test]
async fn the_printed_rights_allow_updating_the_owner_of_an_orphan_marker() {
    let mut world = World::new().await;
    let children = [rule_with("v1/configmaps", "InPlace", json!({"anyNamespace": true}))];
    world.composite(json!({"childResources": children})).await;
    confine(&mut world, "").await;
    let parent = world.thing(json!({})).await;
    let mut marker =
        world.create(object(API_VERSION, "ControllerRevision", "marker", json!({"parentPatch": {}}))).await;
    marker["metadata"]["ownerReferences"] =
        json!([{"apiVersion": TEST_API, "kind": "Thing", "name": "p", "uid": uid(&parent)}]);

    let process = world.with_token(world.token("boathook").await);
    let path = world.path("ControllerRevision", "marker");
    eventually("the process may update the marker", async || {
        process.send(Method::PUT, &path, "application/json", &marker).await.map_err(|status| status.to_string())
    })
    .await;
}

//! What an operator, or Boathook itself, needs in order to repair a cluster.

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

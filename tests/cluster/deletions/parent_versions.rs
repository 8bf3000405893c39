//! The garbage collector looks an owner up in the version that the owner reference names. So when a controller moves
//! to a new version of its parent kind, the references must follow, or the children outlive the old version for ever.

use super::common::*;
use crate::support::client::Client;
use crate::support::*;

const OWNER_VERSION: &str = "/metadata/ownerReferences/0/apiVersion";

/// Defines a parent kind that is served as `v1alpha1` and `v1`. Returns it with its older `apiVersion`.
async fn define_parent_kind(world: &World) -> (PrivateKind, String) {
    let parents = PrivateKind::new(world);
    world.define(parents.crd_also_serving("v1alpha1")).await;
    let old_version = format!("{}/v1alpha1", parents.group);
    (parents, old_version)
}

async fn create_parent(world: &World, parents: &PrivateKind, children: Value) -> Value {
    let spec = json!({"children": children, "attachments": children});
    world.create(world.ours(patched(parents.object("p"), json!({"spec": spec})))).await
}

async fn move_composite_to(world: &World, api_version: &str) {
    let patch = json!({"spec": {"parentResource": {"apiVersion": api_version}}});
    world.patch("CompositeController", &world.name, patch).await;
}

/// Waits until the owner reference of `before` names `api_version`, and asserts that nothing else about it changed.
async fn assert_reference_follows(client: &Client, kind: &str, before: &Value, api_version: &str) {
    let now = client.until_has(kind, name(before), OWNER_VERSION, api_version).await;
    let owner = patched(before["metadata"]["ownerReferences"][0].clone(), json!({"apiVersion": api_version}));
    assert_eq!(now["metadata"]["ownerReferences"], json!([owner]));
    assert_eq!(uid(&now), uid(before), "{kind} {} was recreated", name(before));
}

#[tokio::test]
async fn owner_references_follow_the_parents_version_without_recreating_or_rolling_a_child() {
    let methods = ["OnDelete", "InPlace", "Recreate", "RollingRecreate"];
    for_each_case(combinations(&STRATEGIES, &methods), async |(strategy, method)| {
        let world = World::new().await;
        let outside = World::new().await;
        let (parents, old_version) = define_parent_kind(&world).await;
        // A child in another namespace makes Boathook store an orphan marker, which the parent owns too.
        let rules = [rule("v1/configmaps", method), rule_with("gadgets", "InPlace", json!({"anyNamespace": true}))];
        let parent_resource = json!({"apiVersion": old_version, "resource": parents.plural});
        world.composite(json!({"parentResource": parent_resource, "childResources": rules})).await;
        world.start(&[strategy]);
        let data = json!({"k": "v"});
        let far = placed(gadget("far", json!({})), &outside.name);
        let children = json!([config_map("a", data.clone()), config_map("b", data), far]);
        let parent = create_parent(&world, &parents, children).await;
        world.until_has(&parents.kind, "p", "/status/seen", 3).await;
        run_one_sync(&world, &parent).await;
        let mut owned = Vec::new();
        for child in ["a", "b"] {
            owned.push(("ConfigMap", world.get("ConfigMap", child).await));
        }
        let revisions = world.list("ControllerRevision").await;
        assert_eq!(revisions.len(), if method == "RollingRecreate" { 2 } else { 1 });
        owned.extend(revisions.iter().map(|revision| ("ControllerRevision", revision.clone())));
        assert!(owned.iter().all(|(_, object)| object.pointer(OWNER_VERSION) == Some(&json!(old_version))));

        let mark = world.proxy.mark();
        move_composite_to(&world, &parents.api_version()).await;
        for (kind, before) in &owned {
            assert_reference_follows(&world, kind, before, &parents.api_version()).await;
        }
        assert_a_sync_makes_no_request(&world, &parent).await;
        assert_eq!(writes_with_method(&world, mark, "DELETE"), NOTHING);
        let claims = |revisions: &[Value]| Vec::from_iter(revisions.iter().map(|it| it["children"].clone()));
        assert_eq!(claims(&world.list("ControllerRevision").await), claims(&revisions));

        // A new process compares every child afresh, and must not take the new reference for a change either.
        let mark = world.proxy.mark();
        world.start(&[strategy]);
        assert_a_sync_makes_no_request(&world, &parent).await;
        assert_eq!(world.proxy.writes_since(mark), NOTHING);
    })
    .await;
}

#[tokio::test]
async fn the_owner_references_of_attachments_follow_the_targets_version() {
    for_each_case(STRATEGIES, async |strategy| {
        let world = World::new().await;
        let (targets, old_version) = define_parent_kind(&world).await;
        let resources = |api_version: &str| [world.target(&format!("{api_version}/{}", targets.plural), json!({}))];
        let rules = [rule("v1/configmaps", "Recreate")];
        world.decorator(json!({"resources": resources(&old_version), "attachments": rules})).await;
        world.start(&[strategy]);
        let target = create_parent(&world, &targets, json!([config_map("a", json!({"k": "v"}))])).await;
        let attachment = world.until_has("ConfigMap", "a", OWNER_VERSION, &*old_version).await;

        let patch = json!({"spec": {"resources": resources(&targets.api_version())}});
        world.patch("DecoratorController", &world.name, patch).await;
        assert_reference_follows(&world, "ConfigMap", &attachment, &targets.api_version()).await;
        assert_a_sync_makes_no_request(&world, &target).await;
        assert_eq!(writes_with_method(&world, 0, "DELETE"), NOTHING);
    })
    .await;
}

#[tokio::test]
async fn children_go_with_their_parent_after_its_old_version_is_removed() {
    let world = World::new().await;
    let (parents, old_version) = define_parent_kind(&world).await;
    world.composite(json!({"parentResource": {"apiVersion": old_version, "resource": parents.plural}})).await;
    world.start(&[]);
    create_parent(&world, &parents, json!([config_map("a", json!({}))])).await;
    world.until_has("ConfigMap", "a", OWNER_VERSION, &*old_version).await;

    move_composite_to(&world, &parents.api_version()).await;
    world.until_has("ConfigMap", "a", OWNER_VERSION, parents.api_version()).await;
    world.patch(CRD, &parents.crd_name(), parents.crd()).await;
    until("the old version is not served", async || world.fetch(&format!("/apis/{old_version}")).await.is_err()).await;

    // The garbage collector looks for new CRDs every 30 seconds, and its retries in between back off for longer.
    // Only it can end a foreground deletion, so the end of one proves that it knows the kind.
    world.create(parents.object("probe")).await;
    world.delete_with(&parents.kind, "probe", "Foreground").await;
    world.until_gone(&parents.kind, "probe").await;
    world.delete(&parents.kind, "p").await;
    world.until_gone("ConfigMap", "a").await;
}

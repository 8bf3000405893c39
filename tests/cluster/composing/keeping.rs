use crate::support::*;

const OWNERS: &str = "/metadata/ownerReferences";
const INDEX: &str = "/metadata/labels/boathook~1parent";

fn volume(value: &str) -> Value {
    config_map("volume", json!({"k": value}))
}

#[tokio::test]
async fn a_kept_child_is_repaired_let_go_and_never_adopted_again() {
    for strategy in STRATEGIES {
        let world = World::new().await;
        world.composite(json!({})).await;
        world.start(&[strategy]);
        world.thing(json!({"children": [kept(volume("a"))]})).await;
        assert_eq!(world.settle().await, NOTHING);
        let first = world.until_has("ConfigMap", "volume", OWNERS, Value::Null).await;
        assert_eq!(world.proxy.writes_since(0)[0], "POST controllerrevisions");
        assert_eq!(world.get("Thing", "p").await["metadata"]["finalizers"], Value::Null);
        world.patch("ConfigMap", "volume", json!({"data": {"k": "drift"}, "metadata": {"labels": null}})).await;
        world.until_has("ConfigMap", "volume", "/data/k", "a").await;

        // It stops between letting go of the child and striking it out.
        world.settle().await;
        world.proxy.inject(|it| if it.method == "DELETE" { Fault::Refuse(500) } else { Fault::None });
        world.edit(json!({"children": []})).await;
        world.until_has("ConfigMap", "volume", INDEX, Value::Null).await;
        world.kill();
        world.proxy.heal();
        world.start(&[strategy]);
        world.settle().await;
        assert_eq!(world.hook.last().children().count(), 0);
        assert_eq!(uid(&world.until_has("ConfigMap", "volume", OWNERS, Value::Null).await), uid(&first));
        assert_eq!(world.ledgers().await.len(), 0);
    }
}

#[tokio::test]
async fn a_kept_child_outlives_its_parent_while_boathook_is_down() {
    for propagation in ["Background", "Foreground"] {
        let world = World::with_composite(json!({})).await;
        world.thing(json!({"children": [kept(volume("a")), config_map("other", json!({}))]})).await;
        world.settle().await;
        world.kill();
        world.delete_with("Thing", "p", propagation).await;
        world.until_gone("ConfigMap", "other").await;
        world.until_gone("Thing", "p").await;
        world.start(&[]);
        until("the ledger is swept", async || world.ledgers().await.is_empty()).await;
        assert_eq!(world.get("ConfigMap", "volume").await.pointer(INDEX), None);
    }
}

#[tokio::test]
async fn the_policy_comes_and_goes_in_place_under_every_method() {
    for strategy in STRATEGIES {
        for method in ["OnDelete", "Recreate", "InPlace", "RollingRecreate"] {
            let world = World::new().await;
            world.composite(json!({"childResources": [rule("v1/configmaps", method)]})).await;
            world.start(&[strategy]);
            let parent = world.thing(json!({"children": [volume("a")]})).await;
            let first = world.until_exists("ConfigMap", "volume").await;
            world.edit(json!({"children": [kept(volume("a"))]})).await;
            let marked = world.until_has("ConfigMap", "volume", OWNERS, Value::Null).await;
            assert_eq!(text(&marked["metadata"]["annotations"][RECORD]).contains("Orphan"), strategy == STRATEGIES[0]);
            assert_eq!(world.settle().await, NOTHING);

            world.edit(json!({"children": [volume("a")]})).await;
            world.settle().await;
            let last = world.until_has("ConfigMap", "volume", "/metadata/ownerReferences/0/uid", uid(&parent)).await;
            for field in ["uid", "labels", "annotations"] {
                assert_eq!(last["metadata"][field], first["metadata"][field], "{strategy} {method}");
            }
            assert_eq!(world.ledgers().await.len(), 0);
        }
    }
}

#[tokio::test]
async fn recreate_never_deletes_what_the_hook_or_a_user_has_marked_as_kept() {
    let world = World::new().await;
    world.decorator(json!({"attachments": [rule("v1/configmaps", "Recreate")]})).await;
    world.start(&[]);
    let children = |value| json!({"attachments": [kept(volume(value)), config_map("by-hand", json!({"k": value}))]});
    world.thing(children("a")).await;
    world.until_exists("ConfigMap", "by-hand").await;
    world.annotate("ConfigMap", "by-hand", "boathook/deletion-policy", "Orphan").await;
    world.until_has("ConfigMap", "by-hand", OWNERS, Value::Null).await;
    world.edit(children("b")).await;
    for name in ["/volume", "/by-hand"] {
        world.until_event(&["NotRecreated", name, "data.k"]).await;
    }
    assert_eq!(world.settle().await, NOTHING);
    world.delete("Thing", "p").await;
    world.until_has("ConfigMap", "by-hand", INDEX, Value::Null).await;
    assert!(!world.child_writes(0).iter().any(|it| it.starts_with("DELETE")));
}

#[tokio::test]
async fn a_hook_that_echoes_a_kept_child_settles_and_a_misspelt_policy_is_refused() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({"children": [volume("a")]})).await;
    world.until_exists("ConfigMap", "volume").await;
    world.settle().await;
    world.hook.answer(|call| json!({"children": Value::from_iter(call.children().cloned().map(kept))}));
    assert_eq!(world.resync().await, NOTHING);
    assert_eq!(world.get("ConfigMap", "volume").await.pointer(OWNERS), None);
    world.hook.answer(|_| json!({"children": [annotated(volume("a"), json!({"boathook/deletion-policy": "orphan"}))]}));
    world.poke("Thing", "p").await;
    world.until_event(&["children[0]", "must be Orphan or Delete"]).await;
    assert_eq!(world.get("ConfigMap", "volume").await.pointer(OWNERS), None);
}

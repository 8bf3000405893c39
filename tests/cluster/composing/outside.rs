use crate::operating::privilege::{confine, denials};
use crate::support::*;

fn anywhere() -> Value {
    ["v1/configmaps", "realms"].map(|it| rule_with(it, "InPlace", json!({"anyNamespace": true}))).into()
}

/// A ConfigMap `a` here and in another namespace, and a cluster-scoped Realm that depends on the second.
fn children(far: &World) -> Value {
    let map = config_map("a", json!({"k": "v"}));
    let realm = after(object(TEST_API, "Realm", &far.name, json!({})), &format!("ConfigMap/{}/a", far.name));
    let all = json!([map.clone(), placed(map, &far.name), realm]);
    json!({"children": all, "attachments": all})
}

async fn spread(is_composite: bool, patch: Value) -> (World, World) {
    let (world, far) = (World::new().await, World::new().await);
    match is_composite {
        true => world.composite(patched(json!({"childResources": anywhere()}), patch)).await,
        false => world.decorator(patched(json!({"attachments": anywhere()}), patch)).await,
    }
    world.start(&[]);
    world.thing(children(&far)).await;
    assert_eq!(world.settle().await, NOTHING);
    (world, far)
}

async fn assert_nothing_is_left(world: &World) {
    world.until_gone("Thing", "p").await;
    assert_eq!((world.ledgers().await.len(), world.list("ControllerRevision").await.len()), (0, 0));
}

#[tokio::test]
async fn children_elsewhere_are_sent_repaired_and_cleaned_up() {
    for (is_composite, propagation) in [(true, "Background"), (true, "Foreground"), (false, "Background")] {
        let (world, far) = spread(is_composite, json!({})).await;
        let call = world.hook.last();
        let sent = &call.body[if is_composite { "children" } else { "attachments" }];
        assert_eq!(keys(&sent["ConfigMap.v1"]), ["a", &format!("{}/a", far.name)]);
        assert_eq!(keys(&sent["Realm.test.example.com/v1"]), [&far.name]);
        assert_eq!(far.get("ConfigMap", "a").await["metadata"]["ownerReferences"], Value::Null);
        assert_contains(
            &world.boathook("status thing/p").await.ok(),
            &[&format!("ConfigMap {}/a  ready", far.name), "Realm"],
        );

        far.delete("ConfigMap", "a").await;
        far.until_exists("ConfigMap", "a").await;
        far.patch("ConfigMap", "a", json!({"data": {"k": "drift"}})).await;
        far.until_has("ConfigMap", "a", "/data/k", "v").await;
        world.settle().await;
        let mark = world.proxy.mark();
        world.start(&[]);
        world.settle().await;
        assert_eq!(world.proxy.writes_since(mark), NOTHING);

        world.kill();
        world.delete_with("Thing", "p", propagation).await;
        world.start(&[]);
        assert_nothing_is_left(&world).await;
        assert_eq!((far.find("ConfigMap", "a").await, far.find("Realm", &far.name).await), (None, None));
    }
}

#[tokio::test]
async fn orphan_propagation_deletes_nothing_even_if_boathook_missed_it() {
    for (is_down, finalizes) in [(false, false), (true, false), (true, true)] {
        let (world, far) = spread(true, json!({})).await;
        if finalizes {
            world
                .patch(
                    "CompositeController",
                    &world.name,
                    json!({"spec": {"hooks": {"finalize": world.hook.at("finalize")}}}),
                )
                .await;
            world.hook.answer(|call| {
                if call.path == "/finalize" {
                    json!({"finalized": call.children().count() == 0})
                } else {
                    call.mirror()
                }
            });
            until("both finalizers are there", async || {
                world.get("Thing", "p").await["metadata"]["finalizers"][1].is_string()
            })
            .await;
        }
        if is_down {
            world.kill();
        }
        world.delete_with("Thing", "p", "Orphan").await;
        if is_down {
            until("the collector is done", async || {
                !world.get("Thing", "p").await["metadata"]["finalizers"].to_string().contains("orphan")
            })
            .await;
            world.start(&[]);
        }
        assert_nothing_is_left(&world).await;
        assert!(!world.child_writes(0).iter().any(|it| it.starts_with("DELETE")));
        assert_eq!(far.get("ConfigMap", "a").await["metadata"]["labels"]["boathook/parent"], Value::Null);
    }
}

#[tokio::test]
async fn a_copied_label_makes_no_child() {
    let (world, far) = spread(true, json!({})).await;
    let labels = far.get("ConfigMap", "a").await["metadata"]["labels"].take();
    world.kill();
    far.delete("ConfigMap", "a").await;
    for (place, name) in [(&far, "a"), (&far, "copy"), (&world, "copy")] {
        place.create(labelled(config_map(name, json!({"forged": "yes"})), labels.clone())).await;
    }
    let mark = world.proxy.mark();
    world.start(&[]);
    world.until_event(&["NameConflict"]).await;
    assert_eq!(world.settle().await, NOTHING);
    assert!(!world.boathook("status thing/p").await.ok().contains("copy"));
    world.delete("Thing", "p").await;
    assert_nothing_is_left(&world).await;
    assert!(world.hook.calls().iter().all(|call| !call.body.to_string().contains("forged")));
    assert_eq!(Vec::from_iter(world.child_writes(mark).into_iter().filter(|it| it.contains("copy"))), NOTHING);
    assert_eq!(far.get("ConfigMap", "a").await["data"], json!({"forged": "yes"}));
}

#[tokio::test]
async fn no_child_is_created_without_its_proof_and_plain_controllers_need_none() {
    let world = World::new().await;
    world.composite(json!({})).await;
    world.start(&[]);
    world.thing(json!({"children": [config_map("plain", json!({}))]})).await;
    world.settle().await;
    assert!(!world.proxy.since(0).iter().any(|it| it.path.contains("controllerrevisions")));

    world.proxy.inject(|it| if it.path.contains("controllerrevisions") { Fault::Refuse(403) } else { Fault::None });
    world.named_thing("q", json!({"children": [kept(config_map("kept", json!({})))]})).await;
    world.until_event(&["cannot watch controllerrevisions"]).await;
    world.edit(json!({"children": [config_map("plain", json!({"still": "works"}))]})).await;
    world.until_has("ConfigMap", "plain", "/data/still", "works").await;
    assert_eq!(world.find("ConfigMap", "kept").await, None);
    world.proxy.heal();
    world.until_exists("ConfigMap", "kept").await;
}

#[tokio::test]
async fn what_a_finalize_hook_creates_elsewhere_is_cleaned_up_too() {
    let (world, far) = (World::new().await, World::new().await);
    world.composite(json!({"childResources": anywhere(), "hooks": {"finalize": world.hook.at("finalize")}})).await;
    let chore = placed(config_map("chore", json!({})), &far.name);
    world.hook.answer(move |call| match &*call.path {
        "/finalize" => json!({"children": [chore], "finalized": call.children().count() == 1}),
        _ => json!({}),
    });
    world.start(&[]);
    world.thing(json!({})).await;
    world.settle().await;
    world.delete("Thing", "p").await;
    world.until_gone("Thing", "p").await;
    assert_eq!(world.child_writes(0), ["POST configmaps", "DELETE configmaps/chore"]);
    until("the ledger is swept", async || world.ledgers().await.is_empty()).await;
}

#[tokio::test]
async fn the_printed_rights_are_enough_and_a_confined_account_gets_none_on_ledgers() {
    let (mut world, far) = (World::new().await, World::new().await);
    world.composite(json!({"childResources": anywhere()})).await;
    world.create(object("v1", "ServiceAccount", "hooks", json!({}))).await;
    world
        .annotate("CompositeController", &world.name, "boathook/service-account", format!("{}:hooks", world.name))
        .await;
    confine(&mut world, "--uses depends-on").await;
    world.start(&[]);
    world.thing(children(&far)).await;
    far.until_exists("Realm", &far.name).await;
    world.delete("Thing", "p").await;
    assert_nothing_is_left(&world).await;
    assert_eq!(denials(&world), NOTHING);
    let hooks = world.with_token(world.token("hooks").await).within("kube-system");
    assert_eq!(hooks.fetch(&hooks.collection("ControllerRevision")).await.unwrap_err()["code"], 403);
}

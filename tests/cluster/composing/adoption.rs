use crate::support::*;

fn adopting(method: &str) -> Value {
    json!([rule_with("v1/configmaps", method, json!({"adoptExisting": true}))])
}

#[tokio::test]
async fn an_existing_object_is_shown_to_the_hook_and_then_updated_in_place() {
    for (strategy, is_composite) in [(0, true), (1, true), (0, false)] {
        let world = World::new().await;
        match is_composite {
            true => world.composite(json!({"childResources": adopting("Recreate")})).await,
            false => world.decorator(json!({"attachments": adopting("Recreate")})).await,
        }
        let existing = world.create(config_map("a", json!({"theirs": "1", "password": "old"}))).await;
        world.hook.answer(move |call| {
            let password = call.children().next().map_or(json!("new"), |it| it["data"]["password"].clone());
            json!({if is_composite { "children" } else { "attachments" }: [config_map("a", json!({"password": password, "ours": "1"}))]})
        });
        world.start(&[STRATEGIES[strategy]]);
        let parent = world.thing(json!({})).await;
        assert_eq!(world.settle().await, NOTHING);
        let child =
            world.until_has("ConfigMap", "a", "/data", json!({"theirs": "1", "password": "old", "ours": "1"})).await;
        assert_eq!(
            (uid(&child), text(&child["metadata"]["ownerReferences"][0]["uid"])),
            (uid(&existing), uid(&parent))
        );
    }
}

#[tokio::test]
async fn what_another_parent_has_is_taken_only_once_that_one_lets_go() {
    let world = World::with_composite(json!({"childResources": adopting("InPlace")})).await;
    let children = |by: &str| json!({"children": [config_map("owned", json!({"by": by})), kept(config_map("kept", json!({"by": by})))]});
    world.named_thing("first", children("first")).await;
    world.settle_parent("Thing", "first").await;
    let (before, mark) = (world.list("ConfigMap").await, world.proxy.mark());
    world.thing(children("second")).await;
    for name in ["/owned exists", "/kept exists"] {
        world.until_event(&["NameConflict", name]).await;
    }
    assert_eq!(world.settle().await, NOTHING);
    assert_eq!(world.child_writes(mark), NOTHING);

    world.delete_with("Thing", "first", "Orphan").await;
    for child in before.iter().filter(|it| it["data"]["by"] == "first") {
        assert_eq!(uid(&world.until_has("ConfigMap", name(child), "/data/by", "second").await), uid(child));
    }
}

//! Children with a `generateName`, where Metacontroller does not settle.

use std::fs;

use boathook::sandbox::process::Scratch;

use crate::drop_in::generated_names::{nameless, naming_what_it_observes};
use crate::support::command::boathook;
use crate::support::*;

async fn children(world: &World) -> Vec<Value> {
    world.list("ConfigMap").await.into_iter().filter(|it| name(it).starts_with("job-")).collect()
}

#[tokio::test]
async fn naming_a_child_does_not_recreate_it_and_a_lost_reply_does_not_double_it() {
    for strategy in STRATEGIES {
        let world = World::new().await;
        world.composite(json!({"childResources": [rule("v1/configmaps", "Recreate")]})).await;
        world.hook.answer(naming_what_it_observes);
        world.start(&[strategy]);
        world.proxy.freeze_watches(&["configmaps"]);
        let mut loss = Some(Fault::LoseReply);
        world.proxy.inject(move |request| loss.take_if(|_| request.is_write()).unwrap_or(Fault::None));
        world.thing(json!({})).await;
        world.until_has("Thing", "p", "/status/seen", 1).await;
        world.proxy.heal();
        world.settle().await;
        assert_eq!(world.child_writes(0).len(), 1, "{strategy}: {:?}", world.child_writes(0));

        // A real change recreates it, under a name that has not been used.
        let first = children(&world).await.remove(0);
        assert_eq!(first["metadata"]["generateName"], "job-");
        world.hook.answer(|call| match call.children().next() {
            Some(child) => json!({"children": [config_map(name(child), json!({"k": "second"}))]}),
            None => json!({"children": [patched(nameless(), json!({"data": {"k": "second"}}))]}),
        });
        world.resync().await;
        let second = children(&world).await;
        assert!(second.len() == 1 && name(&second[0]) != name(&first) && second[0]["data"]["k"] == "second");
    }
}

#[tokio::test]
async fn a_hook_that_never_names_its_child_is_slowed_and_reported() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({"children": [nameless()]})).await;
    world.until_event(&["Warning NotSettling", "create ConfigMap", "job-"]).await;
    assert!(world.child_writes(0).len() < 40, "{:?}", world.child_writes(0));
}

#[tokio::test]
async fn one_that_must_wait_settles_and_one_without_an_owner_is_in_the_ledger() {
    let world = World::with_composite(json!({"readyCondition": true})).await;
    world.hook.answer(|call| {
        let observed = call.children().find(|child| name(child).starts_with("job-"));
        let job = patched(nameless(), json!({"metadata": {"name": observed.map(name)}}));
        json!({"children": [config_map("first", json!({})), after(kept(job), "ConfigMap/first")]})
    });
    world.create(config_map("first", json!({}))).await;
    world.thing(json!({})).await;
    world.until_event(&["Waiting", "job-"]).await;
    world.settle().await;
    world.delete("ConfigMap", "first").await;
    world.until_has("Thing", "p", "/status/conditions/0/status", "True").await;
    world.settle().await;
    let children = children(&world).await;
    assert!(children.len() == 1 && world.ledgers().await[0].to_string().contains(name(&children[0])));
}

#[tokio::test]
async fn render_prints_no_made_up_name() {
    let (world, dir) = (World::new().await, Scratch::new().unwrap());
    let controller = dir.path().join("controller.json");
    let files = [world.composite_object(json!({})), definition("Thing", json!({}))];
    fs::write(&controller, json!({"kind": "List", "items": files}).to_string()).unwrap();
    let parent = world.ours(object(TEST_API, "Thing", "p", json!({"spec": {"children": [nameless()]}})));
    let render = async |flags: &str| {
        let line = format!("render -f {} -f - --hook-url {} {flags}", controller.display(), world.hook.url(""));
        boathook(&line, &parent.to_string()).await.ok()
    };
    assert_contains(&render("--print plan").await, &["create ConfigMap default/job-*****"]);
    let manifests = render("").await;
    assert!(manifests.contains("generateName: job-") && !manifests.contains(" name: job-"), "{manifests}");
}

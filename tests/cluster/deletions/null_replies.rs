//! A handler that forgets to return answers `null`. That must not pass for "delete every child".

use super::common::*;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Controller {
    Composite,
    Decorator,
}

const CONTROLLERS: [Controller; 2] = [Controller::Composite, Controller::Decorator];

/// Returns a world whose settled parent has the child `precious`, and that child.
async fn with_one_child(controller: Controller, has_finalize_hook: bool) -> (World, Value) {
    let world = World::new().await;
    let spec = json!({"hooks": {"finalize": has_finalize_hook.then(|| world.hook.at("finalize"))}});
    match controller {
        Controller::Composite => world.composite(spec).await,
        Controller::Decorator => world.decorator(spec).await,
    }
    world.start(&[]);
    let children = [config_map("precious", json!({}))];
    world.thing(json!({"children": children, "attachments": children})).await;
    let child = world.until_exists("ConfigMap", "precious").await;
    world.settle().await;
    (world, child)
}

#[tokio::test]
async fn a_null_reply_that_would_delete_a_child_fails_the_sync() {
    for_each_case(CONTROLLERS, async |controller| {
        let (world, child) = with_one_child(controller, false).await;
        world.hook.answer(|_| Value::Null);
        run_one_sync(&world, &world.get("Thing", "p").await).await;
        assert_eq!(world.find("ConfigMap", "precious").await, Some(child));
        world.until_event(&["Warning SyncError", "the reply is null", "precious"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_null_reply_of_the_finalize_hook_deletes_no_child_either() {
    for_each_case(CONTROLLERS, async |controller| {
        let (world, child) = with_one_child(controller, true).await;
        world.hook.answer(|call| if call.path == "/finalize" { Value::Null } else { call.mirror() });
        world.delete("Thing", "p").await;
        run_one_sync(&world, &world.get("Thing", "p").await).await;
        assert_eq!(world.find("ConfigMap", "precious").await, Some(child));
        world.until_event(&["Warning SyncError", "the reply is null", "precious"]).await;

        // The failed sync is retried, so a mended hook finishes the deletion.
        world.hook.answer(|call| json!({"finalized": call.children().count() == 0}));
        world.until_gone("ConfigMap", "precious").await;
        world.until_gone("Thing", "p").await;
    })
    .await;
}

#[tokio::test]
async fn a_null_reply_is_accepted_from_a_parent_without_children() {
    let world = World::with_composite(json!({})).await;
    world.hook.answer(|_| Value::Null);
    let parent = world.thing(json!({})).await;
    world.until_has("Thing", "p", "/status", json!({"observedGeneration": 1})).await;
    run_one_sync(&world, &parent).await;
    world.assert_no_event("SyncError").await;
}

#[tokio::test]
async fn an_empty_object_or_an_empty_list_still_deletes_the_children() {
    let cases = [
        (Controller::Composite, "{}"),
        (Controller::Composite, r#"{"children": []}"#),
        (Controller::Decorator, "{}"),
        (Controller::Decorator, r#"{"attachments": []}"#),
    ];
    for_each_case(cases, async |(controller, reply)| {
        let (world, _) = with_one_child(controller, false).await;
        world.hook.answer(move |_| Reply::text(200, reply));
        world.poke("Thing", "p").await;
        world.until_gone("ConfigMap", "precious").await;
    })
    .await;
}

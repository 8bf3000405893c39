use crate::support::*;

fn children(value: &str) -> Value {
    json!({"children": [config_map("a", json!({"k": value})), secret("s", json!({"k": format!("hunter-{value}")}))]})
}

async fn diff(world: &World, arguments: &str) -> command::Output {
    let (output, writes) = world.boathook_writing(&format!("diff {arguments} --controller {}", world.name)).await;
    assert_eq!(writes, NOTHING);
    output
}

#[tokio::test]
async fn it_prints_what_a_sync_would_write_and_writes_nothing() {
    let world = World::new().await;
    let rules = [rule("v1/configmaps", "InPlace"), rule("v1/secrets", "Recreate")];
    world.composite(json!({"childResources": rules, "hooks": {"finalize": world.hook.at("finalize")}})).await;
    world.start(&[]);
    let parent = world.thing(children("1")).await;
    world.settle().await;
    world.kill();
    assert_eq!(diff(&world, "thing/p").await.ok(), "");

    world.edit(children("2")).await;
    world.create(labelled(config_map("orphan", json!({})), json!({"controller-uid": uid(&parent)}))).await;
    let changes = diff(&world, "--all").await;
    let parts = [
        "-  k: \"1\"\n+  k: \"2\"",
        "recreate Secret",
        "(changed)",
        "adopt ConfigMap",
        "delete ConfigMap",
        "+  observedGeneration: 2",
    ];
    assert_contains(&changes.stdout, &parts);
    assert!(
        changes.code == 1 && !changes.stdout.contains("hunter") && !changes.stdout.contains("aHVudGVy"),
        "{changes:?}"
    );

    let other = hook::Hook::start(None).await;
    other.answer(|_| Reply::text(500, ""));
    let failure = diff(&world, &format!("thing/p --hook-url {}", other.url(""))).await;
    assert_eq!((failure.code, &*other.last().path), (2, "/sync"));
    assert_eq!(diff(&world, "thing/missing").await.code, 2);

    world.delete("Thing", "p").await;
    assert_contains(&diff(&world, "thing/p").await.stderr, &["due a call of the finalize hook"]);
    assert!(world.hook.calls().iter().all(|call| call.path == "/sync"));
}

#[tokio::test]
async fn it_rehearses_order_adoption_and_children_without_an_owner() {
    let (world, far) = (World::new().await, World::new().await);
    let options = json!({"adoptExisting": true, "anyNamespace": true});
    world.composite(json!({"childResources": [rule_with("v1/configmaps", "InPlace", options)]})).await;
    world.create(config_map("old", json!({"k": "1"}))).await;
    let (old, new) = (kept(config_map("old", json!({"k": "2"}))), placed(config_map("new", json!({})), &far.name));
    world.thing(json!({"children": [old, new, after(config_map("late", json!({})), "ConfigMap/old")]})).await;
    let changes = diff(&world, "thing/p").await;
    assert_contains(
        &changes.stdout,
        &["adopt ConfigMap", "update ConfigMap", &format!("create ConfigMap {}/new", far.name), "add finalizer"],
    );
    assert_contains(&changes.stderr, &["/late waits for ConfigMap", "it is not up to date yet"]);
    assert_eq!(changes.code, 1, "{changes:?}");
}

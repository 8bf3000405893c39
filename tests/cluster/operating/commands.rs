//! `boathook status` and `boathook release`.

use crate::support::*;

#[tokio::test]
async fn status_lists_controllers_and_walks_through_nested_ones() {
    let world = World::with_composite(json!({"childResources": [rule("gadgets", "InPlace")]})).await;
    let inner = json!({"parentResource": {"resource": "gadgets"}, "childResources": [rule("v1/secrets", "InPlace")]});
    let inner_name = format!("{}-inner", world.name);
    world.create(patched(world.composite_object(inner), json!({"metadata": {"name": inner_name}}))).await;
    world.create(secret("taken", json!({}))).await;
    let events = json!([{"type": "Warning", "reason": "Odd", "message": "a\u{1b}[2Jb"}]);
    let children = [secret("s", json!({"key": "hunter2"})), secret("taken", json!({}))];
    world
        .thing(
            json!({"children": [world.ours(gadget("g", json!({"children": children})))], "reply": {"events": events}}),
        )
        .await;
    world.until_event(&["NameConflict"]).await;
    world.until_event(&["Odd"]).await;
    world.until_has("CompositeController", &inner_name, "/status/failing", 1).await;
    world.until_readiness("Running").await;

    let table = world.boathook("status").await.ok();
    let row = table.lines().find(|line| line.contains(&inner_name)).unwrap();
    assert_eq!(row.split_whitespace().skip(2).take(4).collect::<Vec<_>>(), ["True", "Running", "1", "1"]);
    assert_contains(row, &["taken exists"]);

    world.annotate("Thing", "p", "boathook/paused", "true").await;
    let (output, writes) = world.boathook_writing("status things.test.example.com/p").await;
    let (tree, namespace) = (output.ok(), &world.name);
    let nested = [
        format!("└── Gadget {namespace}/g  [CompositeController {inner_name}]"),
        format!("    └── Secret {namespace}/s"),
    ];
    assert_contains(
        &tree,
        &[&nested[0], &nested[1], "blocked: it is annotated with boathook/paused", "NameConflict", "a [2Jb"],
    );
    assert!(writes.is_empty() && !tree.contains("hunter2"));
    assert_eq!(world.boathook("status Thing/p -o json").await.json()["children"][0]["children"][0]["name"], "s");

    world.boathook("status thing/q").await.fails_with("/q does not exist");
    world.boathook("status thong/p").await.fails_with("no kind \"thong\"");
    world.boathook("status thing").await.fails_with("not KIND/NAME");
}

#[tokio::test]
async fn release_removes_only_the_finalizer_of_a_controller_that_is_gone() {
    let world = World::new().await;
    world.composite(json!({"hooks": {"finalize": world.hook.at("finalize")}})).await;
    world.start(&[]);
    let shared =
        world.ours(object(TEST_API, "Thing", "shared", json!({"metadata": {"finalizers": ["example.com/other"]}})));
    world.create(shared).await;
    world.thing(json!({})).await;
    world.settle().await;
    world.settle_parent("Thing", "shared").await;
    let release = format!("release {}", world.name);
    world.boathook(&release).await.fails_with("exists");

    world.kill();
    world.delete("CompositeController", &world.name).await;
    world.delete("Thing", "p").await;
    assert_contains(&world.boathook("status thing/p").await.ok(), &[&format!("see `boathook {release}`")]);
    let (output, writes) = world.boathook_writing(&format!("{release} --dry-run")).await;
    assert_eq!((output.ok().matches("would release Thing").count(), writes), (2, vec![]));
    assert_eq!(world.boathook(&format!("release dec/{}", world.name)).await.ok(), "");

    let (output, writes) = world.boathook_writing(&release).await;
    assert_eq!(output.ok().lines().count(), 2);
    assert_eq!(writes, ["PATCH things/p", "PATCH things/shared"]);
    assert_eq!(world.find("Thing", "p").await, None);
    assert_eq!(world.get("Thing", "shared").await["metadata"]["finalizers"], json!(["example.com/other"]));
}

//! Holds in `diff`, `status`, the inspector, `render` and `test`.

use std::fs;

use crate::support::dev::{folder_of, run_in};
use crate::support::hook::Hook;
use crate::support::*;

const CONTROLLER: &str = "apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata: {name: app}
spec:
  generateSelector: true
  deletionLimit: {count: 1, period: 1h}
  parentResource: {apiVersion: test.example.com/v1, resource: things}
  childResources:
    - {apiVersion: v1, resource: configmaps, updateStrategy: {method: InPlace}}
    - {apiVersion: v1, resource: secrets, confirmDeletion: true}
  hooks: {sync: {webhook: {url: http://hook/sync}}}
";

async fn page(url: &str, path: &str) -> String {
    eventually("the inspector answers", async || {
        let reply = http_client().get(format!("{url}/api/{path}")).send().await.map_err(|error| error.to_string())?;
        Ok(reply.text().await.unwrap())
    })
    .await
}

#[tokio::test]
async fn diff_shows_what_would_be_held_across_parents_and_stores_nothing() {
    let limit = json!({"deletionLimit": {"count": 2, "period": "1h"}});
    let world = Setup::PLAIN.world(json!([rule("v1/configmaps", "InPlace")]), limit).await;
    for parent in ["a", "b", "c", "d", "e", "f"] {
        world.named_thing(parent, json!({"children": config_maps(&[parent])})).await;
        world.until_ready_reason(parent, "ChildrenReady").await;
    }
    world.kill();
    world.answer_children(|_| json!([]));
    let (output, writes) = world.boathook_writing(&format!("diff --all --controller {}", world.name)).await;
    assert_contains(
        &output.stderr,
        &["held by deletionLimit: delete ConfigMap", "Deletions: 2.", "Held deletions: 4."],
    );
    assert_eq!((output.code, writes.len()), (1, 0));
}

#[tokio::test]
async fn status_and_the_inspector_show_the_holds_of_a_decorator_and_a_saved_case_repeats_them() {
    let world = World::new().await;
    let setup = Setup { is_composite: false, is_server_side: false };
    let limit = json!({"deletionLimit": {"count": 1, "period": "1h"}});
    setup.declare(&world, json!([rule("v1/configmaps", "InPlace")]), limit).await;
    let inspector = world.start_inspected(&[]);
    for (children, last) in [(&["a", "b"][..], "b"), (&["b", "c"], "c")] {
        match last {
            "b" => world.thing(json!({"children": config_maps(children)})).await,
            _ => world.edit(json!({"children": config_maps(children)})).await,
        };
        world.until_exists("ConfigMap", last).await;
    }
    world.edit(json!({"children": config_maps(&["c"])})).await;
    world.until_held(&["b"]).await;
    let controller = world.until_has("DecoratorController", &world.name, "/status/heldDeletions", 1).await;
    world.settle().await;

    let tree = world.boathook("status thing/p -o json").await.json();
    assert_eq!(
        (&tree["ready"], text(&tree["children"][0]["hold"])),
        (&json!(false), "its deletion is held by deletionLimit")
    );
    assert_contains(
        &world.boathook("status thing/p").await.ok(),
        &["not ready: deletions held: 1", "held: its deletion"],
    );
    assert_contains(
        &world.boathook("status").await.ok(),
        &[&format!("deletions held: 1, such as for Thing {}/p", world.name)],
    );

    let selected = format!("controller=dec/{0}&kind=Thing&key={0}/p", world.name);
    assert_contains(&page(&inspector, "controllers").await, &[r#""heldDeletions":1"#, r#""notReady":1"#]);
    assert_contains(
        &page(&inspector, &format!("family?{selected}")).await,
        &[r#""state":"Held""#, "held by deletionLimit"],
    );
    let syncs: Value = serde_json::from_str(&page(&inspector, "syncs").await).unwrap();
    let case = page(&inspector, &format!("syncs/{}/case", syncs[0]["number"])).await;
    assert_contains(&case, &[&format!("held: delete ConfigMap {}/b", world.name)]);
    let folder = folder_of(&[("controller.json", &controller.to_string()), ("tests/saved.yaml", &case)]);
    run_in(folder.path(), &format!("test . --hook-url {}", world.hook.url("")), "").await.ok();
}

#[tokio::test]
async fn render_and_test_show_holds_and_a_step_can_approve() {
    let hook = Hook::start(None).await;
    hook.answer(|_| json!({"children": []}));
    let parent = "apiVersion: test.example.com/v1, kind: Thing, metadata: {name: p}";
    let children = [
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: b}}",
        "{apiVersion: v1, kind: Secret, metadata: {name: c}}",
    ];
    let case = format!(
        "parent: {{{parent}}}
children: [{}]
expect: [hold delete ConfigMap default/a, hold delete ConfigMap default/b, hold delete Secret default/c]
steps:
  - children: [{{apiVersion: v1, kind: Secret, metadata: {{name: c, annotations: {{boathook/deletion-approved: c1}}}}}}]
    expect: [delete Secret default/c, hold delete ConfigMap default/a, hold delete ConfigMap default/b]
",
        children.join(", ").replace("name: c}", "name: c, uid: c1}")
    );
    let folder = folder_of(&[("controller.yaml", CONTROLLER), ("tests/case.yaml", &case)]);
    let url = hook.url("");
    run_in(folder.path(), &format!("test . --hook-url {url}"), "").await.ok();

    fs::write(folder.path().join("objects"), format!("{{{parent}}}\n---\n{}", children.join("\n---\n"))).unwrap();
    let output = run_in(folder.path(), &format!("render . -f objects --print plan -o json --hook-url {url}"), "").await;
    assert_contains(&output.stderr, &["held by confirmDeletion: delete Secret default/c"]);
    let plan = output.json();
    assert!(
        plan.as_array().unwrap().contains(&json!({"held": "delete ConfigMap default/b", "by": "deletionLimit"})),
        "{plan}"
    );
}

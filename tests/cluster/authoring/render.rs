use std::fs;

use boathook::sandbox::process::Scratch;

use crate::support::command::boathook;
use crate::support::dev::{in_repository, run_in};
use crate::support::*;

#[tokio::test]
async fn a_folder_renders_to_what_kubectl_accepts_with_the_crds_defaults() {
    let (world, hello) = (World::new().await, in_repository("examples/hello"));
    let parent = "{apiVersion: hello.example.com/v1, kind: Greeting, metadata: {name: a}, spec: {message: 'no'}}";
    let rendering = run_in(&hello, "render . -f -", parent).await.ok();
    world.kubectl("apply -f examples/hello/crd.yaml", "").await.ok();
    world.kubectl("wait crd/greetings.hello.example.com --for=condition=Established", "").await.ok();
    let accepted = world
        .kubectl(
            "create --dry-run=server -f - -o jsonpath={.kind}:{.data.*}{.spec.replicas}{.status.ready},",
            &rendering,
        )
        .await;
    assert_eq!(accepted.ok(), "ConfigMap:no,Service:,Deployment:1,Greeting:1,");
    assert_contains(&rendering, &["ready: 0/1"]);
}

#[tokio::test]
async fn the_request_and_the_plan_from_a_dump_are_those_of_the_cluster() {
    let world = World::new().await;
    world.composite(json!({"hooks": {"customize": world.hook.at("customize")}})).await;
    world.create(secret("related", json!({}))).await;
    world.start(&[]);
    let related = json!([{"apiVersion": "v1", "resource": "secrets", "names": ["related"]}]);
    world.thing(json!({"related": related, "children": [config_map("a", json!({"k": "1"})), kept(config_map("b", json!({})))]})).await;
    world.settle().await;
    world.kill();
    let (sent, dir) = (world.hook.last().body.clone(), Scratch::new().unwrap());
    let controller = dir.path().join("controller.json");
    fs::write(&controller, world.get("CompositeController", &world.name).await.to_string()).unwrap();
    let render = async |part: &str| {
        let dump = world
            .kubectl(&format!("get things,configmaps,secrets -n {} -o yaml --show-managed-fields", world.name), "")
            .await
            .ok();
        let line =
            format!("render -f {} - --hook-url {} --print {part} -o json", controller.display(), world.hook.url(""));
        boathook(&line, &dump).await.json()
    };
    let without_versions = |value: &Value| {
        let text = value.to_string();
        let parts = text
            .split("\"resourceVersion\":")
            .map(|it| it.trim_start_matches(|c: char| c == '"' || c.is_ascii_digit()));
        serde_json::from_str::<Value>(&Vec::from_iter(parts).join("\"resourceVersion\":0")).unwrap()
    };
    let request = render("request").await;
    for key in ["parent", "children", "related", "finalizing"] {
        assert_eq!(without_versions(&request[key]), without_versions(&sent[key]), "{key}");
    }
    assert_eq!(render("plan").await, json!([]));
    world.patch("ConfigMap", "a", json!({"data": {"k": "drift"}})).await;
    assert_eq!(
        render("plan").await,
        json!([{"action": format!("update ConfigMap {}/a", world.name), "changes": {"data.k": "1"}}])
    );
}

#[tokio::test]
async fn it_says_what_waits_for_what() {
    let output = run_in(&in_repository("examples/web-app"), "render .", "").await;
    assert_contains(&output.stderr, &["waiting: StatefulSet default/shop-db waits for Secret default/shop-db"]);
    assert_contains(&output.ok(), &["kind: Deployment", "reason: ChildrenNotReady"]);
}

#[tokio::test]
async fn scalars_mean_what_they_mean_to_kubectl() {
    let world = World::new().await;
    let scalars = "yes No on OFF y n True ~ null Null 0755 0o17 0x1F 0b11 1_000 1e3 1.0 .5 +1 -0 089 1:30 2001-01-01 \
        2001-01-01T00:00:00Z 1.2.3 'yes' \"1\" 12345678901234567890 1.5e+30 0.1 = _1 0x 1e 1. -0x1f";
    let list = String::from_iter(scalars.split_whitespace().map(|it| format!("  - {it}\n")));
    let parent = format!(
        "apiVersion: {TEST_API}\nkind: Thing\nmetadata: {{name: p, labels: {{test: {}}}}}\nspec:\n  keys: {{1: a, 1.5: c}}\n  \
         base: &base {{a: 1}}\n  merged: {{<<: *base, b: 2}}\n  text: |\n    a\n  list:\n{list}",
        world.name
    );
    let theirs = world.kubectl("create --dry-run=client -o json -f -", &parent).await.json();
    let files = format!("{parent}---\n{}", world.composite_object(json!({})));
    let ours = boathook("render -f - --print request", &files).await.json();
    let [ours, theirs] = [&ours["parent"], &theirs].map(|it| {
        let mut spec = it["spec"].clone();
        boathook::merge::normalize_numbers(&mut spec);
        spec
    });
    assert_eq!(ours, theirs);
}

#[tokio::test]
async fn a_mistake_is_named_with_its_place() {
    let hello = in_repository("examples/hello");
    let parent = "apiVersion: hello.example.com/v1\nkind: Greeting\nmetadata: {name: a}\nspec:\n  message: a\n";
    for (input, cause) in [
        (format!("{parent}  replica: 2\n"), ":6: spec.replica is not a known field: did you mean replicas?"),
        (parent.replace("message: a", "message:"), ":5: spec.message is missing"),
        (format!("{parent}  replicas: two\n"), ":6: spec.replicas"),
        (format!("{parent}---\napiVersion: v1\nkind: Configmap\nmetadata: {{name: a}}\n"), "did you mean ConfigMap?"),
        ("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n".into(), "no object in the files is a parent"),
    ] {
        run_in(&hello, "render . -f - --print request", &input).await.fails_with(cause);
    }
    run_in(&hello, "render -f controller.yaml sample.yaml", "").await.fails_with("give --hook-url");
}

//! Mistakes that `render` and `test` find with no cluster.

use crate::support::command::Output;
use crate::support::dev::{folder_of, run_in};
use crate::support::*;

/// What `render` and `test --update` make of a parent with this spec, and what the latter leaves in the case.
async fn render_and_test(world: &World, controller: Value, spec: Value, children: Value) -> (Output, Output, String) {
    let parent = world.ours(object(TEST_API, "Thing", "p", json!({"spec": spec})));
    let folder = folder_of(&[
        ("controller.json", &world.composite_object(controller).to_string()),
        ("tests/case.json", &json!({"parent": parent, "children": children}).to_string()),
    ]);
    let hook = format!("--hook-url {}", world.hook.url(""));
    let items = Vec::from_iter(children.as_array().unwrap().iter().chain([&parent]));
    let objects = json!({"kind": "List", "items": items});
    let rendered = run_in(folder.path(), &format!("render . -f - {hook}"), &objects.to_string()).await;
    let tested = run_in(folder.path(), &format!("test . --update {hook}"), "").await;
    (rendered, tested, std::fs::read_to_string(folder.path().join("tests/case.json")).unwrap())
}

fn service(port: Value) -> Value {
    object("v1", "Service", "s", json!({"spec": {"ports": [port]}}))
}

#[tokio::test]
async fn a_wrong_type_fails_exactly_if_the_server_refuses_it() {
    let world = World::new().await;
    let with_container = |container| workload("Deployment", "d", container);
    for (child, cause) in [
        (service(json!({"port": "80"})), "spec.ports[0].port must be of the type integer, not a string"),
        (service(json!({"port": 80, "targetPort": true})), "targetPort must be of the type integer or string"),
        (
            with_container(json!({"env": [{"name": "N", "value": 4}]})),
            "env[0].value must be of the type string: quote it",
        ),
        (with_container(json!({"args": "a b"})), "args must be of the type array"),
        (object("v1", "Secret", "s", json!({"data": {"k": "not base64"}})), "data.k must be in base64"),
        (service(json!({"port": 80, "targetPort": "http", "name": null})), ""),
        (with_container(json!({"resources": {"limits": {"cpu": 0.5, "memory": "1Gi"}}})), ""),
    ] {
        let path = world.collection(text(&child["kind"])) + "?dryRun=All";
        let live = world.send(http::Method::POST, &path, "application/json", &child).await;
        assert_eq!(live.is_ok(), cause.is_empty(), "{live:?}");
        // The child waits, so no sync here would write it.
        let rules = ["v1/pods", "v1/services", "v1/secrets", "apps/v1/deployments"].map(|it| rule(it, "InPlace"));
        let spec = json!({"children": [pod("first", "app"), after(child, "Pod/first")]});
        let (rendered, tested, _) = render_and_test(&world, json!({"childResources": rules}), spec, json!([])).await;
        assert_eq!([rendered.code, tested.code], [i32::from(live.is_err()); 2], "{rendered:?} {tested:?}");
        assert_contains(&rendered.stderr, &[cause]);
        assert_contains(&tested.stdout, &[cause]);
    }
}

#[tokio::test]
async fn unknown_names_are_warnings_that_no_case_stores_and_fail_under_strict() {
    let world = World::new().await;
    for (child, warning) in [
        (workload("Deployment", "d", json!({"envfrom": []})), "envfrom is not a known field: did you mean envFrom?"),
        (annotated(pod("a", "app"), json!({"boathook/dependsOn": "x"})), "did you mean boathook/depends-on?"),
    ] {
        let controller =
            json!({"childResources": [rule("apps/v1/deployments", "InPlace"), rule("v1/pods", "InPlace")]});
        let spec = json!({"children": [child]});
        let (rendered, tested, case) = render_and_test(&world, controller.clone(), spec.clone(), json!([])).await;
        for output in [rendered, tested] {
            assert_eq!((output.code, output.stderr.matches(warning).count()), (0, 1), "{output:?}");
        }
        assert!(case.contains("\"create ") && !case.contains("warning"), "{case}");

        let strict = patched(controller, json!({"fieldValidation": "Strict"}));
        let (rendered, tested, _) = render_and_test(&world, strict, spec, json!([])).await;
        rendered.fails_with(warning);
        assert_contains(&tested.stdout, &["FAILED", warning]);
    }
}

#[tokio::test]
async fn a_forgotten_method_and_a_version_that_is_gone_are_warnings() {
    let world = World::new().await;
    let controller = json!({"childResources": [{"apiVersion": "v1", "resource": "configmaps"}]});
    let budget = object("policy/v1beta1", "PodDisruptionBudget", "b", json!({}));
    let spec = json!({"children": [config_map("a", json!({"v": "2"})), budget]});
    let (rendered, tested, case) =
        render_and_test(&world, controller, spec, json!([config_map("a", json!({"v": "1"}))])).await;
    for output in [&rendered, &tested] {
        let warnings = ["NotUpdated: ConfigMap default/a", "does not serve PodDisruptionBudget in policy/v1beta1"];
        assert_contains(&output.stderr, &warnings);
    }
    assert!(tested.code == 0 && !case.contains("NotUpdated"), "{tested:?}");
}

#[tokio::test]
async fn an_error_reply_is_shown_whole_although_secrets_are_involved() {
    let world = World::new().await;
    world
        .hook
        .answer(|_| Reply::text(500, &format!("Traceback:\n{}KeyError: 'plan'\u{1b}[2J", "  a frame\n".repeat(100))));
    let controller = json!({"childResources": [rule("v1/secrets", "InPlace")]});
    let (rendered, tested, _) = render_and_test(&world, controller, json!({}), json!([])).await;
    for shown in [rendered.stderr, tested.stdout] {
        assert_eq!(
            (shown.matches("a frame\n").count(), shown.contains("KeyError: 'plan' [2J")),
            (100, true),
            "{shown}"
        );
    }
}

#[tokio::test]
async fn a_parent_in_another_version_is_converted_as_in_a_cluster_or_refused() {
    let world = World::new().await;
    let with_field = |name: &str, field: &str| {
        let spec = json!({"type": "object", "properties": {field: {"type": "string"}, "both": {"type": "string"}}});
        let mut version = version(name, name == "v1");
        version["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
        version
    };
    let render = async |conversion: &str, field: &str| {
        let versions = [with_field("v1", "host"), with_field("v2", "hostname")];
        let crd = definition("Thing", json!({"versions": versions, "conversion": {"strategy": conversion}}));
        let parent = world.ours(object(&format!("{TEST_GROUP}/v2"), "Thing", "p", json!({"spec": {field: "x"}})));
        let files = format!("{crd}\n---\n{}\n---\n{parent}", world.composite_object(json!({})));
        command::boathook(&format!("render -f - --hook-url {}", world.hook.url("")), &files).await
    };
    render("Webhook", "both").await.fails_with("Only a cluster can convert it, so write it in test.example.com/v1");
    render("None", "hostname")
        .await
        .fails_with("so write it in test.example.com/v1: -:5: spec.hostname is not a known");
    assert_eq!(world.hook.calls().len(), 0);
    assert_contains(&render("None", "both").await.stderr, &["warning", "its apiVersion is changed"]);
    assert_eq!(world.hook.last().parent()["apiVersion"], TEST_API);
}

#[tokio::test]
async fn a_child_in_another_version_is_a_warning() {
    let world = World::new().await;
    let scaler = |version: &str| object(&format!("autoscaling/{version}"), "HorizontalPodAutoscaler", "h", json!({}));
    let controller = json!({"childResources": [rule("autoscaling/v2/horizontalpodautoscalers", "InPlace")]});
    for (version, warnings) in [("v1", 1), ("v2", 0)] {
        let spec = json!({"children": [scaler("v2")]});
        let (rendered, ..) = render_and_test(&world, controller.clone(), spec, json!([scaler(version)])).await;
        assert_eq!(rendered.stderr.matches("a cluster would convert it to autoscaling/v2").count(), warnings);
    }
}

//! The CRD that a schema gives, and whose CRD it is.

use super::common::{CC, CRD, Widgets, source};
use crate::operating::privilege::{confine, denials};
use crate::scripts::common::{GREETING, readme_controller};
use crate::support::command::boathook;
use crate::support::*;

#[tokio::test]
async fn the_readmes_file_is_all_that_a_user_applies() {
    let world = World::new().await;
    world.kubectl("apply -f -", &readme_controller()).await.ok();
    world.kubectl(&format!("label cc/greeting test={}", world.name), "").await.ok();
    world.start(&[]);
    world.kubectl("wait cc/greeting --for=condition=Ready --timeout=90s", "").await.ok();
    world.kubectl(&format!("apply -n {} -f -", world.name), GREETING).await.ok();
    world.until_has("ConfigMap", "world", "/data/text", "Hello").await;
    world.discover("example.com/v1").await;
    let status = json!({"length": 5, "observedGeneration": 1});
    assert_eq!(world.until_has("Greeting", "world", "/status", status).await["spec"]["replicas"], 1);
    let events = world.within("default").list_events("involvedObject.name=greeting").await;
    assert!(events.iter().any(|it| it["reason"] == "CRDCreated") && events.iter().all(|it| it["type"] == "Normal"));

    // Neither the controller's deletion nor the garbage collector may take the CRD, and with it every parent.
    world.delete(CC, "greeting").await;
    world.flush_events().await;
    assert_eq!(world.get(CRD, "greetings.example.com").await["metadata"]["ownerReferences"], Value::Null);
    assert_eq!(world.deletions(), NOTHING);
}

#[tokio::test]
async fn the_server_enforces_each_marker_and_applies_nested_defaults() {
    let spec = json!({
        "name": r#"string | required=true immutable=true pattern="^[a-z]+$" maxLength=5"#,
        "size": r#"integer | minimum=1 validation="self % 2 == 0""#,
        "tier": "string | enum=gold,tin",
        "tags": "[]string | uniqueItems=true",
        "ports": "[]Port | listType=map listMapKey=name",
        "values": "object",
        "network": {"tls": {"enabled": "boolean | default=true"}},
    });
    let types = json!({"Port": {"name": "string | required=true", "number": "integer | default=80"}});
    let columns = json!([{"name": "Tier", "type": "string", "jsonPath": ".spec.tier"}]);
    let widgets = Widgets::with(json!({"spec": spec, "types": types, "additionalPrinterColumns": columns})).await;
    for (spec, cause) in [
        (json!({"name": null}), "spec.name: Required value"),
        (json!({"name": "A"}), "should match"),
        (json!({"name": "abcdef"}), "Too long"),
        (json!({"size": 0}), "greater than or equal to 1"),
        (json!({"size": 3}), "self % 2 == 0"),
        (json!({"tier": "lead"}), "Unsupported value"),
        (json!({"tags": ["a", "a"]}), "Duplicate value"),
        (json!({"ports": [{"name": "a"}, {"name": "a"}]}), "Duplicate value"),
    ] {
        let refusal = widgets.try_create(&widgets.widget("w", patched(json!({"name": "a"}), spec))).await.unwrap_err();
        assert_contains(text(&refusal["message"]), &[cause]);
    }
    let given = json!({"name": "a", "tier": "gold", "ports": [{"name": "a"}], "values": {"any": [1]}});
    let stored = widgets.create(widgets.widget("w", given.clone())).await;
    let defaults = json!({"ports": [{"name": "a", "number": 80}], "network": {"tls": {"enabled": true}}});
    assert_eq!(stored["spec"], patched(given, defaults));
    let of_widget = format!("-n {} {}/w", widgets.name, widgets.crd_name());
    let renamed = widgets.kubectl(&format!(r#"patch {of_widget} --type=merge -p {{"spec":{{"name":"b"}}}}"#), "").await;
    renamed.fails_with("field is immutable");
    assert_contains(&widgets.kubectl(&format!("get {of_widget}"), "").await.ok(), &["TIER", "gold"]);

    // The CRD is written as the server stores it, so a restart finds nothing to update.
    let mark = widgets.proxy.since(0).len();
    widgets.start(&[]);
    widgets.create(widgets.widget("later", json!({"name": "a"}))).await;
    widgets.until_exists("ConfigMap", "later").await;
    let requests = widgets.proxy.since(mark);
    assert!(requests.iter().all(|it| it.method == "GET" || !it.path.contains("customresourcedefinitions")));
}

#[tokio::test]
async fn a_mistake_that_only_the_server_finds_names_the_field_and_the_marker() {
    let widgets = Widgets::new().await;
    widgets.create(widgets.controller(json!({"spec": {"a": "strnig"}}), &source("1", "{}"))).await;
    widgets.start(&[]);
    assert_contains(&widgets.until_readiness("InvalidSpec").await, &["parentResource.schema.spec.a: there is no type"]);
    for (line, cause) in [
        ("string | pattern=(", "spec.a.b: the marker pattern: Invalid value"),
        ("string | enum=x,y default=z", "spec.a.b: the marker default: Unsupported value"),
        (r#"string | validation="self.nope()""#, "spec.a.b: the marker validation: compilation failed"),
    ] {
        let schema = json!({"spec": {"a": {"b": line, "c": "string | required=true"}}});
        let (reason, message) = widgets.redeclare(widgets.controller(schema, &source("1", "{}"))).await;
        assert!(reason == "InvalidSpec" && message.starts_with(&format!("parentResource.schema.{cause}")), "{message}");
    }
    assert_eq!(widgets.find(CRD, &widgets.crd_name()).await, None);
}

#[tokio::test]
async fn a_crd_that_someone_else_applied_is_used_and_never_changed() {
    let widgets = Widgets::new().await;
    let version = |spec: Value| widgets.controller(json!({"spec": spec}), &source("1", "{}"));
    let apply_printed = async |controller: &Value| {
        widgets.kubectl("apply -f -", &boathook("crds -f -", &controller.to_string()).await.ok()).await.ok();
    };
    let first = version(json!({"a": "float | minimum=1.0"}));
    apply_printed(&first).await;
    widgets.create(first).await;
    widgets.start(&[]);
    assert_eq!(widgets.until_readiness("Running").await, "");

    let second = version(json!({"a": "float | minimum=1.0", "b": "string"}));
    let (reason, message) = widgets.redeclare(second.clone()).await;
    assert_eq!(reason, "Running");
    assert_contains(&message, &["differs from parentResource.schema", "boathook crds -f"]);
    widgets.until_event(&["Warning IgnoredSetting", "did not create it"]).await;
    apply_printed(&second).await;
    widgets.until_has(CC, &widgets.name, "/status/conditions/0/message", "").await;
    assert!(
        widgets.proxy.since(0).iter().all(|it| it.method == "GET" || !it.path.contains("customresourcedefinitions"))
    );
    boathook("crds -f examples/hello", "").await.fails_with("has a parentResource.schema");
}

#[tokio::test]
async fn a_second_controller_does_not_change_the_crd_of_the_first() {
    let widgets = Widgets::with(json!({"spec": {"a": "string"}})).await;
    let rival = widgets.controller(json!({"spec": {"b": "string"}}), &source("1", "{}"));
    let rival_name = format!("{}-rival", widgets.name);
    widgets.create(patched(rival, json!({"metadata": {"name": rival_name}}))).await;
    let rival = widgets.until_has(CC, &rival_name, "/status/conditions/0/reason", "Running").await;
    assert_contains(text(&rival["status"]["conditions"][0]["message"]), &["did not create it for this controller"]);
    assert_eq!(widgets.get(CRD, &widgets.crd_name()).await["metadata"]["generation"], 1);
}

#[tokio::test]
async fn the_printed_rights_are_enough_to_create_and_change_the_crd() {
    let mut widgets = Widgets::new().await;
    let schema = json!({"scope": "Cluster", "spec": {"a": "string"}});
    let no_children = "export const sync = ({parent}) => ({children: [], status: {seen: parent.spec}})";
    widgets.create(widgets.controller(schema.clone(), no_children)).await;
    confine(&mut widgets.world, "").await;
    widgets.start(&[]);
    widgets.until_served().await;
    widgets.create(widgets.widget("w", json!({"a": "x"}))).await;
    let wider = patched(schema, json!({"spec": {"b": "integer | default=2"}}));
    assert_eq!(widgets.redeclare(widgets.controller(wider, no_children)).await.0, "Running");
    widgets.until_has(&widgets.kind, "w", "/status/seen", json!({"a": "x", "b": 2})).await;
    assert_eq!(denials(&widgets), NOTHING);
}

#[tokio::test]
async fn a_confined_controller_cannot_define_a_kind_with_boathooks_rights() {
    let widgets = Widgets::new().await;
    let account = json!({"boathook/service-account": format!("{}:default", widgets.name)});
    widgets.create(annotated(widgets.controller(json!({}), &source("1", "{}")), account)).await;
    widgets.start(&[]);
    assert_contains(&widgets.until_readiness("Forbidden").await, &["customresourcedefinitions"]);
    assert_eq!(widgets.find(CRD, &widgets.crd_name()).await, None);
}

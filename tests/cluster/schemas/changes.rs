//! Edits of a schema whose CRD has parents.

use super::common::{CC, CRD, Widgets, source};
use crate::scripts::common::synced_by;
use crate::support::*;

fn first_schema() -> Value {
    let spec = json!({"name": "string", "size": "integer", "unused": "string", "tags": "[]string", "ports": "[]Port"});
    json!({"spec": spec, "types": {"Port": {"number": "integer"}}, "status": {"phase": "string"}})
}

/// With the Widgets `a` and `b`.
async fn running() -> Widgets {
    let widgets = Widgets::with(first_schema()).await;
    widgets.redeclare(widgets.controller(first_schema(), &source("1", "{phase: 'up'}"))).await;
    widgets.create(widgets.widget("a", json!({"name": "ann", "size": 1, "tags": ["x", "x"]}))).await;
    widgets.create(widgets.widget("b", json!({"size": 9, "ports": [{"number": 80}]}))).await;
    for name in ["a", "b"] {
        widgets.until_has(&widgets.kind, name, "/status/phase", "up").await;
    }
    widgets
}

#[tokio::test]
async fn a_change_that_harms_no_parent_is_applied_before_the_new_script_runs() {
    let widgets = running().await;
    widgets.patch(CRD, &widgets.crd_name(), json!({"spec": {"names": {"shortNames": [widgets.name]}}})).await;
    // This keeps the watch of the parents open, with objects that lack the new default.
    let resources = [json!({"apiVersion": widgets.api_version(), "resource": "widgets"})];
    widgets
        .decorator(patched(synced_by("export const sync = () => ({attachments: []})"), json!({"resources": resources})))
        .await;
    widgets.until_has("DecoratorController", &widgets.name, "/status/parents", 2).await;
    let change = json!({
        "spec": {
            "unused": null,
            "name": r#"string | pattern="^a" validation="self.size() == 3" immutable=true"#,
            "size": "float | maximum=9 required=true",
            "zone": "string | required=true default=north",
        },
        "status": {"zone": "string"},
    });
    let controller = widgets.controller(patched(first_schema(), change), &source("2", "{zone: spec.zone.trim()}"));
    assert_eq!(widgets.redeclare(controller).await, ("Running".into(), String::new()));
    for name in ["a", "b"] {
        widgets.until_has(&widgets.kind, name, "/status/zone", "north").await;
    }
    assert_eq!(widgets.get(CRD, &widgets.crd_name()).await["spec"]["names"]["shortNames"][0], widgets.name);
    widgets.until_event(&["Normal CRDUpdated"]).await;
    widgets.assert_no_event("Warning").await;
}

#[tokio::test]
async fn a_change_that_would_harm_a_parent_is_refused_with_the_field_and_the_parent() {
    let widgets = running().await;
    let before = widgets.get(CRD, &widgets.crd_name()).await["spec"].take();
    for (change, cause) in [
        (json!({"spec": {"name": null}}), "spec.name would be dropped from NS/a."),
        (json!({"types": {"Port": {"number": null}}}), "spec.ports[].number would be dropped from NS/b."),
        (json!({"status": {"phase": null}}), "status.phase would be dropped from NS/a, NS/b."),
        (json!({"spec": {"size": "string"}}), "spec.size would be invalid in NS/a, NS/b ("),
        (json!({"spec": {"size": "integer | maximum=5"}}), "spec.size would be invalid in NS/b (Invalid value: 9"),
        (json!({"spec": {"name": "string | required=true"}}), "spec.name would be invalid in NS/b (Required value"),
        (json!({"spec": {"name": "string | enum=bob"}}), "spec.name would be invalid in NS/a ("),
        (json!({"spec": {"name": "string | pattern=^b"}}), "spec.name would be invalid in NS/a ("),
        (json!({"spec": {"size": "integer | validation=\"self > 5\""}}), "spec.size would be invalid in NS/a ("),
        (
            json!({"types": {"Port": {"number": "integer | minimum=81"}}}),
            "spec.ports[0].number would be invalid in NS/b",
        ),
        (json!({"spec": {"tags": "[]string | uniqueItems=true"}}), "spec.tags would have a repeated item in NS/a."),
        (json!({"spec": {"size": "integer | maximun=5"}}), "spec.size: there is no marker \"maximun\""),
        (json!({"spec": {"name": "string | pattern=("}}), "spec.name: the marker pattern"),
        (json!({"scope": "Cluster"}), "schema.scope: it is \"Namespaced\" in the CRD"),
        (json!({"kind": "Gizmo"}), "schema.kind: it is \"Widget"),
    ] {
        let controller = widgets.controller(patched(first_schema(), change), &source("2", "{}"));
        let (reason, message) = widgets.redeclare(controller).await;
        assert_eq!(reason, "InvalidSpec", "{cause}");
        assert_contains(&message, &["the last good spec keeps running", &cause.replace("NS", &widgets.name)]);
    }
    assert_eq!(widgets.get(CRD, &widgets.crd_name()).await["spec"], before);
    assert_eq!(widgets.get("ConfigMap", "a").await["data"]["version"], "1");
}

#[tokio::test]
async fn the_last_good_spec_outlasts_a_restart_and_ends_once_the_parents_are_mended() {
    let widgets = running().await;
    let without_name = patched(first_schema(), json!({"spec": {"name": null}}));
    widgets.redeclare(widgets.controller(without_name, &source("2", "{}"))).await;
    widgets.until_event(&["Warning SchemaRefused", "spec.name would be dropped"]).await;
    widgets.start(&[]);
    widgets.create(widgets.widget("c", json!({"name": "cy"}))).await;
    widgets.until_has("ConfigMap", "c", "/data/version", "1").await;

    for name in ["a", "c"] {
        widgets.patch(&widgets.kind, name, json!({"spec": {"name": null}})).await;
    }
    widgets.until_has("ConfigMap", "c", "/data/version", "2").await;
    assert_eq!(widgets.until_readiness("Running").await, "");
}

#[tokio::test]
async fn a_spec_from_before_the_schema_was_taken_out_never_runs_again() {
    let widgets = running().await;
    let mut without_schema = widgets.controller(json!({}), &source("2", "{phase: 'up'}"));
    without_schema["spec"]["parentResource"].as_object_mut().unwrap().remove("schema");
    widgets.redeclare(without_schema).await;
    widgets.until_has("ConfigMap", "a", "/data/version", "2").await;
    assert_eq!(widgets.get(CC, &widgets.name).await["status"]["lastGoodSpec"], Value::Null);

    let (reason, message) = widgets.redeclare(widgets.controller(json!({}), &source("3", "{}"))).await;
    assert!(reason == "InvalidSpec" && message.starts_with("parentResource.schema: "), "{message}");
    assert_eq!(widgets.get("ConfigMap", "a").await["data"]["version"], "2");
}

/// There are more parents than one dry run takes, and the controller's selector leaves them all out.
#[tokio::test]
async fn every_parent_is_checked_and_five_are_named() {
    let widgets = Widgets::with(first_schema()).await;
    let unselected =
        |n| object(&widgets.api_version(), &widgets.kind, &format!("w{n:03}"), json!({"spec": {"size": n}}));
    for first in (0..300).step_by(20) {
        futures::future::join_all((first..first + 20).map(|n| widgets.create(unselected(n)))).await;
    }
    for (maximum, parents) in [(298, "NS/w299 ("), (247, "NS/w248, NS/w249, NS/w250, NS/w251, NS/w252 and more (")] {
        let schema = patched(first_schema(), json!({"spec": {"size": format!("integer | maximum={maximum}")}}));
        let (_, message) = widgets.redeclare(widgets.controller(schema, &source("1", "{}"))).await;
        assert_contains(
            &message,
            &[&format!("spec.size would be invalid in {}", parents.replace("NS", &widgets.name))],
        );
    }
    // For 250 parents at once, the estimated cost of this rule is over the server's limit.
    let costly = r#"[]integer | maxItems=500 validation="self.all(a, self.exists(b, a == b))""#;
    let schema = patched(first_schema(), json!({"spec": {"numbers": costly}}));
    assert_eq!(widgets.redeclare(widgets.controller(schema, &source("1", "{}"))).await.0, "Running");
}

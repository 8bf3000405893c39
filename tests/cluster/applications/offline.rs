//! These children in `test`, and the mistakes that a hook can make with them.

use super::claims::{claim_and_consumer, storage_class};
use super::replaces::successor;
use super::run_once::once;
use crate::support::command::Output;
use crate::support::dev::{folder_of, run_in};
use crate::support::hook::Hook;
use crate::support::*;

/// Runs `case`, whose parent is a Thing with these children in its spec. The hook returns those.
async fn test(children: Value, case: Value) -> Output {
    let hook = Hook::start(None).await;
    hook.answer(|call| json!({"children": call.spec()["children"]}));
    let resources = ["v1/configmaps", "v1/persistentvolumeclaims", "batch/v1/jobs", "apps/v1/deployments", "gadgets"];
    let mut rules = resources.map(|resource| rule(resource, "InPlaceOrRecreate")).to_vec();
    rules.push(rule_with("monitoring.example.com/v1/monitors", "InPlace", json!({"optional": true})));
    let spec = json!({
        "generateSelector": true,
        "parentResource": {"apiVersion": TEST_API, "resource": "things"},
        "childResources": rules,
        "hooks": {"sync": {"webhook": {"url": "http://hook/sync"}}},
    });
    let controller = object(boathook::api::API_VERSION, "CompositeController", "app", json!({"spec": spec}));
    let case =
        patched(json!({"parent": object(TEST_API, "Thing", "p", json!({"spec": {"children": children}}))}), case);
    let folder = folder_of(&[
        ("controller.json", &controller.to_string()),
        ("crd.json", &definition("Gadget", json!({})).to_string()),
        ("tests/case.yaml", &case.to_string()),
    ]);
    run_in(folder.path(), &format!("test . --hook-url {}", hook.url("")), "").await
}

fn with(child: Value, key: &str, value: &str) -> Value {
    annotated(child, json!({format!("boathook/{key}"): value}))
}

#[tokio::test]
async fn cases_show_each_feature() {
    let status = json!({"action": "set status of Thing default/p", "status": {"observedGeneration": 1}});
    let scaled =
        |replicas: u32| patched(workload("Deployment", "app", json!({})), json!({"spec": {"replicas": replicas}}));
    let monitor = object("monitoring.example.com/v1", "Monitor", "m", json!({}));
    let job_name = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}});
    let starting = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    let [claim, consumer] = claim_and_consumer("late");
    for (children, case) in [
        (
            json!([monitor]),
            json!({"expect": [status, {"waiting": "Monitor default/m", "for": "CustomResourceDefinition monitors.monitoring.example.com"}]}),
        ),
        (
            json!([monitor]),
            json!({"children": [object("monitoring.example.com/v1", "Monitor", "old", json!({}))], "expect": ["delete Monitor default/old", "create Monitor default/m"]}),
        ),
        (
            json!([once(job("migrate", "psql"))]),
            json!({"expect": ["create Job default/migrate"], "steps": [
                {"ready": true, "expect": ["remove finalizer from Job default/migrate"]},
                {"delete": [job_name], "expect": []},
            ]}),
        ),
        (
            json!([with(scaled(1), "create-only", "/spec/replicas")]),
            json!({"children": [with(scaled(6), "create-only", "/spec/replicas")], "expect": [status]}),
        ),
        (
            json!([successor("new", "old")]),
            json!({
                "children": [gadget("old", json!({})), patched(successor("new", "old"), starting)],
                "expect": [status, {"waiting": "Gadget default/old", "for": "Gadget default/new"}],
                "steps": [{"ready": true, "expect": ["delete Gadget default/old"]}],
            }),
        ),
        (
            json!([claim, consumer]),
            json!({"children": [claim], "objects": [storage_class("late", "WaitForFirstConsumer")], "expect": ["create ConfigMap default/consumer"]}),
        ),
    ] {
        test(children, case).await.ok();
    }
}

#[tokio::test]
async fn mistakes_are_named_with_their_remedy() {
    let plain = || config_map("a", json!({}));
    for (child, cause) in [
        (with(job("a", "psql"), "run-once", "yes"), r#"boathook/run-once is "yes", and must be "true" or "false""#),
        (once(plain()), "works only on Jobs and Pods"),
        (with(plain(), "create-only", "data.password"), "no JSON Pointer such as /spec/replicas"),
        (with(plain(), "create-only", "/data/a~b"), "write / as ~1"),
        (with(plain(), "create-only", "/metadata/name"), "must be able to set"),
        (with(plain(), "create-only", "/metadata/labels"), "Name single keys"),
        (with(plain(), "replaces", "old"), "it is not Kind[.group]/[namespace/]name"),
        (with(secret("a", json!({})), "replaces", "Secret/old"), "never counts as ready"),
    ] {
        test(json!([child]), json!({"expectError": cause})).await.ok();
    }
    let misspelt = with(workload("Deployment", "app", json!({})), "create-only", "/spec/replica");
    let output = test(json!([misspelt]), json!({"expect": ["create Deployment default/app"]})).await;
    let printed = format!("{}{}", output.stdout, output.stderr);
    assert_contains(&printed, &["spec.replica in boathook/create-only is not a known field", "replicas"]);
}

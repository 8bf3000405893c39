//! Children whose kind has no update method.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::*;

fn without_method(resource: &str) -> Value {
    patched(rule(resource, ""), json!({"updateStrategy": null}))
}

fn children(version: &str) -> Value {
    let image = format!("app:{version}");
    let respelt = workload("Deployment", "same", json!({"resources": {"limits": {"cpu": "1000m"}}}));
    let app = workload("Deployment", "app", json!({"image": image}));
    json!({"children": [app, respelt, job("immutable", &image), config_map("explicit", json!({"v": version}))]})
}

#[tokio::test]
async fn a_changed_reply_is_reported_once_unless_on_delete_is_meant() {
    for strategy in STRATEGIES {
        let world = World::new().await;
        let mut rules =
            [without_method("apps/v1/deployments"), without_method("batch/v1/jobs"), rule("v1/configmaps", "OnDelete")];
        world.composite(json!({"childResources": rules})).await;
        world.start(&[strategy]);
        world.thing(children("1")).await;
        world.settle().await;
        // Neither another's edit nor a restart is a changed reply.
        world.patch("Deployment", "same", json!({"spec": {"replicas": 1}})).await;
        world.until_has("Deployment", "same", "/status/replicas", 1).await;
        world.start(&[strategy]);
        world.settle().await;
        world.assert_no_event("NotUpdated").await;

        world.edit(children("2")).await;
        assert_eq!(world.settle().await, NOTHING);
        world.flush_events().await;
        let events = world.list_events("reason=NotUpdated").await;
        let brief =
            |it: &Value| format!("{} {} {}", it["type"], it["count"], text(&it["message"]).split(' ').nth(1).unwrap());
        assert_eq!(
            Vec::from_iter(events.iter().map(brief)),
            ["app", "immutable"].map(|it| format!("\"Normal\" 1 {}/{it}", world.name))
        );
        let warning =
            "/app is not updated, although the hook's reply has changed (spec.template.spec.containers[0].image)";
        assert_contains(&world.boathook("status thing/p").await.ok(), &["NotUpdated", warning]);
        let diff = world.boathook(&format!("diff thing/p --controller {} {strategy}", world.name)).await;
        assert_contains(&diff.stderr, &[warning, "Writes: 0", "Warnings: 2."]);

        rules[0] = rule("apps/v1/deployments", "InPlace");
        world.patch("CompositeController", &world.name, json!({"spec": {"childResources": rules}})).await;
        world.until_has("Deployment", "app", "/spec/template/spec/containers/0/image", "app:2").await;
        assert!(!world.boathook("status thing/p").await.ok().contains(warning));
    }
}

#[tokio::test]
async fn an_echo_is_no_change_and_a_new_password_in_each_reply_costs_no_request() {
    for strategy in STRATEGIES {
        let world = World::new().await;
        world.composite(json!({"childResources": [without_method("v1/services"), without_method("v1/secrets")]})).await;
        let calls = AtomicU32::new(0);
        world.hook.answer(move |call| {
            let new = object("v1", "Service", "echoed", json!({"spec": {"ports": [{"port": 80}]}}));
            let service = call.body["children"]["Service.v1"].get("echoed").unwrap_or(&new);
            let password = format!("hunter-{}", calls.fetch_add(1, Ordering::Relaxed));
            json!({"children": [service, secret("s", json!({"password": password}))]})
        });
        world.start(&[strategy]);
        world.thing(json!({})).await;
        world.until_event(&["NotUpdated", "/s is not updated", "(data.password)"]).await;
        assert_eq!(world.settle().await, NOTHING);
        world.assert_no_event("echoed").await;
        world.assert_no_event("hunter").await;
    }
}

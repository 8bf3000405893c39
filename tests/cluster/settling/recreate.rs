use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::hook::Hook;
use crate::support::serve::Authority;
use crate::support::*;

async fn with_child(resource: &str, child: &Value) -> (World, Value) {
    let world = World::with_composite(json!({"childResources": [rule(resource, "Recreate")]})).await;
    world.thing(json!({"children": [child]})).await;
    let live = world.until_exists(text(&child["kind"]), name(child)).await;
    (world, live)
}

fn requesting(cpu: &str) -> Value {
    let mut pod = pod("a", "app:1");
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    pod
}

#[tokio::test]
async fn a_child_is_kept_while_its_replacement_is_invalid() {
    let (world, before) = with_child("v1/pods", &pod("a", "app:1")).await;
    world.edit(json!({"children": [pod("a", "")]})).await;
    world.until_event(&["SyncError", "it is kept", "spec.containers[0].image"]).await;
    assert_eq!(world.get("Pod", "a").await, before);
    world.edit(json!({"children": [pod("a", "app:2")]})).await;
    assert_ne!(uid(&world.until_has("Pod", "a", "/spec/containers/0/image", "app:2").await), uid(&before));
}

#[tokio::test]
async fn a_full_quota_blocks_only_a_replacement_that_would_not_fit() {
    let (world, before) = with_child("v1/pods", &requesting("1")).await;
    world
        .create(object("v1", "ResourceQuota", "q", json!({"spec": {"hard": {"pods": "1", "requests.cpu": "1"}}})))
        .await;
    world.until_has("ResourceQuota", "q", "/status/used/pods", "1").await;
    // Admission has its own cache of quotas.
    let dry_run = world.collection("Pod") + "?dryRun=All";
    let refusal =
        async || world.send(http::Method::POST, &dry_run, "application/json", &requesting("1")).await.unwrap_err();
    until("the quota is enforced", async || text(&refusal().await["message"]).contains("exceeded quota")).await;
    world.edit(json!({"children": [requesting("2")]})).await;
    world.until_event(&["SyncError", "it is kept", "exceeded quota"]).await;
    assert_eq!(world.get("Pod", "a").await, before);
    world.edit(json!({"children": [requesting("500m")]})).await;
    world.until_has("Pod", "a", "/spec/containers/0/resources/requests/cpu", "500m").await;
}

#[tokio::test]
async fn a_node_port_blocks_only_if_someone_else_holds_it() {
    let service = |name, port: u16, node_port: u16| {
        object(
            "v1",
            "Service",
            name,
            json!({"spec": {"type": "NodePort", "ports": [{"port": port, "nodePort": node_port}]}}),
        )
    };
    let (world, _) = with_child("v1/services", &service("a", 80, 30001)).await;
    world.edit(json!({"children": [service("a", 81, 30001)]})).await;
    let before = world.until_has("Service", "a", "/spec/ports/0/port", 81).await;
    world.create(service("theirs", 80, 30002)).await;
    world.edit(json!({"children": [service("a", 82, 30002)]})).await;
    world.until_event(&["SyncError", "it is kept", "already allocated"]).await;
    assert_eq!(world.get("Service", "a").await, before);
}

#[tokio::test]
async fn a_pod_that_admission_rewrote_on_create_survives_an_edit_and_a_restart() {
    let (world, authority) = (World::new().await, Authority::generate());
    let admission = Hook::start(Some(authority.server(false))).await;
    admission.answer(|call| {
        let patch = json!([{"op": "replace", "path": "/spec/containers/0/image", "value": "mirror/app:1"}]).to_string();
        let response = json!({"uid": call.body["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch)});
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    });
    let webhook = json!({
        "name": "mirror.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "namespaceSelector": world.selector(),
        "clientConfig": {"url": admission.url("admit"), "caBundle": BASE64_STANDARD.encode(authority.pem())},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
    });
    let kind = "MutatingWebhookConfiguration";
    world.create(object("admissionregistration.k8s.io/v1", kind, &world.name, json!({"webhooks": [webhook]}))).await;
    let dry_run = world.collection("Pod") + "?dryRun=All";
    let admit = async || world.send(http::Method::POST, &dry_run, "application/json", &pod("a", "app:1")).await;
    until("the webhook is in force", async || admit().await.is_ok() && !admission.calls().is_empty()).await;

    world.composite(json!({"childResources": [rule("v1/pods", "Recreate")]})).await;
    world.start(&[]);
    world.thing(json!({"children": [pod("a", "app:1")]})).await;
    let before = world.until_has("Pod", "a", "/spec/containers/0/image", "mirror/app:1").await;
    world.patch("Pod", "a", json!({"metadata": {"labels": {"edited": "yes"}}})).await;
    world.until_call("the edit", |call| call.children().any(|pod| pod["metadata"]["labels"]["edited"] == "yes")).await;
    assert_eq!(world.settle().await, NOTHING);
    world.start(&[]);
    assert_eq!(world.settle().await, NOTHING);
    assert_eq!(uid(&world.get("Pod", "a").await), uid(&before));

    // Drift in the same field is still drift.
    let containers = json!([patched(before["spec"]["containers"][0].clone(), json!({"image": "theirs"}))]);
    world.patch("Pod", "a", json!({"spec": {"containers": containers}})).await;
    assert_ne!(uid(&world.until_has("Pod", "a", "/spec/containers/0/image", "mirror/app:1").await), uid(&before));
}

#[tokio::test]
async fn server_side_apply_keeps_a_pod_that_admission_extended_across_a_restart() {
    let (world, flags) = (World::new().await, ["--apply-strategy=server-side-apply"]);
    world.composite(json!({"childResources": [rule("v1/pods", "Recreate")]})).await;
    world.start(&flags);
    let tolerations = json!({"spec": {"tolerations": [{"key": "own", "operator": "Exists"}]}});
    world.thing(json!({"children": [patched(pod("a", "app:1"), tolerations)]})).await;
    world.settle().await;
    let mark = world.proxy.mark();
    world.start(&flags);
    assert_eq!(world.settle().await, NOTHING);
    assert_eq!(world.proxy.writes_since(mark), NOTHING);
}

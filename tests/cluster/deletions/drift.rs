//! Under `Recreate`, a dry-run update tells drift from the server's own spelling. A refusal of that dry run settles
//! the child only if it names an invalid field, and a difference counts only against the version that was read.

use http::Method;

use super::common::*;
use crate::support::admission::review;
use crate::support::client::MERGE_PATCH;
use crate::support::*;

/// Returns a world whose settled parent has the ConfigMap `child` under `Recreate`, and that child.
async fn with_child(strategy: &str) -> (World, Value) {
    let world = World::new().await;
    world.composite(json!({"childResources": [rule("v1/configmaps", "Recreate")]})).await;
    world.start(&[strategy]);
    world.thing(json!({"children": [config_map("child", json!({"k": "desired"}))]})).await;
    let child = world.until_exists("ConfigMap", "child").await;
    world.until_has("Thing", "p", "/status/seen", 1).await;
    world.settle().await;
    (world, child)
}

/// Makes `child` drift while dry runs are refused with `message`. Asserts that the refusal is reported, and that
/// retries alone repair the drift after `end_refusal`.
async fn assert_repaired_after_refusal(world: &World, child: &Value, message: &str, end_refusal: impl AsyncFnOnce()) {
    world.patch("ConfigMap", "child", json!({"data": {"k": "drift"}})).await;
    world.until_event(&["Warning SyncError", message]).await;
    assert_eq!(uid(&world.get("ConfigMap", "child").await), uid(child));
    end_refusal().await;
    assert_ne!(uid(&world.until_has("ConfigMap", "child", "/data/k", "desired").await), uid(child));
}

#[tokio::test]
async fn drift_is_repaired_once_the_server_stops_refusing_the_dry_run() {
    let [dynamic, server_side] = STRATEGIES;
    for_each_case([(dynamic, 403), (dynamic, 422), (server_side, 403)], async |(strategy, code)| {
        let (world, child) = with_child(strategy).await;
        world.proxy.inject(move |request| if request.is_dry_run() { Fault::Refuse(code) } else { Fault::None });
        assert_repaired_after_refusal(&world, &child, &format!("injected {code}"), async || world.proxy.heal()).await;
    })
    .await;
}

/// Waits until a new admission rule is in force, and returns the Status with which it denies a dry run.
async fn until_dry_runs_are_denied(world: &World) -> Value {
    let path = world.path("ConfigMap", "child") + "?dryRun=All";
    eventually("a dry run is denied", async || {
        world.send(Method::PATCH, &path, MERGE_PATCH, &json!({})).await.err().ok_or("it is admitted".into())
    })
    .await
}

#[tokio::test]
async fn drift_is_repaired_once_an_admission_webhook_stops_denying_the_dry_run() {
    let (world, child) = with_child("--apply-strategy=dynamic-apply").await;
    let admission = world.admission_webhook().await;
    // Only updates that are dry runs are denied. So the test's own update passes, and Boathook's does not.
    admission.answer(|call| {
        let is_denied = call.body["request"]["dryRun"] == true && call.body["request"]["operation"] == "UPDATE";
        review(call, json!({"allowed": !is_denied, "status": {"message": "changes are frozen"}}))
    });
    assert_eq!(until_dry_runs_are_denied(&world).await["code"], 400);

    let end_freeze = async || admission.answer(|call| review(call, json!({})));
    assert_repaired_after_refusal(&world, &child, "changes are frozen", end_freeze).await;
}

/// A ValidatingAdmissionPolicy denies with 422 `Invalid`, as validation does. Only its cause differs: it names no field.
#[tokio::test]
async fn drift_is_repaired_once_an_admission_policy_stops_denying_the_dry_run() {
    const API: &str = "admissionregistration.k8s.io/v1";
    const BINDING: &str = "ValidatingAdmissionPolicyBinding";
    for_each_case(STRATEGIES, async |strategy| {
        let (world, child) = with_child(strategy).await;
        let updates =
            json!({"operations": ["UPDATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]});
        let policy = json!({
            "matchConstraints": {"namespaceSelector": world.selector(), "resourceRules": [updates]},
            "validations": [{"expression": "!request.dryRun", "message": "changes are frozen"}],
        });
        world.create(object(API, "ValidatingAdmissionPolicy", &world.name, json!({"spec": policy}))).await;
        let binding = json!({"policyName": world.name, "validationActions": ["Deny"]});
        world.create(object(API, BINDING, &world.name, json!({"spec": binding}))).await;
        let denial = until_dry_runs_are_denied(&world).await;
        assert_eq!(denial["reason"], "Invalid");
        assert_eq!(keys(&denial["details"]["causes"][0]), ["message"]);

        if strategy.ends_with("server-side-apply") {
            // Without a record, drift looks like a changed reply. `Recreate` exists for children that take no update.
            world.patch("ConfigMap", "child", json!({"data": {"k": "drift"}})).await;
            assert_ne!(uid(&world.until_has("ConfigMap", "child", "/data/k", "desired").await), uid(&child));
            return;
        }
        let end_freeze = async || world.delete(BINDING, &world.name).await;
        assert_repaired_after_refusal(&world, &child, "changes are frozen", end_freeze).await;
    })
    .await;
}

#[tokio::test]
async fn a_difference_in_an_immutable_field_still_leaves_the_child_quietly() {
    let (world, _) = with_child("--apply-strategy=dynamic-apply").await;
    let mark = world.proxy.mark();
    let drifted = world.patch("ConfigMap", "child", json!({"data": {"k": "drift"}, "immutable": true})).await;
    let is_refused = |request: &proxy::Request| request.is_dry_run() && request.code == 422;
    until("the dry run is refused", async || world.proxy.since(mark).iter().any(is_refused)).await;

    assert_a_sync_makes_no_request(&world, &world.get("Thing", "p").await).await;
    assert_eq!(world.get("ConfigMap", "child").await, drifted);
    world.assert_no_event("SyncError").await;
}

#[tokio::test]
async fn someone_elses_edit_just_before_a_dry_run_recreates_nothing() {
    let setup = Setup { is_composite: true, is_server_side: true };
    let world = setup.world(json!([rule("v1/configmaps", "Recreate")]), json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({"ours": "1"}))]})).await;
    world.until_exists("ConfigMap", "a").await;
    world.patch("ConfigMap", "a", json!({"data": {"theirs": "1"}})).await;
    world.settle().await;

    let held = world.proxy.hold(|request| request.is_dry_run());
    // A new process compares every child again.
    setup.start(&world);
    until("the dry run is held", async || held.has_arrived()).await;
    world.patch("ConfigMap", "a", json!({"data": {"theirs": "2"}})).await;
    held.release();
    world.settle().await;
    assert_eq!(world.deletions(), NOTHING);
}

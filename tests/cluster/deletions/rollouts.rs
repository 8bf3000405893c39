//! Rolling updates must neither replace children ahead of their turn nor keep a parent from going.

use super::common::*;
use crate::support::*;

const PODS: [&str; 4] = ["pod-0", "pod-1", "pod-2", "pod-3"];

/// Pods with the image from the ConfigMap that `spec.config` names, or none if that ConfigMap is not in `related`.
fn pods_from_config(call: &Call) -> Value {
    let config = text(&call.spec()["config"]);
    if call.path == "/customize" {
        return json!({"relatedResources": [{"apiVersion": "v1", "resource": "configmaps", "names": [config]}]});
    }
    match call.body["related"]["ConfigMap.v1"][config]["data"]["image"].as_str() {
        Some(image) => json!({"children": PODS.map(|name| pod(name, image))}),
        None => json!({"children": []}),
    }
}

/// `related` follows the latest spec, so the hook's reply for the old revision is empty once the reference changes.
#[tokio::test]
async fn children_that_an_old_revisions_reply_omits_stay_until_their_turn() {
    let world = World::new().await;
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let pods = rule_with("v1/pods", "RollingRecreate", json!({"updateStrategy": {"statusChecks": ready}}));
    world.composite(json!({"childResources": [pods], "hooks": {"customize": world.hook.at("customize")}})).await;
    world.hook.answer(pods_from_config);
    world.create(config_map("a", json!({"image": "app:a"}))).await;
    world.create(config_map("b", json!({"image": "app:b"}))).await;
    world.start(&[]);
    let parent = world.thing(json!({"config": "a"})).await;
    let mut old_pods = Vec::new();
    for name in PODS {
        world.until_exists("Pod", name).await;
        old_pods.push(world.patch_status("Pod", name, ready.clone()).await);
    }
    world.settle().await;

    let mark = world.proxy.mark();
    world.edit(json!({"config": "b"})).await;
    for (turn, pod_name) in PODS.into_iter().enumerate() {
        world.until_has("Pod", pod_name, "/spec/containers/0/image", "app:b").await;
        run_one_sync(&world, &parent).await;
        let replaced: Vec<_> = PODS[..=turn].iter().map(|name| format!("DELETE pods/{name}")).collect();
        let mut deletions = writes_with_method(&world, mark, "DELETE pods");
        // A deletion that meets a conflict is sent again.
        deletions.dedup();
        assert_eq!(deletions, replaced);
        for old_pod in &old_pods[turn + 1..] {
            assert_eq!(&world.get("Pod", name(old_pod)).await, old_pod);
            world.until_has("Thing", "p", "/status/conditions/0/reason", "RolloutWaiting").await;
        }
        world.patch_status("Pod", pod_name, ready.clone()).await;
    }
    world.until_has("Thing", "p", "/status/conditions/0/reason", "OnLatestRevision").await;
    until("the old revision is gone", async || world.list("ControllerRevision").await.len() == 1).await;
}

/// Deletes the namespace of a rolling parent, and asserts that the parent goes. Its finalize hook counts up to
/// `steps` in the parent's status, one per sync, and then says `finalized`.
async fn assert_finalized_with_its_namespace(steps: u64, lists_children: bool) {
    let world = World::new().await;
    let hooks = json!({"finalize": world.hook.at("finalize")});
    world.composite(json!({"childResources": [rule("gadgets", "RollingRecreate")], "hooks": hooks})).await;
    world.hook.answer(move |call| {
        if call.path != "/finalize" || call.parent()["metadata"]["annotations"]["may-finalize"].is_null() {
            return call.mirror();
        }
        let step = call.parent()["status"]["step"].as_u64().unwrap_or(0);
        let children = if lists_children { call.spec()["children"].clone() } else { json!([]) };
        json!({"children": children, "status": {"step": steps.min(step + 1)}, "finalized": step == steps})
    });
    world.start(&[]);
    world.thing(json!({"children": [gadget("a", json!({}))]})).await;
    world.until_exists("Gadget", "a").await;
    world.settle().await;
    assert_eq!(world.list("ControllerRevision").await.len(), 1);

    // The namespace controller deletes kinds in no fixed order, so the hook holds back until the revision is gone.
    world.delete("Namespace", &world.name).await;
    until("the revision is gone", async || world.list("ControllerRevision").await.is_empty()).await;
    until("the parent is terminating", async || is_terminating(&world.get("Thing", "p").await)).await;
    world.annotate("Thing", "p", "may-finalize", "true").await;
    world.until_gone("Thing", "p").await;
    assert_eq!(world.hook.last().parent()["status"]["step"].as_u64().unwrap_or(0), steps);
}

#[tokio::test]
async fn a_rolling_parent_is_finalized_although_its_namespace_takes_no_new_revision() {
    assert_finalized_with_its_namespace(0, false).await;
}

#[tokio::test]
async fn a_finalize_hook_can_step_through_the_status_of_a_rolling_parent_in_a_deleted_namespace() {
    for_each_case([false, true], async |lists_children| assert_finalized_with_its_namespace(3, lists_children).await)
        .await;
}

use sha1::{Digest, Sha1};

use crate::support::*;

/// Gadgets `g0`, `g1`, …, which take `spec.template.v` by rollout and `spec.now` at once.
pub fn gadget_set(call: &Call) -> Value {
    let spec = call.spec();
    let child = |number| {
        let child = gadget(
            &format!("g{number}"),
            json!({"v": spec["template"]["v"], "now": spec["now"].as_u64().unwrap_or(0)}),
        );
        patched(child, json!({"metadata": {"labels": {"app": "p"}, "namespace": spec["namespace"]}}))
    };
    patched(call.mirror(), json!({"children": Vec::from_iter((0..spec["replicas"].as_u64().unwrap()).map(child))}))
}

pub fn rolling(method: &str, is_gated: bool) -> Value {
    let checks = is_gated.then(|| json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    json!({
        "generateSelector": false,
        "parentResource": {"revisionHistory": {"fieldPaths": ["spec.template"]}},
        "childResources": [patched(rule("gadgets", method), json!({"updateStrategy": {"statusChecks": checks}}))],
    })
}

pub fn set_of(replicas: u32) -> Value {
    let labels = json!({"app": "p"});
    json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "v": 1}})
}

pub async fn settled_set(controller: Value, spec: Value, flags: &[&str]) -> World {
    let world = World::new().await;
    world.hook.answer(gadget_set);
    world.composite(controller).await;
    world.start(flags);
    world.thing(spec).await;
    world.settle().await;
    world
}

pub async fn versions(world: &World) -> Vec<u64> {
    world.list("Gadget").await.iter().map(|gadget| gadget["spec"]["v"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn the_first_revision_claims_every_child() {
    let world = settled_set(rolling("RollingRecreate", true), set_of(2), &[]).await;
    let parent = world.get("Thing", "p").await;
    let patch = r#"{"spec":{"template":{"metadata":{"labels":{"app":"p"}},"v":1}}}"#;
    let name = format!("things.{TEST_GROUP}-{}", hex::encode(Sha1::digest([uid(&parent), patch].concat())));
    let mut revision = world.get("ControllerRevision", &name).await;
    // Metacontroller lists the names in any order.
    revision["children"][0]["names"].as_array_mut().unwrap().sort_by_key(Value::to_string);
    assert_eq!(revision["parentPatch"], serde_json::from_str::<Value>(patch).unwrap());
    assert_eq!(revision["children"], json!([{"apiGroup": TEST_GROUP, "kind": "Gadget", "names": ["g0", "g1"]}]));
    let labels =
        json!({"app": "p", "metacontroller.k8s.io/apiGroup": TEST_GROUP, "metacontroller.k8s.io/resource": "things"});
    assert_eq!(revision["metadata"]["labels"], labels);
    let message = format!("latest ControllerRevision: {name}");
    let updated = json!({"type": "Updated", "status": "True", "reason": "OnLatestRevision", "message": message});
    assert_eq!(parent["status"]["conditions"], json!([updated]));
}

#[tokio::test]
async fn a_shut_gate_keeps_old_children_old_and_other_fields_pass_at_once() {
    let world = settled_set(rolling("RollingInPlace", true), set_of(3), &[]).await;
    world.edit(json!({"template": {"v": 2}})).await;
    world.until_has("Gadget", "g0", "/spec/v", 2).await;
    world.until_has("Thing", "p", "/status/conditions/0/reason", "RolloutWaiting").await;
    world.delete("Gadget", "g2").await;
    world.edit(json!({"now": 7})).await;
    world.until_has("Gadget", "g1", "/spec", json!({"v": 1, "now": 7})).await;
    world.until_has("Gadget", "g2", "/spec", json!({"v": 1, "now": 7})).await;
    assert_eq!(world.list("ControllerRevision").await.len(), 2);
}

use crate::drop_in::rollouts::{gadget_set, rolling, set_of, settled_set, versions};
use crate::support::*;

async fn until_rolled_out(world: &World, expected: &[u64]) {
    eventually("the rollout is over", async || {
        let (found, revisions) = (versions(world).await, world.list("ControllerRevision").await.len());
        let condition = world.get("Thing", "p").await["status"]["conditions"][0].clone();
        let is_over = found == expected && revisions == 1 && condition["reason"] == "OnLatestRevision";
        is_over.then_some(()).ok_or(format!("versions {found:?}, {revisions} revisions, {condition}"))
    })
    .await;
}

async fn make_ready(world: &World, name: &str) {
    world.patch_status("Gadget", name, json!({"conditions": [{"type": "Ready", "status": "True"}]})).await;
}

async fn until_waiting(world: &World, message: &str) {
    world.until_has("Thing", "p", "/status/conditions/0/message", message).await;
}

#[tokio::test]
async fn a_rollout_moves_one_child_at_a_time_through_its_gate() {
    let world = settled_set(rolling("RollingRecreate", true), set_of(3), &[]).await;
    world.edit(json!({"template": {"v": 2}})).await;
    until_waiting(&world, r#"child Gadget g0 failed status check: required condition type missing: "Ready""#).await;
    world.patch_status("Gadget", "g0", json!({"conditions": [{"type": "Ready", "status": "False"}]})).await;
    until_waiting(&world, r#"child Gadget g0 failed status check: "Ready" condition status is "False" (want "True")"#)
        .await;
    assert_eq!(versions(&world).await, [2, 1, 1]);
    make_ready(&world, "g0").await;
    until_waiting(&world, r#"child Gadget g1 failed status check: required condition type missing: "Ready""#).await;
    assert_eq!(versions(&world).await, [2, 2, 1]);
    make_ready(&world, "g1").await;
    until_rolled_out(&world, &[2, 2, 2]).await;
    assert_eq!(world.settle().await, NOTHING);
}

#[tokio::test]
async fn an_in_place_rollout_waits_until_the_child_has_observed_its_spec() {
    let world = settled_set(rolling("RollingInPlace", false), set_of(2), &[]).await;
    world.patch_status("Gadget", "g0", json!({"observedGeneration": 1})).await;
    world.edit(json!({"template": {"v": 2}})).await;
    until_waiting(&world, "child Gadget g0 with RollingInPlace update strategy hasn't observed latest spec").await;
    world.patch_status("Gadget", "g0", json!({"observedGeneration": 2})).await;
    until_rolled_out(&world, &[2, 2]).await;
}

#[tokio::test]
async fn children_that_a_revision_does_not_change_move_without_the_gate() {
    let world = settled_set(rolling("RollingRecreate", true), set_of(3), &[]).await;
    let before = world.list("Gadget").await;
    world.edit(json!({"template": {"unused": true}})).await;
    world.until_has("Thing", "p", "/status/observedGeneration", 2).await;
    until_rolled_out(&world, &[1, 1, 1]).await;
    assert_eq!(world.list("Gadget").await, before);
}

#[tokio::test]
async fn a_rollout_ends_with_a_generated_selector() {
    let controller = patched(rolling("RollingInPlace", false), json!({"generateSelector": true}));
    let world = settled_set(controller, set_of(3), &[]).await;
    world.edit(json!({"template": {"v": 2}})).await;
    until_rolled_out(&world, &[2, 2, 2]).await;
}

#[tokio::test]
async fn a_rollout_ends_under_server_side_apply() {
    for method in ["RollingInPlace", "RollingRecreate"] {
        let world = settled_set(rolling(method, false), set_of(3), &["--apply-strategy=server-side-apply"]).await;
        world.edit(json!({"template": {"v": 2}})).await;
        until_rolled_out(&world, &[2, 2, 2]).await;
    }
}

#[tokio::test]
async fn a_child_claimed_twice_is_at_the_latest_revision() {
    let world = settled_set(rolling("RollingInPlace", true), set_of(3), &[]).await;
    let old = world.list("ControllerRevision").await.remove(0);
    world.edit(json!({"template": {"v": 2}})).await;
    world.until_has("Gadget", "g0", "/spec/v", 2).await;
    world.settle().await;
    world.patch("ControllerRevision", name(&old), json!({"children": old["children"]})).await;
    world.start(&[]);
    world.settle().await;
    assert_eq!(versions(&world).await, [2, 1, 1]);
}

#[tokio::test]
async fn claims_on_children_that_are_gone_neither_block_nor_cause_writes() {
    let world = settled_set(rolling("RollingInPlace", false), set_of(0), &[]).await;
    for replicas in [3, 2] {
        world.edit(json!({"replicas": replicas})).await;
        world.until_has("Thing", "p", "/status/seen", replicas).await;
    }
    assert_eq!(world.settle().await, NOTHING);
    world.edit(json!({"template": {"v": 2}})).await;
    until_rolled_out(&world, &[2, 2]).await;
}

#[tokio::test]
async fn a_revision_is_kept_although_the_template_misses_the_selector() {
    let spec = patched(set_of(1), json!({"template": {"metadata": null}}));
    let world = World::with_composite(rolling("RollingInPlace", false)).await;
    world.hook.answer(gadget_set);
    let parent = world.thing(spec).await;
    world.until_has("Thing", "p", "/status/seen", 1).await;
    world.edit(json!({"replicas": 2})).await;
    world.until_has("Thing", "p", "/status/seen", 2).await;

    let revision = world.list("ControllerRevision").await.remove(0);
    world
        .patch("ControllerRevision", name(&revision), json!({"metadata": {"labels": null, "ownerReferences": null}}))
        .await;
    // A change to a ControllerRevision wakes no controller, so syncs are forced until its watch has caught up.
    until("the revision is adopted again", async || {
        world.poke("Thing", "p").await;
        world.get("ControllerRevision", name(&revision)).await["metadata"]["ownerReferences"].is_array()
    })
    .await;
    world.settle().await;
    world.until_has("ControllerRevision", name(&revision), "/metadata/ownerReferences/0/uid", uid(&parent)).await;
}

#[tokio::test]
async fn a_cluster_parent_rolls_too() {
    let controller = patched(rolling("RollingInPlace", false), json!({"parentResource": {"resource": "realms"}}));
    let world = World::with_composite(patched(controller, json!({"generateSelector": true}))).await;
    world.hook.answer(gadget_set);
    let spec = patched(set_of(2), json!({"namespace": world.name}));
    let parent = world.create(world.ours(object(TEST_API, "Realm", &world.name, json!({"spec": spec})))).await;
    world.until_exists("Gadget", "g1").await;
    world.patch("Realm", &world.name, json!({"spec": {"template": {"v": 2}}})).await;
    world.until_has("Gadget", "g1", "/spec/v", 2).await;
    let revisions = world.within("kube-system").list("ControllerRevision").await;
    assert!(revisions.iter().any(|revision| revision["metadata"]["ownerReferences"][0]["uid"] == uid(&parent)));
}

#[tokio::test]
async fn the_updated_condition_replaces_the_hooks_own() {
    let own = json!({"reply": {"status": {"conditions": [{"type": "Updated", "reason": "Hook"}, {"type": "Other"}]}}});
    let world = settled_set(rolling("RollingInPlace", false), patched(set_of(1), own), &[]).await;
    let conditions = world.get("Thing", "p").await["status"]["conditions"].clone();
    assert_eq!((text(&conditions[0]["reason"]), &conditions[1]), ("OnLatestRevision", &json!({"type": "Other"})));
}

#[tokio::test]
async fn null_conditions_and_a_null_status_are_empty() {
    for status in [json!({"conditions": null}), Value::Null] {
        let world = World::with_composite(rolling("RollingInPlace", false)).await;
        world.hook.answer(move |_| json!({"status": status}));
        world.thing(set_of(0)).await;
        world.until_has("Thing", "p", "/status/conditions/0/reason", "OnLatestRevision").await;
    }
}

#[tokio::test]
async fn a_null_status_while_rolling_is_no_crash() {
    let world = World::with_composite(rolling("RollingInPlace", false)).await;
    world.hook.answer(|_| json!({}));
    world.thing(set_of(0)).await;
    world.until_has("Thing", "p", "/status/observedGeneration", 1).await;
}

#[tokio::test]
async fn no_sync_runs_until_the_revisions_are_known() {
    let world = settled_set(rolling("RollingInPlace", true), set_of(3), &[]).await;
    world.kill();
    world.edit(json!({"template": {"v": 2}})).await;
    let mark = world.proxy.mark();
    let is_listing = |request: &proxy::Request| request.path.ends_with("v1alpha1/controllerrevisions");
    world.proxy.inject(move |request| if is_listing(request) { Fault::Refuse(500) } else { Fault::None });
    world.start(&[]);
    until("the list has failed for a while", async || {
        world.proxy.since(mark).iter().filter(|it| is_listing(it)).count() > 4
    })
    .await;
    assert_eq!(versions(&world).await, [1, 1, 1]);
    world.proxy.heal();
    world.settle().await;
    assert_eq!(versions(&world).await, [2, 1, 1]);
}

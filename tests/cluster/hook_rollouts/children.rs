//! Rollouts of hooks together with rolling updates of children.

use super::common::*;
use crate::support::*;

const CHILDREN: [&str; 3] = ["a", "b", "c"];

/// One parent with three rolling children. A child is up once its status names the spec that it has.
async fn rolling_fleet(rollout: Value) -> Fleet {
    let fleet = Fleet::declare(World::new().await, Variant::WEB_HOOK, 1, json!({"hookRollout": rollout})).await;
    let rules = [rule_with("gadgets", "RollingInPlace", json!({"readyWhen": "@.status.up == @.spec.image"}))];
    fleet.edit_controller(json!({"childResources": rules})).await;
    fleet.answer_children(|call| {
        let image = format!("{} {}", &call.path[1..], text(&call.spec()["text"]));
        CHILDREN.map(|name| gadget(name, json!({"image": image}))).into()
    });
    fleet.restart();
    for child in CHILDREN {
        bring_up(&fleet, child, "v1 first").await;
    }
    fleet.until_phase("Complete").await;
    fleet
}

async fn bring_up(fleet: &Fleet, child: &str, image: &str) {
    let generation = fleet.until_has("Gadget", child, "/spec/image", image).await["metadata"]["generation"].take();
    fleet.patch_status("Gadget", child, json!({"up": image, "observedGeneration": generation})).await;
}

/// The children's images once the parent has come to rest.
async fn images(fleet: &Fleet) -> Vec<String> {
    fleet.until_at_rest("Thing", "p0").await;
    fleet.list("Gadget").await.iter().map(|child| text(&child["spec"]["image"]).to_owned()).collect()
}

#[tokio::test]
async fn a_new_version_rolls_one_child_at_a_time_and_its_parent_is_healthy_only_at_the_end() {
    let fleet = rolling_fleet(json!({"steps": []})).await;
    fleet.release("v2").await;
    fleet.until_has("Gadget", "a", "/spec/image", "v2 first").await;
    assert_eq!(images(&fleet).await, ["v2 first", "v1 first", "v1 first"]);
    bring_up(&fleet, "a", "v2 first").await;
    bring_up(&fleet, "b", "v2 first").await;
    let is_waiting = |rollout: &Value| rollout["unhealthyParents"].to_string().contains("/c: @.status.up");
    assert_eq!(fleet.until_rollout("waits for the last child", is_waiting).await["phase"], "RollingOut");
    bring_up(&fleet, "c", "v2 first").await;
    fleet.until_phase("Complete").await;
    assert_eq!(fleet.list("ControllerRevision").await.len(), 1);
    fleet.assert_none_went_back("v1", "v2");
}

#[tokio::test]
async fn a_version_that_breaks_the_first_child_leaves_the_others_and_is_reverted() {
    let fleet = rolling_fleet(json!({"steps": [], "timeout": "2s", "onFailure": "Revert"})).await;
    let before = fleet.child_versions().await;
    fleet.release("v2").await;
    fleet.until_phase("Reverted").await;
    fleet.until_has("Gadget", "a", "/spec/image", "v1 first").await;
    let after = fleet.child_versions().await;
    assert_eq!(CHILDREN.map(|child| before[child] == after[child]), [false, true, true]);
}

#[tokio::test]
async fn a_parent_that_moves_during_its_own_rolling_update_goes_on_one_child_at_a_time() {
    let fleet = rolling_fleet(json!({"steps": [{"pause": true}]})).await;
    fleet.release("v2").await;
    fleet.until_phase("Paused").await;
    fleet.patch("Thing", "p0", json!({"spec": {"text": "second"}})).await;
    bring_up(&fleet, "a", "v1 second").await;
    fleet.until_has("Gadget", "b", "/spec/image", "v1 second").await;

    fleet.promote_by_annotation().await;
    fleet.until_has("Gadget", "a", "/spec/image", "v2 second").await;
    assert_eq!(images(&fleet).await, ["v2 second", "v1 second", "v1 first"]);
    for child in CHILDREN {
        bring_up(&fleet, child, "v2 second").await;
    }
}

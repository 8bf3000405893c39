//! A rollout in mid-flight: the Gadget `g0` is at version 2 and not ready yet, so `g1` and `g2` wait at version 1.

use super::fixtures::Release;
use super::snapshot::{Scenario, Snapshot};
use crate::support::*;

const FILE: &str = "rollout.json";
const GADGETS: [&str; 3] = ["g0", "g1", "g2"];

/// The hook that the fixtures were captured with. Its answer must stay as it is.
fn answer(call: &Call) -> Value {
    let version = &call.spec()["template"]["version"];
    json!({"children": GADGETS.map(|name| gadget(name, json!({"version": version})))})
}

async fn versions(world: &World) -> Vec<Value> {
    world.list("Gadget").await.iter().map(|gadget| gadget["spec"]["version"].clone()).collect()
}

pub async fn capture(release: &Release) {
    let mut scenario = Scenario::new().await;
    let checks = json!({"updateStrategy": {"statusChecks": {"conditions": [{"type": "Ready", "status": "True"}]}}});
    let controller = scenario.world.composite_object(json!({
        "parentResource": {"revisionHistory": {"fieldPaths": ["spec.template"]}},
        "childResources": [rule_with("gadgets", "RollingInPlace", checks)],
    }));
    scenario.create_controller(controller).await;
    let world = &scenario.world;
    world.hook.answer(answer);
    world.start(&[]);
    world.thing(json!({"template": {"version": 1}})).await;
    scenario.until_syncs_write_nothing().await;
    world.edit(json!({"template": {"version": 2}})).await;
    world.until_has("Thing", "p", "/status/conditions/0/reason", "RolloutWaiting").await;
    scenario.until_syncs_write_nothing().await;
    assert_eq!(versions(world).await, [2, 1, 1]);
    release.write(FILE, &Snapshot::take(&scenario).await);
}

#[tokio::test]
async fn a_stored_rollout_stays_where_it_is_and_then_finishes() {
    for release in Release::all() {
        let scenario = release.read::<Snapshot>(FILE).restore().await;
        let world = &scenario.world;
        world.hook.answer(answer);
        scenario.start_and_assert_nothing_changes().await;

        for (gadget, expected) in GADGETS.into_iter().zip([[2, 1, 1], [2, 2, 1], [2, 2, 2]]) {
            world.until_has("Gadget", gadget, "/spec/version", 2).await;
            scenario.until_syncs_write_nothing().await;
            assert_eq!(versions(world).await, expected);
            world.patch_status("Gadget", gadget, json!({"conditions": [{"type": "Ready", "status": "True"}]})).await;
        }
        world.until_has("Thing", "p", "/status/conditions/0/reason", "OnLatestRevision").await;
        until("the old revision is deleted", async || world.list("ControllerRevision").await.len() == 1).await;
    }
}

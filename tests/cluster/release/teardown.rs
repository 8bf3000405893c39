//! Ledgers, orphan markers, teardown finalizers and index labels.
//!
//! The parent has four ConfigMaps: `db`, `far` in another namespace, `app` that depends on both, and `kept` with the
//! deletion policy `Orphan`. Someone else's finalizer on `app` holds a teardown halfway.

use super::fixtures::Release;
use super::snapshot::{Scenario, Snapshot, is_terminating};
use crate::support::*;

const COMPOSITE: &str = "composite.json";
/// Its name is so long that its finalizer and its label end in a hash.
const DECORATOR: &str = "decorator.json";
/// The composite again, after its parent was deleted.
const HALFWAY: &str = "teardown-halfway.json";

pub async fn capture(release: &Release) {
    let rules = [rule_with("v1/configmaps", "InPlace", json!({"anyNamespace": true}))];

    let mut scenario = Scenario::new().await;
    let composite = scenario.world.composite_object(json!({"readyCondition": true, "childResources": rules}));
    scenario.create_controller(composite).await;
    start_with_parent(&scenario, "children").await;
    release.write(COMPOSITE, &Snapshot::take(&scenario).await);

    scenario.world.delete("Thing", "p").await;
    scenario.world.until_has("Thing", "p", "/status/conditions/0/reason", "Terminating").await;
    scenario.world.kill();
    release.write(HALFWAY, &Snapshot::take(&scenario).await);

    let mut scenario = Scenario::new().await;
    let world = &scenario.world;
    let long_name = format!("{}-has-a-name-that-is-too-long-for-a-label", world.name);
    let spec = json!({
        "resources": [world.target("things", json!({}))],
        "attachments": rules,
        "hooks": {"sync": world.hook.at("sync")},
    });
    let decorator = object("metacontroller.k8s.io/v1alpha1", "DecoratorController", &long_name, json!({"spec": spec}));
    scenario.create_controller(world.ours(decorator)).await;
    start_with_parent(&scenario, "attachments").await;
    release.write(DECORATOR, &Snapshot::take(&scenario).await);
}

/// `field` is the field of the parent's spec from which the hook takes its answer.
async fn start_with_parent(scenario: &Scenario, field: &str) {
    let world = &scenario.world;
    let child = |name| config_map(name, json!({"key": "value"}));
    let children = [
        child("db"),
        placed(child("far"), &scenario.other_namespace),
        after(child("app"), &format!("ConfigMap/db, ConfigMap/{}/far", scenario.other_namespace)),
        kept(child("kept")),
    ];
    world.start(&[]);
    world.thing(json!({field: children})).await;
    world.until_exists("ConfigMap", "app").await;
    world.patch("ConfigMap", "app", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    scenario.until_syncs_write_nothing().await;
}

/// Follows the teardown of a deleted parent to its end.
async fn assert_teardown_finishes_in_order(scenario: &Scenario) {
    let world = &scenario.world;
    until("app is being deleted", async || is_terminating(&world.get("ConfigMap", "app").await)).await;
    world.until_event(&["Waiting", "app"]).await;
    world.get("ConfigMap", "db").await;
    scenario.in_other_namespace().get("ConfigMap", "far").await;
    let writes = world.proxy.writes_since(0);
    let mut deletions = writes.iter().filter(|write| write.starts_with("DELETE"));
    assert!(deletions.all(|write| write == "DELETE configmaps/app"), "{writes:?}");

    world.patch("ConfigMap", "app", json!({"metadata": {"finalizers": null}})).await;
    world.until_gone("Thing", "p").await;
    world.until_gone("ConfigMap", "db").await;
    assert_eq!(scenario.in_other_namespace().find("ConfigMap", "far").await, None);
    assert_is_let_go(&world.get("ConfigMap", "kept").await);
    assert_ledger_and_orphan_marker_are_gone(scenario).await;
}

fn assert_is_let_go(child: &Value) {
    let labels = &child["metadata"]["labels"];
    assert!(labels["boathook/parent"].is_null() && labels["boathook/claim"].is_null(), "{child:#}");
    assert!(child["metadata"]["ownerReferences"].is_null() && !is_terminating(child), "{child:#}");
}

async fn assert_ledger_and_orphan_marker_are_gone(scenario: &Scenario) {
    assert_eq!(scenario.world.ledgers().await, Vec::<Value>::new());
    assert_eq!(scenario.orphan_markers().await, Vec::<Value>::new());
}

#[tokio::test]
async fn stored_children_stay_untouched_and_are_then_torn_down_in_order() {
    for release in Release::all() {
        for file in [COMPOSITE, DECORATOR] {
            let scenario = release.read::<Snapshot>(file).restore().await;
            scenario.start_and_assert_nothing_changes().await;
            scenario.world.delete("Thing", "p").await;
            assert_teardown_finishes_in_order(&scenario).await;
        }
    }
}

#[tokio::test]
async fn a_teardown_that_the_release_began_is_finished() {
    for release in Release::all() {
        let scenario = release.read::<Snapshot>(HALFWAY).restore().await;
        assert!(is_terminating(&scenario.world.get("Thing", "p").await));
        scenario.world.start(&[]);
        assert_teardown_finishes_in_order(&scenario).await;
    }
}

#[tokio::test]
async fn an_orphaning_deletion_is_recognised_from_the_stored_orphan_marker() {
    for release in Release::all() {
        for file in [COMPOSITE, DECORATOR] {
            let scenario = release.read::<Snapshot>(file).restore().await;
            let world = &scenario.world;
            scenario.start_and_assert_nothing_changes().await;

            // While no program runs, the garbage collector strips the owner references and removes its finalizer.
            // After that only the orphan marker tells this deletion from an ordinary one.
            world.kill();
            let finalizers = world.get("Thing", "p").await["metadata"]["finalizers"].take();
            world.delete_with("Thing", "p", "Orphan").await;
            world.until_has("Thing", "p", "/metadata/finalizers", finalizers).await;

            world.start(&[]);
            world.until_gone("Thing", "p").await;
            let children = scenario.children().await;
            assert_eq!(Vec::from_iter(children.iter().map(name)), ["app", "db", "kept", "far"]);
            children.iter().for_each(assert_is_let_go);
            assert_ledger_and_orphan_marker_are_gone(&scenario).await;
        }
    }
}

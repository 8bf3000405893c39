//! A ledger whose entries have only claims, because the process died before it could enter the UIDs.
//!
//! Of the two children in the other namespace, the ConfigMap `created` exists and the Gadget `missing` does not.

use tokio_util::sync::CancellationToken;

use super::fixtures::Release;
use super::snapshot::{Scenario, Snapshot};
use crate::support::*;

const FILE: &str = "crash-after-claims.json";

pub async fn capture(release: &Release) {
    let mut scenario = Scenario::new().await;
    let rules = ["v1/configmaps", "gadgets"].map(|kind| rule_with(kind, "InPlace", json!({"anyNamespace": true})));
    scenario.create_controller(scenario.world.composite_object(json!({"childResources": rules}))).await;
    let world = &scenario.world;

    // The Gadget's creation never reaches the server, so the sync cannot go on to its second write of the ledger.
    world.proxy.inject(|request| {
        let creates_gadget = request.is_write() && request.path.ends_with("/gadgets");
        if creates_gadget { Fault::Hold(CancellationToken::new()) } else { Fault::None }
    });
    world.start(&[]);
    let children = [config_map("created", json!({"key": "value"})), gadget("missing", json!({"key": "value"}))];
    world.thing(json!({"children": children.map(|child| placed(child, &scenario.other_namespace))})).await;
    scenario.in_other_namespace().until_exists("ConfigMap", "created").await;
    world.kill();

    let snapshot = Snapshot::take(&scenario).await;
    assert_has_only_claims(&snapshot);
    release.write(FILE, &snapshot);
}

fn assert_has_only_claims(snapshot: &Snapshot) {
    let entries = snapshot.ledger()["parentPatch"]["children"].as_array().unwrap();
    assert_eq!(entries.len(), 2);
    assert!(entries.iter().all(|entry| entry["claim"].is_string() && entry["uid"].is_null()), "{entries:#?}");
}

#[tokio::test]
async fn a_stored_claim_proves_its_child_and_a_missing_child_is_created() {
    for release in Release::all() {
        let snapshot: Snapshot = release.read(FILE);
        assert_has_only_claims(&snapshot);
        let scenario = snapshot.restore().await;
        let world = &scenario.world;
        let other_namespace = scenario.in_other_namespace();
        let created = other_namespace.get("ConfigMap", "created").await;

        world.start(&[]);
        let missing = other_namespace.until_exists("Gadget", "missing").await;
        scenario.until_syncs_write_nothing().await;
        assert_eq!(other_namespace.get("ConfigMap", "created").await, created);
        let ledgers = world.ledgers().await;
        assert_eq!(ledgers.len(), 1);
        let entries = ledgers[0]["parentPatch"]["children"].as_array().unwrap();
        assert_eq!(Vec::from_iter(entries.iter().map(|entry| text(&entry["uid"]))), [uid(&created), uid(&missing)]);

        world.delete("Thing", "p").await;
        world.until_gone("Thing", "p").await;
        assert_eq!(scenario.children().await, Vec::<Value>::new());
    }
}

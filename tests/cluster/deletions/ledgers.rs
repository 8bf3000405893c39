//! A ledger must not outlive its parent, even if nothing else is left that points to it.

use crate::support::*;

#[tokio::test]
async fn a_ledger_is_removed_after_its_parent_and_kept_child_were_deleted_while_boathook_was_down() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({"children": [kept(config_map("volume", json!({})))]})).await;
    world.until_has("Thing", "p", "/status/seen", 1).await;
    // A controller's status tells the next process that the controller has run before, and so may have ledgers.
    world.until_readiness("Running").await;

    world.kill();
    world.delete("Thing", "p").await;
    world.delete("ConfigMap", "volume").await;
    assert_eq!(world.ledgers().await.len(), 1);
    world.start(&[]);
    until("the ledger is removed", async || world.ledgers().await.is_empty()).await;
}

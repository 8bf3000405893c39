//! `boathook/replaces`.

use crate::deletions::common::for_each_case;
use crate::support::*;

/// Gadgets, which are ready once a test says so.
pub fn gadget_rule() -> Value {
    rule_with("gadgets", "InPlace", json!({"readyWhen": "@.status.up == true"}))
}

pub fn successor(name: &str, of: &str) -> Value {
    annotated(gadget(name, json!({})), json!({"boathook/replaces": format!("Gadget/{of}")}))
}

fn rules() -> Value {
    json!([gadget_rule(), rule("v1/configmaps", "InPlace")])
}

#[tokio::test]
async fn the_old_child_and_what_it_depends_on_stay_until_the_new_one_is_ready() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(rules(), json!({})).await;
        let children = [config_map("settings", json!({})), after(gadget("old", json!({})), "ConfigMap/settings")];
        world.thing(json!({"children": children})).await;
        world.until_exists("Gadget", "old").await;

        world.edit(json!({"children": [successor("new", "old")]})).await;
        world.until_exists("Gadget", "new").await;
        world.until_event(&["Waiting", "the removal of Gadget", "/old waits for Gadget"]).await;
        assert_eq!(world.settle().await, NOTHING);
        assert_eq!(world.deletions(), NOTHING);
        assert_contains(&world.boathook("status thing/p").await.ok(), &["note: it replaces Gadget/old"]);

        world.patch_status("Gadget", "new", json!({"up": true})).await;
        world.until_gone("ConfigMap", "settings").await;
        assert_eq!(world.deletions(), ["DELETE gadgets/old", "DELETE configmaps/settings"]);
        assert_eq!(world.settle().await, NOTHING);
    })
    .await;
}

#[tokio::test]
async fn a_second_rename_before_the_first_is_ready_leaves_no_gap() {
    let world = Setup::PLAIN.world(rules(), json!({})).await;
    world.thing(json!({"children": [gadget("a", json!({}))]})).await;
    world.until_exists("Gadget", "a").await;
    for (name, of) in [("b", "a"), ("c", "b")] {
        world.edit(json!({"children": [successor(name, of)]})).await;
        world.until_exists("Gadget", name).await;
    }
    world.settle().await;
    assert_eq!(world.deletions(), NOTHING);

    world.patch_status("Gadget", "c", json!({"up": true})).await;
    world.until_gone("Gadget", "a").await;
    world.until_gone("Gadget", "b").await;
}

//! The update method `InPlaceOrRecreate`.

use crate::deletions::common::{combinations, for_each_case};
use crate::support::*;

/// A ConfigMap whose labels can be updated, and whose data cannot.
pub fn immutable(name: &str, data: Value) -> Value {
    patched(config_map(name, data), json!({"immutable": true}))
}

fn rules() -> Value {
    json!([rule("v1/configmaps", "InPlaceOrRecreate")])
}

fn at(label: &str, data: Value) -> Value {
    json!({"children": [labelled(immutable("a", data), json!({"v": label}))]})
}

#[tokio::test]
async fn a_child_is_recreated_only_for_an_update_that_the_server_refuses() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(rules(), json!({})).await;
        world.thing(at("1", json!({"k": "1"}))).await;
        let first = world.until_exists("ConfigMap", "a").await;
        world.edit(at("2", json!({"k": "1"}))).await;
        assert_eq!(uid(&world.until_has("ConfigMap", "a", "/metadata/labels/v", "2").await), uid(&first));

        world.edit(at("2", json!({"k": "2"}))).await;
        world.until_has("ConfigMap", "a", "/data/k", "2").await;
        assert_eq!(world.settle().await, NOTHING);
        assert_eq!(world.deletions(), ["DELETE configmaps/a"]);
    })
    .await;
}

#[tokio::test]
async fn a_child_stays_and_nothing_is_held_if_its_replacement_would_be_refused_too() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(rules(), json!({"deletionLimit": {"count": 0, "period": "1h"}})).await;
        world.thing(at("1", json!({"k": "1"}))).await;
        world.until_exists("ConfigMap", "a").await;
        world.edit(at("1", json!({"no key": "2"}))).await;
        world.until_event(&["SyncError", "its update is refused", "its replacement would not be created"]).await;
        assert_eq!((world.deletions().len(), world.hold_lists().await.len()), (0, 0));
    })
    .await;
}

#[tokio::test]
async fn an_update_that_fails_for_another_reason_recreates_nothing() {
    for_each_case(combinations(&Setup::ALL[..2], &[409, 429, 500]), async |(setup, code)| {
        let world = setup.world(rules(), json!({})).await;
        world.thing(at("1", json!({"k": "1"}))).await;
        world.until_exists("ConfigMap", "a").await;
        world.settle().await;
        let mark = world.proxy.mark();
        let is_update = |request: &proxy::Request| request.method != "GET" && request.path.ends_with("/configmaps/a");
        world.proxy.inject(move |request| if is_update(request) { Fault::Refuse(code) } else { Fault::None });
        world.edit(at("2", json!({"k": "1"}))).await;
        until("the update has failed often", async || {
            world.proxy.since(mark).iter().filter(|it| is_update(it)).count() > 3
        })
        .await;
        world.proxy.heal();
        world.until_has("ConfigMap", "a", "/metadata/labels/v", "2").await;
        assert_eq!(world.deletions(), NOTHING);
    })
    .await;
}

#[tokio::test]
async fn a_kept_child_is_not_recreated() {
    let world = Setup::PLAIN.world(rules(), json!({})).await;
    let at = |value| json!({"children": [kept(immutable("a", json!({"k": value})))]});
    world.thing(at("1")).await;
    world.until_exists("ConfigMap", "a").await;
    world.edit(at("2")).await;
    world.until_event(&["NotRecreated", "data.k"]).await;
    assert_eq!(world.deletions(), NOTHING);
}

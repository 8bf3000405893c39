//! The child rule `optional`.

use crate::deletions::common::{CRD, PrivateKind, for_each_case};
use crate::support::*;

/// So long that only the feature itself can notice a change.
const SLOW_DISCOVERY: &str = "--discovery-interval=1h";

fn optional_rule(kind: &PrivateKind) -> Value {
    rule_with(&kind.resource(), "InPlace", json!({"optional": true}))
}

fn is_sent(call: &Call, kind: &PrivateKind) -> bool {
    let groups = call.body.get("attachments").unwrap_or(&call.body["children"]);
    groups.get(format!("{}.{}", kind.kind, kind.api_version())).is_some()
}

#[tokio::test]
async fn the_controller_runs_while_the_kind_comes_and_goes() {
    for_each_case(Setup::ALL, async |setup| {
        let world = World::new().await;
        let kind = PrivateKind::new(&world);
        setup.declare(&world, json!([optional_rule(&kind), rule("v1/configmaps", "InPlace")]), json!({})).await;
        world.start(&[STRATEGIES[usize::from(setup.is_server_side)], SLOW_DISCOVERY]);
        let dependent = after(config_map("dependent", json!({})), &format!("{}/w", kind.kind));
        let at = |value| json!({"children": [kind.object("w"), config_map("plain", json!({"v": value})), dependent]});
        world.thing(at("1")).await;
        world.until_exists("ConfigMap", "plain").await;
        world.until_event(&["Waiting", &format!("/w waits for {CRD} {}", kind.crd_name())]).await;
        if let Some(message) = setup.until_ready_reason(&world, "ChildrenNotReady").await {
            assert_contains(&message, &["/w: its kind is not installed"]);
        }
        assert_eq!(world.settle().await, NOTHING);
        assert!(!is_sent(&world.hook.last(), &kind));
        let note = format!("note: the optional kind {} in {} is not installed", kind.plural, kind.api_version());
        assert_contains(&world.boathook("status thing/p").await.ok(), &[&note]);
        let diff = world.boathook(&format!("diff thing/p --controller {}", world.name)).await;
        assert_contains(&diff.stderr, &[&format!("/w waits for {CRD}")]);
        assert_eq!(world.find("ConfigMap", "dependent").await, None);

        world.define(kind.crd()).await;
        world.until_exists(&kind.kind, "w").await;
        world.until_exists("ConfigMap", "dependent").await;
        setup.until_ready_reason(&world, "ChildrenReady").await;
        assert!(is_sent(&world.hook.last(), &kind));
        world.assert_no_event("UnmanagedChild").await;

        world.delete(CRD, &kind.crd_name()).await;
        world.until_gone(CRD, &kind.crd_name()).await;
        world.edit(at("2")).await;
        world.until_has("ConfigMap", "plain", "/data/v", "2").await;
        until("the key is absent again", async || !is_sent(&world.hook.last(), &kind)).await;
        assert_eq!(world.deletions(), NOTHING);
    })
    .await;
}

#[tokio::test]
async fn a_crd_and_its_object_may_be_in_one_reply() {
    for_each_case(Setup::ALL, async |setup| {
        let world = World::new().await;
        let kind = PrivateKind::new(&world);
        let definitions =
            rule_with("apiextensions.k8s.io/v1/customresourcedefinitions", "InPlace", json!({"anyNamespace": true}));
        setup.declare(&world, json!([definitions, optional_rule(&kind)]), json!({"fieldValidation": "Strict"})).await;
        world.start(&[STRATEGIES[usize::from(setup.is_server_side)], SLOW_DISCOVERY]);
        let parent = world.thing(json!({"children": [kind.object("w"), kind.crd()]})).await;
        world.until_has(CRD, &kind.crd_name(), "/status/acceptedNames/kind", &*kind.kind).await;
        world.define(kind.crd()).await;
        world.until_has(&kind.kind, "w", "/metadata/ownerReferences/0/uid", uid(&parent)).await;
        world.assert_no_event("SyncError").await;

        world.delete("Thing", "p").await;
        world.until_gone("Thing", "p").await;
        world.until_gone(CRD, &kind.crd_name()).await;
    })
    .await;
}

#[tokio::test]
async fn a_kind_whose_api_is_down_does_not_pass_for_absent() {
    let world = World::new().await;
    let kind = PrivateKind::new(&world);
    world.define(kind.crd()).await;
    Setup::PLAIN.declare(&world, json!([optional_rule(&kind)]), json!({})).await;
    let path = format!("/apis/{}", kind.api_version());
    world.proxy.inject(move |request| if request.path == path { Fault::Refuse(503) } else { Fault::None });
    world.thing(json!({"children": [kind.object("w")]})).await;
    Setup::PLAIN.start(&world);
    assert_contains(&world.until_readiness("WaitingForResource").await, &["cannot discover"]);
    assert_eq!(world.hook.calls().len(), 0);
    world.proxy.heal();
    world.until_exists(&kind.kind, "w").await;
}

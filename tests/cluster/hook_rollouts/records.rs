//! The records in `kube-system`: when they come and go, and what happens without them.

use super::common::*;
use crate::operating::privilege::{confine, denials};
use crate::support::*;

fn pausing() -> Value {
    json!({"steps": [early_step(), {"pause": true}]})
}

async fn paused_fleet() -> Fleet {
    let fleet = Fleet::new(Variant::WEB_HOOK, 3, pausing()).await;
    fleet.release("v2").await;
    fleet.until_phase("Paused").await;
    fleet
}

async fn delete_records(fleet: &Fleet) {
    for record in fleet.records().await {
        fleet.within("kube-system").delete("ControllerRevision", name(&record)).await;
    }
}

#[tokio::test]
async fn one_edit_can_add_the_rollout_and_change_the_hooks() {
    let fleet = Fleet::declare(World::new().await, Variant::WEB_HOOK, 3, json!({})).await;
    fleet.restart();
    fleet.until_all_have("v1").await;
    fleet.until_readiness("Running").await;
    fleet.rollout("status").await.fails_with("has no spec.hookRollout");
    assert!(fleet.proxy.since(0).iter().all(|request| !request.query.contains("rollout")));

    fleet.edit_controller(json!({"hookRollout": pausing(), "hooks": {"sync": fleet.hook.at("v2")}})).await;
    fleet.until_phase("Paused").await;
    assert_eq!(fleet.called_with("v2"), first(EARLY));
}

#[tokio::test]
async fn without_the_rollout_the_hooks_reach_all_at_once_and_old_records_never_come_back() {
    let fleet = paused_fleet().await;
    fleet
        .proxy
        .inject(|request| if request.query.contains("boathook%2Frollout") { Fault::Refuse(403) } else { Fault::None });
    fleet.edit_controller(json!({"hookRollout": null})).await;
    fleet.until_all_have("v2").await;
    fleet.until_rollout("is not in the status", Value::is_null).await;
    assert_eq!(fleet.progressing().await, Value::Null);
    assert!(!fleet.scrape().await.unwrap().contains("boathook_controller_rollout_phase{"));
    assert_eq!(fleet.records().await.len(), 4);

    fleet.kill();
    fleet.proxy.heal();
    fleet.edit_controller(json!({"hookRollout": pausing()})).await;
    fleet.restart();
    fleet.until_phase("Complete").await;
    fleet.until_records(&["state", "version"]).await;
    fleet.poke("Thing", "p2").await;
    fleet.assert_none_went_back("v1", "v2");
}

#[tokio::test]
async fn lost_records_never_give_the_new_version_to_all() {
    let fleet = paused_fleet().await;
    let state = fleet.records().await.into_iter().find(|record| name(record).ends_with("-state")).unwrap();
    fleet.within("kube-system").delete("ControllerRevision", name(&state)).await;
    fleet.until_records(&["moves", "state", "version", "version"]).await;
    assert_eq!(fleet.poke("Thing", "p2").await.path, "/v1");
    fleet.until_phase("Paused").await;

    fleet.kill();
    delete_records(&fleet).await;
    fleet.restart();
    assert_contains(&fleet.until_readiness("InvalidSpec").await, &["records of hookRollout in kube-system are gone"]);
    fleet.declare_release("v1").await;
    fleet.until_started().await;
    assert_eq!(fleet.called_with("v2"), first(EARLY));
}

#[tokio::test]
async fn records_go_with_their_controller_and_a_restored_controller_takes_up_restored_ones() {
    let fleet = paused_fleet().await;
    fleet.kill();
    let backup = [fleet.records().await, vec![fleet.controller().await]].concat();
    fleet.delete(fleet.kind(), &fleet.name).await;
    fleet.until_records(&[]).await;

    let server_fields = json!({"uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null});
    for object in backup {
        fleet.within("kube-system").create(patched(object, json!({"metadata": server_fields, "status": null}))).await;
    }
    fleet.restart();
    fleet.until_phase("Paused").await;
    assert_eq!((&*fleet.poke("Thing", "p0").await.path, &*fleet.poke("Thing", "p2").await.path), ("/v2", "/v1"));
    fleet.promote_by_annotation().await;
    fleet.until_all_have("v2").await;
}

#[tokio::test]
async fn the_old_version_is_deleted_although_requests_fail_at_the_end_of_the_rollout() {
    let fleet = paused_fleet().await;
    // The first two requests for a version's record fail.
    let mut refusals = 0..2;
    fleet.proxy.inject(move |request| match request.path.rsplit_once("/boathook-rollout-") {
        Some((_, record)) if record.contains("-version-") && refusals.next().is_some() => Fault::Refuse(500),
        _ => Fault::None,
    });
    fleet.promote_by_annotation().await;
    fleet.until_records(&["state", "version"]).await;

    // In the next rollout, each write of the state succeeds but its reply is lost.
    fleet.release("v3").await;
    fleet.until_phase("Paused").await;
    fleet.proxy.inject(|request| {
        if request.is_write() && request.path.ends_with("-state") { Fault::LoseReply } else { Fault::None }
    });
    fleet.promote_by_annotation().await;
    fleet.until_records(&["state", "version"]).await;
}

#[tokio::test]
async fn a_settled_controller_with_a_rollout_makes_no_request() {
    let fleet = paused_fleet().await;
    fleet.promote_by_annotation().await;
    fleet.until_records(&["state", "version"]).await;
    fleet.until_phase("Complete").await;
    assert_eq!(fleet.settle_parent("Thing", "p0").await, NOTHING);
}

#[tokio::test]
async fn the_rights_that_rbac_prints_are_enough_for_a_rollout() {
    let spec = json!({"hookRollout": {"steps": [{"percent": 50}]}});
    let mut fleet = Fleet::declare(World::new().await, Variant::SCRIPT, 2, spec).await;
    let flag = format!("--namespace={}", fleet.name);
    confine(&mut fleet.world, &flag).await;
    fleet.start(&[&flag]);
    fleet.until_started().await;
    fleet.release("v2").await;
    fleet.until_all_have("v2").await;
    fleet.until_records(&["state", "version"]).await;
    assert_eq!(denials(&fleet), NOTHING);
}

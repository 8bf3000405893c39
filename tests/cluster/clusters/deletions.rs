//! The end of remote children: the teardown, keeping, and the deletion guard.

use crate::applications::run_once::once;
use crate::deletions::common::{for_each_case, is_terminating, run_one_sync};
use crate::support::remote::{ABANDON, Remote, anywhere, at, kubeconfig_secret};
use crate::support::*;

fn in_east(name: &str) -> Value {
    at("east", config_map(name, json!({})))
}

#[tokio::test]
async fn remote_children_go_before_the_local_ones_that_give_access() {
    for_each_case([Setup::ALL[0], Setup::ALL[3]], async |setup| {
        let world = setup.world(json!([anywhere("v1/configmaps"), rule("v1/secrets", "InPlace")]), json!({})).await;
        let east = Remote::new(&world, "east", server::remote()).await;
        world.thing(json!({"children": [in_east("a"), east.secret(), config_map("machine", json!({}))]})).await;
        east.until_exists("ConfigMap", "a").await;
        assert_eq!(world.settle_with(&[&east]).await, NOTHING);
        world.assert_no_event("Warning").await;

        east.patch("ConfigMap", "a", json!({"metadata": {"finalizers": ["example.com/slow"]}})).await;
        world.delete("Thing", "p").await;
        until("the remote child is being deleted", async || is_terminating(&east.get("ConfigMap", "a").await)).await;
        // The teardown must go on without anything in memory.
        let mark = east.proxy.mark();
        setup.start(&world);
        until("the child is watched again", async || east.proxy.since(mark).iter().any(|it| it.is_watch())).await;
        world.until_idle().await;
        assert_eq!(world.deletions(), NOTHING);
        world.get("Secret", "east-kubeconfig").await;

        east.patch("ConfigMap", "a", json!({"metadata": {"finalizers": null}})).await;
        for (kind, name) in [("Thing", "p"), ("Secret", "east-kubeconfig"), ("ConfigMap", "machine")] {
            world.until_gone(kind, name).await;
        }
        assert_eq!(world.ledgers().await, [Value::Null; 0]);
    })
    .await;
}

#[tokio::test]
async fn a_foreground_deletion_that_takes_the_secret_still_removes_the_remote_children() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps"), rule("v1/secrets", "InPlace")]), json!({})).await;
    let east = Remote::new(&world, "east", server::remote()).await;
    world.thing(json!({"children": [east.secret(), in_east("a"), after(in_east("b"), "ConfigMap/a")]})).await;
    world.until_ready_reason("p", "ChildrenReady").await;
    east.patch("ConfigMap", "b", json!({"metadata": {"finalizers": ["example.com/slow"]}})).await;

    world.delete_with("Thing", "p", "Foreground").await;
    world.until_gone("Secret", "east-kubeconfig").await;
    east.patch("ConfigMap", "b", json!({"metadata": {"finalizers": null}})).await;
    world.until_gone("Thing", "p").await;
    assert!(east.find("ConfigMap", "a").await.is_none());
}

#[tokio::test]
async fn a_secret_that_goes_just_before_its_parent_still_serves_the_teardown() {
    for_each_case([false, true], async |deletes_the_namespace| {
        let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps")]), json!({})).await;
        let east = world.east().await;
        world.thing(json!({"children": [in_east("a")]})).await;
        world.until_ready_reason("p", "ChildrenReady").await;

        world.delete("Secret", "east-kubeconfig").await;
        world.until_ready_reason("p", "ClusterUnavailable").await;
        let (kind, name) = if deletes_the_namespace { ("Namespace", &*world.name) } else { ("Thing", "p") };
        world.delete(kind, name).await;
        world.until_gone("Thing", "p").await;
        assert!(east.find("ConfigMap", "a").await.is_none());
    })
    .await;
}

#[tokio::test]
async fn a_run_once_child_that_has_not_finished_can_be_dropped_and_torn_down() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/pods")]), json!({})).await;
    let east = world.east().await;
    let migration = |name| at("east", once(pod(name, "psql")));
    world.thing(json!({"children": [migration("a"), migration("b"), kept(migration("c"))]})).await;
    east.until_exists("Pod", "a").await;
    world.edit(json!({"children": [migration("b"), kept(migration("c"))]})).await;
    east.until_gone("Pod", "a").await;

    world.delete("Thing", "p").await;
    world.until_gone("Thing", "p").await;
    east.until_gone("Pod", "b").await;
    east.until_has("Pod", "c", "/metadata/finalizers", Value::Null).await;
}

#[tokio::test]
async fn an_orphaned_run_once_child_is_not_left_with_a_finalizer() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/pods")]), json!({})).await;
    let east = world.east().await;
    world.thing(json!({"children": [at("east", once(pod("a", "psql")))]})).await;
    east.until_exists("Pod", "a").await;
    world.delete_with("Thing", "p", "Orphan").await;
    world.until_gone("Thing", "p").await;
    east.until_has("Pod", "a", "/metadata/finalizers", Value::Null).await;
}

#[tokio::test]
async fn another_name_for_the_same_cluster_deletes_nothing() {
    for_each_case([false, true], async |adopts| {
        let rule = patched(anywhere("v1/configmaps"), json!({"adoptExisting": adopts}));
        let world = Setup::PLAIN.world(json!([rule]), json!({})).await;
        let east = world.east().await;
        world.create(kubeconfig_secret("prod", &east.kubeconfig(&east.access.account_token))).await;
        let parent = world.thing(json!({"children": [in_east("a")]})).await;
        world.until_ready_reason("p", "ChildrenReady").await;

        world.edit(json!({"children": [at("prod", config_map("a", json!({})))]})).await;
        world.until_event(&["Waiting", "a@east", "a@prod"]).await;
        run_one_sync(&world, &parent).await;
        world.annotate("Thing", "p", ABANDON, "east").await;
        run_one_sync(&world, &parent).await;
        world.boathook(&format!("adopt thing/p --controller {}", world.name)).await.ok();
        world.until_ready_reason("p", "ChildrenReady").await;
        assert_eq!(world.settle().await, NOTHING);
        assert_eq!(east.deletions(), NOTHING);
    })
    .await;
}

#[tokio::test]
async fn a_secret_may_lead_to_the_parents_own_cluster() {
    for_each_case([Setup::ALL[0], Setup::ALL[2]], async |setup| {
        let world = setup.world(json!([anywhere("v1/configmaps")]), json!({})).await;
        let east = Remote::new(&world, "east", server::shared()).await;
        world.create(east.secret()).await;
        let parent = world.thing(json!({"children": [in_east("a"), config_map("b", json!({}))]})).await;
        world.until_exists("ConfigMap", "a").await;
        assert_eq!(world.settle_with(&[&east]).await, NOTHING);
        assert_eq!(world.hook.last().children().count(), 2);

        world.edit(json!({"children": [config_map("a", json!({})), in_east("b")]})).await;
        world.until_event(&["Waiting"]).await;
        run_one_sync(&world, &parent).await;
        assert_eq!([world.deletions(), east.deletions()].concat(), NOTHING);
    })
    .await;
}

#[tokio::test]
async fn kept_children_stay_and_so_does_their_namespace() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps"), anywhere("v1/namespaces")]), json!({})).await;
    let east = world.east().await;
    let home = format!("{}-home", world.name);
    let namespace = at("east", object("v1", "Namespace", &home, json!({})));
    let inside = |child| after(placed(child, &home), &format!("Namespace/{home}"));
    world.thing(json!({"children": [namespace, inside(kept(in_east("data"))), inside(in_east("cache"))]})).await;
    world.until_ready_reason("p", "ChildrenReady").await;

    world.delete("Thing", "p").await;
    world.until_gone("Thing", "p").await;
    assert_eq!(east.deletions(), ["DELETE configmaps/cache"]);
    east.within(&home).get("ConfigMap", "data").await;
}

#[tokio::test]
async fn an_orphaning_deletion_leaves_remote_children_and_adopt_takes_them_back() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps")]), json!({})).await;
    let east = world.east().await;
    let spec = json!({"children": [in_east("a")]});
    world.thing(spec.clone()).await;
    let child = east.until_exists("ConfigMap", "a").await;
    world.settle_with(&[&east]).await;

    world.delete_with("Thing", "p", "Orphan").await;
    world.until_gone("Thing", "p").await;
    assert_eq!(east.deletions(), NOTHING);

    world.thing(spec).await;
    world.until_ready_reason("p", "ChildrenNotReady").await;
    assert_contains(&world.boathook(&format!("adopt thing/p --controller {}", world.name)).await.ok(), &["a@east"]);
    world.until_ready_reason("p", "ChildrenReady").await;
    assert_eq!(uid(&east.get("ConfigMap", "a").await), uid(&child));
}

#[tokio::test]
async fn the_deletion_guard_holds_each_namesake_until_it_is_approved() {
    let guarded = patched(anywhere("v1/configmaps"), json!({"confirmDeletion": true}));
    let world = Setup::PLAIN.world(json!([guarded]), json!({})).await;
    let east = world.east().await;
    world.thing(json!({"children": [config_map("a", json!({})), in_east("a"), in_east("b")]})).await;
    world.until_ready_reason("p", "ChildrenReady").await;

    world.edit(json!({"children": []})).await;
    world.until_held(&["a", "a", "b"]).await;
    let approved = east.get("ConfigMap", "b").await;
    east.annotate("ConfigMap", "b", "boathook/deletion-approved", uid(&approved)).await;
    world.until_held(&["a", "a"]).await;
    east.until_gone("ConfigMap", "b").await;
    east.get("ConfigMap", "a").await;

    east.go_down();
    world.until_unavailable(&["east"]).await;
    world.poke("Thing", "p").await;
    world.until_held(&["a", "a"]).await;
    east.proxy.heal();

    assert_contains(&world.boathook(&format!("approve {} --yes", world.name)).await.ok(), &["a@east"]);
    east.until_gone("ConfigMap", "a").await;
    world.until_gone("ConfigMap", "a").await;
}

#[tokio::test]
async fn remote_deletions_count_towards_the_limit() {
    let limit = json!({"deletionLimit": {"count": 1, "period": "1h"}});
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps")]), limit).await;
    let east = world.east().await;
    world.thing(json!({"children": [in_east("a"), in_east("b")]})).await;
    world.until_ready_reason("p", "ChildrenReady").await;

    world.edit(json!({"children": []})).await;
    world.until_held(&["a", "b"]).await;
    assert_eq!(east.deletions(), NOTHING);
}

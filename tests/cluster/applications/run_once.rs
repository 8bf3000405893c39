//! `boathook/run-once`.

use crate::deletions::common::for_each_case;
use crate::operating::privilege::{confine, denials};
use crate::support::*;

pub const COMPLETED: &str = "/metadata/annotations/boathook~1completed";

pub fn once(child: Value) -> Value {
    annotated(child, json!({"boathook/run-once": "true"}))
}

/// A Job that gets a Pod, and is deleted by Kubernetes as soon as it has finished.
pub fn expiring_job(name: &str) -> Value {
    patched(job(name, "psql"), json!({"spec": {"suspend": false, "ttlSecondsAfterFinished": 0, "backoffLimit": 0}}))
}

/// Ends the running Pod of a Job, as a kubelet would.
pub async fn finish(world: &World, job: &str, phase: &str) {
    let job = world.until_exists("Job", job).await;
    let find = async || {
        let pods = world.list("Pod").await;
        pods.into_iter().find(|pod| pod["metadata"]["ownerReferences"][0]["uid"] == uid(&job)).ok_or(String::new())
    };
    let pod = eventually("the Job has a Pod", find).await;
    world.patch_status("Pod", name(&pod), json!({"phase": phase})).await;
}

/// How many objects of a resource the controller has created.
pub fn creations(world: &World, plural: &str) -> usize {
    let requests = world.proxy.since(0).into_iter();
    requests.filter(|it| it.is_write() && it.code == 201 && it.path.contains(&format!("/{plural}"))).count()
}

fn rules(method: &str) -> Value {
    json!([rule("batch/v1/jobs", method), rule("v1/pods", method), rule("v1/configmaps", "InPlace")])
}

fn migration_and_app() -> Value {
    json!({"children": [once(expiring_job("migrate")), after(config_map("app", json!({})), "Job/migrate")]})
}

#[tokio::test]
async fn a_job_that_has_expired_is_not_created_again_and_counts_as_ready() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(rules("Recreate"), json!({})).await;
        world.thing(migration_and_app()).await;
        world.until_exists("Job", "migrate").await;
        assert_eq!(world.settle().await, NOTHING);
        finish(&world, "migrate", "Succeeded").await;
        world.until_gone("Job", "migrate").await;
        world.until_exists("ConfigMap", "app").await;
        setup.until_ready_reason(&world, "ChildrenReady").await;
        assert_eq!(world.get("Thing", "p").await.pointer(COMPLETED), Some(&json!("Job/migrate")));
        assert_contains(
            &world.boathook("status thing/p").await.ok(),
            &["note: completed, and not run again: Job/migrate"],
        );

        // Neither does a rollback to a reply that had it bring it back.
        world.edit(json!({"children": []})).await;
        world.until_gone("ConfigMap", "app").await;
        world.edit(migration_and_app()).await;
        world.until_exists("ConfigMap", "app").await;
        assert_eq!(world.settle().await, NOTHING);
        assert_eq!(creations(&world, "jobs"), 1);
    })
    .await;
}

#[tokio::test]
async fn a_job_that_finishes_and_expires_while_boathook_is_down_is_not_created_again() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(rules("OnDelete"), json!({})).await;
        world.thing(migration_and_app()).await;
        world.until_exists("Job", "migrate").await;
        world.kill();
        finish(&world, "migrate", "Succeeded").await;
        until("the Job has expired", async || {
            world.find("Job", "migrate").await.is_none_or(|job| job["metadata"]["deletionTimestamp"].is_string())
        })
        .await;

        // The Job goes even though the hook is down.
        world.hook.answer(|_| Reply::text(500, ""));
        setup.start(&world);
        world.until_gone("Job", "migrate").await;
        world.answer_children(|call| call.spec()["children"].clone());
        world.until_exists("ConfigMap", "app").await;
        world.settle().await;
        assert_eq!(creations(&world, "jobs"), 1);
    })
    .await;
}

#[tokio::test]
async fn only_success_is_final() {
    let world = Setup::PLAIN.world(rules("Recreate"), json!({})).await;
    let with_image = |image| json!({"children": [once(pod("task", image))]});
    world.thing(with_image("a")).await;
    let first = world.until_exists("Pod", "task").await;
    world.patch_status("Pod", "task", json!({"phase": "Failed"})).await;
    world.delete("Pod", "task").await;
    until("it is created again", async || world.find("Pod", "task").await.is_some_and(|it| uid(&it) != uid(&first)))
        .await;
    world.edit(with_image("b")).await;
    let last = world.until_has("Pod", "task", "/spec/containers/0/image", "b").await;

    world.patch_status("Pod", "task", json!({"phase": "Succeeded"})).await;
    world.until_has("Pod", "task", "/metadata/finalizers", Value::Null).await;
    world.edit(with_image("c")).await;
    world.settle().await;
    assert_eq!(uid(&world.get("Pod", "task").await), uid(&last));

    // Taking it off the record is the way to run it again.
    world.delete("Pod", "task").await;
    world.settle().await;
    assert_eq!(world.find("Pod", "task").await, None);
    world.annotate("Thing", "p", "boathook/completed", Value::Null).await;
    world.until_has("Pod", "task", "/spec/containers/0/image", "c").await;
}

#[tokio::test]
async fn adding_and_removing_the_annotation_recreates_nothing() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(rules("Recreate"), json!({})).await;
        world.thing(json!({"children": [job("task", "a")]})).await;
        world.until_exists("Job", "task").await;
        let finalizer = format!("run-once.boathook/{}-{}", setup.controller_kind().to_lowercase(), world.name);
        for (child, finalizers) in [(once(job("task", "a")), json!([finalizer])), (job("task", "a"), Value::Null)] {
            world.edit(json!({"children": [child]})).await;
            world.until_has("Job", "task", "/metadata/finalizers", finalizers).await;
            assert_eq!(world.settle().await, NOTHING);
        }
        assert_eq!(world.deletions(), NOTHING);
    })
    .await;
}

#[tokio::test]
async fn the_finalizer_holds_no_child_whose_parent_has_gone_or_let_it_go() {
    for_each_case(["Background", "Foreground", "Orphan", "while down", "unselected", "dropped"], async |ending| {
        let world = Setup::PLAIN.world(rules("OnDelete"), json!({})).await;
        world.thing(json!({"children": [once(job("task", "a"))]})).await;
        world.until_exists("Job", "task").await;
        match ending {
            "while down" => {
                world.kill();
                world.delete("Thing", "p").await;
                until("the Job is deleted", async || {
                    world.get("Job", "task").await["metadata"]["deletionTimestamp"].is_string()
                })
                .await;
                Setup::PLAIN.start(&world);
            }
            "unselected" => {
                world.patch("Thing", "p", json!({"metadata": {"labels": {"test": null}}})).await;
                world.delete("Job", "task").await;
            }
            "dropped" => _ = world.edit(json!({"children": []})).await,
            propagation => {
                world.delete_with("Thing", "p", propagation).await;
                world.until_gone("Thing", "p").await;
                if propagation == "Orphan" {
                    world.delete("Job", "task").await;
                }
            }
        }
        world.until_gone("Job", "task").await;
    })
    .await;
}

#[tokio::test]
async fn a_kept_child_that_succeeds_and_is_deleted_while_its_parent_is_paused_is_recorded_afterwards() {
    let world = Setup::PLAIN.world(rules("OnDelete"), json!({})).await;
    world.thing(json!({"children": [kept(once(pod("task", "a")))]})).await;
    world.until_exists("Pod", "task").await;
    world.named_thing("witness", json!({"children": [once(pod("witness", "a"))]})).await;
    world.until_exists("Pod", "witness").await;
    world.annotate("Thing", "p", "boathook/paused", "true").await;
    world.patch_status("Pod", "task", json!({"phase": "Succeeded"})).await;
    world.delete("Pod", "task").await;
    // The search that lets this Pod go has also seen the other.
    world.delete("Thing", "witness").await;
    world.until_gone("Pod", "witness").await;

    world.annotate("Thing", "p", "boathook/paused", Value::Null).await;
    world.until_has("Thing", "p", COMPLETED, "Pod/task").await;
    world.until_gone("Pod", "task").await;
}

#[tokio::test]
async fn the_finalizer_stays_until_the_success_is_on_record() {
    let world = Setup::PLAIN.world(rules("OnDelete"), json!({})).await;
    world.thing(json!({"children": [once(pod("task", "a"))]})).await;
    world.until_exists("Pod", "task").await;
    world
        .proxy
        .inject(|it| if it.is_write() && it.path.ends_with("/things/p") { Fault::Refuse(500) } else { Fault::None });
    world.patch_status("Pod", "task", json!({"phase": "Succeeded"})).await;
    world.delete("Pod", "task").await;
    world.until_event(&["SyncError", "cannot update Thing"]).await;
    assert!(world.find("Pod", "task").await.is_some());
    world.proxy.heal();
    world.until_gone("Pod", "task").await;
    world.settle().await;
    assert_eq!(creations(&world, "pods"), 1);
}

#[tokio::test]
async fn the_printed_rights_are_enough() {
    let mut world = World::new().await;
    Setup::PLAIN.declare(&world, rules("OnDelete"), json!({})).await;
    confine(&mut world, "--uses run-once").await;
    Setup::PLAIN.start(&world);
    world.thing(json!({"children": [once(expiring_job("migrate"))]})).await;
    finish(&world, "migrate", "Succeeded").await;
    world.until_gone("Job", "migrate").await;
    assert_eq!(denials(&world), NOTHING);
}

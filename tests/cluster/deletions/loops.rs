//! Loops in which every round deletes a different object, so that no write repeats an earlier one.

use std::time::Duration;

use super::common::*;
use crate::support::*;

/// Asserts that the next two deletions are at least the shortest pause apart. A slow machine only widens the gap.
async fn assert_deletions_are_slowed(world: &World) {
    let mark = world.proxy.mark();
    let gap = eventually("two more children are deleted", async || {
        let mut deletions = world.proxy.since(mark);
        deletions.retain(|request| request.method == "DELETE" && request.code == 200);
        match &deletions[..] {
            [first, second, ..] => Ok(second.at - first.at),
            fewer => Err(format!("{} deletions", fewer.len())),
        }
    })
    .await;
    assert!(gap >= Duration::from_secs(1), "two deletions came within {gap:?}");
}

/// Kubernetes copies a Service's labels to its Endpoints, so the generated selector adopts them. The hook does not
/// return them, so they are deleted, and Kubernetes creates them again.
#[tokio::test]
async fn deleting_what_another_controller_keeps_creating_is_slowed_and_reported() {
    let rules = [rule("v1/services", "InPlace"), rule("v1/endpoints", "InPlace")];
    let world = World::with_composite(json!({"childResources": rules})).await;
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    world.thing(json!({"children": [object("v1", "Service", "web", json!({"spec": spec}))]})).await;
    world.until_event(&["Warning NotSettling", "Endpoints"]).await;
    assert_deletions_are_slowed(&world).await;
}

#[tokio::test]
async fn a_child_with_a_new_name_in_every_reply_is_slowed_and_reported() {
    let world = World::with_composite(json!({})).await;
    world.hook.answer(|_| json!({"children": [config_map(&format!("child-{:x}", fastrand::u64(..)), json!({}))]}));
    world.thing(json!({})).await;
    world.until_event(&["Warning NotSettling", "ConfigMap"]).await;
    assert_deletions_are_slowed(&world).await;
}

/// If the replacements counted as a loop, the pauses would add up to far more than the test waits.
#[tokio::test]
async fn a_hook_that_replaces_failed_pods_is_never_slowed() {
    const FAILURES: u64 = 25;
    let world = World::with_composite(json!({"childResources": [rule("v1/pods", "OnDelete")]})).await;
    world.hook.answer(|call| {
        let failures = call.parent()["status"]["failures"].as_u64().unwrap_or(0);
        if call.children().any(|pod| pod["status"]["phase"] == "Failed") {
            json!({"children": [], "status": {"failures": failures + 1}})
        } else {
            json!({"children": [pod("worker", "app:1")], "status": {"failures": failures}})
        }
    });
    let parent = world.thing(json!({})).await;
    world.until_exists("Pod", "worker").await;
    for _ in 0..FAILURES {
        let failed = world.patch_status("Pod", "worker", json!({"phase": "Failed"})).await;
        let is_replaced = async || world.find("Pod", "worker").await.is_some_and(|pod| uid(&pod) != uid(&failed));
        until("the failed Pod is replaced", is_replaced).await;
    }
    world.until_has("Thing", "p", "/status/failures", FAILURES).await;
    run_one_sync(&world, &parent).await;
    world.assert_no_event("NotSettling").await;
}

/// Each run has a new name, as the Jobs of a CronJob do.
#[tokio::test]
async fn a_hook_that_replaces_finished_jobs_is_never_slowed() {
    const RUNS: u64 = 25;
    let world = World::with_composite(json!({"childResources": [rule("batch/v1/jobs", "OnDelete")]})).await;
    world.hook.answer(|call| {
        let mut run = call.parent()["status"]["run"].as_u64().unwrap_or(0);
        if call.children().any(|job| name(job) == format!("run-{run}") && job["status"]["succeeded"] == 1) {
            run += 1;
        }
        // With `managedBy`, Kubernetes leaves the Job's status to the test.
        let template = json!({"spec": patched(pod("", "app:1")["spec"].take(), json!({"restartPolicy": "Never"}))});
        let spec = json!({"managedBy": "example.com/test", "template": template});
        let job = object("batch/v1", "Job", &format!("run-{run}"), json!({"spec": spec}));
        json!({"children": [job], "status": {"run": run}})
    });
    let parent = world.thing(json!({})).await;
    let time = "2020-01-01T00:00:00Z";
    // Kubernetes 1.30 refuses `SuccessCriteriaMet` on such a Job, and from 1.32 on `Complete` is refused without it.
    let is_1_30 = world.fetch("/version").await.unwrap()["minor"] == "30";
    let types = if is_1_30 { &["Complete"][..] } else { &["SuccessCriteriaMet", "Complete"] };
    let conditions = Vec::from_iter(types.iter().map(|name| json!({"type": name, "status": "True"})));
    let finished = json!({"startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions});
    for run in 0..RUNS {
        let job = format!("run-{run}");
        world.until_exists("Job", &job).await;
        world.patch_status("Job", &job, finished.clone()).await;
        world.until_gone("Job", &job).await;
    }
    run_one_sync(&world, &parent).await;
    world.assert_no_event("NotSettling").await;
}

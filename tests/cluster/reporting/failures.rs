//! Syncs that fail, as the parent's `Ready` condition, the controller's status and `boathook status` show them.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::*;

const CC: &str = "CompositeController";
const NOT_READY: &str = "boathook_controller_not_ready_parents";

#[tokio::test]
async fn an_edit_that_cannot_be_synced_is_not_ready_and_an_unchanged_parent_stays_ready() {
    let world = World::with_composite(json!({"readyCondition": true})).await;
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    world.settle().await;
    let ready = world.until_ready_reason("p", "ChildrenReady").await;

    world.hook.answer(|_| Reply::text(500, "out of cheese"));
    world.poke("Thing", "p").await;
    world.until_more_calls(2).await;
    assert_eq!(world.get("Thing", "p").await["status"]["conditions"], json!([ready]));

    world.edit(json!({"version": 2})).await;
    world.named_thing("new", json!({})).await;
    for parent in ["p", "new"] {
        let failed = world.until_ready_reason(parent, "SyncFailed").await;
        assert_eq!(failed["status"], "False");
        assert_contains(text(&failed["message"]), &["sync hook", "out of cheese"]);
    }
    let status = world.get("Thing", "p").await["status"].take();
    assert_eq!([&status["seen"], &status["observedGeneration"]], [1, 1]);
    assert_contains(&world.boathook("status thing/p").await.ok(), &["not ready: Ready is False: sync hook"]);

    world.hook.answer(Call::mirror);
    world.until_ready_reason("p", "ChildrenReady").await;
}

#[tokio::test]
async fn each_way_of_failing_makes_an_edited_parent_not_ready() {
    let world = World::with_composite(json!({"readyCondition": true})).await;
    let good = json!({"children": [config_map("a", json!({}))], "reply": null});
    world.thing(good.clone()).await;
    for (edit, refused, cause) in [
        (json!({"reply": {"children": 1}}), "", "invalid reply"),
        (json!({"children": [config_map("a", json!({"no spaces": "x"}))]}), "", "cannot update ConfigMap"),
        (json!({"children": []}), "DELETE configmaps/a", "cannot delete ConfigMap"),
    ] {
        world.until_ready_reason("p", "ChildrenReady").await;
        world.proxy.inject(move |request| if request.brief() == refused { Fault::Refuse(500) } else { Fault::None });
        world.edit(edit).await;
        assert_contains(text(&world.until_ready_reason("p", "SyncFailed").await["message"]), &[cause]);
        world.edit(good.clone()).await;
    }
    // During an outage most parents are never sent to the hook.
    let nobody = format!("http://127.0.0.1:{}/sync", program::spare_port());
    world.patch(CC, &world.name, json!({"spec": {"hooks": {"sync": {"webhook": {"url": nobody}}}}})).await;
    world.until_readiness("HookDown").await;
    world.edit(json!({"version": 2})).await;
    assert_contains(text(&world.until_ready_reason("p", "SyncFailed").await["message"]), &["cannot connect"]);
}

#[tokio::test]
async fn a_cause_that_differs_each_time_is_not_written_each_time() {
    let world = World::with_composite(json!({"readyCondition": true})).await;
    let calls = AtomicU32::new(0);
    world.hook.answer(move |_| {
        Reply::problem(json!({"detail": format!("request {}", calls.fetch_add(1, Ordering::Relaxed))}))
    });
    world.thing(json!({})).await;
    world.until_more_calls(8).await;
    // Each write would make the parent due at once, so there would be one for each call.
    assert!(world.proxy.writes_since(0).len() < 4, "{:?}", world.proxy.writes_since(0));
    let first = world.until_ready_reason("p", "SyncFailed").await["message"].take();
    until("the message follows", async || world.until_ready_reason("p", "SyncFailed").await["message"] != first).await;
}

#[tokio::test]
async fn a_failed_job_is_counted_as_not_ready() {
    let jobs = rule("batch/v1/jobs", "OnDelete");
    let world = World::with_composite(json!({"readyCondition": true, "childResources": [jobs]})).await;
    world.named_thing("fine", json!({})).await;
    let failing = patched(job("migrate", "psql"), json!({"spec": {"suspend": false, "activeDeadlineSeconds": 1}}));
    world.thing(json!({"children": [failing]})).await;
    until("the Job has failed", async || {
        text(&world.until_ready_reason("p", "ChildrenNotReady").await["message"]).contains("Failed is True")
    })
    .await;
    world.until_has(CC, &world.name, "/status/notReady", 1).await;
    world.until_metric(NOT_READY, "", 1).await;
    let table = world.kubectl(&format!("get cc {}", world.name), "").await.ok();
    let rows = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace().skip(4).take(2))));
    assert_eq!(rows, [["FAILING", "NOTREADY"], ["0", "1"]]);
    let rows = world.boathook("status -o json").await.json();
    assert_eq!(rows.as_array().unwrap().iter().find(|row| row["name"] == world.name).unwrap()["notReady"], 1);

    world.delete("Thing", "p").await;
    world.until_has(CC, &world.name, "/status/notReady", 0).await;
    world.patch(CC, &world.name, json!({"spec": {"readyCondition": false}})).await;
    world.until_has(CC, &world.name, "/status/notReady", Value::Null).await;
    assert!(!world.scrape().await.unwrap().contains(&format!("{NOT_READY}{{")));
}

#[tokio::test]
async fn crds_from_before_the_count_still_get_the_rest_of_the_status() {
    let server = Server::without_controllers().await;
    let world = World::on(&server).await;
    let mut definition = boathook::api::crds::all().remove(0);
    let status = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    status["properties"].as_object_mut().unwrap().remove("notReady").unwrap();
    server.sandbox.apply_all(&[definition]).await.unwrap();
    world.composite(json!({"readyCondition": true})).await;
    world.start(&[]);
    world.until_readiness("Running").await;
    assert_eq!(world.log().matches("controllers get no status.notReady").count(), 1);
}

#[tokio::test]
async fn a_hook_explains_a_failure_although_secrets_are_involved() {
    let world = World::new().await;
    let secrets = rule("v1/secrets", "InPlace");
    world.composite(json!({"readyCondition": true, "childResources": [secrets]})).await;
    world.start(&[]);
    world.hook.answer(|_| json!({"children": [secret("s", json!({"password": "hunter2"}))]}));
    world.thing(json!({})).await;
    world.settle().await;

    world.hook.answer(|_| Reply::problem(json!({"detail": "no plan \"gold\" for hunter2", "trace": "line 7"})));
    world.edit(json!({"plan": "gold"})).await;
    let cause = "it answered 500 Internal Server Error: no plan \"gold\" for ***";
    world.until_event(&["SyncError", cause]).await;
    assert_contains(text(&world.until_ready_reason("p", "SyncFailed").await["message"]), &[cause]);
    let diff = world.boathook(&format!("diff thing/p --controller {}", world.name)).await;
    assert_contains(&diff.stderr, &[cause, "line 7"]);

    let published = world.events().await.concat() + &world.log();
    assert!(!published.contains("line 7") && !(published + &diff.stderr + &diff.stdout).contains("hunter"));
}

#[tokio::test]
async fn a_token_in_a_hooks_url_is_in_no_log_line_or_metric() {
    let world = World::new().await;
    world.composite(json!({"hooks": {"sync": {"webhook": {"url": world.hook.url("sync?token=hunter2")}}}})).await;
    world.start(&["--zap-log-level=6"]);
    world.thing(json!({})).await;
    world.settle().await;
    let published = world.log() + &world.scrape().await.unwrap();
    assert_contains(&published, &["called the hook", "sync?token=xxxxx"]);
    assert!(!published.contains("hunter2"));
}

#[tokio::test]
async fn status_shows_which_child_was_refused_and_which_is_missing() {
    let rules = [rule("apps/v1/statefulsets", "InPlace"), rule("batch/v1/jobs", "OnDelete")];
    let world = World::with_composite(json!({"readyCondition": true, "childResources": rules})).await;
    let db =
        |service: &str| patched(workload("StatefulSet", "db", json!({})), json!({"spec": {"serviceName": service}}));
    world.thing(json!({"children": [db("first")]})).await;
    world.until_ready_reason("p", "ChildrenReady").await;
    world.edit(json!({"children": [db("immutable"), after(job("migrate", "psql"), "StatefulSet/db")]})).await;
    world.until_ready_reason("p", "SyncFailed").await;

    let drawing = world.boathook("status thing/p").await.ok();
    assert_contains(&drawing, &["/db  not ready: cannot update it: ", "/migrate  not ready: it does not exist yet"]);
    let root = world.boathook("status thing/p -o json").await.json();
    assert_contains(&root["blockers"].to_string(), &["Sync error: cannot update StatefulSet"]);
    assert_eq!([&root["ready"], &root["children"][0]["ready"]], [false, false]);
    assert_eq!([&root["missingChildren"][0]["kind"], &root["missingChildren"][0]["name"]], ["Job", "migrate"]);

    // Without the condition, the controller's status tells.
    world.patch(CC, &world.name, json!({"spec": {"readyCondition": false}})).await;
    world.until_has("Thing", "p", "/status/conditions", Value::Null).await;
    until("the child is still not ready", async || {
        world.boathook("status thing/p").await.ok().contains("/db  not ready: cannot update it: ")
    })
    .await;
}

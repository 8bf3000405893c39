//! Drives `tests/data/apply-cases.yaml`, whose header describes its format.

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, StreamExt, stream};
use http::Method;

use crate::support::client::MERGE_PATCH;
use crate::support::*;

#[tokio::test]
async fn every_apply_case_reaches_its_expected_child_and_settles() {
    let mut file: Value = serde_saphyr::from_str(include_str!("../../data/apply-cases.yaml")).unwrap();
    expand(&mut file);
    let cases = file["cases"].as_array().unwrap();
    let runs = cases
        .iter()
        .map(async |case| AssertUnwindSafe(run(case)).catch_unwind().await.err().map(|_| text(&case["name"])));
    let failed: Vec<_> = stream::iter(runs).buffer_unordered(3).filter_map(async |name| name).collect().await;
    assert_eq!((failed, cases.len()), (Vec::new(), 34));
}

fn expand(value: &mut Value) {
    match value {
        Value::Object(fields) if fields.contains_key("$repeat") => {
            *value = text(&fields["$repeat"][0]).repeat(fields["$repeat"][1].as_u64().unwrap() as usize).into();
        }
        Value::Object(fields) => fields.values_mut().for_each(expand),
        Value::Array(items) => items.iter_mut().for_each(expand),
        _ => {}
    }
}

async fn run(case: &Value) {
    let (world, steps) = (World::new().await, case["steps"].as_array().unwrap());
    if case["crd"].is_object() {
        world.define(case["crd"].clone()).await;
    }
    for given in case["given"].as_array().into_iter().flatten() {
        _ = world.try_create(given).await.inspect_err(|status| assert_eq!(status["reason"], "AlreadyExists"));
    }
    let first = &steps[0]["desired"];
    let (api_version, kind, child) = (text(&first["apiVersion"]), text(&first["kind"]), name(first));
    world.discover(api_version).await;
    let plural = world.resource(kind).unwrap().plural;
    world.composite(json!({"childResources": [rule(&format!("{api_version}/{plural}"), text(&case["method"]))]})).await;
    world.thing(json!({})).await;
    world.start(&[]);

    let mut before = Value::Null;
    for (number, step) in steps.iter().enumerate() {
        let place = format!("{}, step {number}", case["name"]);
        take(&world, step, &world.path(kind, child)).await;
        // A new reply of the hook wakes no controller. The edit of another actor must.
        if step["desired"].is_object() {
            world.poke("Thing", "p").await;
        }
        if step["error"] == true {
            world.until_event(&["Warning SyncError", kind]).await;
        } else {
            // The workload controllers may still be at the child, and each edit of theirs may cost a dry run.
            until("syncs cost nothing", async || {
                world.settle().await.is_empty() && has_seen(&world, kind, child).await
            })
            .await;
        }
        let after = world.get(kind, child).await;
        check(&place, step, &before, &after);
        if step["error"] != true {
            let mark = world.proxy.mark();
            world.start(&[]);
            until("syncs cost nothing again", async || world.settle().await.is_empty()).await;
            assert_eq!(world.proxy.writes_since(mark), NOTHING, "{place}, after a restart");
        }
        before = after;
    }
}

async fn has_seen(world: &World, kind: &str, child: &str) -> bool {
    world.hook.last().children().next() == world.find(kind, child).await.as_ref()
}

async fn take(world: &World, step: &Value, path: &str) {
    let (desired, echo, foreign) = (step["desired"].clone(), step["echo"].clone(), &step["foreign"]);
    if desired.is_object() {
        return world.hook.answer(move |call| match call.children().next().filter(|_| echo.is_object()) {
            Some(sent) => json!({"children": [patched(sent.clone(), echo.clone())]}),
            None => json!({"children": [desired]}),
        });
    }
    let path = format!("{path}/{}", text(&foreign["subresource"]));
    let (content_type, patch) =
        foreign.get("merge").map_or(("application/json-patch+json", &foreign["json"]), |it| (MERGE_PATCH, it));
    world.send(Method::PATCH, path.trim_end_matches('/'), content_type, patch).await.unwrap();
}

fn check(place: &str, step: &Value, before: &Value, after: &Value) {
    if step["uid"].is_string() {
        assert_eq!(if uid(before) == uid(after) { "kept" } else { "new" }, step["uid"], "{place}: the UID");
    }
    for check in step["expect"].as_array().into_iter().flatten() {
        let pointer = text(&check["pointer"]);
        let expected = match check.get("equals") {
            None if check["unchanged"] == true => Some(before.pointer(pointer).expect(place)),
            expected => expected,
        };
        assert_eq!(after.pointer(pointer), expected, "{place}: {pointer}");
    }
}

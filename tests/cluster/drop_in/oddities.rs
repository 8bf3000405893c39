//! Replies, resources and refusals that are rare, and that Go's libraries cope with.

use crate::drop_in::process::page;
use crate::support::admission::review;
use crate::support::*;

#[tokio::test]
async fn half_of_a_surrogate_pair_and_a_byte_that_is_not_utf_8_become_the_replacement_character() {
    let world = World::with_composite(json!({})).await;
    let reply = json!({"status": {"text": "aHALF"}, "children": [config_map("a", json!({"k": "HALFb?"}))]});
    let body = Vec::from_iter(
        reply.to_string().replace("HALF", r"\ud83d").bytes().map(|it| if it == b'?' { 0xff } else { it }),
    );
    world.hook.answer(move |_| Reply::Http(200, Vec::new(), body.clone()));
    world.thing(json!({})).await;
    world.until_has("Thing", "p", "/status/text", "a\u{fffd}").await;
    world.until_has("ConfigMap", "a", "/data/k", "\u{fffd}b\u{fffd}").await;
}

#[tokio::test]
async fn server_side_apply_keeps_what_yaml_takes_for_a_line_break() {
    let (world, value) = (World::new().await, "a \u{2028} b \u{2029} c");
    world.composite(json!({})).await;
    world.start(&["--apply-strategy=server-side-apply"]);
    world.thing(json!({"children": [config_map("a", json!({"k": value}))]})).await;
    assert_eq!(world.until_exists("ConfigMap", "a").await["data"]["k"], value);
}

#[tokio::test]
async fn an_admission_webhook_that_denies_with_409_is_quoted() {
    let world = World::new().await;
    world.until_exists("ConfigMap", "kube-root-ca.crt").await;
    world.composite(json!({})).await;
    world.start(&[]);
    world.thing(json!({"children": [config_map("existing", json!({"k": "1"}))]})).await;
    world.until_exists("ConfigMap", "existing").await;
    let admission = world.admission_webhook().await;
    admission.answer(|call| {
        let message = format!("{} is frozen", text(&call.body["request"]["name"]));
        review(call, json!({"allowed": false, "status": {"code": 409, "reason": "Conflict", "message": message}}))
    });
    world.edit(json!({"children": [config_map("existing", json!({"k": "1"})), config_map("new", json!({}))]})).await;
    world.until_event(&["SyncError", "new is frozen"]).await;
    world.delete("ValidatingWebhookConfiguration", &world.name).await;
}

#[tokio::test]
async fn a_related_resource_that_cannot_be_watched_is_polled() {
    let case = async |code| {
        let world = World::new().await;
        world.composite(json!({"hooks": {"customize": world.hook.at("customize")}})).await;
        let is_refused = |request: &proxy::Request| request.is_watch() && request.path.ends_with("/gadgets");
        world.proxy.inject(move |request| if is_refused(request) { Fault::Refuse(code) } else { Fault::None });
        world.create(gadget("load", json!({"cpu": 1}))).await;
        world.start(&[]);
        world.thing(json!({"related": [{"apiVersion": TEST_API, "resource": "gadgets"}]})).await;
        until("the watch was refused", async || world.proxy.since(0).iter().any(is_refused)).await;
        for child in ["a", "b", "c"] {
            world.assert_syncs(child).await;
        }
        world.patch("Gadget", "load", json!({"spec": {"cpu": 2}})).await;
        world.until_call("the new load", |call| call.body["related"].to_string().contains(r#""cpu":2"#)).await;
        world.assert_no_event("cannot watch").await;
    };
    futures::future::join(case(405), case(403)).await;
}

#[tokio::test]
async fn bucket_bounds_are_spelt_as_go_spells_them() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({})).await;
    world.settle().await;
    let port = world.program.lock().as_ref().unwrap().metrics_port.unwrap();
    let page = page(port, "/metrics").await;
    for (histogram, bounds) in [
        ("metacontroller_sync_request_duration_histogram_seconds", &["0.005", "1", "2.5", "10", "+Inf"][..]),
        ("workqueue_work_duration_seconds", &["1e-08", "9.999999999999999e-05", "0.001", "1", "1000"]),
        ("controller_runtime_reconcile_time_seconds", &["0.15", "1", "60"]),
    ] {
        for bound in bounds {
            let is_it = |line: &str| {
                line.starts_with(&format!("{histogram}_bucket")) && line.contains(&format!("le=\"{bound}\""))
            };
            assert!(page.lines().any(is_it), "{histogram} has no le=\"{bound}\"");
        }
    }
}

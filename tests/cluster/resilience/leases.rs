//! The Lease, and other clients, while requests hang.

use std::collections::BTreeSet;

use boathook::sandbox::process::Scratch;
use tokio_util::sync::CancellationToken;

use crate::support::*;

/// So many renewals take longer than the 10 s for which one is good.
const RENEWALS: usize = 7;

async fn assert_keeps_the_lease(world: &World) {
    let mut times = BTreeSet::new();
    until("the Lease has been renewed again and again", async || {
        assert_eq!(world.program.lock().as_mut().unwrap().exit_status(), None);
        times.insert(world.get("Lease", "metacontroller").await["spec"]["renewTime"].to_string());
        times.len() > RENEWALS
    })
    .await;
}

#[tokio::test]
async fn writes_that_hang_in_admission_take_few_seats_and_cost_no_lease() {
    let (world, dir) = (World::new().await, Scratch::new().unwrap());
    world.composite(json!({"childResources": [rule("v1/configmaps", "InPlace"), rule("v1/secrets", "InPlace")]})).await;
    world.until_exists("ConfigMap", "kube-root-ca.crt").await;
    let admission = world.admission_webhook().await;
    admission.answer(|_| Reply::Hang);
    let earlier = admission.calls().len();
    for parent in 0..10 {
        let children = Value::from_iter((0..16).map(|child| config_map(&format!("c{parent}-{child}"), json!({}))));
        world.named_thing(&format!("p{parent}"), json!({"children": children})).await;
    }
    let flags = ["--leader-election", "--leader-election-namespace", &world.name];
    world.start_without_proxy(dir.path(), &world.access.url, &flags);
    until("the writes hang", async || admission.calls().len() >= earlier + 32).await;

    world.thing(json!({"children": [secret("of-another-kind", json!({}))]})).await;
    world.until_exists("Secret", "of-another-kind").await;
    assert_eq!(admission.calls().len() - earlier, 32, "half of the default of --max-requests-in-flight");
    assert_keeps_the_lease(&world).await;
    world.delete("ValidatingWebhookConfiguration", &world.name).await;
}

#[tokio::test]
async fn the_bound_on_requests_holds_for_all_controllers_and_kinds_together() {
    let world = World::new().await;
    let kinds = [rule("v1/configmaps", "InPlace"), rule("v1/secrets", "InPlace")];
    world.composite(json!({"childResources": kinds})).await;
    world.decorator(json!({"attachments": [rule("gadgets", "InPlace")]})).await;
    world.start(&["--max-requests-in-flight=4"]);
    until("both have started", async || world.log().matches("Started controller").count() == 2).await;
    let gate = CancellationToken::new();
    let held = gate.clone();
    world.proxy.inject(move |request| if request.is_write() { Fault::Hold(held.clone()) } else { Fault::None });

    let names = ["a", "b", "c"];
    let children = [names.map(|name| config_map(name, json!({}))), names.map(|name| secret(name, json!({})))].concat();
    world.thing(json!({"children": children, "attachments": names.map(|name| gadget(name, json!({})))})).await;
    until("the seats are taken", async || world.hook.calls().len() >= 2 && world.proxy.writes_since(0).len() >= 4)
        .await;
    // A parent without children calls its hooks, and then waits for a seat too.
    world.named_thing("later", json!({})).await;
    world.until_call("the later parent", |call| name(call.parent()) == "later").await;
    assert_eq!(world.proxy.writes_since(0).len(), 4);
    gate.cancel();
    world.until_has("Thing", "p", "/status/seen", 6).await;
}

#[tokio::test]
async fn a_request_for_the_lease_that_hangs_is_repeated_in_time() {
    let world = World::new().await;
    world.start(&["--leader-election", "--leader-election-namespace", &world.name]);
    until("it leads", async || world.log().contains("Successfully acquired lease")).await;
    let mut never = Some(CancellationToken::new());
    world.proxy.inject(move |it| never.take_if(|_| it.path.contains("/leases")).map_or(Fault::None, Fault::Hold));
    assert_keeps_the_lease(&world).await;
}

#[tokio::test]
async fn a_shard_joins_again_after_the_api_server_was_frozen_with_a_write_in_flight() {
    let world = World::new().await;
    world.composite(json!({})).await;
    world.thing(json!({})).await;
    world.start(&["--sharding", "--leader-election-namespace", &world.name]);
    world.settle().await;

    let thaw = CancellationToken::new();
    let (held, mut is_frozen) = (thaw.clone(), false);
    world.proxy.inject(move |request| {
        is_frozen |= request.is_write();
        if is_frozen { Fault::Hold(held.clone()) } else { Fault::None }
    });
    world.edit(json!({"children": [config_map("in-flight", json!({}))]})).await;
    // These take longer than the Lease's 10 s and the 25 s that a process which stops gives its writes.
    until("nine heartbeats have failed", async || {
        assert_eq!(world.program.lock().as_mut().unwrap().exit_status(), None);
        world.log().matches("cannot renew the shard's lease").count() >= 9
    })
    .await;
    thaw.cancel();
    world.assert_syncs("afterwards").await;
}

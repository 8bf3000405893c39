//! Connections that die without a word, and a server that comes back with an older state.

use std::process::Command;
use std::time::Duration;

use boathook::sandbox::process::{Scratch, free_port};
use futures::future::{join, join3};

use crate::operating::process::until_readyz;
use crate::support::relay::Relay;
use crate::support::*;

/// Starts the program behind a relay, and returns once it has synced `p`. Only the API server itself speaks HTTP/2.
async fn behind_a_relay(is_http2: bool, flags: &[&str]) -> (World, Relay, Scratch) {
    let (world, dir) = (World::new().await, Scratch::new().unwrap());
    world.composite(json!({})).await;
    world.thing(json!({})).await;
    let relay = Relay::start(if is_http2 { &world.access.url } else { world.proxy.url() }).await;
    world.start_without_proxy(dir.path(), &relay.url, flags);
    world.settle().await;
    (world, relay, dir)
}

#[tokio::test]
async fn dead_connections_are_replaced_and_readyz_fails_while_there_is_no_other() {
    let recovers = async |is_http2| {
        let (world, relay, _dir) = behind_a_relay(is_http2, &[]).await;
        relay.drop_open_connections();
        // Twice the promised time, so that a busy machine does not fail this.
        within(Duration::from_secs(60), "the edit is noticed", world.assert_syncs("a")).await;
    };
    let is_blind = async {
        let port = free_port().unwrap();
        let (world, relay, _dir) =
            behind_a_relay(true, &[&format!("--health-probe-bind-address=127.0.0.1:{port}")]).await;
        until_readyz(port, 200, "ok").await;
        relay.drop_all_connections();
        until_readyz(port, 503, "no reply").await;
        until("the watches have failed", async || world.log().contains("the watch failed")).await;
        relay.drop_open_connections();
        world.assert_syncs("a").await;
        until_readyz(port, 200, "ok").await;
    };
    join3(recovers(true), recovers(false), is_blind).await;
}

#[tokio::test]
async fn readyz_fails_and_nothing_is_written_while_a_watch_cannot_reconnect() {
    let (world, port) = (World::new().await, free_port().unwrap());
    world.composite(json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    world.start(&[&format!("--health-probe-bind-address=127.0.0.1:{port}")]);
    world.settle().await;
    let is_cut_off = |request: &proxy::Request| request.is_watch() && request.path.ends_with("/things");
    world.proxy.inject(move |request| if is_cut_off(request) { Fault::LoseReply } else { Fault::None });
    world.proxy.cut_watches();
    until("the watch has failed", async || world.log().contains("the watch failed")).await;

    // On its last view of the parent, Boathook would create this child again.
    let mark = world.proxy.mark();
    world.edit(json!({"children": []})).await;
    world.delete("ConfigMap", "a").await;
    until_readyz(port, 503, "cannot watch things").await;
    assert_contains(&world.until_readiness("WaitingForResource").await, &["cannot watch things"]);
    world.proxy.heal();
    until_readyz(port, 200, "ok").await;
    world.until_has("Thing", "p", "/status/seen", 0).await;
    assert_eq!(world.child_writes(mark), NOTHING);
}

#[tokio::test]
async fn more_watches_than_one_connection_takes_all_work_and_share_connections() {
    // The namespaces need not exist. With two kinds, they make 122 watches.
    let others = Vec::from_iter((0..60).map(|number| format!("none-{number}"))).join(",");
    let (world, dir) = (World::new().await, Scratch::new().unwrap());
    world.composite(json!({})).await;
    world.thing(json!({})).await;
    let relay = Relay::start(&world.access.url).await;
    world.start_without_proxy(dir.path(), &relay.url, &[&format!("--namespace={others},{}", world.name)]);
    world.assert_syncs("a").await;
    world.delete("ConfigMap", "a").await;
    world.until_exists("ConfigMap", "a").await;
    assert!(relay.open_connections() <= 10, "{} connections are open", relay.open_connections());
}

#[tokio::test]
async fn after_a_restore_of_etcd_the_restored_spec_counts() {
    let mut server = Server::without_controllers().await;
    let world = World::on(&server).await;
    world.composite(json!({})).await;
    world.thing(json!({"children": [config_map("restored", json!({}))]})).await;
    let copy = |from: &std::path::Path, to: &std::path::Path| {
        _ = std::fs::remove_dir_all(to);
        assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
    };
    server.sandbox.restart_all(|data| copy(data, &data.with_extension("backup"))).await.unwrap();

    world.start(&[]);
    world.assert_syncs("discarded").await;
    // The restored server must not catch up with the discarded history by itself.
    for round in 0..100 {
        join(world.edit(json!({"round": round})), world.annotate("ConfigMap", "discarded", "n", round.to_string()))
            .await;
    }
    world.settle().await;
    server.sandbox.restart_all(|data| copy(&data.with_extension("backup"), data)).await.unwrap();

    world.until_exists("ConfigMap", "restored").await;
    world.assert_syncs("edited").await;
    assert_eq!(world.proxy.writes_since(0).iter().filter(|it| *it == "DELETE configmaps/discarded").count(), 0);
    assert_eq!(world.find("ConfigMap", "discarded").await, None);
}

#[tokio::test]
async fn a_cached_schema_serves_while_the_server_has_none_to_give() {
    let world = World::new().await;
    world.composite(json!({})).await;
    world.start(&["--discovery-interval=200ms"]);
    world.thing(json!({})).await;
    let set = async |value: &str| {
        world.edit(json!({"children": [config_map("a", json!({"k": value}))]})).await;
        world.until_has("ConfigMap", "a", "/data/k", value).await;
    };
    set("created").await;
    set("merged").await;
    world.proxy.inject(|request| if request.path.starts_with("/openapi") { Fault::Refuse(503) } else { Fault::None });
    let mark = world.proxy.mark();
    let refreshes = || world.proxy.since(mark).iter().filter(|request| request.path == "/api/v1").count();
    until("the schema has expired", async || refreshes() >= 2).await;
    set("merged again").await;
    assert!(world.proxy.since(mark).iter().any(|request| request.path.starts_with("/openapi")));
}

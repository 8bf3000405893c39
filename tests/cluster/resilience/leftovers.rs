//! What a controller that is gone must not leave behind in the process.

use std::collections::BTreeSet;

use crate::drop_in::process::page;
use crate::support::*;

#[tokio::test]
async fn a_deleted_controller_leaves_no_series_and_no_api_version_to_refresh() {
    let world = World::new().await;
    // By name, so that there are series about DNS too.
    let url = world.hook.url("sync").replace("127.0.0.1", "localhost");
    world.composite(json!({"hooks": {"sync": {"webhook": {"url": url}}}})).await;
    world.decorator(json!({"resources": [world.target("v1/configmaps", json!({}))]})).await;
    world.start(&["--discovery-interval=500ms"]);
    world.thing(json!({"children": [object("named-once.example.com/v1", "Nothing", "a", json!({}))]})).await;
    world.until_event(&["SyncError", "named-once"]).await;
    world.hook.answer(|_| Reply::text(500, "a series for this code"));
    world.until_event(&["SyncError", "500"]).await;

    let port = world.program.lock().as_ref().unwrap().metrics_port.unwrap();
    let series = async || page(port, "/metrics").await.lines().filter(|it| it.contains("CompositeController")).count();
    assert!(series().await > 40);
    world.delete("CompositeController", &world.name).await;
    until("its series are gone", async || series().await == 0).await;

    eventually("only the decorator's API version is refreshed", async || {
        let mark = world.proxy.mark();
        let paths = || {
            Vec::from_iter(world.proxy.since(mark).into_iter().filter(|it| it.path.ends_with("/v1")).map(|it| it.path))
        };
        until("discovery is refreshed twice", async || paths().iter().filter(|it| *it == "/api/v1").count() >= 2).await;
        let refreshed = BTreeSet::from_iter(paths());
        if refreshed.len() == 1 { Ok(()) } else { Err(format!("{refreshed:?}")) }
    })
    .await;
}

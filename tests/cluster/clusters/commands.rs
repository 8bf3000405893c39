//! Remote children in `status`, `diff`, `render`, `test` and the inspector.

use crate::authoring::inspector::{get, replay};
use crate::support::dev::{in_repository, run_in};
use crate::support::remote::{anywhere, at};
use crate::support::*;

fn namesakes(value: &str) -> Value {
    let child = config_map("a", json!({"v": value}));
    json!([child, at("east", child.clone())])
}

#[tokio::test]
async fn status_shows_each_childs_cluster_and_what_it_cannot_reach() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps")]), json!({})).await;
    let east = world.east().await;
    world.thing(json!({"children": namesakes("1")})).await;
    world.until_ready_reason("p", "ChildrenReady").await;
    assert_contains(&world.boathook("status thing/p").await.ok(), &["ConfigMap", "a@east"]);
    let tree = world.boathook("status thing/p -o json").await.ok();
    assert_eq!(tree.matches(r#""cluster": "east""#).count(), 1, "{tree}");

    east.go_down();
    world.until_ready_reason("p", "ClusterUnavailable").await;
    let output = world.boathook("status thing/p").await;
    assert_contains(&output.stdout, &["cluster east is unavailable", "cannot reach cluster east from here"]);
}

#[tokio::test]
async fn diff_previews_remote_changes_and_writes_nothing() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps"), anywhere("v1/secrets")]), json!({})).await;
    let east = world.east().await;
    world.thing(json!({"children": namesakes("1")})).await;
    world.until_ready_reason("p", "ChildrenReady").await;
    world.settle_with(&[&east]).await;
    world.kill();
    let line = format!("diff thing/p --controller {}", world.name);
    let diff = async || world.boathook_writing(&line).await;
    assert_eq!(diff().await.0.ok(), "");

    let mut children = namesakes("2");
    children.as_array_mut().unwrap().push(at("east", secret("login", json!({"password": "hunter2"}))));
    world.answer_children(move |_| children.clone());
    let mark = east.proxy.mark();
    let (output, writes) = diff().await;
    assert_eq!(output.code, 1, "{output:?}");
    assert_contains(&output.stdout, &[&format!("synced/ConfigMap/{}/a@east", world.name), "login@east", "+  v: \"2\""]);
    assert!(!output.stdout.contains("hunter2"));
    assert_eq!([writes, east.proxy.writes_since(mark)].concat(), NOTHING);

    // A preview that could not look must not pass for one that found no change.
    world.answer_children(|_| namesakes("1"));
    east.go_down();
    let (output, _) = diff().await;
    assert!(output.code > 1, "{output:?}");
    assert_contains(&[output.stdout, output.stderr].concat(), &["cluster east is unavailable"]);
}

#[tokio::test]
async fn render_needs_no_cluster_and_no_secret() {
    let rendered = run_in(&in_repository("examples/fleet"), "render . -f sample.yaml", "").await.ok();
    assert_contains(&rendered, &["boathook/cluster: east", "boathook/cluster: west"]);
}

#[tokio::test]
async fn the_inspector_shows_clusters_and_its_syncs_replay_as_cases() {
    let world = World::new().await;
    Setup::PLAIN.declare(&world, json!([anywhere("v1/configmaps")]), json!({})).await;
    let inspector = world.start_inspected(&[]);
    let (east, west) = (world.east().await, world.west().await);
    let children = |value: &str| json!({"children": (["east", "west"].map(|cluster| at(cluster, config_map("a", json!({"v": value})))))});
    world.thing(children("1")).await;
    world.until_ready_reason("p", "ChildrenReady").await;
    west.go_down();
    world.until_unavailable(&["west"]).await;
    world.edit(children("2")).await;
    east.until_has("ConfigMap", "a", "/data/v", "2").await;
    world.until_idle().await;

    let tree = get(format!("{inspector}/api/family?controller={0}&kind=Thing&key={0}/p", world.name)).await;
    assert_contains(&tree, &["a@east", "cluster west is unavailable"]);
    let syncs: Value = serde_json::from_str(&get(format!("{inspector}/api/syncs")).await).unwrap();
    let mut cases = String::new();
    for sync in syncs.as_array().unwrap() {
        let case = get(format!("{inspector}/api/syncs/{}/case", sync["number"])).await;
        if case.contains("create ConfigMap") || case.contains("update ConfigMap") {
            replay(&world, &case).await;
        }
        assert!(!case.contains(&east.access.account_token));
        cases += &case;
    }
    assert_contains(&cases, &["unavailableClusters", &format!("update ConfigMap {}/a@east", world.name)]);
}

//! Clusters that are down, slow, replaced or gone for good.

use std::net::TcpListener;

use crate::deletions::common::{for_each_case, run_one_sync};
use crate::support::remote::{ABANDON, Remote, anywhere, at, kubeconfig_secret};
use crate::support::*;

fn valued(cluster: &str, name: &str, value: &str) -> Value {
    let child = config_map(name, json!({"v": value}));
    if cluster.is_empty() { child } else { at(cluster, child) }
}

async fn until_unavailable_because(world: &World, cause: &str) {
    until_not_ready(world, "ClusterUnavailable", cause).await;
}

async fn until_not_ready(world: &World, reason: &str, cause: &str) {
    eventually(&format!("p is not Ready because {cause}"), async || {
        let condition = world.until_ready_reason("p", reason).await;
        assert_eq!(condition["status"], "False");
        let message = text(&condition["message"]).to_owned();
        if message.contains(cause) { Ok(()) } else { Err(message) }
    })
    .await
}

/// A settled parent with the child `a` in `east`.
async fn with_child_in_east() -> (World, Remote) {
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps")]), json!({})).await;
    let east = world.east().await;
    world.thing(json!({"children": [valued("east", "a", "1")]})).await;
    world.until_ready_reason("p", "ChildrenReady").await;
    world.settle_with(&[&east]).await;
    (world, east)
}

#[tokio::test]
async fn while_a_cluster_is_down_nothing_is_deleted_and_the_rest_goes_on() {
    for_each_case([(Setup::ALL[0], false), (Setup::ALL[1], true), (Setup::ALL[2], true)], async |(setup, restarts)| {
        let world = setup.world(json!([anywhere("v1/configmaps")]), json!({})).await;
        let (east, west) = (world.east().await, world.west().await);
        let everywhere = |name, value| ["", "east", "west"].map(|cluster| valued(cluster, name, value));
        let parent = world.thing(json!({"children": ([everywhere("old", "1"), everywhere("a", "1")].concat())})).await;
        west.until_exists("ConfigMap", "a").await;
        world.settle_with(&[&east, &west]).await;
        let original = east.get("ConfigMap", "a").await;

        east.go_down();
        world.until_unavailable(&["east"]).await;
        if restarts {
            setup.start(&world);
        }
        world.edit(json!({"children": ([everywhere("a", "2"), everywhere("new", "1")].concat())})).await;
        for cluster in [&*world, &*west] {
            cluster.until_has("ConfigMap", "a", "/data/v", "2").await;
            cluster.until_exists("ConfigMap", "new").await;
        }
        run_one_sync(&world, &parent).await;
        assert_eq!([world.deletions(), west.deletions()].concat(), NOTHING);
        assert!(!keys(&world.hook.last().body["children"]["ConfigMap.v1"]).iter().any(|key| key.starts_with("east/")));
        let warning = world.until_event(&["Warning ClusterUnavailable", "cluster east is unavailable", "503"]).await;
        assert_contains(&warning, &[ABANDON]);
        if setup.is_composite {
            until_unavailable_because(&world, "cluster east is unavailable: its API server answers 503").await;
        }

        east.proxy.heal();
        for cluster in [&*world, &*east, &*west] {
            cluster.until_gone("ConfigMap", "old").await;
        }
        assert_eq!(uid(&east.until_has("ConfigMap", "a", "/data/v", "2").await), uid(&original));
        setup.until_ready_reason(&world, "ChildrenReady").await;
        assert_eq!(world.settle_with(&[&east, &west]).await, NOTHING);
    })
    .await;
}

#[tokio::test]
async fn syncs_send_nothing_to_a_cluster_that_is_down() {
    let (world, east) = with_child_in_east().await;
    east.go_down();
    world.until_unavailable(&["east"]).await;
    let mark = east.proxy.mark();
    for _ in 0..20 {
        world.poke("Thing", "p").await;
    }
    until("it has been probed twice", async || east.proxy.mark() >= mark + 2).await;
    let requests = Vec::from_iter(east.proxy.since(mark).iter().map(|request| request.brief()));
    assert!(requests.iter().all(|request| request == "GET /livez"), "{requests:?}");
    assert!(requests.len() < 10, "{} probes", requests.len());
}

#[tokio::test]
async fn a_restart_of_the_other_api_server_heals_with_no_write() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps")]), json!({})).await;
    let mut server = Server::without_controllers().await;
    let east = Remote::new(&world, "east", &server).await;
    let direct = kubeconfig::cluster(&east.access.url, &east.access.ca);
    let direct = kubeconfig::document(direct, json!({"token": east.access.account_token}));
    world.create(kubeconfig_secret("east", &direct)).await;
    world.thing(json!({"children": [valued("east", "a", "1")]})).await;
    world.until_ready_reason("p", "ChildrenReady").await;
    let (child, calls) = (east.get("ConfigMap", "a").await, world.hook.calls().len());

    server.sandbox.restart_api_server().await.unwrap();
    world.until_event(&["ClusterUnavailable"]).await;
    world.until_unavailable(&[]).await;
    assert_eq!(east.get("ConfigMap", "a").await, child);
    east.patch("ConfigMap", "a", json!({"data": {"v": "drifted"}})).await;
    east.until_has("ConfigMap", "a", "/data/v", "1").await;
    for call in &world.hook.calls()[calls..] {
        assert_eq!(call.children().count() == 0, call.body["unavailableClusters"] == json!(["east"]), "{}", call.body);
    }
}

#[tokio::test]
async fn each_way_to_be_unavailable_is_named_and_heals() {
    let (world, east) = with_child_in_east().await;
    let working = east.kubeconfig(&east.access.account_token);
    let closed_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let with_cluster = |url: &str, ca: &[u8]| {
        kubeconfig::document(kubeconfig::cluster(url, ca), json!({"token": east.access.account_token}))
    };
    let powerless = east.token("default").await;
    for (kubeconfig, cause) in [
        (east.kubeconfig("expired"), "refuses the credentials"),
        (east.kubeconfig(&powerless), "forbidden"),
        (with_cluster(&format!("https://{closed_port}"), &east.access.ca), "Connection refused"),
        (with_cluster(east.proxy.url(), &east.access.ca), "certificate"),
    ] {
        world.point("east", &kubeconfig).await;
        until_unavailable_because(&world, cause).await;
        world.point("east", &working).await;
        world.until_ready_reason("p", "ChildrenReady").await;
    }
    world.delete("Secret", "east-kubeconfig").await;
    until_unavailable_because(&world, "east-kubeconfig does not exist").await;
    world.create(secret("east-kubeconfig", json!({"config": working.to_string()}))).await;
    until_unavailable_because(&world, "under the key value").await;
    world.point("east", &working).await;
    world.until_ready_reason("p", "ChildrenReady").await;
    assert_eq!(east.proxy.writes_since(0), ["POST configmaps"]);
}

#[tokio::test]
async fn a_cluster_that_hangs_holds_up_no_other_cluster_or_parent() {
    let world = World::new().await;
    Setup::PLAIN.declare(&world, json!([anywhere("v1/configmaps")]), json!({})).await;
    world.start(&["--workers=1"]);
    let (east, west) = (world.east().await, world.west().await);
    let both = |value| json!({"children": [valued("east", "a", value), valued("west", "a", value)]});
    world.thing(both("1")).await;
    world.until_ready_reason("p", "ChildrenReady").await;

    let held = east.proxy.hold(|_| true);
    for parent in 0..8 {
        world
            .named_thing(&format!("stuck-{parent}"), json!({"children": [valued("east", &format!("c{parent}"), "1")]}))
            .await;
    }
    for value in ["2", "3"] {
        world.edit(both(value)).await;
        west.until_has("ConfigMap", "a", "/data/v", value).await;
    }
    world.named_thing("free", json!({"children": [valued("west", "free", "1")]})).await;
    world.until_ready_reason("free", "ChildrenReady").await;
    until_unavailable_because(&world, "cluster east is unavailable").await;
    // No request has been left to time out, so all of the above happened while the first ones hung.
    assert!(held.has_arrived() && !world.log().contains("has not answered"), "{}", world.log());

    held.release();
    east.until_has("ConfigMap", "a", "/data/v", "3").await;
    for parent in 0..8 {
        world.until_ready_reason(&format!("stuck-{parent}"), "ChildrenReady").await;
    }
    assert_eq!(east.deletions(), NOTHING);
}

#[tokio::test]
async fn a_secret_that_points_to_another_cluster_is_reported_and_nothing_is_taken_for_gone() {
    for_each_case([false, true], async |restarts| {
        let (world, east) = with_child_in_east().await;
        let other = Remote::new(&world, "other", server::for_faults()).await;
        let namesake = other.create(config_map("a", json!({"v": "theirs"}))).await;
        let ledgers = world.ledgers().await;

        if restarts {
            world.kill();
        }
        world.point("east", &other.kubeconfig(&other.access.account_token)).await;
        if restarts {
            world.start(&[]);
        }
        until_unavailable_because(&world, "now points to a different cluster").await;
        world.delete("Thing", "p").await;
        until_not_ready(&world, "Terminating", "now points to a different cluster").await;
        assert_eq!(other.proxy.writes_since(0), NOTHING);
        assert_eq!(world.ledgers().await, ledgers);

        // A new address, a new CA and another account still lead to the same cluster.
        let direct = kubeconfig::cluster(&east.access.url, &east.access.ca);
        world.point("east", &kubeconfig::document(direct, json!({"token": east.access.token}))).await;
        world.until_gone("Thing", "p").await;
        assert!(east.find("ConfigMap", "a").await.is_none());
        assert_eq!(other.get("ConfigMap", "a").await, namesake);
    })
    .await;
}

#[tokio::test]
async fn a_clusters_identity_is_the_same_for_every_account_and_address() {
    for server in [server::remote(), server::for_faults()] {
        let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps")]), json!({})).await;
        let remote = Remote::new(&world, "account", server).await;
        let direct = kubeconfig::cluster(&remote.access.url, &remote.access.ca);
        world.create(remote.secret()).await;
        world
            .create(kubeconfig_secret("admin", &kubeconfig::document(direct, json!({"token": remote.access.token}))))
            .await;
        world.thing(json!({"children": [valued("account", "a", "1"), valued("admin", "b", "1")]})).await;
        world.until_ready_reason("p", "ChildrenReady").await;

        let exempt = remote.get("PriorityLevelConfiguration", "exempt").await;
        let clusters = &world.ledgers().await[0]["parentPatch"]["clusters"];
        assert_eq!([&clusters["account"]["uid"], &clusters["admin"]["uid"]], [uid(&exempt); 2]);
    }
}

#[tokio::test]
async fn another_cluster_at_the_same_address_is_noticed() {
    let (world, east) = with_child_in_east().await;
    let other = Remote::new(&world, "other", server::for_faults()).await;
    east.proxy.forward_to(other.as_account());
    until_unavailable_because(&world, "a different cluster").await;
    assert!(other.find("ConfigMap", "a").await.is_none());

    east.proxy.forward_to(east.as_account());
    world.until_ready_reason("p", "ChildrenReady").await;
    assert_eq!(east.proxy.writes_since(0), ["POST configmaps"]);
}

#[tokio::test]
async fn a_deleted_parent_waits_for_its_cluster_until_that_is_abandoned() {
    let (world, east) = with_child_in_east().await;
    let west = world.west().await;
    world.edit(json!({"children": [valued("east", "a", "1"), valued("west", "a", "1"), valued("", "a", "1")]})).await;
    world.until_ready_reason("p", "ChildrenReady").await;

    east.go_down();
    world.until_unavailable(&["east"]).await;
    world.delete("Thing", "p").await;
    until_not_ready(&world, "Terminating", &format!("add east to the annotation {ABANDON}")).await;
    assert_eq!([world.deletions(), west.deletions()].concat(), NOTHING);

    world.annotate("Thing", "p", ABANDON, "north, east").await;
    world.until_gone("Thing", "p").await;
    assert!(west.find("ConfigMap", "a").await.is_none());
    world.until_gone("ConfigMap", "a").await;
    east.get("ConfigMap", "a").await;
    assert_eq!(world.ledgers().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_living_parent_abandons_a_cluster_and_starts_anew_in_its_successor() {
    let (world, east) = with_child_in_east().await;
    let successor = Remote::new(&world, "east", server::for_faults()).await;
    world.point("east", &successor.kubeconfig(&successor.access.account_token)).await;
    until_unavailable_because(&world, "a different cluster").await;

    world.annotate("Thing", "p", ABANDON, "east").await;
    assert_contains(text(&world.until_ready_reason("p", "ChildrenNotReady").await["message"]), &["a@east", ABANDON]);
    assert_eq!(successor.proxy.writes_since(0), NOTHING);
    world.annotate("Thing", "p", ABANDON, Value::Null).await;
    world.until_ready_reason("p", "ChildrenReady").await;
    successor.get("ConfigMap", "a").await;
    assert_eq!(east.deletions(), NOTHING);
}

#[tokio::test]
async fn a_finalize_hook_cannot_finish_while_a_cluster_is_unavailable() {
    let world = World::new().await;
    let hooks = json!({"hooks": {"sync": world.hook.at("sync"), "finalize": world.hook.at("finalize")}});
    Setup::PLAIN.declare(&world, json!([anywhere("v1/configmaps")]), hooks).await;
    world.start(&[]);
    let east = world.east().await;
    world.thing(json!({"children": [valued("east", "a", "1")]})).await;
    world.until_ready_reason("p", "ChildrenReady").await;

    east.go_down();
    world.until_unavailable(&["east"]).await;
    world.delete("Thing", "p").await;
    let parent = world.get("Thing", "p").await;
    run_one_sync(&world, &parent).await;
    assert_eq!(world.get("Thing", "p").await["metadata"]["finalizers"], parent["metadata"]["finalizers"]);
    east.proxy.heal();
    world.until_gone("Thing", "p").await;
    assert!(east.find("ConfigMap", "a").await.is_none());
}

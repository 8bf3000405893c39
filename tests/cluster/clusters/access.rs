//! Credentials, rights and connections.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::operating::privilege::{confine, denials, print_rbac};
use crate::support::proxy::Proxy;
use crate::support::relay::Relay;
use crate::support::remote::{Remote, anywhere, at, kubeconfig_secret};
use crate::support::*;

fn in_east(name: &str, value: &str) -> Value {
    at("east", config_map(name, json!({"v": value})))
}

fn one_child(value: &str) -> Value {
    json!({"children": [in_east("a", value)]})
}

#[tokio::test]
async fn rotated_credentials_are_picked_up_with_no_gap() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps")]), json!({})).await;
    let east = world.east().await;
    world.thing(one_child("0")).await;
    world.until_ready_reason("p", "ChildrenReady").await;
    world.settle_with(&[&east]).await;
    let calls = world.hook.calls().len();

    // The new credentials are slow to take effect, and the old ones serve meanwhile.
    let token = east.within("default").token("controller-under-test").await;
    let held = east.proxy.hold(|request| request.path == "/livez");
    world.point("east", &east.kubeconfig(&token)).await;
    until("the new credentials are tried", async || held.has_arrived()).await;
    world.edit(one_child("1")).await;
    east.until_has("ConfigMap", "a", "/data/v", "1").await;

    let (mark, bearer) = (east.proxy.mark(), format!("Bearer {token}"));
    held.release();
    let is_watched = async || east.proxy.since(mark).iter().any(|it| it.is_watch() && it.authorization == bearer);
    until("the new credentials watch", is_watched).await;
    world.settle_with(&[&east]).await;
    let mark = east.proxy.mark();
    east.patch("ConfigMap", "a", json!({"data": {"v": "drifted"}})).await;
    east.until_has("ConfigMap", "a", "/data/v", "1").await;
    assert!(east.proxy.since(mark).iter().all(|request| request.authorization == bearer));

    for call in &world.hook.calls()[calls..] {
        assert_eq!((call.children().count(), &call.body["unavailableClusters"]), (1, &json!([])));
    }
    world.assert_no_event("Warning").await;
}

#[tokio::test]
async fn a_client_certificate_is_enough() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps")]), json!({})).await;
    let east = Remote::new(&world, "east", server::remote()).await;
    let demanding = Proxy::start_with(east.as_account(), Some(east.authority.server(true))).await;
    let (certificate, key) = east.authority.issue();
    let [certificate, key] = [certificate.pem(), key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
    let user = json!({"client-certificate-data": certificate, "client-key-data": key});
    let kubeconfig = kubeconfig::document(kubeconfig::cluster(demanding.url(), east.authority.pem()), user);
    world.create(kubeconfig_secret("east", &kubeconfig)).await;
    world.thing(one_child("1")).await;
    east.until_exists("ConfigMap", "a").await;
    assert!(demanding.since(0).iter().all(|request| request.authorization.is_empty()));
}

#[tokio::test]
async fn parents_share_a_connection_that_ends_with_the_last_of_them() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps")]), json!({})).await;
    let east = Remote::new(&world, "east", server::remote()).await;
    let relay = Relay::start(&east.access.url).await;
    let with_token =
        |token| kubeconfig::document(kubeconfig::cluster(&relay.url, &east.access.ca), json!({"token": token}));
    for (cluster, token) in
        [("east", &east.access.account_token), ("same", &east.access.account_token), ("admin", &east.access.token)]
    {
        world.create(kubeconfig_secret(cluster, &with_token(token))).await;
    }
    let until_sockets = async |count| {
        let check = async || {
            Some(()).filter(|()| relay.open_connections() == count).ok_or(relay.open_connections().to_string())
        };
        eventually(&format!("{count} sockets are open"), check).await
    };
    for (parent, cluster, sockets) in [("a", "east", 1), ("b", "east", 1), ("c", "same", 1), ("d", "admin", 2)] {
        world.named_thing(parent, json!({"children": [at(cluster, config_map(parent, json!({})))]})).await;
        world.until_ready_reason(parent, "ChildrenReady").await;
        until_sockets(sockets).await;
    }

    world.patch("Thing", "d", json!({"spec": {"children": []}})).await;
    until_sockets(1).await;
    for parent in ["a", "c"] {
        world.delete("Thing", parent).await;
        world.until_gone("Thing", parent).await;
    }
    east.delete("ConfigMap", "b").await;
    east.until_exists("ConfigMap", "b").await;
    world.delete("CompositeController", &world.name).await;
    until_sockets(0).await;
}

#[tokio::test]
async fn the_printed_roles_are_enough_in_one_namespace_of_each_cluster() {
    let mut world = World::new().await;
    let east = Remote::new(&world, "east", server::remote()).await;
    let rules = json!([anywhere("v1/configmaps"), anywhere("v1/services")]);
    Setup::PLAIN.declare(&world, rules, json!({})).await;
    let roles = print_rbac(&world, &format!("--remote --namespace {}", world.name)).await;
    assert!(!roles.contains("ClusterRole"), "{roles}");
    east.create(object("v1", "ServiceAccount", "boathook", json!({}))).await;
    command::kubectl(Some(&server::remote().sandbox.kubeconfig()), "apply -f -", &roles).await.ok();
    world.create(kubeconfig_secret("east", &east.kubeconfig(&east.token("boathook").await))).await;
    confine(&mut world, "--cluster east").await;
    let own_rights = world.with_token(world.token("boathook").await);
    assert!(own_rights.fetch(&world.collection("Secret")).await.is_err());
    world.start(&[]);

    world.thing(one_child("1")).await;
    world.named_thing("q", json!({"children": [in_east("b", "1")]})).await;
    east.until_exists("ConfigMap", "b").await;
    world.edit(one_child("2")).await;
    east.until_has("ConfigMap", "a", "/data/v", "2").await;
    world.delete("Thing", "p").await;
    world.until_gone("Thing", "p").await;

    let requests = east.proxy.since(0);
    let watches = Vec::from_iter(requests.iter().filter(|it| it.is_watch()).map(|it| &*it.path));
    assert_eq!(watches, [east.collection("ConfigMap")]);
    assert_eq!(BTreeSet::from_iter(requests.iter().filter(|it| it.code == 403).map(|it| it.brief())), BTreeSet::new());
    assert_eq!(denials(&world), NOTHING);

    // What one parent's remote account may not do is that parent's trouble alone.
    world.thing(json!({"children": [placed(in_east("c", "1"), "default")]})).await;
    assert_contains(text(&world.until_ready_reason("p", "SyncFailed").await["message"]), &["c@east", "forbidden"]);
    world.patch("Thing", "q", json!({"spec": {"children": [in_east("b", "2")]}})).await;
    east.until_has("ConfigMap", "b", "/data/v", "2").await;
}

#[tokio::test]
async fn a_parent_cannot_use_the_secret_of_another_namespace() {
    let world = Setup::PLAIN.world(json!([anywhere("v1/configmaps")]), json!({})).await;
    let neighbour = World::new().await;
    let east = neighbour.east().await;
    let child = placed(config_map("a", json!({})), &neighbour.name);
    world.thing(json!({"children": [at(&format!("{}/east", neighbour.name), child.clone())]})).await;
    world.until_event(&["boathook/cluster", "its own namespace"]).await;
    world.edit(json!({"children": [at("east", child)]})).await;
    world.until_event(&[&format!("the Secret {}/east-kubeconfig does not exist", world.name)]).await;
    assert_eq!(east.proxy.mark(), 0);
}

#[tokio::test]
async fn the_controllers_service_account_reads_the_secret() {
    let world = World::new().await;
    let east = world.east().await;
    Setup::PLAIN.declare(&world, json!([anywhere("v1/configmaps")]), json!({})).await;
    world
        .annotate("CompositeController", &world.name, "boathook/service-account", format!("{}:tenant", world.name))
        .await;
    world.create(object("v1", "ServiceAccount", "tenant", json!({}))).await;
    world.kubectl("apply -f -", &print_rbac(&world, "--cluster west").await).await.ok();
    world.start(&[]);
    world.thing(one_child("1")).await;
    world.until_event(&["ClusterUnavailable", "cannot read the Secret", "forbidden", "tenant"]).await;
    assert_eq!(east.proxy.mark(), 0);

    world.kubectl("apply -f -", &print_rbac(&world, "--cluster east").await).await.ok();
    east.until_exists("ConfigMap", "a").await;
    assert!(east.proxy.since(0).iter().all(|request| !request.impersonates));
}

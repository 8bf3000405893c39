//! The proxy variables, by Go's rules. Each name here is resolved by nothing but the test's own proxy.

use boathook::sandbox::process::Scratch;

use crate::support::certificates::SelfSigned;
use crate::support::hook::Hook;
use crate::support::kubeconfig::cluster;
use crate::support::relay::ForwardProxy;
use crate::support::*;

async fn sync_with(world: &World, webhook: Value, variables: &[&str]) {
    world.composite(json!({"hooks": {"sync": {"webhook": webhook}}})).await;
    world.start(variables);
    world.thing(json!({})).await;
    world.until_has("Thing", "p", "/status/seen", 0).await;
}

#[tokio::test]
async fn loopback_never_goes_through_the_proxy() {
    let world = World::new().await;
    let proxy = ForwardProxy::start(&world.hook.url("")).await;
    let variables = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].map(|name| format!("{name}=http://{}", proxy.address));
    let url = world.hook.url("sync").replace("127.0.0.1", "localhost");
    sync_with(&world, json!({"url": url}), &[&variables[0], &variables[1], &variables[2], "NO_PROXY=a,"]).await;
    assert_eq!(proxy.asked(), NOTHING);
}

#[tokio::test]
async fn a_service_in_a_namespace_that_is_a_number_is_called_through_the_proxy() {
    let world = World::new().await;
    let proxy = ForwardProxy::start(&world.hook.url("")).await;
    let service = json!({"url": null, "service": {"name": "hook", "namespace": "1234"}, "path": "/sync"});
    let variable = format!("HTTP_PROXY=http://ann:pa%3Ass@{}", proxy.address);
    sync_with(&world, service, &[&variable, "NO_PROXY=*.cluster.local"]).await;
    assert_contains(&proxy.asked()[0], &["POST http://hook.1234", "Proxy-Authorization: Basic YW5uOnBhOnNz"]);
}

#[tokio::test]
async fn an_https_hook_is_reached_through_a_tunnel() {
    for (scheme, expected) in [("http", "CONNECT hook.test:443"), ("socks5", "SOCKS5 hook.test:443")] {
        let (world, certificate) = (World::new().await, SelfSigned::new("hook.test", |_| {}));
        let hook = Hook::start(Some(certificate.server(None))).await;
        let proxy = ForwardProxy::start(&hook.url("")).await;
        let webhook = json!({"url": "https://hook.test/sync", "caBundle": {"inline": certificate.pem()}});
        sync_with(&world, webhook, &[&format!("HTTPS_PROXY={scheme}://{}", proxy.address)]).await;
        assert_contains(&proxy.asked()[0], &[expected]);
    }
}

#[tokio::test]
async fn the_api_server_is_reached_through_the_variables_or_the_kubeconfigs_proxy() {
    for (scheme, is_in_kubeconfig, expected) in
        [("http", false, "CONNECT api.test:443"), ("socks5", true, "SOCKS5 api.test:443")]
    {
        let (world, dir) = (World::new().await, Scratch::new().unwrap());
        world.composite(json!({})).await;
        world.thing(json!({})).await;
        let proxy = ForwardProxy::start(&world.access.url).await;
        let url = format!("{scheme}://{}", proxy.address);
        let fields = json!({"tls-server-name": "localhost", "proxy-url": is_in_kubeconfig.then_some(&url)});
        let cluster = patched(cluster("https://api.test", &world.access.ca), fields);
        // A kubeconfig's proxy is used whatever the variables say.
        let variables =
            [&*format!("HTTPS_PROXY={url}"), if is_in_kubeconfig { "NO_PROXY=*" } else { "NO_PROXY=a, b," }];
        world.start_with_kubeconfig(dir.path(), cluster, json!({"token": world.access.account_token}), &variables);
        world.assert_syncs("a").await;
        assert_contains(&proxy.asked()[0], &[expected]);
    }
}

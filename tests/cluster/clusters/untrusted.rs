//! Kubeconfigs that ask for too much, and servers that misbehave. Each server here is a mock on loopback.

use std::sync::Arc;

use boathook::sandbox::process::Scratch;
use bytes::Bytes;
use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;

use crate::deletions::common::for_each_case;
use crate::support::remote::{Remote, anywhere, at, kubeconfig_secret};
use crate::support::serve::{Authority, Response, respond, serve};
use crate::support::*;

const TOKEN: &str = "hunter2-of-east";

async fn parent_with_child_in_east() -> World {
    let world = World::new().await;
    Setup::PLAIN.declare(&world, json!([anywhere("v1/configmaps")]), json!({})).await;
    world.start(&["--zap-log-level=10"]);
    world.thing(json!({"children": [at("east", config_map("a", json!({})))]})).await;
    world
}

async fn until_reported(world: &World, part: &str) {
    eventually(&format!("the parent's condition has {part:?}"), async || {
        let status = world.get("Thing", "p").await["status"].to_string();
        if status.contains(part) { Ok(()) } else { Err(status) }
    })
    .await;
}

#[tokio::test]
async fn a_refused_field_is_named_before_anything_runs_or_is_sent() {
    let world = parent_with_child_in_east().await;
    let (east, dir) = (Remote::new(&world, "east", server::remote()).await, Scratch::new().unwrap());
    let token_file = dir.path().join("token");
    std::fs::write(&token_file, &east.access.account_token).unwrap();
    world.create(secret("east-kubeconfig", json!({}))).await;
    for (section, field, value) in [
        ("user", "exec", kubeconfig::plugin(dir.path())["exec"].take()),
        ("user", "auth-provider", json!({"name": "test"})),
        ("user", "tokenFile", json!(token_file)),
        ("user", "client-certificate", json!(token_file)),
        ("user", "client-key", json!(token_file)),
        ("cluster", "certificate-authority", json!(token_file)),
        ("cluster", "proxy-url", json!(east.proxy.url())),
        ("cluster", "insecure-skip-tls-verify", json!(true)),
    ] {
        let mut kubeconfig = east.kubeconfig(TOKEN);
        kubeconfig[format!("{section}s")][0][section][field] = value;
        world.point("east", &kubeconfig).await;
        until_reported(&world, &format!("{section}.{field} is not allowed")).await;
    }
    assert!(!dir.path().join("runs").exists());
    assert_eq!(east.proxy.mark(), 0);
    assert!(!world.log().contains(TOKEN));
}

#[derive(Clone, Copy, Debug)]
enum Misdeed {
    EndlessDiscovery,
    EndlessList,
    EndlessError,
    Redirect,
    QuotedToken,
}

fn endless(code: u16) -> Response {
    let chunk = Bytes::from(vec![b' '; 1 << 16]);
    let body = StreamBody::new(stream::repeat_with(move || Ok(Frame::data(chunk.clone()))));
    http::Response::builder().status(code).body(body.boxed_unsync()).unwrap()
}

/// `elsewhere` is the URL of another mock.
fn misbehave(misdeed: Misdeed, path: &str, elsewhere: &str) -> Response {
    let config_maps =
        json!({"name": "configmaps", "kind": "ConfigMap", "namespaced": true, "verbs": ["list", "watch"]});
    match (misdeed, path) {
        (_, "/livez") => respond(200, &[], "ok"),
        (Misdeed::EndlessDiscovery, _) => endless(200),
        (_, "/api/v1") => respond(200, &[], json!({"groupVersion": "v1", "resources": [config_maps]}).to_string()),
        (Misdeed::EndlessList, _) => endless(200),
        (Misdeed::EndlessError, _) => endless(500),
        (Misdeed::Redirect, _) => respond(307, &[("location", format!("{elsewhere}{path}"))], ""),
        (Misdeed::QuotedToken, _) => {
            respond(403, &[], json!({"kind": "Status", "code": 403, "message": format!("denied {TOKEN}")}).to_string())
        }
    }
}

#[tokio::test]
async fn a_server_that_misbehaves_is_reported_and_gets_only_its_own_token() {
    let cases = [
        (Misdeed::EndlessDiscovery, "larger than 16 MiB"),
        (Misdeed::EndlessList, "larger than 16 MiB"),
        (Misdeed::EndlessError, "larger than 1 MiB"),
        (Misdeed::Redirect, "307"),
        (Misdeed::QuotedToken, "denied "),
    ];
    for_each_case(cases, async |(misdeed, report)| {
        let world = parent_with_child_in_east().await;
        let (authority, requests) = (Authority::generate(), Arc::<Mutex<Vec<http::request::Parts>>>::default());
        let elsewhere = hook::Hook::start(Some(authority.server(false))).await;
        let (seen, target) = (requests.clone(), elsewhere.url(""));
        let server = serve(Some(authority.server(false)), move |request| {
            let reply = misbehave(misdeed, request.uri().path(), &target);
            seen.lock().push(request.into_parts().0);
            async { Ok(reply) }
        })
        .await;
        let kubeconfig =
            kubeconfig::document(kubeconfig::cluster(&server.url, authority.pem()), json!({"token": TOKEN}));
        world.create(kubeconfig_secret("east", &kubeconfig)).await;
        until_reported(&world, report).await;

        world.named_thing("local", json!({"children": [config_map("b", json!({}))]})).await;
        world.until_ready_reason("local", "ChildrenReady").await;
        assert!(elsewhere.calls().is_empty());
        for request in requests.lock().iter() {
            assert_eq!(request.method, "GET");
            assert_eq!(Vec::from_iter(request.headers.get_all("authorization")), [&format!("Bearer {TOKEN}")]);
        }
        let parent = world.get("Thing", "p").await.to_string();
        for shown in [world.log(), world.events().await.concat(), world.scrape().await.unwrap(), parent] {
            assert!(!shown.contains(TOKEN), "{shown}");
        }
    })
    .await;
}

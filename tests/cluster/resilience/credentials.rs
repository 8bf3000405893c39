//! Credentials for the API server that change while Boathook runs.

use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use boathook::sandbox::process::Scratch;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::support::certificates::{SeenClients, SelfSigned};
use crate::support::kubeconfig::{cluster, issue, plugin, replace_file};
use crate::support::proxy::Proxy;
use crate::support::serve::{Authority, respond, serve};
use crate::support::*;

async fn with_a_parent() -> (World, Scratch) {
    let world = World::new().await;
    world.composite(json!({})).await;
    world.thing(json!({})).await;
    (world, Scratch::new().unwrap())
}

#[tokio::test]
async fn a_token_that_is_refused_is_renewed_from_its_plugin_or_its_file() {
    for is_plugin in [true, false] {
        let (mut world, dir) = with_a_parent().await;
        let authority = Authority::generate();
        world.proxy = Proxy::start_with(world.with_token(String::new()), Some(authority.server(false))).await;
        let set_token = |token: &str| {
            issue(dir.path(), json!({"token": token}));
            replace_file(&dir.path().join("token"), token);
        };
        let revoked = world.access.account_token.clone();
        set_token(&revoked);
        let user = if is_plugin { plugin(dir.path()) } else { json!({"tokenFile": "token"}) };
        world.start_with_kubeconfig(dir.path(), cluster(world.proxy.url(), authority.pem()), user, &[]);
        world.assert_syncs("before").await;
        world.settle().await;

        set_token(&world.access.token);
        world
            .proxy
            .inject(move |it| if it.authorization.ends_with(&revoked) { Fault::Refuse(401) } else { Fault::None });
        world.assert_syncs("after").await;
        if is_plugin {
            assert_eq!(std::fs::read_to_string(dir.path().join("runs")).unwrap().lines().count(), 2);
            world.assert_no_event("SyncError").await;
        }
    }
}

#[tokio::test]
async fn a_new_client_certificate_is_used_after_a_refusal_an_expiry_or_a_change_of_its_file() {
    let case = async |case: &'static str| {
        let (mut world, dir) = with_a_parent().await;
        let (server, clients) = (SelfSigned::new("127.0.0.1", |_| {}), Arc::<SeenClients>::default());
        world.proxy = Proxy::start_with(world.as_account(), Some(server.server(Some(clients.clone())))).await;
        let set_certificate = |certificate: &SelfSigned| {
            let (pem, key) = (certificate.pem(), certificate.key.serialize_pem());
            let expiry = (case == "expiry").then(|| Timestamp::now() + SignedDuration::from_secs(4));
            issue(
                dir.path(),
                json!({"clientCertificateData": pem, "clientKeyData": key, "expirationTimestamp": expiry}),
            );
            replace_file(&dir.path().join("client.pem"), pem + &key);
        };
        set_certificate(&SelfSigned::version_1());
        let files = json!({"client-certificate": "client.pem", "client-key": "client.pem"});
        let user = if case == "file" { files } else { plugin(dir.path()) };
        let flags = ["--discovery-interval=1s"];
        world.start_with_kubeconfig(dir.path(), cluster(world.proxy.url(), server.pem()), user, &flags);
        world.assert_syncs("before").await;

        let renewed = Arc::new(SelfSigned::new("client", |_| {}));
        set_certificate(&renewed);
        if case == "refusal" {
            let (clients, renewed) = (clients.clone(), renewed.clone());
            world.proxy.inject(move |_| if clients.has(&renewed) { Fault::None } else { Fault::Refuse(401) });
        }
        until(&format!("the new certificate is shown: {case}"), async || clients.has(&renewed)).await;
        world.assert_syncs("after").await;
    };
    futures::future::join_all(["refusal", "expiry", "file"].map(case)).await;
}

#[tokio::test]
async fn an_expired_oidc_token_is_renewed_at_its_issuer() {
    let (mut world, dir) = with_a_parent().await;
    let authority = Authority::generate();
    world.proxy = Proxy::start_with(world.with_token(String::new()), Some(authority.server(false))).await;
    // A ServiceAccount's token is a JWT with an expiry too, so it can stand for the ID token.
    let (token, issuer_url) = (world.access.account_token.clone(), Arc::new(OnceLock::new()));
    let url = issuer_url.clone();
    let issuer = serve(Some(authority.server(false)), move |request| {
        let is_refresh = String::from_utf8_lossy(request.body()).contains("refresh_token=the-refresh-token");
        let reply = match request.uri().path() {
            "/token" if is_refresh => json!({"id_token": token, "access_token": "unused", "token_type": "Bearer"}),
            _ => json!({"token_endpoint": format!("{}/token", url.get().unwrap())}),
        };
        async move { Ok(respond(200, &[("content-type", "application/json".into())], reply.to_string())) }
    });
    let issuer = issuer.await;
    issuer_url.set(issuer.url.clone()).unwrap();

    let expired = format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#));
    let config = json!({
        "id-token": expired,
        "refresh-token": "the-refresh-token",
        "idp-issuer-url": issuer.url,
        "client-id": "id",
        "client-secret": "secret",
    });
    replace_file(&dir.path().join("roots.pem"), authority.pem());
    let roots = format!("SSL_CERT_FILE={}", dir.path().join("roots.pem").display());
    let user = json!({"auth-provider": {"name": "oidc", "config": config}});
    world.start_with_kubeconfig(dir.path(), json!({"server": world.proxy.url()}), user, &[&roots]);
    world.assert_syncs("a").await;
}

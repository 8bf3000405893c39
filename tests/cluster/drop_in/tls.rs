//! Certificates and servers as people really set them up.

use std::sync::Arc;

use rcgen::date_time_ymd;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_rustls::TlsAcceptor;

use crate::support::certificates::{SeenClients, SelfSigned};
use crate::support::hook::Hook;
use crate::support::relay::accept_all;
use crate::support::serve::Authority;
use crate::support::*;

/// Starts a composite whose sync hook has these fields, and creates `p`.
async fn start(world: &World, webhook: Value) {
    world.composite(json!({"hooks": {"sync": {"webhook": webhook}}})).await;
    world.start(&[]);
    world.thing(json!({})).await;
}

#[tokio::test]
async fn a_client_certificate_of_x509_version_1_is_shown() {
    let (world, clients) = (World::new().await, Arc::<SeenClients>::default());
    let server = SelfSigned::new("127.0.0.1", |it| it.is_ca = rcgen::IsCa::NoCa);
    let hook = Hook::start(Some(server.server(Some(clients.clone())))).await;
    let client = SelfSigned::version_1();
    world.create(secret("tls", json!({"tls.crt": client.pem(), "tls.key": client.key.serialize_pem()}))).await;
    let identity = json!({"secretRef": {"name": "tls", "namespace": world.name}});
    start(&world, json!({"url": hook.url("sync"), "caBundle": {"inline": server.pem()}, "clientTLS": identity})).await;
    world.until_has("Thing", "p", "/status/seen", 0).await;
    assert!(clients.has(&client));
}

#[tokio::test]
async fn a_client_key_of_another_certificate_keeps_the_controller_from_starting() {
    let world = World::new().await;
    let key = SelfSigned::version_1().key.serialize_pem();
    world.create(secret("tls", json!({"tls.crt": SelfSigned::version_1().pem(), "tls.key": key}))).await;
    start(&world, json!({"clientTLS": {"secretRef": {"name": "tls", "namespace": world.name}}})).await;
    world.until_event(&["CreateError", "key does not"]).await;
}

#[tokio::test]
async fn a_self_signed_certificate_is_its_own_bundle_if_its_name_and_dates_are_right() {
    for (certificate, refusal) in [
        (SelfSigned::new("127.0.0.1", |_| {}), None),
        (SelfSigned::new("127.0.0.2", |_| {}), Some("127.0.0.2")),
        (SelfSigned::new("127.0.0.1", |it| it.not_after = date_time_ymd(2001, 1, 1)), Some("xpired")),
    ] {
        let (world, hook) = (World::new().await, Hook::start(Some(certificate.server(None))).await);
        start(&world, json!({"url": hook.url("sync"), "caBundle": {"inline": certificate.pem()}})).await;
        match refusal {
            None => _ = world.until_has("Thing", "p", "/status/seen", 0).await,
            Some(cause) => _ = world.until_event(&["SyncError", cause]).await,
        }
        assert_eq!(hook.calls().is_empty(), refusal.is_some());
    }
}

#[tokio::test]
async fn an_https_reply_may_end_with_the_connection_unless_it_is_cut_short() {
    for (reply, is_whole) in [
        ("HTTP/1.0 200 OK\r\n\r\n{\"status\": {\"seen\": 0}}", true),
        ("HTTP/1.0 200 OK\r\n\r\n{\"status\": {\"seen\": 0}", false),
        ("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{\"status\": {\"seen\": 0}}", false),
    ] {
        let authority = Authority::generate();
        let acceptor = TlsAcceptor::from(Arc::new(authority.server(false)));
        let server = accept_all(move |stream| {
            let handshake = acceptor.accept(stream);
            async move {
                let mut stream = BufReader::new(handshake.await?);
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
                let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap().parse()?;
                stream.read_exact(&mut vec![0; length]).await?;
                stream.write_all(reply.as_bytes()).await?;
                // The stream is dropped and not shut down, so no close_notify is sent.
                Ok(stream.flush().await?)
            }
        });
        let ((address, _server), world) = (server.await, World::new().await);
        start(&world, json!({"url": format!("https://{address}/"), "caBundle": {"inline": authority.pem()}})).await;
        if is_whole {
            world.until_has("Thing", "p", "/status/seen", 0).await;
        } else {
            world.until_event(&["SyncError"]).await;
            assert_eq!(world.proxy.writes_since(0), NOTHING);
        }
    }
}

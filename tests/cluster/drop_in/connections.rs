use crate::support::hook::Hook;
use crate::support::serve::Authority;
use crate::support::*;

async fn first_call(world: &World, hook: &Hook, spec: Value) -> std::sync::Arc<Call> {
    world.composite(spec).await;
    world.start(&[]);
    world.thing(json!({})).await;
    world.until_has("Thing", "p", "/status/seen", 0).await;
    hook.last()
}

fn webhook(fields: Value) -> Value {
    json!({"hooks": {"sync": {"webhook": fields}}})
}

#[tokio::test]
async fn a_service_reference_becomes_a_url() {
    let world = World::new().await;
    let port: u16 = world.hook.url("").trim_end_matches('/').rsplit(':').next().unwrap().parse().unwrap();
    // Joined by a dot, these spell the loopback address.
    let service =
        json!({"url": null, "service": {"name": "127.0", "namespace": "0.1", "port": port}, "path": "/by/service"});
    assert_eq!(first_call(&world, &world.hook, webhook(service)).await.path, "/by/service");
}

#[tokio::test]
async fn credentials_become_an_authorization_header() {
    let login = json!({"token": " t0ken\n", "username": "ann\n", "password": "pa:ss"});
    for case in 0..5 {
        let world = World::new().await;
        world.create(secret("login", login.clone())).await;
        let source = json!({"name": "login", "namespace": world.name});
        let bearer = json!({"authorization": {"secretRef": patched(source.clone(), json!({"key": "token"}))}});
        let basic = json!({"basicAuth": {"secretRef": source}});
        let (url, host) = (world.hook.url("sync"), world.hook.url("").replace("http://", "").replace('/', ""));
        let shared = json!({"endpointConfigs": [patched(basic.clone(), json!({"host": "127.0.0.1"})), patched(bearer.clone(), json!({"host": host}))]});
        let cases = [
            (webhook(bearer.clone()), "Bearer t0ken"),
            (webhook(patched(bearer, json!({"authorization": {"type": "Token"}}))), "Token t0ken"),
            (webhook(json!({"url": url.replace("//", "//ann:pa%3Ass@")})), "Basic YW5uOnBhOnNz"),
            (shared.clone(), "Bearer t0ken"),
            (patched(shared, webhook(basic)), "Basic YW5uOnBhOnNz"),
        ];
        let (spec, expected) = cases[case].clone();
        assert_eq!(first_call(&world, &world.hook, spec).await.header("authorization"), expected, "case {case}");
    }
}

#[tokio::test]
async fn tls_uses_the_ca_bundle_and_the_client_certificate() {
    let authority = Authority::generate();
    let (certificate, key) = authority.issue();
    for source in ["inline", "secretRef", "configMapRef"] {
        let (world, hook) = (World::new().await, Hook::start(Some(authority.server(true))).await);
        let pems = json!({"ca.crt": authority.pem(), "tls.crt": certificate.pem(), "tls.key": key.serialize_pem()});
        world.create(secret("tls", pems)).await;
        world.create(config_map("tls", json!({"ca.crt": authority.pem()}))).await;
        let reference = json!({"name": "tls", "namespace": world.name});
        let bundle = if source == "inline" { authority.pem().into() } else { reference.clone() };
        let spec = webhook(
            json!({"url": hook.url("sync"), "caBundle": {source: bundle}, "clientTLS": {"secretRef": reference}}),
        );
        assert_eq!(first_call(&world, &hook, spec).await.path, "/sync");
    }
}

#[tokio::test]
async fn a_server_that_the_bundle_does_not_cover_is_not_called() {
    let hook = Hook::start(Some(Authority::generate().server(false))).await;
    let spec = webhook(json!({"url": hook.url("sync"), "caBundle": {"inline": Authority::generate().pem()}}));
    let world = World::with_composite(spec).await;
    world.thing(json!({})).await;
    world.until_event(&["SyncError", "certificate"]).await;
    assert!(hook.calls().is_empty());
}

#[tokio::test]
async fn a_bad_webhook_keeps_its_controller_from_starting() {
    let login = json!({"name": "login", "namespace": "default"});
    let token = patched(login.clone(), json!({"key": "token"}));
    for (fields, cause) in [
        (json!({"url": null, "path": "/sync"}), "service"),
        (json!({"caBundle": {"inline": "not PEM"}}), "PEM"),
        (json!({"caBundle": {"inline": "x", "secretRef": login}}), "exactly one"),
        (json!({"authorization": {"secretRef": token}, "basicAuth": {"secretRef": login}}), "basicAuth"),
        (json!({"authorization": {"type": "bAsIc", "secretRef": token}}), "basicAuth"),
        (json!({"basicAuth": {"secretRef": login}}), "login"),
    ] {
        let world = World::with_composite(webhook(fields)).await;
        world.until_event(&["Warning CreateError: Cannot create new controller: ", cause]).await;
    }
}

/// Serves one connection at a time, as `http.server` does. `style` picks how each reply ends.
fn serve_plainly(listener: &std::net::TcpListener, style: &str) -> std::io::Result<()> {
    use std::io::{BufRead, BufReader, Read, Write};
    let mut stream = BufReader::new(listener.accept()?.0);
    for served in 0.. {
        let mut length = 0;
        for line in stream.by_ref().lines() {
            match line?.split_once(": ") {
                Some(("Content-Length", value)) => length = value.parse().unwrap(),
                None if length > 0 => break,
                _ => {}
            }
        }
        if length == 0 || (style == "hangs up" && served == 1) {
            break;
        }
        stream.read_exact(&mut vec![0; length])?;
        let body = r#"{"status": {"seen": 0}}"#;
        if style == "HTTP/1.0" {
            return write!(stream.get_mut(), "HTTP/1.0 200 OK\r\n\r\n{body}");
        }
        write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    }
    Ok(())
}

pub async fn sync_through_a_plain_server(style: &'static str) -> World {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let world = World::new().await;
    world.composite(webhook(json!({"url": format!("http://{}/", listener.local_addr().unwrap())}))).await;
    std::thread::spawn(move || std::iter::repeat_with(|| serve_plainly(&listener, style)).for_each(drop));
    for number in 0..12 {
        world.named_thing(&format!("p{number}"), json!({})).await;
    }
    world.start(&[]);
    for number in 0..12 {
        world.until_has("Thing", &format!("p{number}"), "/status/seen", 0).await;
    }
    world
}

#[tokio::test]
async fn a_single_threaded_http_1_0_server_without_content_length_works() {
    let world = sync_through_a_plain_server("HTTP/1.0").await;
    world.assert_no_event("SyncError").await;
}

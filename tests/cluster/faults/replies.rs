use crate::support::*;

#[tokio::test]
async fn a_bad_reply_names_its_cause_touches_nothing_and_stops_no_one_else() {
    let mut world = World::new().await;
    world.witnesses = BOTH_KINDS;
    world.composite(json!({})).await;
    world.decorator(json!({"hooks": {"sync": world.hook.at("other")}, "attachments": []})).await;
    world.start(&["--max-hook-response-bytes=100000", "--events-burst=1000"]);
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    world.until_has("Thing", "p", "/status/seen", 1).await;
    let child = world.get("ConfigMap", "a").await;
    let with = |bad: Value| json!({"children": [config_map("new", json!({})), bad]}).to_string();
    let deep = format!(r#"{{"status": {}1{}}}"#, r#"{"a":"#.repeat(10_000), "}".repeat(10_000));
    let padded = format!("{{{}}}", " ".repeat(200_000));
    for (body, parts) in [
        (with(Value::Null), &["children[1]", "null", "expected an object"][..]),
        ("<html><body>Sign in</body></html>".into(), &["HTML"]),
        (r#"{"children": [{"apiVersion": "v1", "#.into(), &["children[0]", "EOF"]),
        (
            with(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {}})),
            &["children[1]", "metadata", "`name`"],
        ),
        (with(json!({"apiVersion": "v1", "metadata": {"name": "b"}})), &["children[1]", "`kind`"]),
        (with(config_map("../b", json!({}))), &["children[1]", "not a valid name"]),
        (with(object("v1", "Unknown", "b", json!({}))), &["no kind \"Unknown\""]),
        (r#"{"children": {}}"#.into(), &["children", "map", "expected a sequence"]),
        (r#"{"status": []}"#.into(), &["status", "list"]),
        ("{} {}".into(), &["trailing"]),
        (String::new(), &["empty"]),
        (deep, &["nested more than"]),
        (padded.clone(), &["--max-hook-response-bytes"]),
    ] {
        let mark = world.proxy.mark();
        world
            .hook
            .answer(move |call| if call.path == "/sync" { Reply::text(200, &body) } else { call.mirror().into() });
        world.poke("Thing", "p").await;
        world.until_event(&[&["Warning SyncError: Sync error: sync hook"], parts].concat()).await;
        assert_eq!(world.proxy.writes_since(mark), NOTHING, "{parts:?}");
    }
    world.edit(json!({"reply": {"labels": {"other": "ran"}}})).await;
    world.until_has("Thing", "p", "/metadata/labels/other", "ran").await;
    assert_eq!(world.get("ConfigMap", "a").await, child);

    let compressed = World::new().await;
    compressed.composite(json!({})).await;
    compressed.hook.answer(move |_| Reply::gzipped(padded.as_bytes()));
    compressed.start(&["--max-hook-response-bytes=100000"]);
    compressed.thing(json!({})).await;
    compressed.until_event(&["--max-hook-response-bytes"]).await;
}

#[tokio::test]
async fn secret_values_reach_no_log_or_event() {
    const VALUE: &str = "hunter2!";
    let world = World::new().await;
    world.composite(json!({"childResources": [rule("v1/secrets", "InPlace")]})).await;
    world.start(&["--zap-log-level=9"]);
    world.thing(json!({})).await;
    let good = secret("a", json!({"k": VALUE}));
    for (reply, cause) in [
        (json!({"children": [patched(good.clone(), json!({"stringData": VALUE}))]}), "answered 400"),
        (
            json!({"children": [patched(good.clone(), json!({"stringData": {"k": null, ".dockerconfigjson": VALUE}, "type": "kubernetes.io/dockerconfigjson"}))]}),
            "answered 422",
        ),
        (json!({"children": VALUE}), "expected a sequence"),
    ] {
        world.hook.answer(move |_| reply.clone());
        world.poke("Thing", "p").await;
        world.until_event(&[cause]).await;
    }
    world.hook.answer(|_| Reply::text(500, VALUE));
    world.poke("Thing", "p").await;
    world.until_event(&["answered 500"]).await;
    world.hook.answer(move |_| json!({"children": [good]}));
    world.resync().await;
    let encoded = world.get("Secret", "a").await["data"]["k"].clone();
    let shown = world.log() + &world.events().await.concat();
    assert!(!shown.contains(VALUE) && !shown.contains(text(&encoded)), "{shown}");
}

#[tokio::test]
async fn any_object_passes_through_a_watch() {
    let world = World::with_composite(json!({"childResources": [rule("gadgets", "InPlace")]})).await;
    world.thing(json!({"children": [gadget("a", json!({"v": 1}))]})).await;
    world.settle().await;
    let deep = format!("{}1e300{}", "[".repeat(5000), "]".repeat(5000));
    for (kind, parent) in [("Gadget", "odd"), ("Thing", "odd")] {
        let body =
            world.ours(object(TEST_API, kind, parent, json!({"spec": {"deep": "DEEP", "text": "\u{0}\u{fffd}"}})));
        let request =
            world.request(http::Method::POST, &world.collection(kind)).header("content-type", "application/json");
        assert_eq!(request.body(body.to_string().replace("\"DEEP\"", &deep)).send().await.unwrap().status(), 201);
    }
    for restarts in [false, true] {
        if restarts {
            world.start(&[]);
        }
        world.patch("Gadget", "a", json!({"spec": {"v": 2}})).await;
        world.until_has("Gadget", "a", "/spec/v", 1).await;
    }
    let is_synced = |request: &proxy::Request| request.brief() == "PUT things/odd/status" && request.code == 200;
    until("the deep parent has a status", async || world.proxy.since(0).iter().any(is_synced)).await;
    world.delete("Gadget", "odd").await;
    world.delete("Thing", "odd").await;
}

#[tokio::test]
async fn a_hook_that_hangs_holds_up_only_its_own_workers() {
    let server = Server::without_controllers().await;
    let world = World::on(&server).await;
    world.composite(json!({"hooks": {"sync": {"webhook": {"timeout": "1h"}}}})).await;
    world
        .decorator(
            json!({"resources": [world.target("gadgets", json!({}))], "hooks": {"sync": world.hook.at("other")}}),
        )
        .await;
    world.hook.answer(|call| if call.path == "/sync" { Reply::Hang } else { call.mirror().into() });
    for batch in 0..50 {
        let names = Vec::from_iter((0..20).map(|number| format!("p{batch}-{number}")));
        futures::future::join_all(names.iter().map(|name| world.named_thing(name, json!({})))).await;
    }
    world.start(&["--workers=3"]);
    world.until_more_calls(3).await;
    world.create(world.ours(gadget("other", json!({"attachments": [config_map("a", json!({}))]})))).await;
    world.until_exists("ConfigMap", "a").await;
    world.settle_parent("Gadget", "other").await;
    assert_eq!(world.hook.calls().iter().filter(|call| call.path == "/sync").count(), 3);

    // Nor does it hold up a stop.
    let mut program = world.program.lock().take().unwrap();
    signal(program.id(), nix::sys::signal::SIGTERM);
    assert_eq!(crate::drop_in::process::exit_code(&mut program).await, Some(0));
}

#[tokio::test]
async fn an_aggregated_api_that_is_down_stops_only_those_who_use_it() {
    let server = Server::without_controllers().await;
    let world = World::on(&server).await;
    let service = json!({"name": "missing", "namespace": world.name});
    let spec = json!({"group": "down.example.com", "version": "v1", "service": service, "groupPriorityMinimum": 1, "versionPriority": 1});
    world.create(object("apiregistration.k8s.io/v1", "APIService", "v1.down.example.com", json!({"spec": spec}))).await;
    world.until_has("APIService", "v1.down.example.com", "/status/conditions/0/status", "False").await;
    world.decorator(json!({"attachments": [rule("down.example.com/v1/widgets", "InPlace")]})).await;
    world.composite(json!({})).await;
    world.start(&[]);
    world.thing(json!({"children": [config_map("a", json!({"v": "1"}))]})).await;
    world.until_exists("ConfigMap", "a").await;
    world.edit(json!({"children": [config_map("a", json!({"v": "2"}))]})).await;
    world.until_has("ConfigMap", "a", "/data/v", "2").await;
    world.until_event(&["CreateError", "down.example.com/v1"]).await;
}

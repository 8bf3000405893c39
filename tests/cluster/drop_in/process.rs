use boathook::sandbox::process::free_port;
use nix::sys::signal::SIGTERM;

use crate::support::program::{Program, under_test};
use crate::support::proxy::Proxy;
use crate::support::*;

pub async fn page(port: u16, path: &str) -> String {
    let client = http_client();
    let fetch =
        async || client.get(format!("http://127.0.0.1:{port}{path}")).send().await?.error_for_status()?.text().await;
    eventually(&format!("{path} is served"), async || fetch().await.map_err(|error| error.to_string())).await
}

pub async fn exit_code(program: &mut Program) -> Option<i32> {
    eventually("the process ends", async || program.exit_status().ok_or(String::new())).await.code()
}

#[tokio::test]
async fn a_controller_restarts_with_its_spec_and_leaves_its_children_when_deleted() {
    let world = World::with_composite(json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    world.settle().await;
    world.patch("CompositeController", &world.name, json!({"spec": {"hooks": {"sync": world.hook.at("new")}}})).await;
    world.until_call("the new path", |call| call.path == "/new").await;
    world.delete("CompositeController", &world.name).await;
    for reason in ["Starting", "Started", "Stopping", "Stopped"] {
        world.until_event(&[&format!("Normal {reason}: {reason} controller: {}", world.name)]).await;
    }
    assert!(world.find("ConfigMap", "a").await.is_some());
}

#[tokio::test]
async fn a_controller_starts_once_its_crd_arrives() {
    let world = World::new().await;
    world.composite(json!({"childResources": [rule("latecomers", "InPlace")]})).await;
    world.thing(json!({"children": [object(TEST_API, "Latecomer", "a", json!({}))]})).await;
    world.start(&["--discovery-interval=1s"]);
    world.until_event(&["Warning CreateError", "latecomers"]).await;
    world.define(definition("Latecomer", json!({}))).await;
    world.until_exists("Latecomer", "a").await;
}

#[tokio::test]
async fn a_parent_without_a_status_subresource_is_reported() {
    let world = World::new().await;
    world
        .define(definition("Plain", json!({"versions": [patched(version("v1", true), json!({"subresources": null}))]})))
        .await;
    world.composite(json!({"parentResource": {"resource": "plains"}})).await;
    world.start(&[]);
    let start = format!("Warning SyncError: [{}] Sync error - ignoring, CRD [", world.name);
    world.until_event(&[&start, "] does not have subresource 'Status' enabled"]).await;
}

#[tokio::test]
async fn metrics_and_probes_are_served_and_sigterm_ends_cleanly() {
    let (world, metrics, probes) = (World::new().await, free_port().unwrap(), free_port().unwrap());
    world.composite(json!({})).await;
    world.start(&[
        "-metrics-address",
        &format!("127.0.0.1:{metrics}"),
        &format!("-health-probe-bind-address=127.0.0.1:{probes}"),
    ]);
    world.thing(json!({})).await;
    world.settle().await;
    assert_eq!([page(probes, "/healthz").await, page(probes, "/readyz").await], ["ok", "ok"]);
    let page = page(metrics, "/metrics").await;
    let (url, controller) =
        (format!("url=\"{}\"", world.hook.url("sync")), format!("controller_name=\"{}\"", world.name));
    let (hook, queue) = (
        [&url, &controller, "controller_type=\"CompositeController\""],
        format!("name=\"CompositeController-{}\"", world.name),
    );
    let reconciler = ["controller=\"composite-metacontroller\""];
    for (name, labels) in [
        ("metacontroller_sync_requests_total", &[&url, "code=\"200\"", "method=\"post\""][..]),
        ("metacontroller_sync_in_flight_requests", &hook),
        ("metacontroller_sync_request_duration_histogram_seconds_bucket", &[&url, "le=\"0.025\""]),
        ("workqueue_depth", &[&queue]),
        ("workqueue_adds_total", &[&queue]),
        ("workqueue_retries_total", &[&queue]),
        ("workqueue_queue_duration_seconds_count", &[&queue]),
        ("workqueue_work_duration_seconds_sum", &[&queue]),
        ("workqueue_unfinished_work_seconds", &[&queue]),
        ("workqueue_longest_running_processor_seconds", &[&queue]),
        ("controller_runtime_reconcile_total", &reconciler),
        ("controller_runtime_reconcile_errors_total", &reconciler),
        ("controller_runtime_reconcile_time_seconds_count", &reconciler),
        ("rest_client_requests_total", &["code=\"200\"", "method=\"GET\"", "host="]),
        ("process_cpu_seconds_total", &[]),
        ("process_resident_memory_bytes", &[]),
    ] {
        let is_it =
            |line: &str| line.split(['{', ' ']).next() == Some(name) && labels.iter().all(|label| line.contains(label));
        assert!(page.lines().any(is_it), "no {name} with {labels:?} in\n{page}");
    }
    let mut program = world.program.lock().take().unwrap();
    signal(program.id(), SIGTERM);
    assert_eq!(exit_code(&mut program).await, Some(0));
    let line: Value = serde_json::from_str(program.log().lines().next().unwrap()).unwrap();
    assert!(line["level"] == "info" && line["ts"].is_string() && line["msg"].is_string(), "{line}");
}

#[tokio::test]
async fn exit_codes_tell_help_bad_flags_and_failed_starts_apart() {
    for (flag, code) in [
        ("-h", 0),
        ("-help", 0),
        ("-unknown", 2),
        ("--workers=x", 2),
        ("-discovery-interval=1d", 2),
        ("-kubeconfig=/missing", 1),
    ] {
        let output = command::run(tokio::process::Command::new(under_test()).arg(flag).env_clear(), "").await;
        assert_eq!(output.code, code, "{flag}: {output:?}");
    }
}

#[tokio::test]
async fn only_the_leader_works_and_a_standby_takes_over() {
    let world = World::new().await;
    let flags = ["--leader-election", "--leader-election-namespace", &world.name];
    world.composite(json!({})).await;
    world.thing(json!({})).await;
    world.start(&flags);
    world.settle().await;
    let holder = world.get("Lease", "metacontroller").await["spec"]["holderIdentity"].clone();

    let proxy = Proxy::start(world.as_account()).await;
    let standby = world.launch(&under_test(), proxy.url(), &flags);
    until("the standby has asked twice", async || {
        proxy.since(0).iter().filter(|it| it.path.contains("/leases")).count() > 1
    })
    .await;
    world.edit(json!({"children": [config_map("a", json!({}))]})).await;
    world.settle().await;
    assert_eq!(proxy.writes_since(0), NOTHING);
    assert!(
        standby.log().contains("Attempting to acquire leader lease")
            && !standby.log().contains("Successfully acquired lease")
    );

    signal(world.program.lock().as_ref().unwrap().id(), SIGTERM);
    until("the standby leads", async || standby.log().contains("Successfully acquired lease")).await;
    world.edit(json!({"children": []})).await;
    world.until_gone("ConfigMap", "a").await;
    assert_ne!(world.get("Lease", "metacontroller").await["spec"]["holderIdentity"], holder);
}

#[tokio::test]
async fn losing_the_lease_ends_the_process() {
    let world = World::new().await;
    world.start(&["--leader-election", "--leader-election-namespace", &world.name, "--leader-election-id=other"]);
    world.until_exists("Lease", "other").await;
    until("it leads", async || world.log().contains("Successfully acquired lease")).await;
    world.proxy.inject(|request| if request.path.contains("/leases") { Fault::Refuse(500) } else { Fault::None });
    let mut program = world.program.lock().take().unwrap();
    assert_eq!(exit_code(&mut program).await, Some(1));
}

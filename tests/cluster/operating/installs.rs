//! The kustomizations and the chart, applied to a real server and run as their Pods would be.

use std::fs;
use std::path::{Path, PathBuf};

use boathook::sandbox::process::{Scratch, Tethered, free_port};

use crate::drop_in::process::page;
use crate::support::command::{command, installed, kubectl, run};
use crate::support::dev::{in_repository, provide_toolchain};
use crate::support::program::{BOATHOOK, Program};
use crate::support::proxy::Proxy;
use crate::support::serve::Authority;
use crate::support::*;

/// Puts `$0` where a kubelet mounts the account, and runs the rest.
const MOUNT_ACCOUNT: &str = r#"mount -t tmpfs tmpfs /var/run && mkdir -p /var/run/secrets/kubernetes.io &&
    ln -s "$0" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@""#;

const METACONTROLLER_VALUES: &str = "
nameOverride: metacontroller-helm
command: /usr/bin/metacontroller
commandArgs: [--zap-log-level=4, --discovery-interval=20s, --health-probe-bind-address=:8082]
probes: {port: 8082}
replicas: 3
podDisruptionBudget: {minAvailable: 2}
serviceAccount: {name: custom, annotations: {a: b}}
image: {repository: example.com/boathook, tag: 1.2, pullPolicy: Always}
imagePullSecrets: [{name: pull}]
podAnnotations: {c: d}
podSecurityContext: {}
resources: {limits: {cpu: 2}}
nodeSelector: {pool: system}
tolerations: [{operator: Exists}]
affinity: {nodeAffinity: {}}
env: [{name: A, value: b}]
service: {enabled: true, ports: [{port: 9999}, {port: 80, targetPort: 8082}]}
";

async fn helm(kubeconfig: Option<&Path>, line: &str, input: &str) -> String {
    run(&mut command(installed("kubernetes-helm=4.2.0", "helm").await, line, kubeconfig), input).await.ok()
}

struct Pod {
    program: Program,
    proxy: Proxy,
    account: PathBuf,
    port: u16,
}

/// Admission has let the Pods into a namespace that enforces the restricted level.
async fn first_pod(world: &World, namespace: &str, replicas: usize) -> Value {
    eventually("the Pods exist", async || {
        let mut pods = world.within(namespace).list("Pod").await;
        if pods.len() == replicas {
            Ok(pods.remove(0))
        } else {
            Err(format!("{:?}", world.within(namespace).list("Event").await))
        }
    })
    .await
}

async fn run_as_pod(world: &World, pod: &Value) -> Pod {
    let (dir, authority, namespace) =
        (Scratch::new().unwrap(), Authority::generate(), text(&pod["metadata"]["namespace"]));
    let proxy = Proxy::start_with(world.with_token(String::new()), Some(authority.server(false))).await;
    let token = world.within(namespace).token(text(&pod["spec"]["serviceAccountName"])).await;
    for (file, content) in [("token", token), ("namespace", namespace.into()), ("ca.crt", authority.pem())] {
        fs::write(dir.path().join(file), content).unwrap();
    }
    let (mut command, port) = (Tethered::command("unshare"), free_port().unwrap());
    command.args(["--map-root-user", "--mount", "sh", "-c", MOUNT_ACCOUNT]).arg(dir.path()).arg(BOATHOOK);
    command.args(pod["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(text));
    // Only the ports differ: the Pod's own may be taken on this machine.
    command.args(["--metrics-address=0", &format!("--health-probe-bind-address=127.0.0.1:{port}")]);
    command.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    command.env("KUBERNETES_SERVICE_PORT", proxy.url().rsplit(':').next().unwrap());
    Pod { account: dir.path().to_owned(), program: Program::spawn(command, dir), proxy, port }
}

async fn assert_works(world: &World, pod: &Value, child: &str) -> Pod {
    let running = run_as_pod(world, pod).await;
    let probe = &pod["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"];
    assert_eq!(page(running.port, text(probe)).await, "ok");
    world.edit(json!({"children": [config_map(child, json!({}))]})).await;
    world.until_exists("ConfigMap", child).await;
    world.until_readiness("Running").await;
    let requests = running.proxy.since(0);
    let denied = Vec::from_iter(requests.iter().filter(|it| matches!(it.code, 401 | 403)).map(|it| it.brief()));
    assert!(denied.is_empty(), "{denied:?}\n{}", running.program.log());
    running
}

async fn with_a_controller(server: &Server) -> World {
    let world = World::on(server).await;
    world.composite(json!({})).await;
    world.thing(json!({})).await;
    world
}

#[tokio::test]
#[ignore = "needs Linux user namespaces; .ci/run runs it"]
async fn the_kustomization_runs_and_picks_up_a_rotated_token() {
    let server = Server::start().await;
    let world = with_a_controller(&server).await;
    let applied = world.kubectl("apply -k manifests", "").await;
    assert!(!applied.stderr.contains("PodSecurity"), "{applied:?}");
    applied.ok();
    let (pod, home) = (first_pod(&world, "boathook", 2).await, world.within("boathook"));
    home.until_has("PodDisruptionBudget", "boathook", "/status/expectedPods", 2).await;
    let running = assert_works(&world, &pod, "a").await;
    home.until_exists("Lease", "metacontroller").await;

    let token = home.token("boathook").await;
    fs::write(running.account.join("new"), &token).unwrap();
    fs::rename(running.account.join("new"), running.account.join("token")).unwrap();
    let uses_it = || running.proxy.since(0).iter().any(|it| it.authorization.ends_with(&token) && it.code == 200);
    until("the new token is used", async || uses_it()).await;
}

#[tokio::test]
#[ignore = "needs Linux user namespaces; .ci/run runs it"]
async fn the_chart_runs_by_default_sharded_in_namespaces_and_with_metacontrollers_values() {
    let server = Server::start().await;
    let world = with_a_controller(&server).await;
    let sharded = format!("{{sharding: true, namespaces: [{}], replicas: 3}}", world.name);
    for (release, values, replicas) in [("plain", "", 2), ("sharded", &*sharded, 3), ("old", METACONTROLLER_VALUES, 3)]
    {
        let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        world.create(labelled(object("v1", "Namespace", release, json!({})), restricted)).await;
        helm(Some(&world.kubeconfig), &format!("install {release} manifests/chart -n {release} -f -"), values).await;
        assert_works(&world, &first_pod(&world, release, replicas).await, release).await;
    }
    let (old, name) = (world.within("old"), "old-metacontroller-helm");
    assert_eq!(old.get("PodDisruptionBudget", name).await["spec"]["minAvailable"], 2);
    assert_eq!(old.get("Service", name).await["spec"]["ports"].as_array().unwrap().len(), 2);
    let pod = first_pod(&world, "old", 3).await["spec"].to_string();
    assert_contains(
        &pod,
        &["example.com/boathook:1.2", "/usr/bin/metacontroller", "\"pull\"", "\"pool\"", "8082", "\"custom\""],
    );
    assert_eq!(world.find("ClusterRole", "sharded-boathook").await, None);
}

#[tokio::test]
async fn the_alerts_and_the_dashboard_use_metrics_that_exist() {
    let (world, port) = (World::new().await, free_port().unwrap());
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        let mut definition = definition(kind, json!({"group": "monitoring.coreos.com"}));
        definition["metadata"]["name"] = format!("{}s.monitoring.coreos.com", kind.to_lowercase()).into();
        world.define(definition).await;
    }
    helm(None, "lint --strict manifests/chart", "").await;
    let switches = "serviceMonitor.enabled=true,alerts.enabled=true,dashboard.enabled=true";
    let line =
        format!("template boathook manifests/chart -n {} -s templates/monitoring.yaml --set {switches}", world.name);
    world.kubectl("apply -f -", &helm(None, &line, "").await).await.ok();
    let monitor = world.get("ServiceMonitor", "boathook").await;
    assert_eq!(
        monitor["spec"]["endpoints"][0]["port"],
        world.get("Service", "boathook").await["spec"]["ports"][0]["name"]
    );

    let limit = json!({"count": 1, "period": "1h"});
    world.composite(json!({"readyCondition": true, "deletionLimit": limit, "hookRollout": {"steps": []}})).await;
    world.thing(json!({})).await;
    world.start(&[
        &format!("--metrics-address=127.0.0.1:{port}"),
        "--leader-election",
        "--leader-election-namespace",
        &world.name,
    ]);
    world.until_readiness("Running").await;
    world.settle().await;
    let metrics = page(port, "/metrics").await;
    let rules = world.get("PrometheusRule", "boathook").await["spec"]["groups"][0]["rules"].take();
    let down = format!(r#"absent(boathook_build_info{{namespace="{}",job="boathook"}})"#, world.name);
    assert_eq!((&rules[0]["alert"], &rules[0]["expr"]), (&json!("BoathookDown"), &json!(down)));
    let dashboard: Value =
        serde_json::from_str(text(&world.get("ConfigMap", "boathook").await["data"]["boathook.json"])).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().map(|panel| &panel["targets"][0]);
    for query in rules.as_array().unwrap().iter().chain(panels).map(|it| text(&it["expr"])) {
        let words = query.split(|c: char| !c.is_alphanumeric() && c != '_');
        let names: Vec<_> = words
            .filter(|word| word.contains('_') && !matches!(*word, "histogram_quantile" | "__rate_interval"))
            .collect();
        let exists = |name: &&str| ["{", " ", "="].iter().any(|after| metrics.contains(&format!("{name}{after}")));
        assert!(!names.is_empty() && names.iter().all(exists), "{query}");
    }
}

#[tokio::test]
async fn the_flow_schemas_give_lease_requests_the_level_of_leader_election() {
    let world = World::new().await;
    world.create(object("v1", "ServiceAccount", "boathook", json!({}))).await;
    let account = world.with_token(world.token("boathook").await);
    let level_of = async |kind| {
        let reply = account.request(http::Method::GET, &world.path(kind, "any")).send().await.unwrap();
        reply.headers()["x-kubernetes-pf-prioritylevel-uid"].to_str().unwrap().to_owned()
    };
    let wanted = world.get("PriorityLevelConfiguration", "leader-election").await;
    let plain = fs::read_to_string(in_repository("manifests/minimal/flow-schema.yaml")).unwrap();
    let plain = plain.replace("namespace: boathook", &format!("namespace: {}", world.name));
    let line = format!("template boathook manifests/chart -n {} -s templates/flow-schema.yaml", world.name);
    for schema in [plain.replace("[boathook]", &format!("[{}]", world.name)), helm(None, &line, "").await] {
        until("no schema applies", async || level_of("Lease").await != uid(&wanted)).await;
        world.kubectl("apply -f -", &schema).await.ok();
        until("the schema applies", async || level_of("Lease").await == uid(&wanted)).await;
        assert_ne!(level_of("ConfigMap").await, uid(&wanted));
        world.kubectl("delete -f -", &schema).await.ok();
    }
}

/// Applies a folder's kustomization, and runs its hook from what the Pod would be given.
pub async fn assert_deploys(world: &World, folder: &Path) {
    let namespace = folder.file_name().unwrap().to_str().unwrap();
    let rendering = kubectl(None, &format!("kustomize {}", folder.display()), "").await.ok();
    assert_contains(&rendering, &[&format!("url: http://hook.{namespace}/")]);
    world.kubectl("apply -f -", &rendering).await.ok();
    let (pod, home, dir) = (first_pod(world, namespace, 1).await, world.within(namespace), Scratch::new().unwrap());
    assert_eq!(home.get("Service", "hook").await["spec"]["selector"]["app"], pod["metadata"]["labels"]["app"]);
    let files = home.get("ConfigMap", text(&pod["spec"]["volumes"][0]["configMap"]["name"])).await;
    for (file, content) in files["data"].as_object().unwrap() {
        fs::write(dir.path().join(file), text(content)).unwrap();
    }
    let words: Vec<_> = pod["spec"]["containers"][0]["command"].as_array().unwrap().iter().map(text).collect();
    let (mut command, port) = (Tethered::command(words[0]), free_port().unwrap());
    provide_toolchain(&mut command, dir.path()).await;
    command.args(&words[1..]).current_dir(dir.path()).env("HOST", "127.0.0.1").env("PORT", port.to_string());
    let mut hook = Program::spawn(command, dir);
    eventually_within(build_patience(), "the hook is built and listens", async || {
        assert_eq!(hook.exit_status(), None, "{}", hook.log());
        tokio::net::TcpStream::connect(("127.0.0.1", port)).await.map_err(|error| error.to_string())
    })
    .await;
}

#[tokio::test]
async fn every_example_can_be_deployed_with_its_hook() {
    let server = Server::start().await;
    let world = World::on(&server).await;
    for folder in fs::read_dir(in_repository("examples")).unwrap().map(|entry| entry.unwrap().path()) {
        if folder.ends_with("web-app-script") {
            // It has no server. Its controller has the name of the one in examples/web-app, so this is a dry run.
            world.kubectl(&format!("apply --dry-run=server -f {}/web-app.yaml", folder.display()), "").await.ok();
        } else if folder.ends_with("fleet") {
            // It has no server either. Its script is in a ConfigMap.
            world.kubectl(&format!("apply -k {}", folder.display()), "").await.ok();
            assert_contains(text(&world.within("fleet").get("ConfigMap", "hook").await["data"]["hook.js"]), &["sync("]);
        } else {
            assert_deploys(&world, &folder).await;
        }
    }
    assert!(world.list("CompositeController").await.len() >= 5);
}

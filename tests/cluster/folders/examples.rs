use crate::support::client::Client;
use crate::support::dev::{Dev, in_repository, run_in};
use crate::support::*;

async fn run(folder: &str) -> (Dev, Client) {
    let mut dev = Dev::start(&in_repository(folder), &[]).await;
    let client = dev.client().await;
    (dev, client)
}

#[tokio::test]
async fn every_starter_runs_the_same_controller() {
    for language in ["script", "python", "node", "go", "rust"] {
        let (_dev, client) = run(&format!("hooks/{language}")).await;
        let note = client.until_has("Note", "first", "/status/configMaps", 1).await;
        assert_eq!(note["status"]["conditions"][0]["reason"], "ChildrenReady");
        // Long enough to arrive in several parts, which may split a character.
        let text = "<ü😀\"\n".repeat(20_000);
        client.patch("Note", "first", json!({"spec": {"text": text}})).await;
        until("the text arrives", async || client.get("ConfigMap", "first").await["data"]["text"] == text).await;
    }
}

#[tokio::test]
async fn an_ordered_set_starts_rolls_and_stops_one_pod_at_a_time() {
    let (dev, client) = run("examples/ordered-set").await;
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let images = async || {
        Value::from_iter(client.list("Pod").await.iter().map(|pod| pod["spec"]["containers"][0]["image"].clone()))
    };
    for ordinal in 0..3 {
        client.until_has("OrderedSet", "store", "/status/started", ordinal + 1).await;
        client.until_exists("PersistentVolumeClaim", &format!("data-store-{ordinal}")).await;
        assert_eq!(client.list("Pod").await.len(), ordinal + 1);
        client.patch_status("Pod", &format!("store-{ordinal}"), ready.clone()).await;
    }
    let containers = json!([{"name": "store", "image": "new"}]);
    client.patch("OrderedSet", "store", json!({"spec": {"template": {"spec": {"containers": containers}}}})).await;
    for ordinal in [2, 1] {
        let message =
            format!("child Pod store-{ordinal} failed status check: required condition type missing: \"Ready\"");
        client.until_has("OrderedSet", "store", "/status/conditions/0/message", message).await;
        assert_eq!(images().await, Value::from_iter((0..3).map(|it| if it < ordinal { "redis:7.2" } else { "new" })));
        client.patch_status("Pod", &format!("store-{ordinal}"), ready.clone()).await;
    }
    client.until_has("Pod", "store-0", "/spec/containers/0/image", "new").await;

    client.patch("Pod", "store-1", json!({"metadata": {"finalizers": ["example.com/slow"]}})).await;
    client.delete("OrderedSet", "store").await;
    client.until_has("OrderedSet", "store", "/status/started", 1).await;
    assert_eq!(client.get("Pod", "store-0").await["metadata"]["deletionTimestamp"], Value::Null);
    client.patch("Pod", "store-1", json!({"metadata": {"finalizers": null}})).await;
    client.until_gone("OrderedSet", "store").await;
    let stdout = dev.read("stdout");
    let deleted: Vec<_> =
        stdout.lines().filter_map(|line| line.strip_prefix("delete Pod default/")?.split(' ').next()).collect();
    assert_eq!(deleted, ["store-2", "store-1", "store-0"]);
}

#[tokio::test]
async fn a_workload_has_a_disruption_budget_while_it_is_annotated() {
    let (dev, client) = run("examples/disruption-budget").await;
    let spec = json!({"maxUnavailable": "25%", "selector": {"matchLabels": {"app": "web"}}});
    client.until_has("PodDisruptionBudget", "web-deployment", "/spec", spec).await;
    let annotate = async |value: Value| {
        client
            .patch("Deployment", "web", json!({"metadata": {"annotations": {"example.com/max-unavailable": value}}}))
            .await
    };
    annotate("some".into()).await;
    until("the value is refused", async || dev.read("stderr").contains("Sync error")).await;
    annotate("2".into()).await;
    client.until_has("PodDisruptionBudget", "web-deployment", "/spec/maxUnavailable", 2).await;
    annotate(Value::Null).await;
    client.until_gone("PodDisruptionBudget", "web-deployment").await;
    client.until_has("Deployment", "web", "/metadata/finalizers", Value::Null).await;
}

#[tokio::test]
async fn a_secret_is_copied_into_the_selected_namespaces() {
    let (_dev, client) = run("examples/secret-copier").await;
    let (shop, later) = (client.within("shop"), client.within("later"));
    shop.until_exists("Secret", "api-key").await;
    client.create(labelled(object("v1", "Namespace", "later", json!({})), json!({"needs-api-key": "yes"}))).await;
    let source = client.patch("Secret", "api-key", json!({"stringData": {"key": "rotated"}})).await;
    for namespace in [&shop, &later] {
        namespace.until_has("Secret", "api-key", "/data", source["data"].clone()).await;
    }
    client.patch("Namespace", "shop", json!({"metadata": {"labels": {"needs-api-key": null}}})).await;
    shop.until_gone("Secret", "api-key").await;
    client.delete("Secret", "api-key").await;
    client.until_has("SecretCopy", "api-key", "/status/sourceFound", false).await;
    assert_eq!(later.get("Secret", "api-key").await["data"], source["data"]);
}

#[tokio::test]
async fn a_tenants_namespace_is_a_child_and_a_parent() {
    let (_dev, client) = run("examples/tenant").await;
    let inside = client.within("tenant-payments");
    let namespace = client.until_exists("Namespace", "tenant-payments").await;
    let binding = inside.until_has("RoleBinding", "tenant", "/subjects/0/name", "payments-team").await;
    assert_eq!(binding["metadata"]["ownerReferences"][0]["uid"], uid(&namespace));
    client.until_has("Tenant", "payments", "/status/phase", "Active").await;
    client.patch("Tenant", "payments", json!({"spec": {"quota": {"pods": 5, "requests.cpu": null}}})).await;
    inside.until_has("ResourceQuota", "tenant", "/spec/hard", json!({"pods": "5", "requests.memory": "8Gi"})).await;
    client.delete("Tenant", "payments").await;
    client.until_gone("Namespace", "tenant-payments").await;
}

#[tokio::test]
async fn a_jq_program_isolates_a_labelled_namespace() {
    let (_dev, client) = run("examples/network-policy").await;
    let inside = client.within("payments");
    inside.until_has("NetworkPolicy", "isolated", "/spec/ingress/0/from", json!([{"podSelector": {}}])).await;
    client.patch("Namespace", "payments", json!({"metadata": {"labels": {"example.com/isolated": null}}})).await;
    inside.until_gone("NetworkPolicy", "isolated").await;
    client.until_has("Namespace", "payments", "/metadata/finalizers", Value::Null).await;
}

#[tokio::test]
async fn a_web_app_comes_up_and_goes_down_in_order_and_keeps_its_data() {
    web_app_comes_and_goes("examples/web-app").await;
}

#[tokio::test]
async fn a_web_app_of_one_file_does_the_same() {
    web_app_comes_and_goes("examples/web-app-script").await;
}

async fn web_app_comes_and_goes(folder: &str) {
    let mut dev = Dev::start(&in_repository(folder), &["--fake-ready"]).await;
    let (client, kubeconfig) = (dev.client().await, dev.kubeconfig().await);
    let wait = async || {
        command::kubectl(Some(&kubeconfig), "wait webapp/shop --for=condition=Ready --timeout=90s", "").await.ok()
    };
    let data = async || {
        [
            client.get("PersistentVolumeClaim", "shop-db").await["metadata"]["uid"].take(),
            client.get("Secret", "shop-db").await["data"].take(),
        ]
    };
    let workloads = |verb: &str| {
        let stdout = dev.read("stdout");
        let kinds = stdout.lines().filter_map(|line| line.strip_prefix(verb)?.split(' ').nth(1));
        Vec::from_iter(kinds.filter(|kind| ["StatefulSet", "Job", "Deployment"].contains(kind)).map(String::from))
    };
    wait().await;
    assert_eq!(workloads("create"), ["StatefulSet", "Job", "Deployment"]);
    let (before, spec) = (data().await, client.get("WebApp", "shop").await["spec"].take());

    client.delete("WebApp", "shop").await;
    client.until_gone("WebApp", "shop").await;
    assert_eq!(workloads("delete"), ["Deployment", "Job", "StatefulSet"]);
    until("the Pods are gone", async || client.list("Pod").await.is_empty()).await;
    client.create(object("webapp.example.com/v1", "WebApp", "shop", json!({"spec": spec}))).await;
    wait().await;
    assert_eq!(data().await, before);
}

#[tokio::test]
async fn a_fleet_app_reaches_one_cluster_after_the_other() {
    let flags = ["--cluster", "east", "--cluster", "west", "--fake-ready"];
    let mut dev = Dev::start(&in_repository("examples/fleet"), &flags).await;
    let client = dev.client().await;
    let until_rolled_out = async |generation: u32| {
        client.until_has("FleetApp", "shop", "/status/conditions/0/observedGeneration", generation).await;
        client.until_has("FleetApp", "shop", "/status/conditions/0/reason", "ChildrenReady").await;
    };
    until_rolled_out(1).await;
    client.patch("FleetApp", "shop", json!({"spec": {"image": "nginx:1.28"}})).await;
    until_rolled_out(2).await;
    assert_eq!(client.get("FleetApp", "shop").await["status"]["updatedClusters"], json!(["east", "west"]));
    assert!(client.find("Deployment", "shop").await.is_none());

    let stdout = dev.read("stdout");
    let kubeconfig = stdout.split_once("the cluster west").unwrap().1.split('\'').nth(1).unwrap();
    let west = Client::new(&server::access(kubeconfig.as_ref()).await, "default");
    assert_eq!(
        west.get("Deployment", "shop").await["spec"]["template"]["spec"]["containers"][0]["image"],
        "nginx:1.28"
    );

    client.delete("FleetApp", "shop").await;
    client.until_gone("FleetApp", "shop").await;
    let stdout = dev.read("stdout");
    for (verb, order) in [("create", ["east", "west"]), ("update", ["east", "west"]), ("delete", ["west", "east"])] {
        let prefix = format!("{verb} Deployment default/shop@");
        let clusters = stdout.lines().filter_map(|line| line.strip_prefix(&prefix)?.get(..4));
        assert_eq!(Vec::from_iter(clusters), order, "{verb}");
    }
}

#[tokio::test]
async fn the_examples_cases_pass() {
    for folder in ["examples/hello", "examples/fleet", "examples/web-app", "examples/web-app-script"] {
        assert_contains(&run_in(&in_repository(folder), "test .", "").await.ok(), &["ok "]);
    }
}

use boathook::sandbox::process::Scratch;
use nix::sys::signal::{SIGINT, SIGKILL};

use crate::support::dev::{Dev, copy_of, in_repository, rewrite};
use crate::support::program::kubeconfig;
use crate::support::*;

fn hello_with(file: &str, edit: impl Fn(String) -> String) -> Scratch {
    copy_of("examples/hello", file, edit)
}

#[tokio::test]
async fn once_prints_each_action_and_leaves_nothing_behind() {
    let folder = hello_with("sample.yaml", |text| format!("\u{feff}---\n{text}---\n").replace('\n', "\r\n"));
    let mut dev = Dev::start(folder.path(), &["--once"]).await;
    let kubeconfig = dev.kubeconfig().await;
    assert!(dev.exit_status().await.success());
    let stdout = dev.read("stdout");
    for line in ["create Deployment default/world", "create Service default/world", "set status of Greeting", "settled"]
    {
        assert_eq!(stdout.matches(line).count(), 1, "{line}");
    }
    assert!(!dev.read("stderr").contains("failed"));
    assert_eq!(dev.read("users-kubeconfig"), "not a kubeconfig");
    assert!(!kubeconfig.parent().unwrap().exists());
}

#[tokio::test]
async fn once_warns_of_unknown_fields_and_of_parents_that_never_became_ready() {
    let folder = copy_of("examples/web-app", "controller.yaml", |text| text.replace("Strict", "Warn"));
    rewrite(&folder.path().join("hook.py"), "readinessProbe", "readinessprobe");
    let mut dev = Dev::start(folder.path(), &["--once"]).await;
    assert!(dev.exit_status().await.success());
    let unknown = "unknown field \"spec.template.spec.containers[0].readinessprobe\"";
    let not_ready = "1 of the parents of CompositeController web-app did not become ready. Pods stay Pending";
    assert_contains(
        &dev.read("stderr"),
        &["warning: ServerWarning: StatefulSet", unknown, "waiting: Deployment default/shop", not_ready],
    );
}

#[tokio::test]
async fn once_fails_with_the_cause() {
    for (file, (old, new), cause) in [
        (
            "hook.py",
            ("\"message.txt\": spec", "\"no spaces\": spec"),
            "Greeting default/world: Sync error: cannot create ConfigMap",
        ),
        ("hook.py", ("import json", "import missing"), "the hook ended with exit status: 1"),
        ("controller.yaml", ("resource: services", "resource: servises"), "no resource \"servises\""),
        (
            "controller.yaml",
            ("generateSelector", "generateSelektor"),
            "controller.yaml:6: spec.generateSelektor is not a known field: did you mean generateSelector?",
        ),
        ("controller.yaml", ("kind: CompositeController", "kind: ["), "controller.yaml: "),
        ("Procfile", ("web:", "wbe:"), "Procfile has no `web:` line"),
    ] {
        let folder = hello_with(file, |text| text.replace(old, new));
        let mut dev = Dev::start(folder.path(), &["--once", "--timeout=5s"]).await;
        assert_eq!(dev.exit_status().await.code(), Some(1));
        assert!(
            dev.read("stderr").rsplit_once("\nerror: ").map_or(&*dev.read("stderr"), |it| it.1).contains(cause),
            "{cause}"
        );
    }
}

#[tokio::test]
async fn the_sandbox_goes_with_its_owner_however_that_ends() {
    for ending in [SIGINT, SIGKILL] {
        let mut dev = Dev::start(&in_repository("examples/hello"), &[]).await;
        let (client, kubeconfig) = (dev.client().await, dev.kubeconfig().await);
        client.until_has("Greeting", "world", "/status/ready", "0/2").await;
        until("the workload controllers have made Pods", async || client.list("Pod").await.len() == 2).await;
        signal(dev.id(), ending);
        assert_eq!(dev.exit_status().await.code(), (ending == SIGINT).then_some(0));
        until("the server is gone", async || client.request(http::Method::GET, "/api").send().await.is_err()).await;
        until("its folder is gone", async || !kubeconfig.parent().unwrap().exists()).await;
    }
}

#[tokio::test]
async fn edits_take_effect_and_mistakes_delete_nothing() {
    let folder = hello_with("", |text| text);
    let file = |name: &str| folder.path().join(name);
    let mut dev = Dev::start(folder.path(), &["--fake-ready"]).await;
    let client = dev.client().await;
    client.until_has("Greeting", "world", "/status/ready", "2/2").await;
    let until_message = async |text: &str| client.until_has("ConfigMap", "world", "/data/message.txt", text).await;
    let first = until_message("Hello, world!").await;

    rewrite(&file("hook.py"), "spec[\"message\"]", "spec[\"message\"].upper()");
    until_message("HELLO, WORLD!").await;
    rewrite(&file("hook.py"), "def sync(", "def sync((");
    dev.until_printed("stderr", "SyntaxError").await;
    dev.until_printed("stderr", "nothing is synced until the next edit").await;
    rewrite(&file("sample.yaml"), "replicas", "replikas");
    dev.until_printed("stderr", "sample.yaml:7: spec.replikas is not a known field").await;
    rewrite(&file("sample.yaml"), "world!\n  replikas", "again\n  replicas");
    client.until_has("Greeting", "world", "/spec/message", "Hello, again").await;
    rewrite(&file("hook.py"), "def sync((", "def sync(");
    assert_eq!(uid(&until_message("HELLO, AGAIN").await), uid(&first));

    rewrite(&file("controller.yaml"), "name: hello", "name: renamed");
    client.until_has("CompositeController", "renamed", "/status/parents", 1).await;
    assert_eq!(client.find("CompositeController", "hello").await, None);
    assert!(!dev.read("stdout").contains("delete "));
}

#[tokio::test]
async fn a_real_cluster_gets_no_controller_and_only_one_namespace_is_synced() {
    let (world, other, folder) = (World::new().await, World::new().await, Scratch::new().unwrap());
    let controller =
        world.composite_object(json!({"hooks": {"sync": {"webhook": {"url": "http://hook.invalid/sync"}}}}));
    std::fs::write(folder.path().join("controller.json"), controller.to_string()).unwrap();
    let (config, children) =
        (kubeconfig(folder.path(), world.proxy.url()), json!({"children": [config_map("a", json!({}))]}));
    world.thing(children.clone()).await;
    other.create(world.ours(object(TEST_API, "Thing", "p", json!({"spec": children})))).await;
    let remote = format!("--kubeconfig {} --hook-url {} --context test", config.display(), world.hook.url(""));
    let dev = async |flags: &str| dev::run_in(folder.path(), &format!("dev . --once {remote} {flags}"), "").await;
    let namespace = format!("-n {}", world.name);

    dev("").await.fails_with("--namespace");
    dev(&format!("{namespace} --fake-ready")).await.fails_with("cannot be used with");
    world.create(controller).await;
    dev(&namespace).await.fails_with("is deployed, and the two would fight");
    assert_eq!(world.proxy.writes_since(0), NOTHING);

    world.annotate("CompositeController", &world.name, "boathook/paused", "true").await;
    assert_contains(&dev(&namespace).await.ok(), &["create ConfigMap", "Everything has settled"]);
    assert_eq!(other.find("ConfigMap", "a").await, None);
    let writes = world.proxy.since(0).into_iter().filter(|it| it.method != "GET");
    assert_eq!(
        Vec::from_iter(
            writes.filter(|it| !it.path.contains(&format!("/namespaces/{}/", world.name))).map(|it| it.path)
        ),
        NOTHING
    );
}

#[tokio::test]
async fn the_version_of_kubernetes_can_be_chosen() {
    let release = server::remote_version();
    let minor = release.rsplit_once('.').unwrap().0;
    let mut dev = Dev::start(&in_repository("examples/hello"), &["--kubernetes-version", minor]).await;
    let client = dev.client().await;
    assert_eq!(client.fetch("/version").await.unwrap()["minor"], minor.strip_prefix("1.").unwrap());
    dev.until_printed("stdout", "create Deployment default/world").await;

    let refused = command::boathook("dev examples/hello --kubernetes-version 1.28", "").await;
    refused.fails_with("give one of 1.29, 1.30, 1.31, 1.32, 1.33, 1.34");
}

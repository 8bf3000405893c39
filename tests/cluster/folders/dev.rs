use std::fs;

use boathook::sandbox::process::Scratch;
use nix::sys::signal::{SIGINT, SIGKILL};

use crate::support::dev::{Dev, in_repository};
use crate::support::*;

/// A copy of examples/hello, with `edit` applied to the text of one file.
fn hello_with(file: &str, edit: impl Fn(String) -> String) -> Scratch {
    let copy = Scratch::new().unwrap();
    for name in ["Procfile", "controller.yaml", "crd.yaml", "hook.py", "sample.yaml"] {
        let text = fs::read_to_string(in_repository("examples/hello").join(name)).unwrap();
        fs::write(copy.path().join(name), if name == file { edit(text) } else { text }).unwrap();
    }
    copy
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
    assert_eq!(dev.read("users-kubeconfig"), "not a kubeconfig");
    assert!(!kubeconfig.parent().unwrap().exists());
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

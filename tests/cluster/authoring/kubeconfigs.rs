//! The commands take the kubeconfigs and the proxy variables that kubectl takes.

use std::fs;

use boathook::sandbox::process::Scratch;

use crate::support::command::{Output, command, installed, run};
use crate::support::dev::in_repository;
use crate::support::kubeconfig::{cluster, document, issue, plugin};
use crate::support::program::under_test;
use crate::support::relay::ForwardProxy;
use crate::support::*;

/// Runs `program` in `dir`, with the files `a` and `b` as its `$KUBECONFIG`. A file that is null does not exist.
async fn run_with(program: &std::path::Path, line: &str, dir: &Scratch, files: &[Value; 2]) -> Output {
    for (name, content) in ["a", "b"].into_iter().zip(files) {
        _ = fs::remove_file(dir.path().join(name));
        if !content.is_null() {
            fs::write(dir.path().join(name), content.to_string()).unwrap();
        }
    }
    let mut command = command(program, line, Some(&dir.path().join("a")));
    run(command.current_dir(dir.path()).env("KUBECONFIG", "a:b"), "").await
}

#[tokio::test]
async fn what_kubectl_takes_is_taken() {
    let (world, dir) = (World::new().await, Scratch::new().unwrap());
    let token = &world.access.account_token;
    fs::write(dir.path().join("token"), format!("{token}\n")).unwrap();
    let server = cluster(&world.access.url, &world.access.ca);
    let as_user = |user| document(server.clone(), user);
    let good = as_user(json!({"token": token}));
    let with_cluster = |fields| document(patched(server.clone(), fields), json!({"token": token}));
    let wrapped_ca = text(&server["certificate-authority-data"]).replacen("LS0t", "LS0t\n", 1);
    let no_scheme = json!({"server": world.proxy.url().trim_start_matches("http://")});
    let kubectl = installed("kubernetes-client=1.34.3", "kubectl").await;
    for (index, files) in [
        [Value::Null, good.clone()],
        [json!({"apiVersion": "v1", "kind": "Config", "current-context": ""}), good.clone()],
        [as_user(json!({"tokenFile": "token"})), Value::Null],
        [as_user(json!({"tokenFile": "token", "token": "stale"})), Value::Null],
        [
            as_user(json!({"token": token, "username": "", "password": "", "client-certificate": "", "as": ""})),
            Value::Null,
        ],
        [
            with_cluster(json!({"certificate-authority-data": wrapped_ca, "tls-server-name": "", "proxy-url": ""})),
            Value::Null,
        ],
        [with_cluster(json!({"certificate-authority-data": null, "insecure-skip-tls-verify": true})), Value::Null],
        [document(no_scheme, json!({})), Value::Null],
    ]
    .iter()
    .enumerate()
    {
        for (program, line) in [(&kubectl, "get --raw /api"), (&under_test(), "status")] {
            let output = run_with(program, line, &dir, files).await;
            assert_eq!(output.code, 0, "case {index}, {}: {}", program.display(), output.stderr);
        }
    }
}

#[tokio::test]
async fn a_plugin_runs_once_for_a_command() {
    let (world, dir) = (World::new().await, Scratch::new().unwrap());
    issue(dir.path(), json!({"token": world.access.account_token}));
    let config = document(cluster(&world.access.url, &world.access.ca), plugin(dir.path()));
    run_with(&under_test(), "status", &dir, &[config, json!({})]).await.ok();
    assert_eq!(fs::read_to_string(dir.path().join("runs")).unwrap().lines().count(), 1);
}

#[tokio::test]
async fn a_mistake_is_named_with_its_remedy_and_without_a_credential() {
    let (world, dir) = (World::new().await, Scratch::new().unwrap());
    let server = cluster(&world.access.url, &world.access.ca);
    let with_plugin = |fields| document(server.clone(), patched(plugin(dir.path()), json!({"exec": fields})));
    let with_cluster = |fields| document(patched(server.clone(), fields), json!({"token": "hunter2"}));
    for (config, expected) in [
        (Value::Null, "there is no such file. Name a kubeconfig with --kubeconfig"),
        (patched(with_cluster(json!({})), json!({"current-context": ""})), "kubectl config use-context"),
        (with_cluster(json!({"server": world.access.url.trim_start_matches("https://")})), "put https:// before it"),
        (json!({"users": "hunter2"}), "a is malformed at line 1: check it with `kubectl config view`"),
        (with_cluster(json!({"certificate-authority-data": "hunter2!"})), "is not base64: encode it"),
        (with_cluster(json!({"server": "https://"})), "is not a URL"),
        (with_cluster(json!({"proxy-url": "ftp://ann:hunter2@127.0.0.1"})), "invalid proxy-url"),
        (
            with_plugin(json!({"command": "./no-such-plugin", "installHint": "Ask Ops."})),
            "no-such-plugin failed: it is not installed. Ask Ops.",
        ),
        (with_plugin(json!({"args": ["-c", "echo token: hunter2"]})), "did not print an ExecCredential"),
        (with_plugin(json!({"args": ["-c", "echo hunter2; exit 3"]})), "exit status: 3"),
    ] {
        let output = run_with(&under_test(), "status", &dir, &[config, Value::Null]).await;
        assert!(output.code == 1 && !output.stderr.contains("hunter2"), "{output:?}");
        output.fails_with(expected);
    }
}

#[tokio::test]
async fn a_folder_is_tested_without_the_proxy() {
    let world = World::new().await;
    let proxy = ForwardProxy::start(&world.hook.url("")).await;
    let mut command = command(under_test(), "test .", None);
    command.current_dir(in_repository("examples/hello")).env("HTTP_PROXY", format!("http://{}", proxy.address));
    run(command.env_remove("NO_PROXY").env_remove("no_proxy"), "").await.ok();
    assert_eq!(proxy.asked(), NOTHING);
}

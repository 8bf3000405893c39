//! Folders as people lay them out.

use std::fs;

use boathook::sandbox::process::Scratch;

use crate::support::command::{self, boathook};
use crate::support::dev::{Dev, copy_of, folder_of, in_repository, rewrite, run_in};
use crate::support::program::under_test;
use crate::support::*;

const MONITOR: &str = "{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: hook}}";

fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

/// Two controllers with a hook each, under a kustomization that also deploys a hook.
fn platform() -> Scratch {
    let both = "resources: [hello.yaml, notes.yaml]";
    folder_of(&[
        ("Procfile", "hello: python3 hooks/hello.py\nnotes: python3 hooks/notes.py\n"),
        ("hooks/hello.py", &read("examples/hello/hook.py")),
        ("hooks/notes.py", &read("hooks/python/hook.py")),
        ("deploy/crds/kustomization.yaml", both),
        ("deploy/crds/hello.yaml", &read("examples/hello/crd.yaml")),
        ("deploy/crds/notes.yaml", &read("hooks/crd.yaml")),
        ("deploy/controllers/kustomization.yaml", both),
        ("deploy/controllers/hello.yaml", &read("examples/hello/controller.yaml")),
        ("deploy/controllers/notes.yaml", &read("hooks/controller.yaml")),
        ("deploy/default/kustomization.yaml", "namespace: platform\nresources: [../crds, ../controllers, hook.yaml]"),
        ("deploy/default/hook.yaml", &format!("{}\n---\n{MONITOR}\n", workload("Deployment", "hook", json!({})))),
        ("samples/note.yaml", &read("hooks/sample.yaml")),
        ("tests/hello.yaml", &read("examples/hello/tests/edited-message.yaml")),
        ("tests/note.yaml", &read("hooks/tests/new-note.yaml")),
    ])
}

#[tokio::test]
async fn a_kustomization_with_two_controllers_is_rendered_and_tested_one_at_a_time() {
    let folder = platform();
    let run = async |line: &str| run_in(folder.path(), line, "").await;
    let rendering = run("render . -k deploy/default --controller notes -f samples").await;
    assert_eq!(rendering.stderr, "");
    assert_contains(&rendering.ok(), &["kind: ConfigMap", "text: Hello"]);
    assert_eq!(
        run("test . -k deploy/default --controller notes").await.ok(),
        "skipped ./tests/hello.yaml\nok      ./tests/note.yaml\n"
    );
    assert_eq!(
        run("test . -k deploy/default --controller cc/hello").await.ok(),
        "ok      ./tests/hello.yaml\nskipped ./tests/note.yaml\n"
    );
    let roles = run("rbac -k deploy/default --controller notes --controllers-only --service-account a:b").await.ok();
    assert!(roles.contains("compositecontroller:notes") && !roles.contains("hello"), "{roles}");

    for (line, remedy) in [
        ("test .", "list them in a kustomization and give -k"),
        ("test deploy/default", "To follow its kustomization, give -k deploy/default"),
        ("test -k deploy", "deploy has no kustomization.yaml: give -k the folder that has it"),
        ("test -k deploy/crds", "add one to its resources"),
        ("test -k deploy/default --controller notes", "deploy/default/tests has no case. Add a YAML file"),
        ("test . -k deploy/default", "pick one with --controller"),
        ("test . -k deploy/default", "has no `web:` line. Add one, or name a line like its controller"),
        ("test . -k deploy/default --controller note", "Give --controller one of: hello, notes"),
        ("render -k deploy/default --controller notes", "deploy/default has no Procfile. Add one with a line such as"),
        (
            "render . -k deploy/default --controller notes",
            "Give one with -f: notes takes notes in starter.example.com/v1",
        ),
        ("render . -k deploy/default -f sample.yaml", "there is no sample.yaml in the current folder"),
        ("render -f deploy/default/kustomization.yaml", "give its folder to -k"),
        ("render Procfile", "give the folder that it is in"),
    ] {
        let output = run(line).await;
        assert!(!output.stderr.contains("os error"), "{output:?}");
        output.fails_with(remedy);
    }
    let mut without_kubectl = command::command(under_test(), "test -k deploy/default", None);
    command::run(without_kubectl.env("PATH", "/nowhere").current_dir(folder.path()), "")
        .await
        .fails_with("-k needs kubectl");
    rewrite(&folder.path().join("deploy/crds/kustomization.yaml"), "notes.yaml", "gone.yaml");
    run("test . -k deploy/default").await.fails_with("`kubectl kustomize deploy/default` failed: ");
}

#[tokio::test]
async fn dev_follows_a_kustomization_and_makes_up_for_what_only_a_real_cluster_has() {
    let folder = platform();
    let kustomization = folder.path().join("deploy/default");
    let mut dev = Dev::start(folder.path(), &["-k", kustomization.to_str().unwrap(), "--controller", "notes"]).await;
    let client = dev.client().await;
    assert_contains(&dev.read("stdout"), &["created the Namespace platform"]);
    assert_contains(&dev.read("stderr"), &["ServiceMonitor hook is skipped"]);
    assert_eq!(Vec::from_iter(client.list("CompositeController").await.iter().map(name)), ["notes"]);
    client.create(object("starter.example.com/v1", "Note", "a", json!({"spec": {"text": "one"}}))).await;
    client.until_has("ConfigMap", "a", "/data/text", "one").await;

    rewrite(&folder.path().join("deploy/controllers/notes.yaml"), ", updateStrategy: {method: InPlace}", "");
    client.until_has("CompositeController", "notes", "/status/observedGeneration", 2).await;
    client.patch("Note", "a", json!({"spec": {"text": "two"}})).await;
    dev.until_printed("stderr", "ConfigMap default/a is not updated").await;
    rewrite(&folder.path().join("hooks/notes.py"), "\"data\":", "\"date\":");
    dev.until_printed("stderr", "date is not a known field: did you mean data?").await;
    rewrite(
        &folder.path().join("hooks/notes.py"),
        "200, json.dumps(HOOKS[self.path](json.loads(body)))",
        "500, '\"Secret\" ' + 'x' * 400 + ' end'",
    );
    dev.until_printed("stderr", &format!("{} end", "x".repeat(400))).await;
}

#[tokio::test]
async fn a_flat_folder_may_have_other_files_and_a_key_twice() {
    let folder = copy_of("examples/hello", "sample.yaml", |text| text + "  message: the last\n");
    fs::write(folder.path().join("compose.yaml"), "services: {hook: {image: python}}").unwrap();
    let rendering = run_in(folder.path(), "render .", "").await;
    assert_contains(&rendering.stderr, &["sample.yaml:8: the key \"message\" is given twice"]);
    let by_kubectl =
        command::kubectl(None, &format!("label --local -o json -f {}/sample.yaml a=b", folder.path().display()), "")
            .await;
    assert_contains(&rendering.ok(), &[&format!("message.txt: {}", text(&by_kubectl.json()["spec"]["message"]))]);

    let sample = read("examples/hello/sample.yaml");
    for (file, text, remedy) in [
        ("sample.yaml", sample.replace("Greeting", "greeting"), "has no kind \"greeting\": did you mean Greeting?"),
        ("sample.yaml", sample.replace("/v1", "/v2"), "has no hello.example.com/v2: use hello.example.com/v1"),
        ("sample.yaml", sample.replace("apiV", "ApiV").replace("kind", "Kind"), "apiVersion is missing"),
        ("compose.yaml", "apiVersion: skaffold/v4\nkind: Config".into(), "If that file is no manifest, move it"),
    ] {
        fs::write(folder.path().join(file), text).unwrap();
        run_in(folder.path(), "render .", "").await.fails_with(remedy);
    }
}

#[tokio::test]
async fn a_controllers_roles_go_into_a_kustomization_beside_the_minimal_install() {
    let line = "rbac -f examples/tenant --service-account boathook:boathook";
    for (flag, is_accepted) in [("--controllers-only", true), ("", false)] {
        let roles = boathook(&format!("{line} {flag}"), "").await;
        assert_contains(&roles.stderr, &["tenant-namespace has bindings as children", "--bind"]);
        let folder =
            folder_of(&[("roles.yaml", &roles.ok()), ("kustomization.yaml", "resources: [minimal, roles.yaml]")]);
        std::os::unix::fs::symlink(in_repository("manifests/minimal"), folder.path().join("minimal")).unwrap();
        let built = command::kubectl(None, &format!("kustomize {}", folder.path().display()), "").await;
        assert_eq!(built.stdout.contains("compositecontroller:tenant"), is_accepted, "{}", built.stderr);
    }
    assert_eq!(boathook(&format!("{line} --bind clusterroles/admin"), "").await.stderr, "");
    boathook("rbac --service-account a:b --controllers-only", "").await.fails_with("Give its file or folder with -f");
}

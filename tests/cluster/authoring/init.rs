use std::fs;

use boathook::sandbox::process::{Scratch, Tethered};

use crate::operating::installs::assert_deploys;
use crate::support::command::boathook;
use crate::support::dev::{in_repository, provide_toolchain, run_in};
use crate::support::*;

async fn new_folder(language: &str) -> (Scratch, std::path::PathBuf) {
    let dir = Scratch::new().unwrap();
    run_in(dir.path(), &format!("init notes --lang {language}"), "").await.ok();
    let folder = dir.path().join("notes");
    (dir, folder)
}

#[tokio::test]
async fn a_new_folder_passes_its_test_and_settles_in_every_language() {
    for language in ["python", "node", "go", "rust"] {
        let (_dir, folder) = new_folder(language).await;
        assert_contains(&run_in(&folder, "test .", "").await.ok(), &["ok      ./tests/new-note.yaml"]);
        assert_contains(
            &run_in(&folder, "dev . --once", "").await.ok(),
            &["create ConfigMap default/first", "settled"],
        );
    }
}

#[tokio::test]
async fn a_new_folder_can_be_deployed() {
    let (_dir, folder) = new_folder("python").await;
    assert_deploys(&World::new().await, &folder).await;
}

#[tokio::test]
async fn a_new_folder_has_the_users_kind_and_the_safe_settings() {
    let dir = Scratch::new().unwrap();
    run_in(dir.path(), "init . --lang python --kind NotebookPolicy --group notes.example.org", "").await.ok();
    let tested = run_in(dir.path(), "test .", "").await;
    assert_eq!((&*tested.stdout, &*tested.stderr), ("ok      ./tests/new-notebookpolicy.yaml\n", ""));
    let world = World::new().await;
    let accepted =
        world.kubectl(&format!("create --dry-run=server -o json -f {}/crd.yaml", dir.path().display()), "").await;
    assert_eq!(name(&accepted.json()), "notebookpolicies.notes.example.org");
    let request = run_in(dir.path(), "render -k . -f sample.yaml --print request", "").await.json();
    assert_eq!(request["controller"]["spec"]["hooks"]["sync"]["webhook"]["url"], "http://hook.notebookpolicies/sync");
    let controller = fs::read_to_string(dir.path().join("controller.yaml")).unwrap();
    assert_contains(
        &controller,
        &["version: v2", "fieldValidation: Strict", "readyCondition: true", "method: InPlace"],
    );

    run_in(dir.path(), "init other --lang go --kind web-app", "").await.fails_with("as in WebApp");
    run_in(dir.path(), "init other --lang go --group example.org/v1", "").await.fails_with("without a version");
}

/// Each is sent a request that its logic cannot take.
#[tokio::test]
async fn every_starter_and_example_explains_a_failure_as_a_problem() {
    for (folder, path, cause) in [
        ("hooks/python", "sync", "TypeError"),
        ("hooks/node", "sync", "TypeError"),
        ("hooks/go", "sync", "cannot unmarshal"),
        ("hooks/rust", "sync", "the hook panicked: no entry found for key"),
        ("examples/hello", "sync", "TypeError"),
        ("examples/web-app", "sync", "TypeError"),
        ("examples/ordered-set", "sync", "KeyError"),
        ("examples/disruption-budget", "sync", "TypeError"),
        ("examples/secret-copier", "sync", "cannot unmarshal"),
        ("examples/tenant", "namespace", "invalid tenants.example.com/spec"),
    ] {
        let (folder, port) = (in_repository(folder), program::spare_port());
        let mut command = Tethered::command("sh");
        provide_toolchain(&mut command, &folder).await;
        let procfile = fs::read_to_string(folder.join("Procfile")).unwrap();
        command.args(["-c", procfile.strip_prefix("web:").unwrap()]).current_dir(&folder);
        command.env("HOST", "127.0.0.1").env("PORT", port.to_string());
        let _hook = program::Program::spawn(command, Scratch::new().unwrap());
        let reply = eventually_within(build_patience(), "the hook answers", async || {
            let request = http_client().post(format!("http://127.0.0.1:{port}/{path}"));
            let request = request.header("content-type", "application/json").body(r#"{"parent": 1, "children": {}}"#);
            request.send().await.map_err(|error| error.to_string())
        })
        .await;
        assert_eq!(reply.headers()["content-type"], "application/problem+json", "{}", folder.display());
        let problem: Value = serde_json::from_slice(&reply.bytes().await.unwrap()).unwrap();
        assert_contains(text(&problem["detail"]), &[cause]);
    }
}

#[tokio::test]
async fn nothing_is_written_if_one_file_is_in_the_way() {
    let dir = Scratch::new().unwrap();
    fs::write(dir.path().join("sample.yaml"), "mine").unwrap();
    run_in(dir.path(), "init . --lang go", "").await.fails_with("already has sample.yaml");
    assert_eq!(
        (fs::read_dir(dir.path()).unwrap().count(), fs::read_to_string(dir.path().join("sample.yaml")).unwrap()),
        (1, "mine".into())
    );
}

#[tokio::test]
async fn every_command_has_an_example_and_completions() {
    let (help, script) = (boathook("--help", "").await.ok(), boathook("completions bash", "").await.ok());
    let listed = help.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let commands = Vec::from_iter(
        listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).filter(|it| !["", "help"].contains(it)),
    );
    assert_eq!(commands.len(), 14);
    for command in commands {
        let help = boathook(&format!("{command} --help"), "").await.ok();
        assert_contains(help.split_once("Example").expect(command).1, &[&format!("boathook {command}")]);
        assert_contains(&script, &[command]);
    }
}

use std::fs;

use boathook::sandbox::process::Scratch;

use crate::operating::installs::assert_deploys;
use crate::support::command::boathook;
use crate::support::dev::run_in;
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
    assert_eq!(commands.len(), 11);
    for command in commands {
        let help = boathook(&format!("{command} --help"), "").await.ok();
        assert_contains(help.split_once("Example").expect(command).1, &[&format!("boathook {command}")]);
        assert_contains(&script, &[command]);
    }
}

//! `boathook test`, on a hook whose logic each test sets.

use std::fs;

use boathook::sandbox::process::Scratch;

use crate::support::command::Output;
use crate::support::dev::{copy_of, in_repository, run_in};
use crate::support::hook::Hook;
use crate::support::*;

const CASE: &str = "# Why this matters.
parent: {apiVersion: starter.example.com/v1, kind: Note, metadata: {name: first}, spec: {text: new}}
children:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: old}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: surplus}}
";

async fn set_up(case: &str) -> (Scratch, Hook) {
    let (folder, hook) = (copy_of("hooks/python", "", |text| text), Hook::start(None).await);
    fs::create_dir(folder.path().join("tests")).unwrap();
    fs::write(folder.path().join("tests/case.yaml"), case).unwrap();
    hook.answer(|call| json!({"children": [config_map("a", json!({"k": call.spec()["text"]}))]}));
    (folder, hook)
}

async fn test(folder: &Scratch, hook: &Hook, flags: &str) -> Output {
    run_in(folder.path(), &format!("test . --hook-url {} {flags}", hook.url("")), "").await
}

#[tokio::test]
async fn a_case_is_updated_passes_and_then_shows_what_changed() {
    let (folder, hook) = set_up(CASE).await;
    let read = || fs::read_to_string(folder.path().join("tests/case.yaml")).unwrap();
    test(&folder, &hook, "").await.fails_with("1 of 1 cases failed");
    assert_eq!(read(), CASE);
    assert_contains(&test(&folder, &hook, "--update").await.ok(), &["updated"]);
    assert_contains(&read(), &[CASE, "delete ConfigMap default/surplus", "update ConfigMap default/a", "data.k: new"]);
    test(&folder, &hook, "").await.ok();

    hook.answer(|_| json!({"children": [config_map("a", json!({"k": "other"}))]}));
    let failure = test(&folder, &hook, "").await;
    let changed =
        Vec::from_iter(failure.stdout.lines().filter(|it| it.contains("data.k")).map(|it| it.replace(' ', "")));
    assert_eq!((failure.code, changed), (1, vec!["-data.k:new".into(), "+data.k:other".to_owned()]));
}

#[tokio::test]
async fn a_hook_that_never_settles_fails_and_is_not_recorded() {
    let (folder, hook) = set_up(CASE).await;
    hook.answer(|call| json!({"children": [config_map("a", json!({"k": call.children().next().unwrap()["metadata"]["resourceVersion"]}))]}));
    let failure = test(&folder, &hook, "--update").await;
    assert_contains(&failure.stdout, &["FAILED", "never settles", "update ConfigMap default/a (data.k)"]);
    assert_eq!((failure.code, fs::read_to_string(folder.path().join("tests/case.yaml")).unwrap()), (1, CASE.into()));
}

#[tokio::test]
async fn a_case_can_expect_an_error() {
    let (folder, hook) = set_up(&format!("{CASE}expectError: too long\n")).await;
    assert_contains(&test(&folder, &hook, "").await.stdout, &["did not fail with \"too long\""]);
    hook.answer(|_| Reply::text(400, "the text is too long"));
    test(&folder, &hook, "").await.ok();
}

/// Users have files like these, so they are never rewritten.
#[tokio::test]
async fn cases_of_the_first_format_still_pass() {
    let (folder, hook) = (in_repository("tests/data/cases-v1"), Hook::start(None).await);
    let stdout = run_in(&folder, &format!("test . --hook-url {}", hook.url("")), "").await.ok();
    assert_eq!(stdout.matches("ok ").count(), 1);
}

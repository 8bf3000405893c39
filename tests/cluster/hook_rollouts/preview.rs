//! `boathook diff --summary`, and what `diff` does with the versions of a rollout.

use super::common::*;
use crate::support::dev::folder_of;
use crate::support::*;

/// Its exit status, its output, and proof that it wrote nothing.
async fn diff(world: &World, arguments: &str) -> command::Output {
    let (output, writes) = world.boathook_writing(&format!("diff --all --controller {} {arguments}", world.name)).await;
    assert_eq!(writes, NOTHING);
    output
}

#[tokio::test]
async fn a_summary_groups_equal_changes_with_deletions_first_and_json_says_the_same() {
    let world = World::new().await;
    let rules =
        [rule("apps/v1/deployments", "InPlace"), rule("v1/configmaps", "InPlace"), rule("v1/secrets", "InPlace")];
    world.composite(json!({"childResources": rules})).await;
    world.answer_children(|call| {
        let (parent, is_new) = (name(call.parent()), call.path == "/v2");
        let mut children =
            vec![workload("Deployment", parent, json!({"image": if is_new { "app:2" } else { "app:1" }}))];
        if !is_new || parent != "p3" {
            children.push(config_map(parent, json!({})));
        }
        if is_new && parent < "p2" {
            children.extend(["a", "b"].map(|suffix| secret(&format!("{parent}{suffix}"), json!({"key": "hunter2"}))));
        }
        children.into()
    });
    world.start(&[]);
    for parent in first(5) {
        world.named_thing(&parent, json!({})).await;
        world.until_at_rest("Thing", &parent).await;
    }
    let changed = world.composite_object(json!({"childResources": rules, "hooks": {"sync": world.hook.at("v2")}}));
    let folder = folder_of(&[("controller.json", &changed.to_string())]);
    let file = format!("-f {}", folder.path().display());

    let summary = diff(&world, &format!("{file} --summary")).await;
    let last_line = "Parents synced: 5. Writes: 10. Waiting: 0. Deletions: 1. Warnings: 0. In all: 4 to create, 5 to update, 1 to delete.";
    assert_eq!(
        Vec::from_iter(summary.stdout.replace(&format!("{}/", world.name), "").lines()),
        [
            "1 parent deletes a ConfigMap  (p3)",
            "5 parents update Deployment spec.template.spec.containers[0].image  (p0, p1, p2, …)",
            "2 parents create a Secret, 4 in all  (p0, p1)",
            last_line,
        ]
    );
    assert_eq!((summary.code, &*summary.stderr), (1, ""));
    assert_eq!(diff(&world, &file).await.stderr.lines().last(), Some(last_line));

    let data: Value = serde_json::from_str(&diff(&world, &format!("{file} -o json")).await.stdout).unwrap();
    let counts =
        ["parents", "creates", "updates", "deletes", "heldDeletions", "errors"].map(|field| data[field].clone());
    assert_eq!(json!(counts), json!([5, 4, 5, 1, 0, 0]));
    let example = format!("{}/p3", world.name);
    let deletion = json!({"action": "delete", "kind": "ConfigMap", "paths": [], "parents": 1, "objects": 1, "examples": [example]});
    assert_eq!(data["changes"][0], deletion);
    assert_eq!(data["changes"][1]["paths"], json!(["spec.template.spec.containers[0].image"]));
}

#[tokio::test]
async fn a_changed_script_alone_can_be_previewed_and_errors_and_holds_are_counted() {
    let fleet = Fleet::new(Variant::SCRIPT, 12, json!({"steps": [{"pause": true}]})).await;
    fleet.edit_controller(json!({"deletionLimit": {"count": 0, "period": "1h"}})).await;
    let scripts = fleet.get("ConfigMap", "scripts").await;
    let module = |release: &str| format!("export const RELEASE = {release:?};");
    let manifest = |release| {
        placed(
            config_map("scripts", patched(scripts["data"].clone(), json!({"release.js": module(release)}))),
            &fleet.name,
        )
        .to_string()
    };
    let folder = folder_of(&[
        ("empty.json", &manifest("empty")),
        ("failing.json", &manifest("failing")),
        ("unrelated.json", &config_map("other", json!({})).to_string()),
        ("hook.js", text(&scripts["data"]["hook.js"])),
        ("release.js", &module("v2")),
    ]);
    let summary =
        async |file: &str| diff(&fleet, &format!("--summary -f {}", folder.path().join(file).display())).await;

    assert_contains(&summary("hook.js").await.stdout, &["12 parents update Gadget spec.release"]);
    let empty = summary("empty.json").await.stdout;
    assert!(empty.starts_with("12 parents want to delete a Gadget, which deletionLimit holds"), "{empty}");
    let failing = summary("failing.json").await;
    assert_contains(&failing.stdout, &["12 parents fail to sync", "0 to create, 0 to update, 0 to delete.\n"]);
    assert_eq!((failing.code, failing.stderr.matches("error: Thing").count()), (2, 10));
    assert_contains(&summary("unrelated.json").await.stderr, &["no ConfigMap with a controller's script"]);
    assert_contains(&summary("release.js").await.stderr, &["no controller has a configMapRef whose key"]);
}

#[tokio::test]
async fn without_files_each_parent_is_compared_with_the_version_that_serves_it() {
    let fleet = Fleet::new(Variant::WEB_HOOK, 3, json!({"steps": [early_step(), {"pause": true}]})).await;
    fleet.release("v2").await;
    fleet.until_phase("Paused").await;
    assert_eq!(diff(&fleet, "").await.code, 0);

    let folder = folder_of(&[("controller.json", &fleet.controller().await.to_string())]);
    let rest = diff(&fleet, &format!("--summary -f {}", folder.path().display())).await;
    assert_contains(&rest.stdout, &["1 parent updates Gadget spec.release"]);
}

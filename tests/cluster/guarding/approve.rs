//! `boathook approve`.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::command::command;
use crate::support::program::BOATHOOK;
use crate::support::*;

/// The parents `p` and `q`, whose children `p-data` and `q-data` are held.
async fn with_two_holds() -> World {
    let rules = json!([rule_with("v1/configmaps", "InPlace", json!({"confirmDeletion": true}))]);
    let world = Setup::PLAIN.world(rules, json!({})).await;
    for parent in ["p", "q"] {
        let child = format!("{parent}-data");
        world.named_thing(parent, json!({"children": config_maps(&[&child])})).await;
        world.until_exists("ConfigMap", &child).await;
        world.patch("Thing", parent, json!({"spec": {"children": []}})).await;
    }
    world.until_held(&["p-data", "q-data"]).await;
    world
}

#[tokio::test]
async fn it_lists_asks_and_approves_exactly_what_was_chosen() {
    let world = with_two_holds().await;
    let name = &world.name;
    let approve =
        async |flags: &str, answer: &str| world.boathook_as(&world, &format!("approve {name} {flags}"), answer).await;

    let (output, writes) = approve("--dry-run", "y\n").await;
    let words = Vec::from_iter(output.ok().lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    let row = |parent| format!("Thing {name}/{parent} delete ConfigMap {name}/{parent}-data confirmDeletion");
    assert_eq!((words, writes.len()), (vec!["PARENT ACTION HELD BY".into(), row("p"), row("q")], 0));

    for (answer, cause) in [("n\n", "nothing was approved"), ("\n", "nothing was approved"), ("", "give --yes")] {
        let (output, writes) = approve("", answer).await;
        output.fails_with(cause);
        assert_eq!(writes, NOTHING);
    }

    let (output, writes) = approve("--parent thing/q", "yes\n").await;
    assert_contains(&output.ok(), &[&format!("approved: delete ConfigMap {name}/q-data")]);
    assert_eq!(writes, ["PATCH configmaps/q-data"]);
    world.until_held(&["p-data"]).await;

    assert_eq!(approve("--yes", "").await.1, ["PATCH configmaps/p-data"]);
    world.until_gone("ConfigMap", "p-data").await;
    world.until_held(&[]).await;
    assert_eq!(approve("--yes", "").await.0.stderr, "No deletion is held.\n");
    world.boathook("approve misspelt").await.fails_with("there is no controller \"misspelt\"");
}

#[tokio::test]
async fn what_has_changed_while_it_asked_is_not_approved() {
    let world = with_two_holds().await;
    let mut process = command(BOATHOOK, &format!("approve {}", world.name), Some(&world.kubeconfig));
    let mut process = process.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    within(patience(), "the table is printed", lines.next_line()).await.unwrap();

    // One hold ends, and another begins that the user has not seen.
    world.edit(json!({"children": config_maps(&["p-data", "unseen"])})).await;
    world.until_exists("ConfigMap", "unseen").await;
    world.edit(json!({"children": config_maps(&["p-data"])})).await;
    world.until_held(&["q-data", "unseen"]).await;
    world.kill();
    process.stdin.take().unwrap().write_all(b"y\n").await.unwrap();
    assert!(within(patience(), "it ends", process.wait()).await.unwrap().success());

    let children = world.list("ConfigMap").await;
    let approved = children.iter().filter(|it| it["metadata"]["annotations"]["boathook/deletion-approved"].is_string());
    assert_eq!(Vec::from_iter(approved.map(name)), ["q-data"]);
}

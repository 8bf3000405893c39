//! Test cases that were saved from the inspector, in a controller folder as a user keeps them.

use super::fixtures::{Release, STORED_HOOK_URL};
use super::http::{free_address, get};
use super::snapshot::{Scenario, hook_url};
use crate::support::dev::run_in;
use crate::support::hook::Hook;
use crate::support::*;

const FOLDER: &str = "saved-cases";
/// The name of each case, and the action by which its sync is found in the inspector.
const CASES: [(&str, &str); 2] = [("first-sync", "create ConfigMap"), ("after-an-edit", "update ConfigMap")];

pub async fn capture(release: &Release) {
    let mut scenario = Scenario::new().await;
    let rules = [rule_with("v1/configmaps", "InPlace", json!({"anyNamespace": true}))];
    let controller = scenario.world.composite_object(json!({"readyCondition": true, "childResources": rules}));
    scenario.create_controller(controller.clone()).await;
    release.write(&format!("{FOLDER}/controller.json"), &patched(controller, hook_url(STORED_HOOK_URL)));

    let world = &scenario.world;
    let inspector = free_address();
    world.start(&[&format!("--inspector-address={inspector}")]);
    let db = |version: &str| config_map("db", json!({"version": version}));
    let app = after(config_map("app", json!({"key": "value"})), "ConfigMap/db");
    let far = placed(config_map("far", json!({"key": "value"})), &scenario.other_namespace);
    let dropped = config_map("dropped", json!({"key": "value"}));
    world.thing(json!({"children": [db("1"), app, far, dropped]})).await;
    world.until_exists("ConfigMap", "app").await;
    scenario.until_syncs_write_nothing().await;
    world.edit(json!({"children": [db("2"), app, far]})).await;
    world.until_gone("ConfigMap", "dropped").await;
    scenario.until_syncs_write_nothing().await;

    let syncs: Vec<Value> = serde_json::from_str(&get(&inspector, "/api/syncs").await.body).unwrap();
    for (case, action) in CASES {
        let sync = syncs.iter().find(|sync| sync["actions"].to_string().contains(action)).expect(action);
        let saved = get(&inspector, &format!("/api/syncs/{}/case", sync["number"])).await;
        assert_contains(&saved.body, &[action]);
        release.write_text(&format!("{FOLDER}/tests/{case}.yaml"), &saved.body);
    }
}

#[tokio::test]
async fn cases_that_the_inspector_saved_still_pass() {
    let hook = Hook::start(None).await;
    for release in Release::all() {
        let folder = release.folder.join(FOLDER);
        println!("running {}", folder.display());
        let stdout = run_in(&folder, &format!("test . --hook-url {}", hook.url("")), "").await.ok();
        assert_eq!(stdout.lines().filter(|line| line.starts_with("ok ")).count(), CASES.len(), "{stdout}");
    }
}

//! The inspector's JSON and the cases that it saves. `browser` tests its page.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use boathook::sandbox::process::Scratch;

use crate::support::dev::{folder_of, run_in};
use crate::support::*;

async fn inspected() -> (World, String) {
    let world = World::new().await;
    world.composite(json!({"childResources": [rule("v1/configmaps", "InPlace"), rule("v1/secrets", "InPlace")]})).await;
    let url = world.start_inspected(&[]);
    (world, url)
}

pub async fn get(url: String) -> String {
    http_client().get(url).send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

#[tokio::test]
async fn every_sync_is_masked_and_replays_as_a_case() {
    let (world, url) = inspected().await;
    world.hook.answer(|call| {
        let value = call.spec()["value"].to_string();
        let map = after(config_map("a", json!({"k": value})), "Secret/s");
        json!({"children": [secret("s", json!({"k": format!("hunter-{value}")})), map], "status": {"seen": call.children().count()}})
    });
    world.thing(json!({"value": 1})).await;
    world.until_exists("ConfigMap", "a").await;
    world.edit(json!({"value": 2})).await;
    world.until_has("ConfigMap", "a", "/data/k", "2").await;
    world.settle().await;

    let folder = Scratch::new().unwrap();
    fs::create_dir(folder.path().join("tests")).unwrap();
    fs::write(folder.path().join("controller.json"), world.get("CompositeController", &world.name).await.to_string())
        .unwrap();
    let syncs: Value = serde_json::from_str(&get(format!("{url}/api/syncs")).await).unwrap();
    let mut everything = syncs.to_string();
    for number in syncs.as_array().unwrap().iter().map(|sync| &sync["number"]) {
        let case = get(format!("{url}/api/syncs/{number}/case")).await;
        everything += &(get(format!("{url}/api/syncs/{number}")).await + &case);
        // Masked values differ from those that this hook makes up, so only syncs that write the Secret replay.
        if case.contains("create Secret") || case.contains("update Secret") {
            fs::write(folder.path().join(format!("tests/{number}.yaml")), case).unwrap();
        }
    }
    assert_contains(&everything, &["*** (changed)", "waits for Secret", RECORD, "Thing", " changed"]);
    assert!(!everything.contains("hunter") && !everything.contains("aHVudGVy"));
    let stdout = run_in(folder.path(), &format!("test . --hook-url {}", world.hook.url("")), "").await.ok();
    assert_eq!(stdout.matches("ok ").count(), 2);
}

#[tokio::test]
async fn it_only_reads_and_only_for_its_own_host() {
    let (world, url) = inspected().await;
    world.until_readiness("Running").await;
    let page = http_client().get(&url).send().await.unwrap();
    assert_contains(page.headers()["content-security-policy"].to_str().unwrap(), &["default-src 'self'"]);
    for path in ["/", "/api/controllers", "/api/syncs"] {
        assert_eq!(
            http_client().get(format!("{url}{path}")).header("host", "example.com").send().await.unwrap().status(),
            403
        );
        assert_eq!(http_client().post(format!("{url}{path}")).send().await.unwrap().status(), 405);
    }
}

/// The syncs that the inspector lists, the latest first.
async fn syncs(url: &str) -> Vec<Value> {
    serde_json::from_str(&get(format!("{url}/api/syncs")).await).unwrap()
}

/// Fails unless `boathook test` passes this case, with the world's controller and hook.
pub async fn replay(world: &World, case: &str) {
    let controller = world.get("CompositeController", &world.name).await.to_string();
    let folder = folder_of(&[("controller.json", &controller), ("tests/saved.yaml", case)]);
    run_in(folder.path(), &format!("test . --hook-url {}", world.hook.url("")), "").await.ok();
}

#[tokio::test]
async fn a_copy_of_a_secrets_value_is_masked_and_the_case_still_passes() {
    let world = World::new().await;
    let hooks = json!({"sync": {"webhook": {"url": world.hook.url("sync?token=hunter-url")}}, "customize": world.hook.at("customize")});
    world.composite(json!({"childResources": [rule("apps/v1/deployments", "InPlace")], "hooks": hooks})).await;
    world.hook.answer(|call| {
        if call.path == "/customize" {
            return json!({"relatedResources": [{"apiVersion": "v1", "resource": "secrets"}]});
        }
        let encoded = &call.body["related"]["Secret.v1"]["metadata"]["data"]["password"];
        let url = format!("pg://app:{}@db", String::from_utf8(BASE64_STANDARD.decode(text(encoded)).unwrap()).unwrap());
        let env = json!([{"name": "URL", "value": url}, {"name": "ENCODED", "value": encoded}]);
        json!({"children": [workload("Deployment", "app", json!({"env": env}))]})
    });
    world.create(secret("metadata", json!({"password": "hunter-old"}))).await;
    let url = world.start_inspected(&[]);
    world.thing(json!({})).await;
    world.settle().await;
    world.patch("Secret", "metadata", json!({"stringData": {"password": "hunter-new"}})).await;
    world
        .until_has("Deployment", "app", "/spec/template/spec/containers/0/env/0/value", "pg://app:hunter-new@db")
        .await;
    world.settle().await;

    let mut everything = String::new();
    let history = syncs(&url).await;
    for (index, sync) in history.iter().enumerate() {
        let case = http_client().get(format!("{url}/api/syncs/{}/case", sync["number"])).send().await.unwrap();
        let case = case.text().await.unwrap();
        everything += &(get(format!("{url}/api/syncs/{}", sync["number"])).await + &case);
        if index == 0 || sync["actions"].to_string().contains("create Deployment") {
            replay(&world, &case).await;
        }
    }
    assert_contains(&everything, &["pg://app:***@db (changed)", "token=xxxxx", "# Secret values are masked"]);
    assert!(!everything.contains("hunter") && !everything.contains("aHVudGVy"), "{everything}");

    world.kill();
    world.patch("Secret", "metadata", json!({"stringData": {"password": "hunter-next"}})).await;
    let diff = world.boathook(&format!("diff thing/p --controller {}", world.name)).await;
    assert_contains(&diff.stdout, &["pg://app:***@db"]);
    assert!(!diff.stdout.contains("hunter") && !diff.stdout.contains("aHVudGVy"), "{diff:?}");
}

#[tokio::test]
async fn a_failed_sync_gives_a_case_that_passes_or_says_why_not() {
    let (world, url) = inspected().await;
    let case_of = async |cause: &str| {
        let number = eventually("the sync is listed", async || {
            let history = syncs(&url).await;
            history
                .iter()
                .find(|sync| text(&sync["error"]).contains(cause))
                .map(|it| it["number"].clone())
                .ok_or(String::new())
        })
        .await;
        let reply = http_client().get(format!("{url}/api/syncs/{number}/case")).send().await.unwrap();
        (number, reply.status().as_u16(), reply.text().await.unwrap())
    };
    world.until_readiness("Running").await;
    world.thing(json!({"children": [config_map("a", json!({"no spaces": "x"}))]})).await;
    let (number, code, message) = case_of("cannot create ConfigMap").await;
    assert_eq!((code, message.contains("it failed in a request to the API server")), (409, true), "{message}");

    world.edit(json!({"children": [after(config_map("a", json!({})), "ConfigMap/nobody")]})).await;
    replay(&world, &case_of("nobody").await.2).await;
    world.hook.answer(|_| Reply::problem(json!({"detail": "no such plan"})));
    world.poke("Thing", "p").await;
    let (_, _, case) = case_of("no such plan").await;
    assert_contains(&case, &["expectError"]);
    replay(&world, &case).await;

    // The new process has syncs of its own, and the old number must be none of them.
    let url = world.start_inspected(&[]);
    world.until_more_calls(5).await;
    assert_eq!(http_client().get(format!("{url}/api/syncs/{number}/case")).send().await.unwrap().status(), 404);
}

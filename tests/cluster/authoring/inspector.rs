use std::fs;

use boathook::sandbox::process::{Scratch, free_port};

use crate::support::browser::Browser;
use crate::support::dev::{Dev, copy_of, run_in};
use crate::support::*;

async fn inspected() -> (World, String) {
    let (world, address) = (World::new().await, format!("127.0.0.1:{}", free_port().unwrap()));
    world.composite(json!({"childResources": [rule("v1/configmaps", "InPlace"), rule("v1/secrets", "InPlace")]})).await;
    world.start(&[&format!("--inspector-address={address}")]);
    (world, format!("http://{address}"))
}

async fn get(url: String) -> String {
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

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_browser_shows_a_family_and_saves_a_sync_that_passes_as_a_case() {
    let folder = copy_of("examples/web-app", "sample.yaml", |text| text.replace("adminer:5", "<img src=x>"));
    let mut dev = Dev::start(folder.path(), &[]).await;
    let (cluster, url, browser) = (dev.client().await, dev.inspector().await, Browser::start().await);
    browser.post("/url", json!({"url": url})).await.unwrap();
    browser.click("parents", "default/shop").await;
    let family = browser.until_text("family", "readyReplicas is 0 of 1").await;
    assert_contains(&family, &["Waiting", "waits for StatefulSet default/shop-db", "kept when its parent goes"]);

    browser.click("syncs", "add finalizer").await;
    browser.until_text("sync", "+kind: PersistentVolumeClaim").await;
    browser.click("sync", "Request").await;
    browser.until_text("sync", "<img src=x>").await;
    browser.click("sync", "Save as a test case").await;
    let is_case = |entry: &fs::DirEntry| entry.path().extension().is_some_and(|it| it == "yaml");
    let saved = eventually("a file is saved", async || {
        fs::read_dir(browser.downloads()).unwrap().flatten().find(is_case).ok_or(String::new())
    })
    .await;
    fs::create_dir(folder.path().join("tests")).unwrap();
    fs::copy(saved.path(), folder.path().join("tests/saved.yaml")).unwrap();
    run_in(folder.path(), "test .", "").await.ok();

    for number in 0..110 {
        let spec =
            json!({"spec": {"image": "a", "migration": "b"}, "metadata": {"annotations": {"boathook/paused": "true"}}});
        cluster.create(object("webapp.example.com/v1", "WebApp", &format!("app-{number:03}"), spec)).await;
    }
    browser.until_text("parents", "1 of 2 (111)").await;
    browser.click("parents", "Next").await;
    assert!(!browser.until_text("parents", "app-109").await.contains("app-000"));
    browser.act("//*[@id='search']", "value", "app-05").await;
    until("ten parents match", async || {
        browser.evaluate("document.querySelectorAll('#parents .row').length").await == 10
    })
    .await;

    for (scheme, ground) in [("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 23, 28)")] {
        browser.prefer(scheme).await;
        assert_eq!(browser.evaluate("getComputedStyle(document.body).backgroundColor").await, ground);
    }
    let foreign =
        "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(location.origin)).length";
    assert_eq!(browser.evaluate(&format!("{foreign} + document.images.length")).await, 0);
    assert_eq!(browser.post("/se/log", json!({"type": "browser"})).await.unwrap(), json!([]));
}

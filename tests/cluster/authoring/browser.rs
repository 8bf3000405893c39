//! The inspector's page in a browser.

use std::fs;

use nix::sys::signal::{SIGCONT, SIGINT, SIGSTOP};

use crate::hook_rollouts::common::{Fleet, Variant, early_step};
use crate::support::browser::{Browser, ENTER, TAB};
use crate::support::dev::{Dev, copy_of, rewrite, run_in};
use crate::support::*;

const IS_STALE: &str = "getComputedStyle(panels).filter === 'grayscale(1)'";

/// An expression that holds if the start of the element is in the window, and nothing covers it.
fn is_in_view(selector: &str) -> String {
    let hit = "document.elementFromPoint(box.left + 2, box.top + 2)";
    format!(
        "((it, box = it?.getBoundingClientRect()) => Boolean(it?.contains({hit})))(document.querySelector('{selector}'))"
    )
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_browser_shows_a_family_and_saves_a_sync_that_passes_as_a_case() {
    let folder = copy_of("examples/web-app", "sample.yaml", |text| text.replace("adminer:5", "<img src=x>"));
    let mut dev = Dev::start(folder.path(), &[]).await;
    dev.kubeconfig().await;
    let (url, browser) = (dev.inspector().await, Browser::start().await);
    browser.open(&url).await;
    browser.click("parents", "default/shop").await;
    let family = browser.until_text("family", "readyReplicas is 0 of 1").await;
    assert_contains(
        &family,
        &["Waiting", "waits for StatefulSet default/shop-db", "kept when its parent goes", "--fake-ready"],
    );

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

    for (scheme, ground) in [("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 23, 28)")] {
        browser.prefer(scheme).await;
        assert_eq!(browser.evaluate("getComputedStyle(document.body).backgroundColor").await, ground);
    }
    let foreign =
        "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(location.origin)).length";
    assert_eq!(browser.evaluate(&format!("{foreign} + document.images.length")).await, 0);
    assert_eq!(browser.post("/se/log", json!({"type": "browser"})).await.unwrap(), json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_scripts_console_is_shown_as_text() {
    let folder =
        copy_of("hooks/script", "hook.js", |text| text.replace("  return {", "console.log('<img src=x>'); return {"));
    let mut dev = Dev::start(folder.path(), &[]).await;
    dev.kubeconfig().await;
    let browser = Browser::start().await;
    browser.open(&dev.inspector().await).await;
    browser.click("syncs", "create ConfigMap").await;
    assert_contains(&browser.until_text("sync", "<img src=x>").await, &["Console"]);
    assert_eq!(browser.evaluate("document.images.length").await, 0);
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn the_page_says_what_is_down_under_dev() {
    let folder = copy_of("examples/hello", "", |text| text);
    let (hook, sample) = (folder.path().join("hook.py"), folder.path().join("sample.yaml"));
    let mut dev = Dev::start(folder.path(), &[]).await;
    dev.kubeconfig().await;
    let browser = Browser::start().await;
    browser.open(&dev.inspector().await).await;
    browser.click("parents", "default/world").await;

    rewrite(&hook, "spec[\"message\"]", "spec[\"mesage\"]");
    browser.until_text("family", "KeyError('mesage')").await;
    rewrite(&hook, "def sync(", "def sync((");
    assert_contains(&browser.until_text("trouble", "SyntaxError").await, &["The hook is down"]);
    browser.until_text("controllers", "HookDown").await;
    assert!(!browser.until_text("family", "cannot connect").await.contains("KeyError"));
    rewrite(&sample, "replicas", "replikas");
    assert_contains(&browser.until_text("trouble", "sample.yaml:7").await, &["SyntaxError", "did you mean replicas?"]);

    rewrite(&sample, "replikas", "replicas");
    rewrite(&hook, "spec[\"mesage\"]", "spec[\"message\"].upper()");
    rewrite(&hook, "def sync((", "def sync(");
    browser.click("syncs", "update ConfigMap").await;
    assert_contains(&browser.until_text("sync", "after an edit of").await, &["hook.py"]);
    browser.until_true("document.getElementById('trouble').innerText === ''").await;
    browser.until_text("controllers", "Running").await;

    // The notice must not scroll away in a narrow window.
    browser.resize(420, 700).await;
    browser.evaluate("panels.scrollTo(0, panels.scrollHeight)").await;
    signal(dev.id(), SIGSTOP);
    browser.until_true(IS_STALE).await;
    browser.until_true(&format!("panels.scrollTop > 0 && {}", is_in_view("#trouble p"))).await;
    signal(dev.id(), SIGCONT);
    browser.until_true(&format!("!({IS_STALE})")).await;
    signal(dev.id(), SIGINT);
    browser.until_text("trouble", "This page is out of date").await;
    browser.until_true(IS_STALE).await;
    browser.click("sync", "Save as a test case").await;
    browser.until_text("saved", "Nothing was saved. Boathook does not answer.").await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn among_many_parents_those_in_trouble_come_first_and_filters_are_in_the_link() {
    let world = World::new().await;
    world.composite(json!({"readyCondition": true, "childResources": [rule("v1/pods", "OnDelete")]})).await;
    let url = world.start_inspected(&[]);
    for number in 0..107 {
        world.named_thing(&format!("app-{number:03}"), json!({})).await;
    }
    world.named_thing("x-pending", json!({"children": [pod("a", "app")]})).await;
    world.named_thing("y-broken", json!({"reply": {"children": 1}})).await;
    world.named_thing("z-paused", json!({})).await;
    world.annotate("Thing", "z-paused", "boathook/paused", "true").await;
    let browser = Browser::start().await;
    let until_rows = async |expected: &[&str]| {
        let rows =
            "[...document.querySelectorAll('#parents .row')].slice(0, 4).map((it) => it.innerText.split('/')[1])";
        eventually(&format!("the list begins with {expected:?}"), async || {
            let found = browser.evaluate(rows).await;
            if found == json!(expected) { Ok(()) } else { Err(found.to_string()) }
        })
        .await;
    };
    let troubled = ["y-broken failing", "x-pending not ready", "z-paused paused"];
    browser.open(&url).await;
    until_rows(&[&troubled[..], &["app-000"]].concat()).await;
    assert_contains(&browser.until_text("controllers", "not ready: 1\n").await, &["failing: 1", "paused: 1"]);
    browser.click("parents", "z-paused").await;
    browser.until_text("family", "Paused").await;

    browser.click("parents", "Next").await;
    browser.until_text("parents", "2 of 2 (110)").await;
    browser.open(&format!("{url}/#page=9")).await;
    until_rows(&["app-097", "app-098", "app-099", "app-100"]).await;
    browser.click("parents", "Back").await;
    browser.until_text("parents", "1 of 2 (110)").await;

    browser.act("//*[@id='troubled']", "click", "").await;
    until_rows(&troubled).await;
    browser.act("//*[@id='search']", "value", "PEND").await;
    // Until the list is redrawn, its links lack the new filter.
    browser.until_true("document.querySelector('#parents .row').href.includes('search=PEND')").await;
    browser.click("parents", "x-pending").await;
    browser.until_text("family", "x-pending").await;
    browser.post("/refresh", json!({})).await.unwrap();
    until_rows(&["x-pending not ready"]).await;
    browser.until_true("search.value === 'PEND' && troubled.checked").await;

    // Neither a pause nor a misspelt resource means that the parents are gone.
    world.annotate("CompositeController", &world.name, "boathook/paused", "true").await;
    browser.until_text("family", "The controller does not run (Paused)").await;
    let misspelt = json!({"metadata": {"annotations": null}, "spec": {"childResources": [rule("v1/pds", "OnDelete")]}});
    world.patch("CompositeController", &world.name, misspelt).await;
    browser.until_text("parents", "pds").await;
    assert!(!browser.until_text("controllers", "WaitingForResource").await.contains("parents:"));
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_decorator_is_inspected_by_keyboard_in_a_narrow_window() {
    let world = World::new().await;
    world.decorator(json!({})).await;
    let url = world.start_inspected(&[]);
    let reply = json!({"labels": {"decorated": "yes"}});
    world.thing(json!({"attachments": [config_map("attached", json!({}))], "reply": reply})).await;
    world.settle().await;
    let browser = Browser::start().await;
    browser.resize(420, 700).await;
    browser.open(&url).await;
    browser.until_text("controllers", "DecoratorController").await;
    let has_focus = |part: &str| {
        format!("document.activeElement.matches('.row') && document.activeElement.innerText.includes('{part}')")
    };
    let tab_to = async |part: &str| {
        until(&format!("{part} has the focus"), async || {
            browser.press(TAB).await;
            browser.evaluate(&has_focus(part)).await == true
        })
        .await;
    };

    tab_to("/p").await;
    browser.press(ENTER).await;
    browser.until_text("family", "attached").await;
    browser.until_true(&is_in_view("#family .card")).await;
    assert_eq!(browser.evaluate(&has_focus("/p")).await, true);

    tab_to("create ConfigMap").await;
    browser.press(ENTER).await;
    browser.until_text("sync", "decorated").await;
    browser.until_true(&format!("panels.scrollTop > 0 && {}", is_in_view("#sync h2"))).await;
    world.edit(json!({"attachments": []})).await;
    browser.until_text("syncs", "delete ConfigMap").await;
    assert_eq!(browser.evaluate(&has_focus("create ConfigMap")).await, true);
    assert_eq!(browser.evaluate(&is_in_view("#sync h2")).await, true);
    assert_eq!(browser.evaluate("panels.scrollWidth <= panels.clientWidth").await, true);
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_standby_says_so_until_it_leads() {
    let world = World::new().await;
    world.composite(json!({})).await;
    world.thing(json!({})).await;
    let election = ["--leader-election".to_owned(), format!("--leader-election-namespace={}", world.name)];
    let election = election.each_ref().map(String::as_str);
    let leader = world.launch(&program::under_test(), world.proxy.url(), &election);
    world.until_readiness("Running").await;
    let url = world.start_inspected(&election);
    let browser = Browser::start().await;
    until("the page is served", async || http_client().get(&url).send().await.is_ok()).await;
    browser.open(&url).await;
    assert!(!browser.until_text("trouble", "on standby").await.contains("out of date"));
    browser.until_text("controllers", "None run on this replica").await;

    signal(leader.id(), SIGINT);
    browser.until_text("parents", "/p").await;
    browser.until_true("document.getElementById('trouble').innerText === ''").await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_rollouts_progress_and_each_parents_version_are_shown() {
    let spec = json!({"hookRollout": {"steps": [early_step(), {"pause": true}]}});
    let fleet = Fleet::declare(World::new().await, Variant::WEB_HOOK, 3, spec).await;
    let (url, browser) = (fleet.start_inspected(&[]), Browser::start().await);
    fleet.until_started().await;
    fleet.release("v2").await;
    let rollout = fleet.until_phase("Paused").await;
    let [new, old] = ["version", "stableVersion"].map(|field| format!("version {}", text(&rollout[field])));
    browser.open(&url).await;
    browser.until_text("controllers", &format!("{new} waits at step 2 of 3")).await;
    assert_eq!(browser.until_text("parents", &old).await.matches(&new).count(), 2);
}

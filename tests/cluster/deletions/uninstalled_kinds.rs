//! A kind that is known to be gone has no objects, so it holds up no parent's deletion. A kind that merely cannot be
//! read may have objects, so it does.

use super::common::*;
use crate::support::*;

const FLAGS: &[&str] = &["--discovery-interval=250ms"];

/// Which of Boathook's finalizers the parent has.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Finalizer {
    FinalizeHook,
    Teardown,
}

const FINALIZERS: [Finalizer; 2] = [Finalizer::FinalizeHook, Finalizer::Teardown];

/// What happens to Boathook between the change to the kind and the parent's deletion.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Process {
    KeepsRunning,
    Restarts,
}

const PROCESSES: [Process; 2] = [Process::KeepsRunning, Process::Restarts];

/// Starts a controller of ConfigMaps and widgets, and waits until `p` has one of each and the finalizer.
async fn start_with_parent(world: &World, widgets: &PrivateKind, finalizer: Finalizer) {
    let rules = [rule("v1/configmaps", "InPlace"), rule(&widgets.resource(), "InPlace")];
    let finalize = (finalizer == Finalizer::FinalizeHook).then(|| world.hook.at("finalize"));
    world.composite(json!({"childResources": rules, "hooks": {"finalize": finalize}})).await;
    // The finalize hook drops the ConfigMap and waits until it is gone. It goes on listing the widget.
    let widget = widgets.object("widget");
    world.hook.answer(move |call| match &*call.path {
        "/finalize" => json!({"children": [widget], "finalized": call.children().all(|it| kind(it) != "ConfigMap")}),
        _ => call.mirror(),
    });
    world.start(FLAGS);
    let mut settings = config_map("settings", json!({}));
    if finalizer == Finalizer::Teardown {
        settings = after(settings, &format!("{}/widget", widgets.kind));
    }
    world.thing(json!({"children": [widgets.object("widget"), settings]})).await;
    let parent = world.until_has("Thing", "p", "/status/seen", 2).await;
    let prefix = if finalizer == Finalizer::Teardown { "boathook/" } else { "metacontroller.io/" };
    assert_eq!(parent["metadata"]["finalizers"], json!([format!("{prefix}compositecontroller-{}", world.name)]));
}

async fn uninstall(world: &World, widgets: &PrivateKind) {
    world.delete(CRD, &widgets.crd_name()).await;
    world.until_gone(CRD, &widgets.crd_name()).await;
}

fn was_finalize_called(world: &World) -> bool {
    world.hook.calls().iter().any(|call| call.path == "/finalize")
}

/// Uninstalls `widgets` and deletes `p`, which must go while all other parents wait for the CRD.
async fn assert_only_deletions_go_on(world: &World, widgets: &PrivateKind, finalizer: Finalizer, process: Process) {
    world.define(widgets.crd()).await;
    start_with_parent(world, widgets, finalizer).await;
    world.named_thing("other", json!({"children": [config_map("others", json!({}))]})).await;
    world.until_has("Thing", "other", "/status/seen", 1).await;

    uninstall(world, widgets).await;
    world.until_readiness("WaitingForResource").await;
    if process == Process::Restarts {
        world.start(FLAGS);
    }
    let edit = json!({"edited": true, "children": [widgets.object("late")]});
    world.patch("Thing", "other", json!({"spec": edit})).await;
    world.delete("Thing", "p").await;
    world.until_gone("Thing", "p").await;
    world.until_gone("ConfigMap", "settings").await;
    assert_eq!(was_finalize_called(world), finalizer == Finalizer::FinalizeHook);

    let controller = world.get("CompositeController", &world.name).await;
    assert_eq!(controller["status"]["conditions"][0]["reason"], "WaitingForResource");
    assert!(world.hook.calls().iter().all(|call| call.spec()["edited"].is_null()), "a live parent was synced");
    assert!(world.find("ConfigMap", "others").await.is_some());

    world.define(widgets.crd()).await;
    world.until_readiness("Running").await;
    world.until_exists(&widgets.kind, "late").await;
    world.until_gone("ConfigMap", "others").await;
}

#[tokio::test]
async fn a_deleted_parent_goes_although_a_child_kind_was_uninstalled() {
    for_each_case(combinations(&FINALIZERS, &PROCESSES), async |(finalizer, process)| {
        let world = World::new().await;
        assert_only_deletions_go_on(&world, &PrivateKind::new(&world), finalizer, process).await;
    })
    .await;
}

/// Discovery then answers with a list that lacks the kind, instead of with 404.
#[tokio::test]
async fn a_deleted_parent_goes_although_a_child_kind_was_uninstalled_from_a_group_that_stays() {
    let world = World::new().await;
    let widgets = PrivateKind::in_group(&world, TEST_GROUP);
    assert_only_deletions_go_on(&world, &widgets, Finalizer::FinalizeHook, Process::KeepsRunning).await;
}

#[tokio::test]
async fn a_deleted_parent_goes_although_a_related_kind_was_uninstalled() {
    for_each_case(
        [(false, Process::KeepsRunning), (true, Process::Restarts)],
        async |(is_also_a_child_kind, process)| {
            let world = World::new().await;
            let widgets = PrivateKind::new(&world);
            world.define(widgets.crd()).await;
            world.create(widgets.object("source")).await;
            let mut rules = vec![rule("v1/configmaps", "InPlace")];
            if is_also_a_child_kind {
                rules.push(rule(&widgets.resource(), "InPlace"));
            }
            let hooks = json!({"customize": world.hook.at("customize"), "finalize": world.hook.at("finalize")});
            world.composite(json!({"childResources": rules, "hooks": hooks})).await;
            world.hook.answer(|call| if call.path == "/finalize" { json!({"finalized": true}) } else { call.mirror() });
            world.start(FLAGS);
            world.thing(json!({"related": [{"apiVersion": widgets.api_version(), "resource": widgets.plural}]})).await;
            world.until_has("Thing", "p", "/status/seen", 0).await;

            uninstall(&world, &widgets).await;
            if process == Process::Restarts {
                world.start(FLAGS);
            }
            until_discovery_is_repeated(&world, &widgets).await;
            world.delete("Thing", "p").await;
            world.until_gone("Thing", "p").await;
            assert!(was_finalize_called(&world));
        },
    )
    .await;
}

/// Waits until Boathook has looked for the widgets' version several more times, and so has had time to act on it.
async fn until_discovery_is_repeated(world: &World, widgets: &PrivateKind) {
    let mark = world.proxy.mark();
    let path = format!("/apis/{}", widgets.api_version());
    let count = || world.proxy.since(mark).iter().filter(|request| request.path == path).count();
    until("discovery is repeated", async || count() >= 6).await;
}

/// Deletes `p` while the widgets cannot be read, and asserts that nothing is done about it.
async fn assert_the_deletion_waits(world: &World, widgets: &PrivateKind, process: Process) {
    if process == Process::Restarts {
        world.start(FLAGS);
        world.until_readiness("WaitingForResource").await;
    }
    let mark = world.proxy.mark();
    world.delete("Thing", "p").await;
    until_discovery_is_repeated(world, widgets).await;
    assert!(!was_finalize_called(world));
    assert_eq!(world.proxy.writes_since(mark), NOTHING);
    assert!(world.find("Thing", "p").await.is_some());
}

/// Makes every request for the widgets' API group fail, and waits until Boathook has noticed.
async fn take_api_down(world: &World, widgets: &PrivateKind) {
    let group_path = format!("/apis/{}", widgets.group);
    world.proxy.inject(move |it| if it.path.starts_with(&group_path) { Fault::Refuse(503) } else { Fault::None });
    let mark = world.proxy.mark();
    world.proxy.cut_watches();
    // The second try proves that the first one has failed.
    let tries = || world.proxy.since(mark).iter().filter(|it| it.path.ends_with(&widgets.plural)).count();
    until("the watch of the widgets has failed", async || tries() >= 2).await;
}

#[tokio::test]
async fn a_deleted_parent_stays_if_the_api_of_a_child_kind_is_down_at_the_start() {
    for_each_case(FINALIZERS, async |finalizer| {
        let world = World::new().await;
        let widgets = PrivateKind::new(&world);
        world.define(widgets.crd()).await;
        start_with_parent(&world, &widgets, finalizer).await;

        take_api_down(&world, &widgets).await;
        assert_the_deletion_waits(&world, &widgets, Process::Restarts).await;

        world.proxy.heal();
        world.until_gone("Thing", "p").await;
    })
    .await;
}

/// A running controller still has the kind's objects in its cache, and must not take them for gone.
#[tokio::test]
async fn a_deleted_parent_waits_for_a_child_whose_api_has_gone_down() {
    for_each_case(FINALIZERS, async |finalizer| {
        let world = World::new().await;
        let widgets = PrivateKind::new(&world);
        world.define(widgets.crd()).await;
        start_with_parent(&world, &widgets, finalizer).await;
        // Both finalizers are to wait for the widget: the hook until no child is left, and the teardown because a
        // dependent goes first.
        world.hook.answer(|call| match &*call.path {
            "/finalize" => json!({"children": [], "finalized": call.children().count() == 0}),
            _ => call.mirror(),
        });
        if finalizer == Finalizer::Teardown {
            let widget = after(widgets.object("widget"), "ConfigMap/settings");
            world.edit(json!({"children": [widget, config_map("settings", json!({}))]})).await;
        }
        world.settle().await;

        take_api_down(&world, &widgets).await;
        world.delete("Thing", "p").await;
        until_discovery_is_repeated(&world, &widgets).await;
        world.until_idle().await;
        assert!(world.find("Thing", "p").await.is_some(), "the parent went before its widget");

        world.proxy.heal();
        world.until_gone("Thing", "p").await;
        assert_eq!(world.find(&widgets.kind, "widget").await, None);
    })
    .await;
}

#[tokio::test]
async fn a_deleted_parent_stays_while_a_child_kind_is_served_only_in_another_version() {
    let cases = [(Finalizer::FinalizeHook, Process::KeepsRunning), (Finalizer::Teardown, Process::Restarts)];
    for_each_case(cases, async |(finalizer, process)| {
        let world = World::new().await;
        let widgets = PrivateKind::new(&world);
        let mut crd = widgets.crd_also_serving("v2");
        world.define(crd.clone()).await;
        start_with_parent(&world, &widgets, finalizer).await;

        crd["spec"]["versions"][0]["served"] = false.into();
        world.patch(CRD, &widgets.crd_name(), crd).await;
        world.until_readiness("WaitingForResource").await;
        assert_the_deletion_waits(&world, &widgets, process).await;

        world.patch(CRD, &widgets.crd_name(), widgets.crd_also_serving("v2")).await;
        world.until_gone("Thing", "p").await;
    })
    .await;
}

//! A parent is deleted while its sync is under way. The hook's reply no longer counts, and after
//! `kubectl delete --cascade=orphan` the child must stay, without an owner.

use tokio_util::sync::CancellationToken;

use super::common::*;
use crate::support::client::{Access, Client};
use crate::support::proxy::{Proxy, Request};
use crate::support::*;

const SERVER_SIDE_APPLY: &str = "--apply-strategy=server-side-apply";

/// Where the sync stands still while the parent is deleted.
#[derive(Clone, Copy, Debug)]
enum HeldAt {
    HookCall,
    ChildWrite,
}

/// Whether Boathook's caches can learn of the deletion before the sync goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Watches {
    Live,
    Frozen,
}

const HOLDS: [HeldAt; 2] = [HeldAt::HookCall, HeldAt::ChildWrite];

/// Creates a composite of ConfigMaps whose hook is behind the returned proxy. Only a proxy can hold a call and answer
/// it later.
async fn composite_with_hook_proxy(world: &World, method: &str) -> Proxy {
    let url = world.hook.url("").trim_end_matches('/').to_owned();
    let access = Access { url, token: "unused".into(), ..server::shared().access.clone() };
    let proxy = Proxy::start(Client::new(&access, "")).await;
    let hooks = json!({"sync": {"webhook": {"url": format!("{}/sync", proxy.url()), "timeout": "90s"}}});
    world.composite(json!({"childResources": [rule("v1/configmaps", method)], "hooks": hooks})).await;
    proxy
}

/// Changes a child's data in the parent's spec, orphans the child in the middle of that sync, and asserts that it stays.
async fn assert_the_child_is_orphaned(strategy: &str, method: &str, held_at: HeldAt, watches: Watches) {
    let world = World::new().await;
    let hook_proxy = composite_with_hook_proxy(&world, method).await;
    world.start(&[strategy]);
    let spec = |value: &str| json!({"children": [config_map("child", json!({"k": value}))]});
    let parent = world.thing(spec("old")).await;
    let child = world.until_exists("ConfigMap", "child").await;
    world.until_has("Thing", "p", "/status/seen", 1).await;
    world.settle().await;

    // From here on the hook changes the child whatever the parent says, so it does not matter which sync is held.
    let (proxy, is_held): (&Proxy, fn(&Request) -> bool) = match held_at {
        HeldAt::HookCall => (&hook_proxy, |_| true),
        HeldAt::ChildWrite => (&world.proxy, |request| request.is_write() && request.path.contains("/configmaps/")),
    };
    let held = proxy.hold(is_held);
    let old_uid = uid(&parent).to_owned();
    world.hook.answer(move |call| if uid(call.parent()) == old_uid { spec("new") } else { json!({}) });
    let mark = world.proxy.mark();
    world.edit(spec("new")).await;
    until("the sync is held", async || held.has_arrived()).await;

    if watches == Watches::Frozen {
        world.proxy.freeze_watches(&["things", "configmaps"]);
    }
    world.delete_with("Thing", "p", "Orphan").await;
    world.until_gone("Thing", "p").await;
    assert_eq!(world.get("ConfigMap", "child").await.pointer(OWNERS), None);
    held.release();
    if watches == Watches::Frozen {
        // With stale caches, the sync can only go on by writing or by reading from the server.
        let is_answered = |request: &Request| request.is_from_a_sync() && !request.is_dry_run() && request.code != 0;
        until("the sync goes on", async || world.proxy.since(mark).iter().any(is_answered)).await;
        world.proxy.heal();
    }

    // Syncs of one name are serial, so a call for a new parent with that name proves that the held sync is over.
    let successor = world.thing(json!({})).await;
    world.until_call("the new parent", |call| uid(call.parent()) == uid(&successor)).await;
    let orphan = world.find("ConfigMap", "child").await.expect("the orphaned child was deleted");
    assert_eq!(orphan.pointer(OWNERS), None);
    assert_eq!(uid(&orphan), uid(&child));
}

#[tokio::test]
async fn server_side_apply_does_not_give_an_orphaned_child_its_owner_back() {
    for_each_case(combinations(&HOLDS, &[Watches::Live, Watches::Frozen]), async |(held_at, watches)| {
        assert_the_child_is_orphaned(SERVER_SIDE_APPLY, "InPlace", held_at, watches).await;
    })
    .await;
}

#[tokio::test]
async fn recreate_does_not_delete_a_child_that_was_orphaned_during_the_sync() {
    for_each_case(combinations(&STRATEGIES, &HOLDS), async |(strategy, held_at)| {
        assert_the_child_is_orphaned(strategy, "Recreate", held_at, Watches::Frozen).await;
    })
    .await;
}

/// What has become of the parent when its hook answers.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Parent {
    Terminating,
    Gone,
    /// A new parent has its name.
    Replaced,
}

#[tokio::test]
async fn a_reply_is_dropped_if_its_parent_was_deleted_during_the_call() {
    for_each_case([Parent::Terminating, Parent::Gone, Parent::Replaced], async |state| {
        let world = World::new().await;
        let hook_proxy = composite_with_hook_proxy(&world, "InPlace").await;
        world.start(&[]);
        world.thing(json!({"children": [config_map("dropped", json!({}))]})).await;
        world.until_has("Thing", "p", "/status/seen", 1).await;
        if state == Parent::Terminating {
            world.patch("Thing", "p", json!({"metadata": {"finalizers": ["example.com/slow"]}})).await;
        }
        world.settle().await;

        let release = CancellationToken::new();
        let mut hold = Some(Fault::Hold(release.clone()));
        hook_proxy.inject(move |_| hold.take().unwrap_or(Fault::None));
        let calls = hook_proxy.mark();
        let mark = world.proxy.mark();
        world.edit(json!({"children": [config_map("added", json!({}))]})).await;
        until("the call is held", async || hook_proxy.mark() > calls).await;
        world.delete_with("Thing", "p", if state == Parent::Terminating { "Background" } else { "Orphan" }).await;
        if state != Parent::Terminating {
            world.until_gone("Thing", "p").await;
        }
        if state == Parent::Replaced {
            world.thing(json!({})).await;
        }
        // A watch delivers in order, so a call for a later parent proves that the cache knows all of the above.
        world.named_thing("witness", json!({})).await;
        world.until_call("the later parent", |call| name(call.parent()) == "witness").await;

        release.cancel();
        world.until_idle().await;
        let mut child_writes = world.proxy.writes_since(mark);
        child_writes.retain(|write| write.contains("configmaps"));
        assert_eq!(child_writes, NOTHING);
        world.assert_no_event("SyncError").await;
    })
    .await;
}

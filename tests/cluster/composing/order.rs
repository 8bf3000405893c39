use crate::drop_in::rollouts::{gadget_set, rolling, set_of};
use crate::support::*;

fn gadgets(method: &str) -> Value {
    rule_with("gadgets", method, json!({"readyWhen": "@.status.v == @.spec.v"}))
}

/// `app` depends on `job`, and that on `db`.
fn chain(v: u32) -> [Value; 3] {
    let part = |name| gadget(name, json!({"v": v}));
    [after(part("app"), "Gadget/job"), after(part("job"), "Gadget.test.example.com/db"), part("db")]
}

async fn advance(world: &World, name: &str, v: u32) {
    world.until_has("Gadget", name, "/spec/v", v).await;
    world.patch_status("Gadget", name, json!({"v": v})).await;
}

async fn versions(world: &World) -> Value {
    world.settle().await;
    world.list("Gadget").await.iter().map(|it| (name(it), it["spec"]["v"].clone())).collect()
}

async fn running_chain(is_composite: bool) -> World {
    let world = World::new().await;
    match is_composite {
        true => world.composite(json!({"childResources": [gadgets("InPlace")]})).await,
        false => world.decorator(json!({"attachments": [gadgets("InPlace")]})).await,
    }
    world.start(&[]);
    world.thing(json!({"children": chain(1), "attachments": chain(1)})).await;
    for name in ["db", "job", "app"] {
        advance(&world, name, 1).await;
    }
    world.settle().await;
    world
}

async fn hold(world: &World, name: &str, holds: bool) {
    world.patch("Gadget", name, json!({"metadata": {"finalizers": holds.then_some(["example.com/slow"])}})).await;
}

#[tokio::test]
async fn a_child_is_written_only_when_its_dependencies_are_up_to_date_and_ready() {
    for (strategy, method) in STRATEGIES.into_iter().zip(["Recreate", "InPlace"]) {
        let world = World::new().await;
        world.composite(json!({"childResources": [gadgets(method)]})).await;
        world.start(&[strategy]);
        world.thing(json!({"children": chain(1)})).await;
        assert_eq!(versions(&world).await, json!({"db": 1}));
        assert_eq!(world.proxy.writes_since(0)[0], "PUT things/p");
        world.until_event(&["Normal Waiting", "/job waits for Gadget"]).await;
        for name in ["db", "job", "app"] {
            advance(&world, name, 1).await;
        }
        world.edit(json!({"children": chain(2)})).await;
        assert_eq!(versions(&world).await, json!({"db": 2, "job": 1, "app": 1}));
        advance(&world, "db", 2).await;
        world.until_has("Gadget", "job", "/spec/v", 2).await;

        let mark = world.proxy.mark();
        world.patch_status("Gadget", "db", json!({"v": 0})).await;
        assert_eq!(versions(&world).await, json!({"db": 2, "job": 2, "app": 1}));
        assert_eq!(world.child_writes(mark), NOTHING);
    }
}

#[tokio::test]
async fn a_cycle_or_an_unknown_name_fails_before_any_write() {
    let world = World::with_composite(json!({})).await;
    let map = |name, needs| after(config_map(name, json!({})), needs);
    world.thing(json!({"children": [map("free", ""), map("a", "ConfigMap/b"), map("b", "ConfigMap/a")]})).await;
    world.until_event(&[&format!("cycle: ConfigMap {0}/a -> ConfigMap {0}/b -> ConfigMap {0}/a", world.name)]).await;
    world.edit(json!({"children": [map("free", ""), map("a", "Configmap/free")]})).await;
    world.until_event(&["\"Configmap/free\": the hook's reply has no such child"]).await;
    world.edit(json!({"children": [secret("s", json!({})), map("a", "Secret/s")]})).await;
    world.until_event(&["that child is not observed"]).await;
    assert_eq!(world.proxy.writes_since(0), NOTHING);
}

#[tokio::test]
async fn children_go_in_reverse_on_scale_down_and_with_their_parent() {
    for (is_composite, deletes_parent) in [(true, false), (true, true), (false, false), (false, true)] {
        let world = running_chain(is_composite).await;
        hold(&world, "app", true).await;
        world.settle().await;
        let mark = world.proxy.mark();
        if deletes_parent {
            world.hook.answer(|_| Reply::text(500, "a teardown needs no hook"));
            world.delete("Thing", "p").await;
        } else {
            world.edit(json!({"children": [], "attachments": []})).await;
        }
        world.until_event(&["the removal of Gadget", "/job waits for"]).await;
        until("app is going", async || !world.get("Gadget", "app").await["metadata"]["deletionTimestamp"].is_null())
            .await;
        assert_eq!(world.child_writes(mark), ["DELETE gadgets/app"]);
        hold(&world, "app", false).await;
        world.until_gone("Gadget", "db").await;
        assert_eq!(world.child_writes(mark)[..2], ["DELETE gadgets/app", "DELETE gadgets/job"]);
        match deletes_parent {
            true => world.until_gone("Thing", "p").await,
            false => _ = world.until_has("Thing", "p", "/metadata/finalizers", Value::Null).await,
        }
    }
}

#[tokio::test]
async fn an_unselected_parent_keeps_its_children_and_release_lets_it_go() {
    let world = running_chain(false).await;
    let mark = world.proxy.mark();
    world.patch("Thing", "p", json!({"metadata": {"labels": {"test": "other"}}})).await;
    world.named_thing("witness", json!({})).await;
    world.settle_parent("Thing", "witness").await;
    assert_eq!(world.child_writes(mark), NOTHING);

    world.kill();
    world.delete("DecoratorController", &world.name).await;
    world.delete("Thing", "p").await;
    let release = format!("release {}", world.name);
    assert_contains(&world.boathook("status thing/p").await.ok(), &["boathook/decoratorcontroller-", &release]);
    world.boathook(&release).await.ok();
    world.until_gone("Thing", "p").await;
}

#[tokio::test]
async fn a_rollout_follows_the_dependencies_and_a_new_mark_rolls_nothing() {
    for (strategy, method) in [(0, "RollingRecreate"), (1, "RollingRecreate"), (1, "RollingInPlace")] {
        let world = World::new().await;
        world.composite(patched(rolling(method, false), json!({"childResources": [gadgets(method)]}))).await;
        world.hook.answer(|call| {
            let mut reply = gadget_set(call);
            if call.spec()["template"]["chained"] == true {
                (0..2).for_each(|n| {
                    reply["children"][n] = after(reply["children"][n].take(), &format!("Gadget/g{}", n + 1))
                });
            }
            reply
        });
        world.start(&[STRATEGIES[strategy]]);
        world.thing(set_of(3)).await;
        for name in ["g0", "g1", "g2"] {
            advance(&world, name, 1).await;
        }
        let first = world.get("Gadget", "g0").await;
        world.edit(json!({"template": {"chained": true}})).await;
        world.settle().await;
        let marked = world.get("Gadget", "g0").await;
        assert_eq!(
            (uid(&marked), text(&marked["metadata"]["annotations"]["boathook/depends-on"])),
            (uid(&first), "Gadget/g1")
        );
        assert_eq!(world.list("ControllerRevision").await.len(), 1);

        world.edit(json!({"template": {"v": 2}})).await;
        assert_eq!(versions(&world).await, json!({"g0": 1, "g1": 1, "g2": 2}));
        // It comes back at its old version, beside the old version of what it depends on.
        world.delete("Gadget", "g0").await;
        world.until_has("Gadget", "g0", "/spec/v", 1).await;
        for name in ["g2", "g1", "g0"] {
            advance(&world, name, 2).await;
        }
        world.until_has("Thing", "p", "/status/conditions/0/reason", "OnLatestRevision").await;
    }
}

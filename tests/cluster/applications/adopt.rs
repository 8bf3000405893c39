//! `boathook adopt`.

use super::run_once::{creations, expiring_job, finish, once};
use crate::deletions::common::for_each_case;
use crate::support::client::Client;
use crate::support::command::{command, run};
use crate::support::program::{BOATHOOK, spare_port};
use crate::support::*;

const OWNER: &str = "/metadata/ownerReferences/0/uid";

fn rules() -> Value {
    json!([rule("v1/secrets", "Recreate"), rule("v1/configmaps", "Recreate"), rule("batch/v1/jobs", "OnDelete")])
}

fn adopt_all(world: &World) -> String {
    format!("adopt --all --controller {}", world.name)
}

/// A password that is new in each reply, a migration, and an app that needs both.
fn application(_: &Call) -> Value {
    let password = secret("db", json!({"password": fastrand::u64(..).to_string()}));
    json!([
        kept(annotated(password, json!({"boathook/create-only": "/data/password"}))),
        after(once(expiring_job("migrate")), "Secret/db"),
        after(config_map("app", json!({})), "Job/migrate"),
    ])
}

/// A user who may read controllers, and may use these verbs on everything in the world's namespace.
async fn tenant(world: &World, account: &str, verbs: &[&str]) -> Client {
    let (name, verbs) = (&world.name, verbs.join(","));
    for line in [
        format!("create serviceaccount {account} -n {name}"),
        format!("create role {account} -n {name} --verb={verbs} --resource=*.*"),
        format!("create rolebinding {account} -n {name} --role={account} --serviceaccount={name}:{account}"),
        format!("create clusterrole {name}-{account} --verb=list --resource=compositecontrollers,decoratorcontrollers"),
        format!(
            "create clusterrolebinding {name}-{account} --clusterrole={name}-{account} --serviceaccount={name}:{account}"
        ),
    ] {
        world.kubectl(&line, "").await.ok();
    }
    let user = world.with_token(world.token(account).await);
    until("the user has its rights", async || user.fetch(&user.collection("CompositeController")).await.is_ok()).await;
    user
}

#[tokio::test]
async fn a_namespace_restored_from_kubectl_is_managed_again_with_its_password_and_no_second_migration() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(rules(), json!({})).await;
        world.answer_children(application);
        world.thing(json!({})).await;
        finish(&world, "migrate", "Succeeded").await;
        world.until_exists("ConfigMap", "app").await;
        world.until_gone("Job", "migrate").await;
        let password = world.get("Secret", "db").await["data"].take();

        let backup = world.kubectl(&format!("get secrets,configmaps,things -n {} -o yaml", world.name), "").await.ok();
        world.delete("Namespace", &world.name).await;
        world.until_gone("Namespace", &world.name).await;
        world.create(world.ours(object("v1", "Namespace", &world.name, json!({})))).await;
        // The new namespace may have its kube-root-ca.crt already, so the exit code tells nothing.
        world.kubectl("create -f -", &backup).await;
        world.until_event(&["NameConflict", "/db exists", "boathook adopt"]).await;

        let output = world.boathook(&adopt_all(&world)).await.ok();
        assert_contains(&output, &[&format!("gave Secret {0}/db to Thing {0}/p", world.name)]);
        let parent = world.get("Thing", "p").await;
        world.until_has("Secret", "db", "/metadata/labels/boathook~1parent", uid(&parent)).await;
        world.until_has("ConfigMap", "app", OWNER, uid(&parent)).await;
        setup.until_ready_reason(&world, "ChildrenReady").await;
        world.resync().await;
        assert_eq!(world.resync().await, NOTHING);
        assert_eq!(world.get("Secret", "db").await["data"], password);
        assert_eq!((creations(&world, "jobs"), creations(&world, "secrets")), (1, 1));
        assert_eq!(world.boathook_writing(&adopt_all(&world)).await.1, NOTHING);
    })
    .await;
}

#[tokio::test]
async fn an_object_with_a_dead_owner_is_adopted_and_not_recreated() {
    // Without a garbage collector, which would delete the object before the command could run.
    let server = Server::without_controllers().await;
    for_each_case(Setup::ALL, async |setup| {
        let world = World::on(&server).await;
        setup.declare(&world, rules(), json!({})).await;
        setup.start(&world);
        let spec = json!({"children": [config_map("a", json!({"k": "v"}))]});
        world.thing(spec.clone()).await;
        let child = world.until_exists("ConfigMap", "a").await;
        world.delete("Thing", "p").await;
        let parent = world.thing(spec).await;
        world.until_event(&["NameConflict"]).await;

        let (output, writes) = world.boathook_writing(&format!("{} --dry-run", adopt_all(&world))).await;
        assert_contains(&output.ok(), &["would give ConfigMap"]);
        assert_eq!(writes, NOTHING);
        world.boathook(&format!("adopt thing/p --controller {}", world.name)).await.ok();
        assert_eq!(uid(&world.until_has("ConfigMap", "a", OWNER, uid(&parent)).await), uid(&child));
        assert_eq!(world.settle().await, NOTHING);
        assert_eq!(world.deletions(), NOTHING);
    })
    .await;
}

#[tokio::test]
async fn what_another_living_parent_has_is_never_taken() {
    let world = Setup::PLAIN.world(rules(), json!({})).await;
    let spec = json!({"children": [config_map("owned", json!({})), kept(config_map("kept", json!({})))]});
    world.named_thing("first", spec.clone()).await;
    world.until_ready_reason("first", "ChildrenReady").await;
    world.thing(spec).await;
    world.until_event(&["NameConflict", "/kept exists"]).await;

    let (output, writes) = world.boathook_writing(&adopt_all(&world)).await;
    let refusal = |name| format!("does not get ConfigMap {0}/{name}: it belongs to Thing {0}/first", world.name);
    assert_contains(&output.stderr, &[&refusal("owned"), &refusal("kept")]);
    assert_eq!((output.code, writes.len()), (1, 0));

    // A tenant cannot read the ledger, so there the controller has the last word.
    let user = tenant(&world, "editor", &["*"]).await;
    let (output, _) = world.boathook_as(&user, &adopt_all(&world), "").await;
    assert_contains(&output.stdout, &["/kept to Thing", "unless another parent's ledger lists it"]);
    assert_contains(&output.stderr, &["has not taken these over yet"]);
    world.settle_parent("Thing", "first").await;
    world.resync().await;
    let first = world.get("Thing", "first").await;
    assert_eq!(world.get("ConfigMap", "kept").await["metadata"]["labels"]["boathook/parent"], uid(&first));
    assert_eq!(world.ledgers().await.len(), 1);
}

#[tokio::test]
async fn it_needs_the_callers_right_to_patch_and_no_right_outside_the_namespace() {
    let world = Setup::PLAIN.world(rules(), json!({})).await;
    // The hook names the second object only once it has seen the first.
    world.answer_children(|call| config_maps(if call.children().count() == 0 { &["a"] } else { &["a", "b"] }));
    for name in ["a", "b"] {
        world.create(config_map(name, json!({}))).await;
    }
    let parent = world.thing(json!({})).await;
    world.until_event(&["NameConflict"]).await;

    let viewer = tenant(&world, "viewer", &["get", "list", "watch"]).await;
    world.boathook_as(&viewer, &adopt_all(&world), "").await.0.fails_with("cannot patch resource \"configmaps\"");
    assert_eq!(world.get("ConfigMap", "a").await["metadata"]["labels"], Value::Null);

    let editor = tenant(&world, "editor", &["*"]).await;
    world.boathook_as(&editor, &adopt_all(&world), "").await.0.ok();
    assert_eq!(world.get("ConfigMap", "b").await.pointer(OWNER), Some(&json!(uid(&parent))));
}

#[tokio::test]
async fn what_is_given_while_the_controller_is_paused_is_taken_over_before_any_child_is_written() {
    let world = Setup::PLAIN.world(rules(), json!({})).await;
    world.annotate("CompositeController", &world.name, "boathook/paused", "true").await;
    world.until_readiness("Paused").await;
    // The hook makes up a password unless it sees one, and copies it.
    world.answer_children(|call| {
        let stored = call.children().find(|child| name(child) == "password").map(|child| child["data"].clone());
        let data = stored.unwrap_or_else(|| json!({"password": "made up"}));
        json!([config_map("password", data.clone()), config_map("copy", data)])
    });
    world.create(config_map("password", json!({"password": "restored"}))).await;
    world.thing(json!({})).await;
    world.boathook(&adopt_all(&world)).await.ok();

    world.annotate("CompositeController", &world.name, "boathook/paused", Value::Null).await;
    assert_eq!(world.until_exists("ConfigMap", "copy").await["data"]["password"], "restored");
    assert_eq!(world.deletions(), NOTHING);
}

#[tokio::test]
async fn a_parent_takes_its_children_to_another_controller() {
    let decorator = Setup { is_composite: false, is_server_side: false };
    for_each_case([(Setup::PLAIN, decorator), (decorator, Setup::PLAIN)], async |(old, new)| {
        let world = old.world(rules(), json!({})).await;
        let parent = world
            .thing(json!({"children": [config_map("owned", json!({})), kept(config_map("kept", json!({})))]}))
            .await;
        world.until_exists("ConfigMap", "owned").await;
        world.until_exists("ConfigMap", "kept").await;
        world.settle().await;
        new.declare(&world, rules(), json!({})).await;
        world.until_event(&["NameConflict", "/kept exists"]).await;
        let adopt = format!("adopt thing/p --controller {}/{}", new.controller_kind(), world.name);
        let (output, writes) = world.boathook_writing(&adopt).await;
        output.fails_with("which still selects the parent");
        assert_eq!(writes, NOTHING);

        world.delete(old.controller_kind(), &world.name).await;
        world.until_event(&["Stopped controller"]).await;
        world.boathook(&adopt).await.ok();
        world
            .until_call("both children", |call| {
                call.body["controller"]["kind"] == new.controller_kind() && call.children().count() == 2
            })
            .await;
        world.settle().await;
        assert_eq!(world.get("ConfigMap", "owned").await.pointer(OWNER), Some(&json!(uid(&parent))));
        assert_eq!(world.deletions(), NOTHING);
    })
    .await;
}

#[tokio::test]
async fn with_a_hook_that_only_the_controller_reaches_it_goes_by_the_events() {
    for_each_case([Setup::ALL[0], Setup::ALL[3]], async |setup| {
        let world = World::new().await;
        let hooks = json!({"sync": {"webhook": {"url": "http://hook.invalid/sync"}}});
        setup.declare(&world, rules(), json!({"hooks": hooks})).await;
        // The test's hook is the controller's proxy, and so answers for that name. The command has a proxy that is down.
        world.start(&[STRATEGIES[usize::from(setup.is_server_side)], &format!("HTTP_PROXY={}", world.hook.url(""))]);
        let adopt = async || {
            let mut process = command(BOATHOOK, &adopt_all(&world), Some(&world.kubeconfig));
            run(process.env("HTTP_PROXY", format!("http://127.0.0.1:{}", spare_port())), "").await
        };
        world.thing(json!({})).await;
        adopt()
            .await
            .fails_with("No parent has a NameConflict Event either. To reach the hook from here, give --hook-url");

        world.create(config_map("a", json!({}))).await;
        world.create(config_map("b", json!({}))).await;
        world.answer_children(|call| config_maps(if call.children().count() == 0 { &["a"] } else { &["a", "b"] }));
        let parent = world.poke("Thing", "p").await.parent().clone();
        let output = adopt().await;
        assert_contains(&output.stderr, &["The NameConflict Events were used instead"]);
        assert_eq!(output.ok().lines().count(), 2);
        assert_eq!(world.get("ConfigMap", "b").await.pointer(OWNER), Some(&json!(uid(&parent))));
        assert_eq!(adopt().await.ok(), "");
    })
    .await;
}

//! Controllers under exactly the RBAC that `boathook rbac` prints. The sandbox enforces owner references' permissions.

use crate::drop_in::rollouts::{gadget_set, set_of};
use crate::support::command::boathook;
use crate::support::proxy::Proxy;
use crate::support::*;

const CC: &str = "CompositeController";

pub async fn print_rbac(world: &World, flags: &str) -> String {
    let mut files = vec![definition("Thing", json!({})), definition("Gadget", json!({}))];
    for kind in BOTH_KINDS {
        files.extend(world.find(kind, &world.name).await);
    }
    let list = json!({"kind": "List", "items": files}).to_string();
    let roles = boathook(&format!("rbac -f - --service-account {}:boathook {flags}", world.name), &list).await.ok();
    assert!(!roles.contains('*'), "{roles}");
    roles
}

/// From here on, the controller process has only what `rbac` prints for the world's controllers.
pub async fn confine(world: &mut World, flags: &str) {
    world.create(object("v1", "ServiceAccount", "boathook", json!({}))).await;
    world.kubectl("apply -f -", &print_rbac(world, flags).await).await.ok();
    world.proxy = Proxy::start(world.with_token(world.token("boathook").await)).await;
}

pub fn denials(world: &World) -> Vec<String> {
    world.proxy.since(0).iter().filter(|it| it.code == 403).map(|it| it.brief()).collect()
}

async fn live_a_whole_life(strategy: &str, is_confined: bool) {
    let mut world = World::new().await;
    world.create(secret("token", json!({"token": "t"}))).await;
    world.create(object("v1", "ServiceAccount", "related", json!({}))).await;
    let authorization = json!({"secretRef": {"namespace": world.name, "name": "token", "key": "token"}});
    let sync = patched(world.hook.at("sync"), json!({"webhook": {"authorization": authorization}}));
    let hooks = json!({"sync": sync, "finalize": world.hook.at("finalize"), "customize": world.hook.at("customize")});
    world.composite(json!({"childResources": [rule("gadgets", "RollingRecreate")], "hooks": hooks})).await;
    world.decorator(json!({"attachments": [rule("v1/configmaps", "Recreate")]})).await;
    world.hook.answer(|call| match &*call.path {
        "/customize" => json!({"relatedResources": [{"apiVersion": "v1", "resource": "serviceaccounts", "names": ["related"]}]}),
        _ if call.body.get("object").is_some() => {
            json!({"attachments": [config_map("a", json!({"v": call.spec()["template"]["v"].to_string()}))], "labels": {"seen": "yes"}})
        }
        "/finalize" => json!({"finalized": call.children().count() == 0}),
        _ => patched(gadget_set(call), json!({"events": [{"reason": "Seen"}]})),
    });
    let mut flags = format!("--apply-strategy={strategy}");
    if is_confined {
        flags += &format!(" --namespace={} --sharding", world.name);
    }
    confine(&mut world, &format!("{flags} --related serviceaccounts")).await;
    let election = format!("{flags} --leader-election={} --leader-election-namespace={}", !is_confined, world.name);
    world.start(&Vec::from_iter(election.split(' ')));

    let parent = world.thing(set_of(2)).await;
    world.until_exists("Gadget", "g1").await;
    world.until_exists("ConfigMap", "a").await;
    world.create(labelled(gadget("orphan", json!({})), json!({"controller-uid": uid(&parent)}))).await;
    world.until_gone("Gadget", "orphan").await;
    world.edit(json!({"template": {"v": 7}})).await;
    world.until_has("Gadget", "g1", "/spec/v", 7).await;
    world.until_has("ConfigMap", "a", "/data/v", "7").await;
    world.until_event(&["Seen"]).await;
    world.until_readiness("Running").await;
    world.delete("Thing", "p").await;
    world.until_gone("Thing", "p").await;
    assert_eq!(denials(&world), NOTHING);
    let is_wide = |path: &str| path.ends_with("/things") && !path.contains("/namespaces/");
    assert_eq!(world.proxy.since(0).iter().any(|it| is_wide(&it.path)), !is_confined);
}

#[tokio::test]
async fn the_printed_rights_are_enough_for_the_whole_cluster() {
    live_a_whole_life("dynamic-apply", false).await;
}

#[tokio::test]
async fn the_printed_rights_are_enough_for_one_namespace_under_server_side_apply() {
    live_a_whole_life("server-side-apply", true).await;
}

#[tokio::test]
async fn a_process_with_namespaces_touches_nothing_outside_them() {
    let (world, other) = (World::new().await, World::new().await);
    world.composite(json!({})).await;
    other.create(world.ours(object(TEST_API, "Thing", "outside", json!({})))).await;
    world.start(&["--namespace", &world.name, "--namespace=default,kube-public"]);
    let stray = patched(config_map("stray", json!({})), json!({"metadata": {"namespace": other.name}}));
    world.thing(json!({"children": [stray]})).await;
    world.until_event(&["SyncError", "not among those given with --namespace"]).await;
    assert!(world.hook.calls().iter().all(|call| name(call.parent()) == "p"));
    assert!(world.proxy.since(0).iter().all(|it| !it.path.contains(&format!("/{}/", other.name))));
}

#[tokio::test]
async fn binding_a_role_needs_the_explicit_flag() {
    let mut world = World::new().await;
    world.composite(json!({"childResources": [rule("rbac.authorization.k8s.io/v1/rolebindings", "InPlace")]})).await;
    confine(&mut world, "").await;
    world.start(&[]);
    let role = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"}});
    world.thing(json!({"children": [object("rbac.authorization.k8s.io/v1", "RoleBinding", "a", role)]})).await;
    assert_contains(&world.until_readiness("Forbidden").await, &["RBAC permissions not currently held"]);
    let roles = print_rbac(&world, "--bind clusterroles/edit").await;
    assert!(!roles.contains("escalate"));
    world.kubectl("apply -f -", &roles).await.ok();
    world.until_exists("RoleBinding", "a").await;
}

#[tokio::test]
async fn a_service_account_bounds_what_a_hook_sees_and_writes() {
    let world = World::new().await;
    // Another controller of the process has these Secrets in its cache.
    world
        .decorator(
            json!({"resources": [world.target("v1/secrets", json!({}))], "hooks": {"sync": world.hook.at("other")}}),
        )
        .await;
    world.create(world.ours(secret("private", json!({"key": "hunter2"})))).await;
    world.create(object("v1", "ServiceAccount", "tenant", json!({}))).await;
    world.composite(json!({"hooks": {"customize": world.hook.at("customize")}})).await;
    world.annotate(CC, &world.name, "boathook/service-account", "no colon").await;
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    world.start(&[]);
    assert_contains(&world.until_readiness("InvalidSpec").await, &["boathook/service-account"]);

    world.annotate(CC, &world.name, "boathook/service-account", format!("{}:tenant", world.name)).await;
    assert_contains(&world.until_readiness("Forbidden").await, &[":tenant", "cannot list resource"]);
    world.kubectl("apply -f -", &print_rbac(&world, "").await).await.ok();
    world.until_exists("ConfigMap", "a").await;
    world.until_readiness("Running").await;

    world.edit(json!({"related": [{"apiVersion": "v1", "resource": "secrets"}]})).await;
    assert_contains(&world.until_readiness("Forbidden").await, &["cannot list resource \"secrets\""]);
    world.edit(json!({"related": null, "children": [secret("mine", json!({}))]})).await;
    world.until_event(&["SyncError", ":tenant", "cannot create resource \"secrets\""]).await;
    assert!(world.hook.calls().iter().all(|call| call.path == "/other" || !call.body.to_string().contains("private")));

    world.annotate(CC, &world.name, "boathook/service-account", Value::Null).await;
    world.until_exists("Secret", "mine").await;
}

#[tokio::test]
async fn the_printed_rights_let_the_process_impersonate_and_no_more() {
    let mut world = World::new().await;
    world.composite(json!({})).await;
    world.annotate(CC, &world.name, "boathook/service-account", format!("{}:default", world.name)).await;
    confine(&mut world, "").await;
    world.start(&[]);
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    world.until_exists("ConfigMap", "a").await;
    assert_eq!(denials(&world), NOTHING);
    let own = world.with_token(world.token("boathook").await);
    assert_eq!(own.fetch(&world.path("ConfigMap", "a")).await.unwrap_err()["code"], 403);
}

#[tokio::test]
async fn rbac_refuses_what_it_cannot_know_and_any_wildcard() {
    for (arguments, cause) in [
        ("-f examples/hello/controller.yaml -n shop", "give the CRD of greetings.hello.example.com"),
        ("-f examples/hello/crd.yaml", "no controller"),
        ("-f examples/hello --related *", "is no resource"),
        ("-f examples/hello --related secret", "did you mean secrets?"),
        ("-f examples/hello --bind clusterroles/*", "use roles or clusterroles"),
    ] {
        boathook(&format!("rbac --service-account a:b {arguments}"), "").await.fails_with(cause);
    }
}

//! A seeded sequence of changes, driven through a rolling composite and a decorator, both with finalizers.
//! If it is `composed`, children also depend on each other, are kept, are adopted and live at cluster scope.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::drop_in::rollouts::{gadget_set, rolling, set_of};
use crate::support::program::BOATHOOK;
use crate::support::*;

const KINDS: [&str; 5] = ["Thing", "ControllerRevision", "Gadget", "ConfigMap", "Secret"];

pub type State = BTreeMap<String, Value>;

/// How the controllers are set up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variant {
    /// Whether children also depend on each other, are kept, are adopted and live at cluster scope.
    pub is_composed: bool,
    /// Whether the apply strategy is `server-side-apply` instead of `dynamic-apply`.
    pub is_server_side: bool,
}

#[derive(Debug)]
pub enum Change {
    Spec(Value),
    /// Someone else edits or deletes a child.
    Drift,
    Vandalism,
    /// The parent is deleted, and another of its name is created.
    Rebirth,
}

pub fn changes(seed: u64) -> Vec<Change> {
    let mut rng = Rng::with_seed(seed);
    let mut change = |step: u32| match rng.u8(..8) {
        0 => Change::Drift,
        1 => Change::Vandalism,
        2 => Change::Rebirth,
        _ => {
            let extras: Vec<_> = ["x", "y", "z"].into_iter().filter(|_| rng.bool()).collect();
            Change::Spec(
                json!({"step": step, "extras": extras, "value": rng.u8(..3), "replicas": rng.u8(1..4), "template": {"v": rng.u8(..3)}}),
            )
        }
    };
    (0..5).map(&mut change).collect()
}

/// Those named `kept…` are desired from start to end, and Recreate has no cause to replace them.
fn reply(call: &Call) -> Value {
    let (spec, is_finalizing) = (call.spec(), call.path == "/finalize");
    let data = json!({"value": spec["value"].to_string()});
    let extras = spec["extras"].as_array().into_iter().flatten().map(text).filter(|_| !is_finalizing);
    let finalized = call.children().all(|child| name(child).starts_with("kept") || name(child).ends_with("last"));
    if call.body.get("object").is_some() {
        let names = extras.map(|name| format!("attached-{name}")).chain(["kept-attached".into()]);
        let attachments = Value::from_iter(names.map(|name| config_map(&name, data.clone())));
        return json!({"attachments": attachments, "labels": {"value": data["value"]}, "finalized": finalized});
    }
    let mut children = vec![config_map("kept", data.clone()), secret("kept", json!({"k": "constant"}))];
    children.extend(extras.clone().flat_map(|name| [config_map(name, data.clone()), secret(name, data.clone())]));
    children.extend(gadget_set(call)["children"].as_array().unwrap().iter().filter(|_| !is_finalizing).cloned());
    if spec["composed"] == true {
        children = composed(call, children, extras.collect());
    }
    json!({"children": children, "status": {"seen": call.children().count()}, "finalized": finalized})
}

/// Those named `…last` outlast the finalize hook, and are left to the teardown.
fn composed(call: &Call, children: Vec<Value>, extras: Vec<&str>) -> Vec<Value> {
    let (spec, namespace) = (call.spec(), text(&call.parent()["metadata"]["namespace"]));
    let marked = children.into_iter().map(|child| match (text(&child["kind"]), name(&child)) {
        ("ConfigMap", "kept") if spec["value"] == 1 => kept(child),
        ("Secret", name) if name != "kept" => after(child.clone(), &format!("ConfigMap/{name}")),
        ("Gadget", "g0") if spec["replicas"] != 1 => after(child, "Gadget/g1"),
        _ => child,
    });
    let realms = extras.into_iter().chain(["last"]).map(|name| {
        let realm =
            object(TEST_API, "Realm", &format!("{namespace}-{name}"), json!({"spec": {"value": spec["value"]}}));
        after(realm, &format!("ConfigMap/{name}"))
    });
    let lasting = [kept(config_map("kept-volume", json!({}))), after(config_map("last", json!({})), "Secret/kept")];
    marked.chain(realms).chain(lasting).collect()
}

pub async fn set_up(server: &Server, composed: bool) -> World {
    let mut world = World::on(server).await;
    world.witnesses = BOTH_KINDS;
    let hooks = json!({"finalize": world.hook.at("finalize")});
    let mut children =
        vec![rule("gadgets", "RollingRecreate"), rule("v1/configmaps", "InPlace"), rule("v1/secrets", "Recreate")];
    if composed {
        children[1]["adoptExisting"] = true.into();
        children.push(rule_with("realms", "InPlace", json!({"anyNamespace": true})));
    }
    let spec =
        json!({"generateSelector": true, "readyCondition": composed, "childResources": children, "hooks": hooks});
    world.composite(patched(rolling("RollingRecreate", false), spec)).await;
    world.decorator(json!({"hooks": hooks})).await;
    world.hook.answer(reply);
    world
}

pub fn start(world: &World, variant: Variant) {
    world.start_program(BOATHOOK.as_ref(), &[STRATEGIES[usize::from(variant.is_server_side)]]);
}

pub async fn create_parent(world: &World, spec: Value) {
    world.thing(spec).await;
    until("both finalizers are there", async || {
        world.revive();
        world.get("Thing", "p").await["metadata"]["finalizers"].to_string().matches("metacontroller.io").count() == 2
    })
    .await;
}

pub fn first_spec(composed: bool) -> Value {
    patched(set_of(2), json!({"extras": ["x"], "value": 0, "composed": composed}))
}

pub async fn make(world: &World, change: &Change) {
    match change {
        Change::Spec(spec) => _ = world.edit(spec.clone()).await,
        Change::Drift => {
            let patch = json!({"data": {"value": "drifted"}});
            _ = world.send(http::Method::PATCH, &world.path("ConfigMap", "kept"), client::MERGE_PATCH, &patch).await;
        }
        Change::Vandalism => _ = world.request(http::Method::DELETE, &world.path("Gadget", "g0")).send().await,
        Change::Rebirth => {
            let spec = world.get("Thing", "p").await["spec"].take();
            delete_parent(world).await;
            create_parent(world, spec).await;
        }
    }
}

pub async fn delete_parent(world: &World) {
    world.delete("Thing", "p").await;
    until_finalized(world).await;
}

/// Waits until `p` is gone, and restarts the process if a fault has killed it.
pub async fn until_finalized(world: &World) {
    until("the parent is finalized", async || {
        world.revive();
        world.find("Thing", "p").await.is_none()
    })
    .await;
}

/// The kind and the object of each child of `p`, with or without an owner reference.
pub async fn children(world: &World) -> Vec<(&'static str, Value)> {
    let parent = world.get("Thing", "p").await;
    let is_child = |object: &Value| {
        object["metadata"]["ownerReferences"][0]["uid"] == uid(&parent)
            || object["metadata"]["labels"]["boathook/parent"] == uid(&parent)
    };
    let mut children = Vec::new();
    for kind in ["Gadget", "ConfigMap", "Secret", "Realm"] {
        children.extend(world.list(kind).await.into_iter().filter(is_child).map(|child| (kind, child)));
    }
    assert!(!children.is_empty(), "the parent has no children");
    children
}

/// Checks that an orphaning deletion has left each of `children` in place and without an owner.
///
/// A controller whose cache lags may still ask to delete a child. The precondition of that request must make it fail.
pub async fn assert_orphaned(world: &World, children: &[(&str, Value)]) {
    for (kind, before) in children {
        let child = format!("the orphaned {kind} {}", name(before));
        let after = world.find(kind, name(before)).await.unwrap_or_else(|| panic!("{child} was deleted"));
        assert_eq!(uid(&after), uid(before), "{child} was replaced");
        // The garbage collector would delete a child that has its owner reference back.
        assert_eq!(after["metadata"]["ownerReferences"], Value::Null, "{child} has an owner");
        assert_eq!(after["metadata"]["deletionTimestamp"], Value::Null, "{child} is being deleted");
    }
}

/// Every object, without what differs between two runs by nature.
pub async fn state(world: &World) -> State {
    let parent = world.find("Thing", "p").await.unwrap_or_else(|| json!({"metadata": {"uid": "no parent"}}));
    let (mut state, mut varying) =
        (State::new(), vec![(uid(&parent).to_owned(), "UID"), (world.name.clone(), "NAMESPACE")]);
    for ledger in world.ledgers().await {
        let entries = ledger["parentPatch"]["children"].as_array().unwrap().iter();
        let entries = Value::from_iter(entries.map(|it| json!([it["kind"], it["name"], it["uid"].is_string()])));
        state
            .insert("ledger".into(), json!({"metadata": {"labels": ledger["metadata"]["labels"]}, "entries": entries}));
    }
    let is_ours = |it: &Value| {
        name(it) != "kube-root-ca.crt" && (it["kind"] != "Realm" || name(it).starts_with(&format!("{}-", world.name)))
    };
    for kind in KINDS.into_iter().chain(["Realm"]) {
        for object in world.list(kind).await.into_iter().filter(is_ours) {
            let key = format!(
                "{kind} {}",
                if kind == "ControllerRevision" { object["parentPatch"].to_string() } else { name(&object).into() }
            );
            varying.extend((kind == "ControllerRevision").then(|| (name(&object).to_owned(), "REVISION")));
            let noise = json!({"uid": null, "resourceVersion": null, "generation": null, "creationTimestamp": null, "managedFields": null});
            let mut object = patched(object, json!({"metadata": noise}));
            object["metadata"]["annotations"]["poke"] = Value::Null;
            object["metadata"]["labels"]["boathook/claim"] = Value::Null;
            object.pointer_mut("/status/conditions/1/lastTransitionTime").map(Value::take);
            object["metadata"]["finalizers"]
                .as_array_mut()
                .into_iter()
                .for_each(|names| names.sort_by_key(Value::to_string));
            // Claims are in the order of arrival, and may name children that have gone since.
            if let Some(names) = object.pointer_mut("/children/0/names").and_then(Value::as_array_mut) {
                names.retain(|name| text(name)[1..].parse::<u64>().ok() < parent["spec"]["replicas"].as_u64());
                names.sort_by_key(Value::to_string);
            }
            state.insert(key, object);
        }
    }
    let text = varying.iter().fold(json!(state).to_string(), |text, (value, mark)| text.replace(value, mark));
    serde_json::from_str(&text).unwrap()
}

/// Without a poke: whatever was missed, the controller must come back to it by itself.
pub async fn until_state(world: &World, expected: &State) {
    eventually("the state is that of the run without faults", async || {
        world.revive();
        compare(&state(world).await, expected)
    })
    .await;
}

fn compare(found: &State, expected: &State) -> Result<(), String> {
    match expected.keys().chain(found.keys()).find(|key| expected.get(*key) != found.get(*key)) {
        Some(key) => Err(format!("{key} is {}\ninstead of {}", json!(found.get(key)), json!(expected.get(key)))),
        None => Ok(()),
    }
}

/// The state once both controllers have done all there is to do.
pub async fn settled_state(world: &World) -> State {
    until("the parent has all its children", async || {
        let (parent, state) = (world.get("Thing", "p").await, state(world).await);
        let is_owned = |object: &&Value| {
            object["metadata"]["ownerReferences"][0]["uid"] == "UID"
                || object["metadata"]["labels"]["boathook/parent"] == "UID"
        };
        let (spec, extras) = (&parent["spec"], parent["spec"]["extras"].as_array().unwrap().len());
        let composed = if spec["composed"] == true { 5 + extras } else { 0 };
        let wanted = 4 + 3 * extras + spec["replicas"].as_u64().unwrap() as usize + composed;
        state.values().filter(is_owned).count() == wanted
            && world.settle().await.is_empty()
            && self::state(world).await == state
    })
    .await;
    state(world).await
}

pub async fn assert_safe_and_quiet(world: &World, expected: &State, changes: &[Change]) {
    // A teardown does the garbage collector's work.
    let is_torn_down = expected.contains_key("ledger") && changes.iter().any(|it| matches!(it, Change::Rebirth));
    let protected = if is_torn_down { "/kept-" } else { "/kept" };
    until("syncs cost nothing", async || world.settle().await.is_empty()).await;
    assert_eq!(compare(&state(world).await, expected), Ok(()));
    let wrong: Vec<_> = world
        .proxy
        .writes_since(0)
        .into_iter()
        .filter(|it| it.starts_with("DELETE") && it.contains(protected))
        .collect();
    assert_eq!(wrong, NOTHING);
}

/// Deletes the scenario's objects, so that the lists of later runs stay short. Dropping the `World` is not enough: it
/// removes controllers and parents, but leaves orphaned children and ledgers.
pub async fn clean_up(world: World) {
    world.kill();
    let last = world.find("Thing", "p").await.unwrap_or_else(|| json!({"metadata": {"uid": "none"}}));
    // A Realm that was let go has lost the label of its parent.
    for realm in world.list("Realm").await.iter().filter(|it| name(it).starts_with(&format!("{}-", world.name))) {
        world.request(http::Method::DELETE, &world.path("Realm", name(realm))).send().await.unwrap();
    }
    let parent = format!("?labelSelector=boathook/parent={}", uid(&last));
    for path in KINDS
        .map(|kind| world.collection(kind))
        .into_iter()
        .chain([world.within("kube-system").collection("ControllerRevision") + &parent])
    {
        world.request(http::Method::DELETE, &path).send().await.unwrap();
    }
}

//! A fleet of parents under `hookRollout`, and releases of its hook.
//!
//! Each parent has one Gadget of its name, whose spec says which release made it. A release is a path of the web hook,
//! or a constant in the script. These are faulty: `failing`, `unready`, `empty` and `looping`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use futures::{StreamExt, stream};

use crate::scripts::common::script;
use crate::support::hook::Reply;
use crate::support::*;

/// How many of the first parents have the label `ring: early`.
pub const EARLY: usize = 2;

const SCRIPT: &str = r#"import { RELEASE } from "./release.js";
export function sync(request) {
  const { metadata, spec } = request.parent ?? request.object;
  if (RELEASE === "failing") throw new Error("a faulty release");
  const child = { release: RELEASE, text: spec.text, ready: RELEASE !== "unready" };
  const gadget = { apiVersion: "test.example.com/v1", kind: "Gadget", metadata: { name: metadata.name }, spec: child };
  return { [request.parent ? "children" : "attachments"]: RELEASE === "empty" ? [] : [gadget] };
}"#;

#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub setup: Setup,
    pub is_script: bool,
}

impl Variant {
    pub const WEB_HOOK: Self = Self { setup: Setup::PLAIN, is_script: false };
    pub const SCRIPT: Self = Self { setup: Setup::PLAIN, is_script: true };

    /// Goes through both kinds of controller, both apply strategies and both kinds of hook.
    pub fn number(number: usize) -> Self {
        Self { setup: Setup::ALL[number / 2 % Setup::ALL.len()], is_script: number % 2 == 1 }
    }
}

pub struct Fleet {
    pub world: World,
    pub variant: Variant,
    pub size: usize,
}

impl Deref for Fleet {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

pub fn early_step() -> Value {
    json!({"selector": {"matchLabels": {"ring": "early"}}})
}

/// The names of the first `count` parents.
pub fn first(count: usize) -> BTreeSet<String> {
    (0..count).map(|number| format!("p{number}")).collect()
}

/// The web hook. A parent's `spec.failsIn` and `spec.unreadyIn` list the releases that fail for it alone.
fn answer(call: &Call) -> Reply {
    let release = call.path.split('/').nth(1).unwrap();
    let names_it =
        |field: &str| call.spec()[field].as_array().is_some_and(|releases| releases.contains(&json!(release)));
    let list = if call.body.get("object").is_some() { "attachments" } else { "children" };
    if release == "failing" || names_it("failsIn") {
        return Reply::text(500, "a faulty release");
    }
    if call.path.ends_with("/finalize") {
        return json!({list: [], "finalized": true}).into();
    }
    let is_ready = release != "unready" && !names_it("unreadyIn");
    let mut spec = json!({"release": release, "text": call.spec()["text"], "ready": is_ready});
    if release == "looping" || names_it("loopsIn") {
        spec["random"] = fastrand::u32(..).into();
    }
    json!({list: if release == "empty" { json!([]) } else { json!([gadget(name(call.parent()), spec)]) }}).into()
}

impl Fleet {
    /// A running fleet whose parents all have the release `v1`.
    pub async fn new(variant: Variant, size: usize, rollout: Value) -> Self {
        let fleet = Self::declare(World::new().await, variant, size, json!({"hookRollout": rollout})).await;
        fleet.restart();
        fleet.until_started().await;
        fleet
    }

    /// Creates the controller, with `spec` laid over the rest of its spec, and the parents.
    pub async fn declare(world: World, variant: Variant, size: usize, spec: Value) -> Self {
        let fleet = Self { world, variant, size };
        let mut sync = fleet.hook.at("v1");
        if variant.is_script {
            fleet.create(config_map("scripts", json!({"hook.js": SCRIPT, "release.js": release_module("v1")}))).await;
            sync = script(json!({"configMapRef": {"name": "scripts", "namespace": fleet.name}, "timeout": "30s"}));
        }
        let rules = json!([rule_with("gadgets", "InPlace", json!({"readyWhen": "@.spec.ready == true"}))]);
        let mut spec = patched(json!({"readyCondition": null}), spec);
        spec["hooks"] = json!({"sync": sync});
        if variant.setup.is_composite {
            spec["readyCondition"] = false.into();
        }
        variant.setup.declare(&fleet, rules, spec).await;
        fleet.hook.answer(answer);
        let creations = stream::iter(0..size).map(async |number| {
            fleet.add_parent(&format!("p{number}"), if number < EARLY { "early" } else { "late" }).await;
        });
        creations.buffer_unordered(16).count().await;
        fleet
    }

    pub fn restart(&self) {
        self.variant.setup.start(self);
    }

    pub async fn until_started(&self) {
        self.until_all_have("v1").await;
        self.until_phase("Complete").await;
    }

    pub async fn add_parent(&self, name: &str, ring: &str) {
        let parent = object(TEST_API, "Thing", name, json!({"spec": {"text": "first"}}));
        self.create(labelled(self.ours(parent), json!({"ring": ring}))).await;
    }

    pub fn kind(&self) -> &'static str {
        self.variant.setup.controller_kind()
    }

    pub async fn controller(&self) -> Value {
        self.get(self.kind(), &self.name).await
    }

    pub async fn edit_controller(&self, spec: Value) {
        self.patch(self.kind(), &self.name, json!({"spec": spec})).await;
    }

    /// Changes the hook, and waits until the controller's status speaks of another rollout.
    pub async fn release(&self, release: &str) {
        let earlier = self.controller().await["status"]["rollout"]["id"].take();
        self.declare_release(release).await;
        self.until_rollout(&format!("is that of {release}"), |rollout| rollout["id"] != earlier).await;
    }

    pub async fn declare_release(&self, release: &str) {
        if self.variant.is_script {
            self.patch("ConfigMap", "scripts", json!({"data": {"release.js": release_module(release)}})).await;
        } else {
            self.edit_controller(json!({"hooks": {"sync": self.hook.at(release)}})).await;
        }
    }

    /// Returns `status.rollout` once `holds` is true of it. A process that was killed meanwhile is started again.
    pub async fn until_rollout(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually_within(patience() * 2, &format!("the rollout {what}"), async || {
            self.revive();
            let status = self.controller().await["status"].take();
            if holds(&status["rollout"]) { Ok(status["rollout"].clone()) } else { Err(status.to_string()) }
        })
        .await
    }

    pub async fn until_phase(&self, phase: &str) -> Value {
        self.until_rollout(&format!("is {phase}"), |rollout| rollout["phase"] == phase).await
    }

    /// The controller's `Progressing` condition.
    pub async fn progressing(&self) -> Value {
        let conditions = self.controller().await["status"]["conditions"].take();
        conditions.as_array().unwrap().iter().find(|it| it["type"] == "Progressing").cloned().unwrap_or_default()
    }

    /// The parents whose child was made by each release.
    pub async fn by_release(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut found = BTreeMap::<_, BTreeSet<_>>::new();
        for child in self.list("Gadget").await {
            found.entry(text(&child["spec"]["release"]).to_owned()).or_default().insert(name(&child).to_owned());
        }
        found
    }

    pub async fn parents_with(&self, release: &str) -> BTreeSet<String> {
        self.by_release().await.remove(release).unwrap_or_default()
    }

    pub async fn until_parents_with(&self, release: &str, expected: &BTreeSet<String>) {
        eventually_within(patience() * 2, &format!("{} parents have {release}", expected.len()), async || {
            self.revive();
            let found = self.by_release().await;
            if found.get(release).unwrap_or(&BTreeSet::new()) == expected { Ok(()) } else { Err(format!("{found:?}")) }
        })
        .await;
    }

    pub async fn until_all_have(&self, release: &str) {
        self.until_parents_with(release, &first(self.size)).await;
    }

    /// The parents that the web hook was called for under this release.
    pub fn called_with(&self, release: &str) -> BTreeSet<String> {
        let calls = self.hook.calls().into_iter().filter(|call| call.path == format!("/{release}"));
        calls.map(|call| name(call.parent()).to_owned()).collect()
    }

    /// Fails if the web hook was called for a parent under `old` after it was under `new`.
    pub fn assert_none_went_back(&self, old: &str, new: &str) {
        let mut moved = BTreeSet::new();
        for call in self.hook.calls() {
            let parent = uid(call.parent()).to_owned();
            assert!(call.path[1..] != *old || !moved.contains(&parent), "{} went back", name(call.parent()));
            if call.path[1..] == *new {
                moved.insert(parent);
            }
        }
    }

    /// The UID and the generation of each child, which show whether it was written.
    pub async fn child_versions(&self) -> BTreeMap<String, String> {
        let version = |child: &Value| format!("{} {}", uid(child), child["metadata"]["generation"]);
        self.list("Gadget").await.iter().map(|child| (name(child).to_owned(), version(child))).collect()
    }

    /// The rollout's records in `kube-system`.
    pub async fn records(&self) -> Vec<Value> {
        let label = format!("{}-{}", self.kind().to_lowercase(), self.name);
        let path =
            self.within("kube-system").collection("ControllerRevision") + "?labelSelector=boathook/rollout=" + &label;
        self.fetch(&path).await.unwrap()["items"].as_array().unwrap().clone()
    }

    /// Waits until the records are of these kinds, in alphabetical order.
    pub async fn until_records(&self, expected: &[&str]) {
        eventually(&format!("the records are {expected:?}"), async || {
            self.revive();
            let records = self.records().await;
            let kinds =
                Vec::from_iter(records.iter().map(|it| text(&it["metadata"]["labels"]["boathook/rollout-record"])));
            if kinds == expected { Ok(()) } else { Err(format!("{kinds:?}")) }
        })
        .await;
    }

    /// Runs `boathook rollout ACTION` for the controller.
    pub async fn rollout(&self, action: &str) -> command::Output {
        self.boathook(&format!("rollout {action} {}", self.name)).await
    }

    /// Promotes as GitOps would.
    pub async fn promote_by_annotation(&self) {
        let value = self.until_phase("Paused").await["promoteWith"].take();
        self.annotate(self.kind(), &self.name, "boathook/rollout-promote", value).await;
    }

    /// Releases a faulty hook under `onFailure: Revert`. It must touch only the early parents, and those must recover.
    pub async fn assert_contained(&self, release: &str) {
        let mut before = self.child_versions().await;
        self.release(release).await;
        let rollout = self.until_phase("Reverted").await;
        assert_eq!(rollout["step"], 1, "{release}: {rollout}");
        self.until_all_have("v1").await;
        let after = self.child_versions().await;
        before.retain(|name, version| after[name] != *version);
        let mut touched = BTreeSet::from_iter(before.into_keys());
        touched.extend(self.called_with(release));
        let leaves_no_trace = self.variant.is_script && release == "failing";
        assert_eq!(touched, first(if leaves_no_trace { 0 } else { EARLY }), "{release}");
    }
}

fn release_module(release: &str) -> String {
    format!("export const RELEASE = {release:?};")
}

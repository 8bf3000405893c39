//! Saves one controller's objects from the API server, and restores them for another test.
//!
//! The API server assigns UIDs, and tests share one server, so a restored object cannot be an exact copy. These are
//! replaced wherever they occur: the namespace (which also names the controller), UIDs, the hashes in `hashes.rs`,
//! and the hook's address. Everything else is as the release wrote it.

use serde::{Deserialize, Serialize};

use super::fixtures::STORED_HOOK_URL;
use super::hashes::{
    LEDGER_PREFIX, ORPHAN_MARKER_PREFIX, answer_digest, controller_label, revision_name, stored_answer_digest,
};
use crate::support::client::Client;
use crate::support::*;

/// A controller, its parent `p`, and everything that was stored for that parent.
#[derive(Deserialize, Serialize)]
pub struct Snapshot {
    pub controller: Value,
    pub parent: Value,
    pub children: Vec<Value>,
    /// Ledgers, orphan markers and the revisions of rollouts.
    pub revisions: Vec<Value>,
}

/// A world with one controller, and a second namespace for children outside the parent's.
pub struct Scenario {
    pub world: World,
    pub other_namespace: String,
    /// Null until `create_controller` is called.
    controller: Value,
}

impl Scenario {
    pub async fn new() -> Self {
        let world = World::new().await;
        let other_namespace = format!("{}-other", world.name);
        world.create(object("v1", "Namespace", &other_namespace, json!({}))).await;
        Self { world, other_namespace, controller: Value::Null }
    }

    pub async fn create_controller(&mut self, controller: Value) {
        self.controller = self.world.create(controller).await;
    }

    pub fn in_other_namespace(&self) -> Client {
        self.world.within(&self.other_namespace)
    }

    pub async fn orphan_markers(&self) -> Vec<Value> {
        let revisions = self.world.list("ControllerRevision").await;
        revisions.into_iter().filter(|revision| name(revision).starts_with(ORPHAN_MARKER_PREFIX)).collect()
    }

    pub async fn children(&self) -> Vec<Value> {
        let mut children = Vec::new();
        for client in [self.world.within(&self.world.name), self.in_other_namespace()] {
            for kind in ["ConfigMap", "Gadget"] {
                for item in client.list(kind).await.iter().filter(|item| name(item) != "kube-root-ca.crt") {
                    // The items of a built-in kind's list have no `kind` and `apiVersion`.
                    children.push(client.get(kind, name(item)).await);
                }
            }
        }
        children
    }

    async fn revisions(&self) -> Vec<Value> {
        [self.world.list("ControllerRevision").await, self.world.ledgers().await].concat()
    }

    /// The parent, its children and its ControllerRevisions.
    async fn objects(&self) -> Vec<Value> {
        [vec![self.world.get("Thing", "p").await], self.children().await, self.revisions().await].concat()
    }

    /// Requests three syncs without touching the parent. Syncs of one parent are serial, so two are then complete.
    async fn sync_three_times(&self) {
        // During a rollout a sync also calls the hook once per old revision, with that revision's spec.
        let spec = self.world.get("Thing", "p").await["spec"].take();
        let syncs = || self.world.hook.calls().iter().filter(|call| *call.spec() == spec).count();
        for _ in 0..3 {
            let earlier = syncs();
            let kind = text(&self.controller["kind"]);
            self.world.annotate(kind, name(&self.controller), "boathook/sync-requested", earlier.to_string()).await;
            until("the parent syncs again", async || syncs() > earlier).await;
        }
    }

    pub async fn until_syncs_write_nothing(&self) {
        eventually("syncs write nothing", async || {
            let mark = self.world.proxy.mark();
            self.sync_three_times().await;
            let writes = self.world.proxy.writes_since(mark);
            if writes.is_empty() { Ok(()) } else { Err(format!("{writes:?}")) }
        })
        .await;
    }

    /// Starts the program under test, and asserts that its syncs succeed and change no object.
    pub async fn start_and_assert_nothing_changes(&self) {
        let before = self.objects().await;
        self.world.start(&[]);
        self.sync_three_times().await;
        assert_eq!(self.world.proxy.writes_since(0), NOTHING);
        assert_eq!(self.objects().await, before);
        // A sync that fails before its first write changes nothing either.
        let events = self.world.events().await;
        assert!(!events.iter().any(|event| event.starts_with("Warning")), "{events:#?}");
    }
}

impl Snapshot {
    pub async fn take(scenario: &Scenario) -> Self {
        let controller = patched(scenario.controller.clone(), hook_url(STORED_HOOK_URL));
        Self {
            controller: without_server_fields(controller),
            parent: without_server_fields(scenario.world.get("Thing", "p").await),
            children: scenario.children().await.into_iter().map(without_server_fields).collect(),
            revisions: scenario.revisions().await.into_iter().map(without_server_fields).collect(),
        }
    }

    pub fn ledger(&self) -> &Value {
        self.revisions.iter().find(|revision| name(revision).starts_with(LEDGER_PREFIX)).expect("there is no ledger")
    }

    /// Creates the objects in a new scenario, in which no program runs yet.
    pub async fn restore(&self) -> Scenario {
        self.assert_hashes_follow_the_formulas();
        let mut scenario = Scenario::new().await;
        let mut replacements = Replacements::default();
        replacements.add(text(&self.parent["metadata"]["namespace"]), &scenario.world.name);

        let controller = patched(replacements.apply(&self.controller), hook_url(&scenario.world.hook.url("sync")));
        scenario.create_controller(without_assigned_fields(controller)).await;
        replacements.add(&controller_label(&self.controller), &controller_label(&scenario.controller));

        // Each object is created after those whose UIDs it holds.
        let parent = create(&scenario.world, &self.parent, &mut replacements).await;
        for child in &self.children {
            if let Some(digest) = stored_answer_digest(child) {
                replacements.add(&digest, &answer_digest(&replacements.apply(child)));
            }
            create(&scenario.world, child, &mut replacements).await;
        }
        for revision in &self.revisions {
            replacements.add(name(revision), &revision_name(revision, &scenario.controller, &parent));
            create(&scenario.world, revision, &mut replacements).await;
        }

        // The server ignores `status` and `deletionTimestamp` in a new object, so each takes a request of its own.
        for stored in self.children.iter().chain([&self.parent]) {
            let object = replacements.apply(stored);
            let client = scenario.world.within(text(&object["metadata"]["namespace"]));
            if let Some(status) = object.get("status") {
                client.patch_status(text(&object["kind"]), name(&object), status.clone()).await;
            }
            if is_terminating(&object) {
                client.delete(text(&object["kind"]), name(&object)).await;
            }
        }
        scenario
    }

    fn assert_hashes_follow_the_formulas(&self) {
        for child in &self.children {
            if let Some(digest) = stored_answer_digest(child) {
                assert_eq!(digest, answer_digest(child));
            }
        }
        for revision in &self.revisions {
            assert_eq!(name(revision), revision_name(revision, &self.controller, &self.parent));
            if name(revision).starts_with(LEDGER_PREFIX) {
                assert_eq!(revision["metadata"]["labels"]["boathook/controller"], controller_label(&self.controller));
            }
        }
    }
}

/// Pairs of a text in the fixture and the text that takes its place. They are applied in the order of adding.
#[derive(Default)]
struct Replacements(Vec<(String, String)>);

impl Replacements {
    fn add(&mut self, stored: &str, new: &str) {
        // The earlier pairs will have changed `stored` by the time that this pair is applied.
        self.0.push((self.apply_to_text(stored), new.to_owned()));
    }

    fn apply_to_text(&self, stored: &str) -> String {
        self.0.iter().fold(stored.to_owned(), |text, (old, new)| text.replace(old, new))
    }

    fn apply(&self, stored: &Value) -> Value {
        serde_json::from_str(&self.apply_to_text(&stored.to_string())).unwrap()
    }
}

/// Creates a stored object at its stored generation, and adds its new UID to `replacements`.
async fn create(world: &World, stored: &Value, replacements: &mut Replacements) -> Value {
    let object = without_assigned_fields(replacements.apply(stored));
    let client = world.within(text(&object["metadata"]["namespace"]));
    let kind = text(&stored["kind"]);

    // A status names the generation that it is about, and only an edit or a deletion raises the generation. So the
    // object starts with an extra field that counts the edits down, and the last edit removes that field.
    let generation = stored["metadata"]["generation"].as_u64().unwrap_or(1);
    let edits = if stored["spec"].is_null() { 0 } else { generation - 1 - u64::from(is_terminating(stored)) };
    let countdown = |edits_left: u64| json!({"spec": {"editsLeft": (edits_left > 0).then_some(edits_left)}});
    let mut created = client.create(if edits > 0 { patched(object, countdown(edits)) } else { object }).await;
    for edits_left in (0..edits).rev() {
        created = client.patch(kind, name(&created), countdown(edits_left)).await;
    }
    replacements.add(uid(stored), uid(&created));
    created
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// A patch that sets a controller's sync hook.
pub fn hook_url(url: &str) -> Value {
    json!({"spec": {"hooks": {"sync": {"webhook": {"url": url}}}}})
}

/// Removes the metadata that a fixture has no use for.
pub fn without_server_fields(object: Value) -> Value {
    patched(object, json!({"metadata": {"managedFields": null, "resourceVersion": null, "creationTimestamp": null}}))
}

/// Removes the metadata that a fixture needs, but that only the API server may set.
pub fn without_assigned_fields(object: Value) -> Value {
    let metadata =
        json!({"uid": null, "generation": null, "deletionTimestamp": null, "deletionGracePeriodSeconds": null});
    patched(object, json!({"metadata": metadata}))
}

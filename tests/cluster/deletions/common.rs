//! What the tests in this folder share: running a table of cases, parents of any kind, and CRDs of a test's own.

use std::fmt::Debug;
use std::panic::AssertUnwindSafe;

use futures::{FutureExt, StreamExt, stream};

use crate::support::*;

pub const CRD: &str = "CustomResourceDefinition";
pub const OWNERS: &str = "/metadata/ownerReferences";

/// Runs `test` for every case, a few at a time, and fails with the list of the cases that failed.
pub async fn for_each_case<Case: Copy + Debug>(cases: impl IntoIterator<Item = Case>, test: impl AsyncFn(Case)) {
    const AT_A_TIME: usize = 4;
    let run = async |case| AssertUnwindSafe(test(case)).catch_unwind().await.err().map(|_| case);
    let results: Vec<_> = stream::iter(cases).map(&run).buffer_unordered(AT_A_TIME).collect().await;
    assert!(!results.is_empty(), "there is no case to run");
    let failed: Vec<_> = results.iter().flatten().collect();
    assert!(failed.is_empty(), "{} of {} cases failed: {failed:?}", failed.len(), results.len());
}

/// Every combination of one value from `first` and one from `second`.
pub fn combinations<A: Copy, B: Copy>(first: &[A], second: &[B]) -> Vec<(A, B)> {
    first.iter().flat_map(|a| second.iter().map(move |b| (*a, *b))).collect()
}

pub fn kind(object: &Value) -> &str {
    text(&object["kind"])
}

pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// Creates a cluster-scoped parent that has the world's name.
pub async fn create_realm(world: &World, spec: Value) -> Value {
    world.create(world.ours(object(TEST_API, "Realm", &world.name, json!({"spec": spec})))).await
}

/// Makes `parent` sync, and returns when that sync has made all its writes.
///
/// Syncs of one parent are serial, so the hook call for the second poke proves that the first sync is over.
pub async fn run_one_sync(world: &World, parent: &Value) {
    world.poke(kind(parent), name(parent)).await;
    world.poke(kind(parent), name(parent)).await;
}

/// Waits until a namespaced `parent` is at rest, and asserts that a sync then sends no request, not even a dry run.
pub async fn assert_a_sync_makes_no_request(world: &World, parent: &Value) {
    assert_eq!(world.settle_parent(kind(parent), name(parent)).await, NOTHING);
}

/// The writes since `mark` that used this HTTP method, such as `DELETE configmaps/a`.
pub fn writes_with_method(world: &World, mark: usize, method: &str) -> Vec<String> {
    world.proxy.writes_since(mark).into_iter().filter(|write| write.starts_with(method)).collect()
}

/// Waits for an Event about `parent` whose `type reason: message` has all these parts, and returns that text.
///
/// The Events of a cluster-scoped parent are in the namespace `default`, which all tests share.
pub async fn until_event_about(world: &World, parent: &Value, parts: &[&str]) -> String {
    let namespace = world.within(parent["metadata"]["namespace"].as_str().unwrap_or("default"));
    let about_parent = format!("involvedObject.kind={},involvedObject.name={}", kind(parent), name(parent));
    let describe =
        |event: &Value| format!("{} {}: {}", text(&event["type"]), text(&event["reason"]), text(&event["message"]));
    eventually(&format!("an Event about {} {} has {parts:?}", kind(parent), name(parent)), async || {
        let events: Vec<_> = namespace.list_events(&about_parent).await.iter().map(describe).collect();
        let found = events.iter().find(|event| parts.iter().all(|part| event.contains(part)));
        found.cloned().ok_or(format!("{events:#?}"))
    })
    .await
}

/// A namespaced kind that only one world uses, so that the test can change or remove its CRD on the shared server.
#[derive(Clone)]
pub struct PrivateKind {
    pub group: String,
    pub kind: String,
    pub plural: String,
}

impl PrivateKind {
    /// A kind that is alone in its API group, so the group goes when the CRD does.
    pub fn new(world: &World) -> Self {
        Self::in_group(world, &format!("{}.example.com", world.name))
    }

    pub fn in_group(world: &World, group: &str) -> Self {
        let kind = format!("Widget{}", world.name.replace('-', ""));
        Self { group: group.to_owned(), plural: format!("{}s", kind.to_lowercase()), kind }
    }

    pub fn api_version(&self) -> String {
        format!("{}/v1", self.group)
    }

    /// The form that `rule` takes.
    pub fn resource(&self) -> String {
        format!("{}/{}", self.api_version(), self.plural)
    }

    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    /// The CRD, with the single version `v1`.
    pub fn crd(&self) -> Value {
        patched(definition(&self.kind, json!({"group": self.group})), json!({"metadata": {"name": self.crd_name()}}))
    }

    /// The CRD, with `v1` as its storage version and one more version that is served.
    pub fn crd_also_serving(&self, other_version: &str) -> Value {
        patched(self.crd(), json!({"spec": {"versions": [version("v1", true), version(other_version, false)]}}))
    }

    pub fn object(&self, name: &str) -> Value {
        object(&self.api_version(), &self.kind, name, json!({}))
    }
}

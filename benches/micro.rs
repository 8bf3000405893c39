//! The three hot paths, on a Deployment of about 2 KB.

use std::sync::Arc;

use boathook::WatchEvent;
use boathook::api::controller::ControllerKind;
use boathook::api::webhook::HookVersion;
use boathook::hook::protocol::SyncRequest;
use boathook::merge::{self, Merge};
use boathook::object::{Object, ObjectGroup, Resource};
use boathook::schema::KindSchema;
use divan::Bencher;
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    divan::main();
}

fn answer(name: &str, image: &str) -> Value {
    let env = Value::from_iter((0..20).map(|number| json!({"name": format!("SETTING_{number}"), "value": "on"})));
    let template = json!({"spec": {"containers": [{"name": "web", "image": image, "env": env}]}});
    let metadata = json!({"name": name, "namespace": "bench", "labels": {"app": name}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": template}})
}

fn live(name: &str) -> Value {
    merge::creation(&answer(name, "web:1"))
}

#[divan::bench(args = [3, 2000])]
fn build_a_request(bencher: Bencher, children: usize) {
    let resource = Arc::new(Resource::new("apps/v1", "Deployment", "deployments", true));
    let object = |name: &str| Arc::new(Object::from_tree(&live(name)).unwrap());
    let parent = object("parent");
    let request = SyncRequest {
        kind: ControllerKind::Composite,
        controller: parent.body().unwrap(),
        parent: parent.body().unwrap(),
        parent_key: parent.key(),
        children: &[ObjectGroup::new(&resource, (0..children).map(|number| object(&format!("c{number}"))))],
        related: &[],
        finalizing: false,
    };
    bencher.bench(|| request.encode(HookVersion::V1).unwrap());
}

#[divan::bench]
fn decode_a_watch_event(bencher: Bencher) {
    let line = json!({"type": "MODIFIED", "object": live("web")}).to_string();
    bencher.bench(|| Object::parse(serde_json::from_slice::<WatchEvent>(line.as_bytes()).unwrap().object).unwrap());
}

#[divan::bench]
fn merge_a_changed_answer(bencher: Bencher) {
    let (live, answer) = (Object::from_tree(&live("web")).unwrap(), answer("web", "web:2"));
    bencher.bench(|| Merge::new(live.tree().unwrap(), answer.clone(), KindSchema::metadata_only()).unwrap().result());
}

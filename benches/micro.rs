//! The three hot paths, on a Deployment of about 2 KB.

use std::sync::Arc;

use boathook::WatchEvent;
use boathook::api::controller::{ControllerKind, Spec};
use boathook::api::webhook::HookVersion;
use boathook::merge::{self, KindSchema, Merge};
use boathook::object::{Object, Resource};
use boathook::plan::request::Request;
use boathook::plan::{Family, Objects, Policy};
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
    let rule = json!({"apiVersion": "apps/v1", "resource": "deployments"});
    let spec = json!({"parentResource": rule, "childResources": [rule], "hooks": {}});
    let spec = Spec::parse(ControllerKind::Composite, &spec).unwrap();
    let resource = Arc::new(Resource::new("apps/v1", "Deployment", "deployments", true));
    let policy = Policy::new("bench", &spec, &[(spec.rules()[0].clone(), resource)].into()).unwrap();
    let object = |name: &str| Arc::new(Object::from_tree(&live(name)).unwrap());
    let family = Family { policy: &policy, kind: &policy.parents[0], parent: object("parent") };
    let children: Objects = (0..children).map(|n| object(&format!("c{n}"))).map(|it| (it.key().clone(), it)).collect();
    let (parent, children) = (family.parent.body().unwrap(), &[children]);
    let request = Request { controller: parent, children, related: &[], finalizing: false, version: HookVersion::V1 };
    bencher.bench(|| family.request(&request, parent).unwrap());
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

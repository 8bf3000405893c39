//! Values for the planner's tests.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Desired, Family, ResolvedSpec};
use crate::api::controller::{ControllerKind, Spec};
use crate::object::{Object, Resource};

pub const PARENT_UID: &str = "11111111-2222-3333-4444-555555555555";

pub fn patched(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

pub fn object(tree: Value) -> Arc<Object> {
    Arc::new(Object::from_tree(&tree).unwrap())
}

/// A controller of Things that have Pods, with `patch` laid over its spec.
pub fn composite(patch: Value) -> ResolvedSpec {
    let spec = json!({
        "generateSelector": true,
        "parentResource": {"apiVersion": "example.com/v1", "resource": "things"},
        "childResources": [{"apiVersion": "v1", "resource": "pods"}],
        "hooks": {},
    });
    let spec = Spec::parse(ControllerKind::Composite, &patched(spec, patch)).unwrap();
    let resources = spec.rules().into_iter().map(|rule| {
        let kind = if rule.resource == "pods" { "Pod" } else { "Thing" };
        (rule.clone(), Arc::new(Resource::new(&rule.api_version, kind, &rule.resource, true)))
    });
    ResolvedSpec::new("test", &spec, &resources.collect()).unwrap()
}

pub fn composite_with_method(method: &str, checks: Value) -> ResolvedSpec {
    let strategy = json!({"method": method, "statusChecks": checks});
    composite(json!({"childResources": [{"apiVersion": "v1", "resource": "pods", "updateStrategy": strategy}]}))
}

pub fn family(policy: &ResolvedSpec, patch: Value) -> Family<'_> {
    let parent = object(patched(json!({"metadata": {"name": "p", "namespace": "ns", "uid": PARENT_UID}}), patch));
    Family { policy, kind: &policy.parents[0], parent }
}

pub fn pod(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}})
}

pub fn depending(name: &str, list: &str) -> Value {
    patched(pod(name), json!({"metadata": {"annotations": {"boathook/depends-on": list}}}))
}

pub fn desire(family: &Family, pods: &[Value]) -> anyhow::Result<Vec<Desired>> {
    let resources = vec![family.policy.children[0].resource.clone(); pods.len()];
    family.desire(serde_json::from_str(&json!(pods).to_string())?, resources)
}

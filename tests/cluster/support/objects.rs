//! Short ways to write objects and to read them.

use serde_json::{Value, json};

use super::client::text;

pub const TEST_GROUP: &str = "test.example.com";
pub const TEST_API: &str = "test.example.com/v1";
pub const STRATEGIES: [&str; 2] = ["--apply-strategy=dynamic-apply", "--apply-strategy=server-side-apply"];
pub const RECORD: &str = "metacontroller.k8s.io/last-applied-configuration";

pub fn patched(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

pub fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {}});
    // Not a merge patch, which would drop nulls.
    rest.as_object().unwrap().iter().for_each(|(field, value)| object[field] = value.clone());
    object["metadata"]["name"] = name.into();
    object
}

pub fn config_map(name: &str, data: Value) -> Value {
    // The server drops an empty map, and Metacontroller would write it again for ever.
    object("v1", "ConfigMap", name, if data == json!({}) { data } else { json!({"data": data}) })
}

pub fn secret(name: &str, data: Value) -> Value {
    object("v1", "Secret", name, json!({"stringData": data}))
}

pub fn gadget(name: &str, spec: Value) -> Value {
    object(TEST_API, "Gadget", name, json!({"spec": spec}))
}

pub fn pod(name: &str, image: &str) -> Value {
    object("v1", "Pod", name, json!({"spec": {"containers": [{"name": "app", "image": image}]}}))
}

/// A Deployment or a StatefulSet, with `container` laid over its only container.
pub fn workload(kind: &str, name: &str, container: Value) -> Value {
    let container = patched(json!({"name": "app", "image": "app:1"}), container);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", kind, name, json!({"spec": spec}))
}

pub fn job(name: &str, image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": image}]});
    object("batch/v1", "Job", name, json!({"spec": {"suspend": true, "template": {"spec": pod}}}))
}

pub fn labelled(object: Value, labels: Value) -> Value {
    patched(object, json!({"metadata": {"labels": labels}}))
}

pub fn version(name: &str, is_stored: bool) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({"name": name, "served": true, "storage": is_stored, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}})
}

/// A CRD that takes any content, with `patch` laid over its spec.
pub fn definition(kind: &str, patch: Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let names = json!({"kind": kind, "plural": plural});
    let spec = json!({"group": TEST_GROUP, "scope": "Namespaced", "names": names, "versions": [version("v1", true)]});
    let name = format!("{plural}.{TEST_GROUP}");
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({"spec": patched(spec, patch)}))
}

/// A child or attachment rule, such as `rule("apps/v1/deployments", "InPlace")`.
pub fn rule(resource: &str, method: &str) -> Value {
    let (api_version, plural) = resource.rsplit_once('/').unwrap_or((TEST_API, resource));
    json!({"apiVersion": api_version, "resource": plural, "updateStrategy": {"method": method}})
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// Sorted.
pub fn keys(map: &Value) -> Vec<&str> {
    let mut keys: Vec<_> = map.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
    keys.sort_unstable();
    keys
}

pub fn annotated(object: Value, annotations: Value) -> Value {
    patched(object, json!({"metadata": {"annotations": annotations}}))
}

pub fn after(object: Value, siblings: &str) -> Value {
    annotated(object, json!({"boathook/depends-on": siblings}))
}

pub fn kept(object: Value) -> Value {
    annotated(object, json!({"boathook/deletion-policy": "Orphan"}))
}

pub fn placed(object: Value, namespace: &str) -> Value {
    patched(object, json!({"metadata": {"namespace": namespace}}))
}

/// A rule with more fields, such as `{"anyNamespace": true}`.
pub fn rule_with(resource: &str, method: &str, options: Value) -> Value {
    patched(rule(resource, method), options)
}

/// An empty ConfigMap for each name.
pub fn config_maps(names: &[&str]) -> Value {
    names.iter().map(|name| config_map(name, json!({}))).collect()
}

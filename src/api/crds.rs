//! The CustomResourceDefinitions, generated from the Rust types.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::VERSION;
use super::controller::{CompositeSpec, ControllerKind, DecoratorSpec};
use super::revision::{self, ControllerRevision};
use super::status::ControllerStatus;
use crate::object::Resource;

pub fn all() -> Vec<Value> {
    let composite = controller::<CompositeSpec>(
        ControllerKind::Composite,
        "Keeps the children of each parent object as a hook says they should be.",
    );
    let decorator = controller::<DecoratorSpec>(
        ControllerKind::Decorator,
        "Adds labels, annotations, status and attached objects to existing objects, as a hook says.",
    );
    let revision = own_definition(&revision::resource(), structural::<ControllerRevision>());
    vec![composite, decorator, revision]
}

fn controller<S: JsonSchema>(kind: ControllerKind, description: &str) -> Value {
    let schema = json!({
        "type": "object",
        "description": description,
        "properties": {"spec": structural::<S>(), "status": structural::<ControllerStatus>()},
        "required": ["spec"],
    });
    let mut definition = own_definition(&kind.resource(), schema);
    definition["spec"]["names"]["shortNames"] = json!(kind.short_names());
    definition["spec"]["versions"][0]["additionalPrinterColumns"] = json!([
        ready_column("Ready", "status"),
        ready_column("Reason", "reason"),
        {"name": "Parents", "type": "integer", "jsonPath": ".status.parents"},
        {"name": "Failing", "type": "integer", "jsonPath": ".status.failing"},
        {"name": "NotReady", "type": "integer", "jsonPath": ".status.notReady"},
        age_column(),
        {"name": "Message", "type": "string", "jsonPath": r#".status.conditions[?(@.message!="")].message"#},
    ]);
    definition
}

/// One of Boathook's own CRDs.
fn own_definition(resource: &Resource, mut schema: Value) -> Value {
    if let Some(required) = schema["required"].as_array_mut() {
        required.insert(0, json!("metadata"));
    }
    let mut definition = definition(resource, VERSION, schema);
    // The API server demands this annotation for any group under k8s.io.
    definition["metadata"]["annotations"]["api-approved.kubernetes.io"] =
        "unapproved, request not yet submitted".into();
    definition
}

/// A CRD with one version, which has the status subresource. `schema` gets the fields that every object has.
pub fn definition(resource: &Resource, version: &str, mut schema: Value) -> Value {
    schema["properties"]["apiVersion"] = json!({"type": "string"});
    schema["properties"]["kind"] = json!({"type": "string"});
    schema["properties"]["metadata"] = json!({"type": "object"});
    let Resource { kind, plural, .. } = resource;
    let group = resource.group();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind, "listKind": format!("{kind}List"), "plural": plural, "singular": kind.to_lowercase()},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

/// A printer column that shows one field of the `Ready` condition.
pub fn ready_column(name: &str, field: &str) -> Value {
    json!({"name": name, "type": "string", "jsonPath": format!(r#".status.conditions[?(@.type=="Ready")].{field}"#)})
}

pub fn age_column() -> Value {
    json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})
}

/// The schema of `T` in the structural form that a CRD needs, without references.
fn structural<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(drop_rust_details)).into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

/// Removes what schemars derives from Rust's types and a CRD must not have. The server prunes nulls, and would store
/// empty defaults that Metacontroller's CRDs do not have.
fn drop_rust_details(schema: &mut Schema) {
    schema.remove("title");
    schema.remove("nullable");
    // The server knows no unsigned format, and warns.
    if schema.get("format").is_some_and(|format| format == "uint64") {
        schema.insert("format".into(), "int64".into());
    }
    if schema.get("default").is_some_and(|default| default.as_str().is_none_or(str::is_empty)) {
        schema.remove("default");
    }
    if schema.get("additionalProperties").is_some_and(Value::is_boolean) {
        schema.remove("additionalProperties");
    }
    if let Some(Value::Array(variants)) = schema.get_mut("enum") {
        variants.retain(|variant| !variant.is_null());
    }
    // Without `preserve_order` the order would differ between builds.
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.sort_by_key(Value::to_string);
    }
}

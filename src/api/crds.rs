//! The CustomResourceDefinitions, generated from the Rust types.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::controller::{CompositeSpec, ControllerKind, DecoratorSpec};
use super::revision::{self, ControllerRevision};
use super::{GROUP, VERSION};

pub fn all() -> Vec<Value> {
    let composite = controller::<CompositeSpec>(
        ControllerKind::Composite,
        &["cc", "cctl"],
        "Keeps the children of each parent object as a web hook says they should be.",
    );
    let decorator = controller::<DecoratorSpec>(
        ControllerKind::Decorator,
        &["dec", "decorators"],
        "Adds labels, annotations, status and attached objects to existing objects, as a web hook says.",
    );
    let revision = definition(revision::KIND, revision::PLURAL, "Namespaced", structural::<ControllerRevision>());
    vec![composite, decorator, revision]
}

/// The definitions as one YAML stream, with sorted keys so that every build prints the same.
pub fn yaml() -> anyhow::Result<String> {
    let mut definitions = all();
    definitions.iter_mut().for_each(Value::sort_all_objects);
    Ok(serde_saphyr::to_string_multiple(&definitions)?)
}

fn controller<S: JsonSchema>(kind: ControllerKind, short_names: &[&str], description: &str) -> Value {
    let schema = json!({
        "type": "object",
        "description": description,
        "properties": {"spec": structural::<S>(), "status": {"type": "object"}},
        "required": ["spec"],
    });
    let mut definition = definition(kind.name(), kind.plural(), "Cluster", schema);
    definition["spec"]["names"]["shortNames"] = json!(short_names);
    definition
}

fn definition(kind: &str, plural: &str, scope: &str, mut schema: Value) -> Value {
    schema["properties"]["apiVersion"] = json!({"type": "string"});
    schema["properties"]["kind"] = json!({"type": "string"});
    schema["properties"]["metadata"] = json!({"type": "object"});
    if let Some(required) = schema["required"].as_array_mut() {
        required.insert(0, json!("metadata"));
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{GROUP}"),
            // The API server demands this annotation for any group under k8s.io.
            "annotations": {"api-approved.kubernetes.io": "unapproved, request not yet submitted"},
        },
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {"kind": kind, "listKind": format!("{kind}List"), "plural": plural, "singular": kind.to_lowercase()},
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

fn structural<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(drop_rust_details)).into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

/// The server prunes nulls, and would store empty defaults that Metacontroller's CRDs do not.
fn drop_rust_details(schema: &mut Schema) {
    schema.remove("title");
    schema.remove("nullable");
    if schema.get("default").is_some_and(|default| !default.is_string()) {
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

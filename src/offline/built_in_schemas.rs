//! The OpenAPI schemas of Kubernetes' own kinds, for commands that have no cluster to ask.
//!
//! The JSON file has what the sandbox's API server publishes, without descriptions. It is Kubernetes' work, under the
//! Apache License 2.0. `tests/cluster/generated.rs` writes it, and compares it with that server.

use std::sync::LazyLock;

use serde_json::{Map, Value};

use crate::object::Resource;

/// The release of Kubernetes that the schemas are from.
pub const VERSION: &str = "1.34";

static MODELS: LazyLock<Map<String, Value>> =
    LazyLock::new(|| serde_json::from_str(include_str!("built_in_schemas.json")).expect("the file is generated"));

/// Whether there is a schema of this kind in this version.
pub fn has(resource: &Resource) -> bool {
    name_of(resource).is_some()
}

/// Adds the model of `resource` to `models`, with all that it refers to.
pub fn add(resource: &Resource, models: &mut Map<String, Value>) {
    if let Some(name) = name_of(resource) {
        add_model(name, models);
    }
}

fn name_of(resource: &Resource) -> Option<&'static str> {
    let version = resource.api_version.rsplit('/').next()?;
    let describes = |model: &Value| {
        let named = &model["x-kubernetes-group-version-kind"][0];
        named["kind"] == resource.kind && named["group"] == resource.group() && named["version"] == version
    };
    MODELS.iter().find(|(_, model)| describes(model)).map(|(name, _)| name.as_str())
}

fn add_model(name: &str, models: &mut Map<String, Value>) {
    if let Some(model) = MODELS.get(name).filter(|_| !models.contains_key(name)) {
        models.insert(name.to_owned(), model.clone());
        add_references(model, models);
    }
}

fn add_references(schema: &Value, models: &mut Map<String, Value>) {
    for (key, value) in schema.as_object().into_iter().flatten() {
        match value.as_str() {
            Some(name) if key == "$ref" => add_model(name, models),
            _ => add_references(value, models),
        }
    }
}

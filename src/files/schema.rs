//! Validates, prunes and defaults an object by its CRD's schema, without a server.
//!
//! Validation covers types, enums, and unknown and required fields.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use super::{Document, text};
use crate::api::crds;
use crate::merge::SERVER_METADATA;

static BOATHOOK_CRDS: LazyLock<Vec<Value>> = LazyLock::new(crds::all);

/// The schema that holds for every object, whatever its kind.
static ENVELOPE: LazyLock<Value> = LazyLock::new(|| {
    let string = json!({"type": "string"});
    let strings = json!({"additionalProperties": string});
    let mut fields = json!({"name": string, "namespace": string, "labels": strings, "annotations": strings});
    for name in SERVER_METADATA.into_iter().chain(["generateName", "finalizers", "ownerReferences"]) {
        fields[name] = json!({});
    }
    json!({"properties": {"metadata": {"type": "object", "properties": fields}}, "x-kubernetes-preserve-unknown-fields": true})
});

const ENVELOPE_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// The entry of `spec.versions` that describes a kind, among `definitions` and Boathook's own.
pub fn version_of<'a>(
    definitions: impl IntoIterator<Item = &'a Value>,
    api_version: &str,
    kind: &str,
) -> Option<&'a Value> {
    let (group, version) = api_version.split_once('/')?;
    let mut specs = definitions.into_iter().chain(&*BOATHOOK_CRDS).map(|definition| &definition["spec"]);
    let spec = specs.find(|spec| spec["group"] == group && spec["names"]["kind"] == kind)?;
    spec["versions"].as_array()?.iter().find(|entry| entry["name"] == version)
}

/// Checks `objects` against the CRDs that are among `known`.
pub fn check_all(objects: &[Document], known: &[Document]) -> Result<()> {
    let definitions: Vec<_> = known.iter().filter(|document| document.is_definition()).map(|crd| &crd.value).collect();
    for object in objects {
        check(object, &ENVELOPE)?;
        if let Some(version) = version_of(definitions.iter().copied(), object.api_version(), object.kind()) {
            check(object, &version["schema"]["openAPIV3Schema"])?;
        }
    }
    Ok(())
}

/// Fails at the first violation of `schema`, with its file and line.
pub fn check(document: &Document, schema: &Value) -> Result<()> {
    match first_violation(&document.value, schema, "") {
        Some((path, cause)) => bail!("{}: {path} {cause}", document.at(&path)),
        None => Ok(()),
    }
}

/// The path and the description of the first violation of `schema`. No value is quoted, since it may be secret.
fn first_violation(value: &Value, schema: &Value, path: &str) -> Option<(String, String)> {
    let has_type = match text(&schema["type"]) {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "number" => value.is_number(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        _ => true,
    };
    match (value, schema["enum"].as_array()) {
        (Value::Null, _) => None,
        _ if !has_type => {
            let hint =
                if schema["type"] == "string" && !value.is_object() && !value.is_array() { ": quote it" } else { "" };
            Some((path.into(), format!("must be of the type {}{hint}", text(&schema["type"]))))
        }
        (_, Some(allowed)) if !allowed.contains(value) => {
            Some((path.into(), format!("must be one of {}", schema["enum"])))
        }
        (Value::Array(items), _) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| first_violation(item, &schema["items"], &format!("{path}[{index}]"))),
        (Value::Object(fields), _) => first_violation_in_fields(fields, schema, path),
        _ => None,
    }
}

fn first_violation_in_fields(fields: &Map<String, Value>, schema: &Value, path: &str) -> Option<(String, String)> {
    let path_of = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    let wrong = fields.iter().find_map(|(name, value)| match field_schema(schema, name) {
        Some(schema) => first_violation(value, schema, &path_of(name)),
        None if allows_unknown_field(schema, name, path.is_empty()) => None,
        None => {
            let known = schema["properties"].as_object().into_iter().flat_map(Map::keys);
            Some((path_of(name), format!("is not a known field{}", suggestion(name, known.map(String::as_str)))))
        }
    });
    let required = schema["required"].as_array().into_iter().flatten().map(text);
    // The server drops a null, unless the field is nullable.
    let is_set = |name: &str| {
        fields.get(name).is_some_and(|value| !value.is_null() || schema["properties"][name]["nullable"] == true)
    };
    let mut missing = required.filter(|name| !is_set(name) && schema["properties"][name].get("default").is_none());
    wrong.or_else(|| Some((path_of(missing.next()?), "is missing".into())))
}

fn field_schema<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema["properties"].get(name).or(schema.get("additionalProperties").filter(|additional| **additional != false))
}

/// Whether a field that the schema does not describe may stay.
fn allows_unknown_field(schema: &Value, name: &str, is_root: bool) -> bool {
    schema.get("properties").is_none()
        || schema["x-kubernetes-preserve-unknown-fields"] == true
        || (ENVELOPE_FIELDS.contains(&name) && (is_root || schema["x-kubernetes-embedded-resource"] == true))
}

/// Returns `: did you mean …?` if a name in `known` is close to `word`, and otherwise the empty string.
pub fn suggestion<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> String {
    let scored = known.map(|name| (strsim::jaro(&word.to_lowercase(), &name.to_lowercase()), name));
    let best = scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, name)| format!(": did you mean {name}?")).unwrap_or_default()
}

/// Prunes and defaults an object, as the server does when it stores one.
pub fn conform(object: &mut Value, schema: &Value) {
    prune_and_default(object, schema, true);
}

fn prune_and_default(value: &mut Value, schema: &Value, is_root: bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| prune_and_default(item, &schema["items"], false)),
        Value::Object(fields) => {
            fields.retain(|name, value| match field_schema(schema, name) {
                Some(field) => !value.is_null() || field["nullable"] == true,
                None => allows_unknown_field(schema, name, is_root),
            });
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = field.get("default") {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
            }
            for (name, value) in fields.iter_mut().filter(|(name, _)| !is_root || *name != "metadata") {
                if let Some(field) = field_schema(schema, name) {
                    prune_and_default(value, field, false);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTROLLER: &str = "apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: a
  labels: {app.io/version: one}
spec:
  parentResource: {apiVersion: v1, resource: pods}
  childResources:
    - {apiVersion: v1, resource: pods}
    - apiVersion: v1
      resource: services
      updateStrategy:
        method: InPlace
";

    #[test]
    fn a_mistake_is_pointed_out_with_its_line() {
        for (old, new, expected) in [
            ("", "", ""),
            (
                "method",
                "Methode",
                "f:13: spec.childResources[1].updateStrategy.Methode is not a known field: did you mean method?",
            ),
            ("InPlace", "Inplace", "f:13: spec.childResources[1].updateStrategy.method must be one of [\"OnDelete\""),
            ("      resource: services\n", "", "f:10: spec.childResources[1].resource is missing"),
            ("labels", "lables", "f:5: metadata.lables is not a known field: did you mean labels?"),
            ("one", "1.0", "f:5: metadata.labels.app.io/version must be of the type string: quote it"),
            ("spec:", "zzz:", "f:6: zzz is not a known field"),
        ] {
            let documents = Document::parse("f".as_ref(), CONTROLLER.replace(old, new)).unwrap();
            let found = check_all(&documents, &[]).err().map(|error| error.to_string()).unwrap_or_default();
            assert!(found.starts_with(expected) && found.is_empty() == expected.is_empty(), "{found}");
        }
    }

    #[test]
    fn defaults_reach_into_lists_and_defaults_but_not_into_absent_objects() {
        let port = json!({"properties": {"number": {"default": 80}}});
        let schema = json!({"properties": {
            "ports": {"items": port},
            "main": {"default": {}, "properties": port["properties"]},
            "absent": port,
            "nulled": {"default": 1},
        }});
        let mut object = json!({"kind": "A", "ports": [{}, {"number": 1, "pruned": 1}], "nulled": null, "pruned": 1});
        conform(&mut object, &schema);
        assert_eq!(
            object,
            json!({"kind": "A", "ports": [{"number": 80}, {"number": 1}], "main": {"number": 80}, "nulled": 1})
        );
    }
}

//! What a CRD's schema does to a stored object: the fields that it prunes and defaults, and the lists that it refuses.

use std::collections::HashSet;

use serde_json::Value;

const ENVELOPE_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

fn field_schema<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema["properties"].get(name).or(schema.get("additionalProperties").filter(|additional| **additional != false))
}

/// Whether a field that the schema does not describe may stay.
fn allows_unknown_field(schema: &Value, name: &str, is_root: bool) -> bool {
    schema.get("properties").is_none()
        || schema["x-kubernetes-preserve-unknown-fields"] == true
        || (ENVELOPE_FIELDS.contains(&name) && (is_root || schema["x-kubernetes-embedded-resource"] == true))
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

/// What a schema would do to one field of a stored object. The path has `[]` for any item of a list.
#[derive(Debug, PartialEq)]
pub enum Harm {
    Dropped(String),
    /// The list is a set or a map now, and has an item twice.
    RepeatedItem(String),
}

/// The fields of `object` that `schema` would prune, and its lists whose items are not as unique as `schema` demands.
pub fn harms(object: &Value, schema: &Value) -> Vec<Harm> {
    let mut harms = Vec::new();
    for (name, value) in
        object.as_object().into_iter().flatten().filter(|(name, _)| !ENVELOPE_FIELDS.contains(&&***name))
    {
        find_harms(name, value, &schema["properties"][name], &mut harms);
    }
    harms
}

/// A value of the wrong type is left to the API server's validation.
fn find_harms(path: &str, value: &Value, schema: &Value, harms: &mut Vec<Harm>) {
    match value {
        Value::Array(items) if schema["type"] == "array" => {
            if has_repeats(items, schema) {
                harms.push(Harm::RepeatedItem(path.into()));
            }
            for item in items {
                find_harms(&format!("{path}[]"), item, &schema["items"], harms);
            }
        }
        Value::Object(fields) if schema["type"] == "object" => {
            for (name, value) in fields {
                let path = format!("{path}.{name}");
                match field_schema(schema, name) {
                    Some(field) => find_harms(&path, value, field, harms),
                    None if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
                    None => harms.push(Harm::Dropped(path)),
                }
            }
        }
        _ => {}
    }
}

fn has_repeats(items: &[Value], schema: &Value) -> bool {
    let keys = schema["x-kubernetes-list-map-keys"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let key_of = |item: &Value, key| item.get(key).unwrap_or(&schema["items"]["properties"][key]["default"]).clone();
    let identity = |item: &Value| match schema["x-kubernetes-list-type"].as_str() {
        Some("set") => Some(item.clone()),
        Some("map") => Some(keys.clone().map(|key| key_of(item, key)).collect()),
        _ => None,
    };
    let mut seen = HashSet::new();
    items.iter().filter_map(identity).any(|identity| !seen.insert(identity))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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

    #[test]
    fn pruned_fields_and_repeated_items_are_found_at_any_depth() {
        let port = json!({"type": "object", "properties": {"name": {"default": "http"}, "number": {}}});
        let spec = json!({"type": "object", "properties": {
            "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            "empty": {"type": "object"},
            "byName": {"type": "object", "additionalProperties": port},
            "tags": {"type": "array", "x-kubernetes-list-type": "set"},
            "ports": {"type": "array", "items": port, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
        }});
        let dropped = |path: &str| vec![Harm::Dropped(path.into())];
        let repeated = |path: &str| vec![Harm::RepeatedItem(path.into())];
        for (stored, expected) in [
            (json!({"free": {"a": {"b": 1}}, "tags": [1, "1"], "ports": [{"name": "a"}, {}]}), vec![]),
            (json!({"gone": {"a": 1}}), dropped("spec.gone")),
            (json!({"empty": {"a": 1}}), dropped("spec.empty.a")),
            (json!({"byName": {"a": {"host": 1}}}), dropped("spec.byName.a.host")),
            (json!({"ports": [{"host": 1}]}), dropped("spec.ports[].host")),
            (json!({"tags": ["a", "b", "a"]}), repeated("spec.tags")),
            (json!({"ports": [{"name": "http", "number": 1}, {"number": 2}]}), repeated("spec.ports")),
        ] {
            let object = json!({"metadata": {"name": "a"}, "spec": stored});
            assert_eq!(harms(&object, &json!({"properties": {"spec": spec}})), expected, "{stored}");
        }
    }
}

//! Reads `managedFields`: who wrote a field last.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Path;
use super::path::Segment;

/// The field manager of Boathook's writes. It is the same as Metacontroller's, so that swapping the programs moves
/// no field from one manager to another.
pub const FIELD_MANAGER: &str = "metacontroller";

/// The managers that own the field at `path`, something in it, or an atomic value around it.
pub fn of<'a>(object: &'a Value, path: &Path) -> BTreeSet<&'a str> {
    let owning = entries(object).filter(|entry| owns(&entry["fieldsV1"], object, &path.0));
    owning.filter_map(|entry| entry["manager"].as_str()).collect()
}

/// The manager, other than `ours`, that wrote last. It is the best guess at who removed a field, since a removed
/// field has no owner.
pub fn latest_other<'a>(object: &'a Value, ours: &str) -> Option<&'a str> {
    let others = entries(object).filter(|entry| entry["manager"] != ours && entry["subresource"] != "status");
    others.max_by_key(|entry| entry["time"].as_str())?["manager"].as_str()
}

/// The fields that `manager` holds through server-side apply.
pub fn applied_by<'a>(object: &'a Value, manager: &str) -> Option<&'a Value> {
    entries(object).find(|entry| entry["manager"] == manager && entry["operation"] == "Apply")?.get("fieldsV1")
}

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten()
}

/// Whether the `fieldsV1` set of `value` covers the path `segments`.
fn owns(set: &Value, value: &Value, segments: &[Segment]) -> bool {
    let (Some((segment, rest)), Some(members)) = (segments.split_first(), set.as_object()) else {
        return set.is_object();
    };
    let Some(inner) = segment.get(value) else { return false };
    let member = match segment {
        Segment::Field(name) => members.get(&format!("f:{name}")),
        Segment::Index(_) => members.iter().find(|(name, _)| names_item(name, inner)).map(|(_, member)| member),
    };
    members.is_empty() || member.is_some_and(|member| owns(member, inner, rest))
}

/// Whether a member of a `fieldsV1` set stands for `item`: by its keys, as in `k:{"name":"app"}`, or by its value,
/// as in `v:"a"`.
fn names_item(name: &str, item: &Value) -> bool {
    match name.split_once(':').map(|(form, json)| (form, serde_json::from_str::<Value>(json))) {
        Some(("k", Ok(Value::Object(keys)))) => keys.iter().all(|(key, value)| item[key] == *value),
        Some(("v", Ok(value))) => value == *item,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn owners_are_found_through_list_keys_and_atomic_values() {
        let object = json!({
            "metadata": {"managedFields": [
                {"manager": "us", "fieldsV1": {"f:spec": {"f:args": {}, "f:list": {r#"k:{"name":"a"}"#: {"f:x": {}}}}}},
                {"manager": "them", "fieldsV1": {"f:spec": {"f:list": {r#"k:{"name":"b"}"#: {"f:x": {}}}}}},
            ]},
            "spec": {"args": ["a"], "list": [{"name": "b", "x": 1}, {"name": "a", "x": 1}], "free": 1},
        });
        for (path, expected) in [
            ("spec.list[0].x", &["them"][..]),
            ("spec.list[1].x", &["us"]),
            ("spec.list", &["them", "us"]),
            ("spec.args[0]", &["us"]),
            ("spec.free", &[]),
        ] {
            assert_eq!(Vec::from_iter(of(&object, &Path::parse(path))), expected, "{path}");
        }
    }
}

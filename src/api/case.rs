//! The files that `boathook test` runs.

use serde_json::{Value, json};

pub const API_VERSION: &str = "boathook/v1";
pub const KIND: &str = "Case";

/// The schema that a case is checked against.
pub fn schema() -> Value {
    let objects = json!({"type": "array", "items": {"type": "object"}});
    // A plan's entries are objects, or in the short form strings.
    let plan = json!({"type": "array", "items": {"oneOf": [{"type": "object"}, {"type": "string"}]}});
    let names = json!({"type": "array", "items": {"type": "string"}});
    let step = json!({"type": "object", "properties": {
        "unavailableClusters": names,
        "ready": {"type": "boolean"},
        "parent": {"type": "object"},
        "children": objects,
        "objects": objects,
        "delete": objects,
        "expect": plan,
        "expectError": {"type": "string"},
    }});
    json!({"type": "object", "required": ["parent"], "properties": {
        "apiVersion": {"enum": [API_VERSION]},
        "kind": {"enum": [KIND]},
        "controller": {"type": "string"},
        "parent": {"type": "object"},
        "children": objects,
        "objects": objects,
        "expect": plan,
        "expectError": {"type": "string"},
        "unavailableClusters": names,
        "settles": {"type": "boolean"},
        "steps": {"type": "array", "items": step},
    }})
}

//! The files that `boathook test` runs.

use serde_json::{Value, json};

pub const API_VERSION: &str = "boathook/v1";
pub const KIND: &str = "Case";

/// The schema that a case is checked against.
pub fn schema() -> Value {
    let objects = json!({"type": "array", "items": {"type": "object"}});
    json!({"type": "object", "required": ["parent"], "properties": {
        "apiVersion": {"enum": [API_VERSION]},
        "kind": {"enum": [KIND]},
        "controller": {"type": "string"},
        "parent": {"type": "object"},
        "children": objects,
        "objects": objects,
        "expect": objects,
        "expectError": {"type": "string"},
        "settles": {"type": "boolean"},
    }})
}

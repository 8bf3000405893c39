//! Decides what identifies the items of a list.

use std::collections::HashSet;

use serde_json::Value;

use super::canonical;
use crate::schema::SchemaCursor;

/// The fields to try as the key where the schema names none: Metacontroller's guesses, in its order. Existing
/// controllers rely on them, even in lists that the schema calls atomic.
const CONVENTIONAL_KEYS: [&str; 7] = ["containerPort", "port", "mountPath", "name", "uid", "ip", "path"];

/// The key of each item of each list, or `None` if the items cannot be told apart.
pub fn keys<const N: usize>(lists: [&[Value]; N], schema: SchemaCursor) -> Option<[Vec<String>; N]> {
    if schema.is_set() {
        return unique(lists, canonical::to_string);
    }
    if !lists.iter().copied().flatten().all(Value::is_object) {
        return None;
    }
    let keyed_by = |fields: &[&str]| unique(lists, |item| key_text(item, fields, schema.item()));
    if let Some(fields) = schema.list_keys() {
        return keyed_by(&fields.iter().map(String::as_str).collect::<Vec<_>>());
    }
    let is_shared = |field: &&str| lists.iter().copied().flatten().all(|item| item.get(field).is_some());
    let guess = CONVENTIONAL_KEYS.into_iter().find(is_shared)?;
    keyed_by(&[guess]).or_else(|| keyed_by(&[guess, "protocol"]))
}

/// The key of each item of each list, or `None` if a list has two items with the same key.
fn unique<const N: usize>(lists: [&[Value]; N], key: impl Fn(&Value) -> String) -> Option<[Vec<String>; N]> {
    let keys = lists.map(|items| items.iter().map(&key).collect::<Vec<_>>());
    keys.iter().all(|keys| keys.iter().collect::<HashSet<_>>().len() == keys.len()).then_some(keys)
}

/// The key of an item, with the schema's defaults. It is text, so that `80` and `"80"` are the same key.
fn key_text(item: &Value, fields: &[&str], schema: SchemaCursor) -> String {
    let parts = fields.iter().map(|field| match item.get(field).or_else(|| schema.field(field).default()) {
        Some(Value::String(text)) => text.clone(),
        Some(other) => canonical::to_string(other),
        None => String::new(),
    });
    parts.collect::<Vec<_>>().join("\0")
}

//! The last-applied annotation, in which a child keeps the desired object that the hook last returned.
//!
//! An object's annotations have a size limit. So there are three forms, and the first that fits is written:
//! 1. the desired object in canonical JSON, exactly as Metacontroller writes it;
//! 2. the same, with each long string replaced by `sha256:<hex>`;
//! 3. an outline, whose strings outside lists are empty, with the digest of the whole desired object.

use anyhow::{Result, anyhow};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{canonical, clean};
use crate::api::annotations::LAST_APPLIED;
use crate::api::protocol::MetadataPatch;

pub const ANNOTATION: &str = LAST_APPLIED;
const OUTLINE_DIGEST: &str = "boathook/digest";
const DIGEST_PREFIX: &str = "sha256:";
/// The API server's limit on the keys and values of one object's annotations.
const ANNOTATION_BYTES: usize = 256 * 1024;
const LONG_STRING_BYTES: usize = 256;

/// The value of an object's last-applied annotation.
pub fn text(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][ANNOTATION].as_str()
}

/// Whether the annotation's value may be in the second or third form.
pub fn is_shortened(text: &str) -> bool {
    text.contains(&format!("\"{DIGEST_PREFIX}"))
}

/// The annotations of the object that was last applied to `live`.
pub fn annotations(live: &Value) -> Value {
    let applied = text(live).and_then(|text| serde_json::from_str::<Value>(text).ok());
    applied.and_then(|mut applied| Some(applied.pointer_mut("/metadata/annotations")?.take())).unwrap_or_default()
}

/// The value that the last-applied annotation of `live` would have, had the hook's object had `patch` applied to its
/// annotations.
pub fn with_annotations(live: &Value, patch: &MetadataPatch) -> Option<String> {
    let mut applied: Value = serde_json::from_str(text(live)?).ok()?;
    let metadata = applied.get_mut("metadata")?.as_object_mut()?;
    let mut annotations = metadata.remove("annotations").and_then(|old| old.as_object().cloned()).unwrap_or_default();
    annotations.retain(|key, _| !patch.contains_key(key));
    annotations.extend(patch.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?.into()))));
    if !annotations.is_empty() {
        metadata.insert("annotations".into(), annotations.into());
    }
    Some(canonical::to_string(&applied))
}

/// The object that was last applied to `live`, or null. A digest that matches `sent` is replaced by what it stands
/// for.
pub(super) fn read(live: &Value, sent: &Value) -> Result<Value> {
    let Some(text) = text(live).filter(|text| !text.is_empty()) else { return Ok(Value::Null) };
    // The parser's own message could quote a Secret's value.
    let mut applied: Map<_, _> =
        serde_json::from_str(text).map_err(|_| anyhow!("the annotation {ANNOTATION} is not a JSON object"))?;
    if applied.remove(OUTLINE_DIGEST).is_some_and(|stored| stored == desired_digest(sent)) {
        return Ok(sent.clone());
    }
    let mut applied = Value::Object(applied);
    if is_shortened(text) {
        restore_long_strings(&mut applied, sent);
    }
    Ok(applied)
}

/// Stores `sent` in the last-applied annotation of `object`, in the first form that fits.
pub(super) fn write(object: &mut Value, sent: &Value) {
    let others = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let used_bytes: usize = others
        .filter(|(key, _)| *key != ANNOTATION)
        .map(|(key, value)| key.len() + value.as_str().map_or(0, str::len))
        .sum();
    let fits = |text: &str| used_bytes + ANNOTATION.len() + text.len() <= ANNOTATION_BYTES;
    let mut text = canonical::to_string(sent);
    if !fits(&text) {
        let mut short = sent.clone();
        digest_long_strings(&mut short);
        text = canonical::to_string(&short);
        if !fits(&text) {
            clear_strings(&mut short);
            for field in ["apiVersion", "kind"] {
                short[field] = sent[field].clone();
            }
            short[OUTLINE_DIGEST] = desired_digest(sent).into();
            text = canonical::to_string(&short);
        }
    }
    set(object, text);
}

pub(super) fn set(object: &mut Value, text: String) {
    object["metadata"]["annotations"][ANNOTATION] = text.into();
}

fn digest(text: &str) -> String {
    format!("{DIGEST_PREFIX}{}", hex::encode(Sha256::digest(text)))
}

fn desired_digest(sent: &Value) -> String {
    digest(&canonical::to_string(&clean(sent.clone())))
}

fn digest_long_strings(value: &mut Value) {
    match value {
        Value::String(text) if text.len() > LONG_STRING_BYTES => *text = digest(text),
        Value::Array(items) => items.iter_mut().for_each(digest_long_strings),
        Value::Object(fields) => fields.values_mut().for_each(digest_long_strings),
        _ => {}
    }
}

/// Empties every string outside lists. Lists stay as they are, since their items are found by value.
fn clear_strings(value: &mut Value) {
    match value {
        Value::String(text) => text.clear(),
        Value::Object(fields) => fields.values_mut().for_each(clear_strings),
        _ => {}
    }
}

fn restore_long_strings(applied: &mut Value, sent: &Value) {
    match (applied, sent) {
        (Value::String(stored), Value::String(text)) if text.len() > LONG_STRING_BYTES && *stored == digest(text) => {
            stored.clone_from(text);
        }
        (Value::Array(stored), Value::Array(items)) => {
            stored.iter_mut().zip(items).for_each(|(a, b)| restore_long_strings(a, b))
        }
        (Value::Object(stored), _) => {
            stored.iter_mut().for_each(|(name, value)| restore_long_strings(value, &sent[name]))
        }
        _ => {}
    }
}

//! The record: the hook's last answer, kept in an annotation of the child.
//!
//! It has three forms, and the first that fits into the annotations is written:
//! 1. the answer in canonical JSON, exactly as Metacontroller writes it;
//! 2. the same, with each long string as `sha256:<hex>`;
//! 3. an outline, whose strings outside lists are empty, with the digest of the whole answer.

use anyhow::{Result, anyhow};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{canonical, clean};
use crate::api::protocol::MetadataPatch;

pub const ANNOTATION: &str = "metacontroller.k8s.io/last-applied-configuration";
const OUTLINE_DIGEST: &str = "boathook/digest";
const DIGEST_PREFIX: &str = "sha256:";
/// The API server's limit on the keys and values of one object's annotations.
const ANNOTATION_BYTES: usize = 256 * 1024;
const LONG_STRING_BYTES: usize = 256;

pub fn text(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][ANNOTATION].as_str()
}

pub fn is_shortened(text: &str) -> bool {
    text.contains(&format!("\"{DIGEST_PREFIX}"))
}

/// The annotations that the record of `live` has.
pub fn annotations(live: &Value) -> Value {
    let record = text(live).and_then(|text| serde_json::from_str::<Value>(text).ok());
    record.and_then(|mut record| Some(record.pointer_mut("/metadata/annotations")?.take())).unwrap_or_default()
}

/// The record of `live`, as it would be had the answer had these annotations.
pub fn with_annotations(live: &Value, patch: &MetadataPatch) -> Option<String> {
    let mut record: Value = serde_json::from_str(text(live)?).ok()?;
    let metadata = record.get_mut("metadata")?.as_object_mut()?;
    let mut annotations = metadata.remove("annotations").and_then(|it| it.as_object().cloned()).unwrap_or_default();
    annotations.retain(|key, _| !patch.contains_key(key));
    annotations.extend(patch.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?.into()))));
    metadata.extend((!annotations.is_empty()).then(|| ("annotations".into(), annotations.into())));
    Some(canonical::to_string(&record))
}

/// The record of `live`. Digests that `sent` explains are replaced by what they stand for.
pub(super) fn read(live: &Value, sent: &Value) -> Result<Value> {
    let Some(text) = text(live).filter(|text| !text.is_empty()) else { return Ok(Value::Null) };
    // The parser's own message could quote a Secret's value.
    let mut record: Map<_, _> =
        serde_json::from_str(text).map_err(|_| anyhow!("the annotation {ANNOTATION} is not a JSON object"))?;
    if record.remove(OUTLINE_DIGEST).is_some_and(|stored| stored == answer_digest(sent)) {
        return Ok(sent.clone());
    }
    let mut record = Value::Object(record);
    if is_shortened(text) {
        expand(&mut record, sent);
    }
    Ok(record)
}

pub(super) fn write(object: &mut Value, sent: &Value) {
    let others = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let taken: usize = others
        .filter(|(key, _)| *key != ANNOTATION)
        .map(|(key, value)| key.len() + value.as_str().map_or(0, str::len))
        .sum();
    let fits = |text: &str| taken + ANNOTATION.len() + text.len() <= ANNOTATION_BYTES;
    let mut text = canonical::to_string(sent);
    if !fits(&text) {
        let mut short = sent.clone();
        abridge(&mut short);
        text = canonical::to_string(&short);
        if !fits(&text) {
            outline(&mut short);
            for field in ["apiVersion", "kind"] {
                short[field] = sent[field].clone();
            }
            short[OUTLINE_DIGEST] = answer_digest(sent).into();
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

fn answer_digest(sent: &Value) -> String {
    digest(&canonical::to_string(&clean(sent.clone())))
}

fn abridge(value: &mut Value) {
    match value {
        Value::String(text) if text.len() > LONG_STRING_BYTES => *text = digest(text),
        Value::Array(items) => items.iter_mut().for_each(abridge),
        Value::Object(fields) => fields.values_mut().for_each(abridge),
        _ => {}
    }
}

/// Lists stay as they are, since their items are found by value.
fn outline(value: &mut Value) {
    match value {
        Value::String(text) => text.clear(),
        Value::Object(fields) => fields.values_mut().for_each(outline),
        _ => {}
    }
}

fn expand(record: &mut Value, sent: &Value) {
    match (record, sent) {
        (Value::String(stored), Value::String(text)) if text.len() > LONG_STRING_BYTES && *stored == digest(text) => {
            stored.clone_from(text);
        }
        (Value::Array(stored), Value::Array(items)) => stored.iter_mut().zip(items).for_each(|(a, b)| expand(a, b)),
        (Value::Object(stored), _) => stored.iter_mut().for_each(|(name, value)| expand(value, &sent[name])),
        _ => {}
    }
}

//! The three-way merge of a live child, the hook's answer, and the record of its last answer.
//!
//! A field is ours if the answer or the record has it. Ours are set or removed; all others stay.
//! What the server will make of the result is not guessed here: the caller asks with a dry run.

pub mod canonical;
mod clean;
pub mod last_applied;
mod lists;
pub mod managers;
mod path;
mod schema;
mod three_way;

use anyhow::Result;
use serde_json::{Value, json};

pub use clean::{
    SERVER_METADATA, clean, content_fingerprint, differences, fold_string_data, normalize_numbers, strip_server_fields,
};
pub use path::Path;
pub use schema::{KindSchema, Schemas, with_metadata};
use three_way::Force;

use crate::api::annotations::LIFECYCLE_PREFIX;

/// One child, ready to be merged.
pub struct Merge {
    live: Value,
    sent: Value,
    answer: Value,
    record: Value,
    schema: KindSchema,
    rewrites_record: bool,
}

impl Merge {
    /// `sent` is the hook's object as the record would hold it.
    pub fn new(live: Value, sent: Value, schema: KindSchema) -> Result<Self> {
        let record = clean(last_applied::read(&live, &sent)?);
        let answer = clean(sent.clone());
        Ok(Self { rewrites_record: answer != record, live, sent, answer, record, schema })
    }

    pub fn live(&self) -> &Value {
        &self.live
    }

    pub fn sent(&self) -> &Value {
        &self.sent
    }

    pub fn desired_changed(&self) -> bool {
        self.answer != self.record
    }

    /// Whether the hook returned the child that it was sent, perhaps edited.
    pub fn is_echo(&self) -> bool {
        self.sent["metadata"].get("uid").is_some_and(|uid| *uid == self.live["metadata"]["uid"])
    }

    /// For asking whether the answer matters apart from its record.
    pub fn keeping_last_applied(self) -> Self {
        Self { rewrites_record: false, ..self }
    }

    /// The paths at which the answer differs from the one before it.
    pub fn changed_paths(&self) -> Vec<Path> {
        Path::differences(&self.record, &self.answer)
    }

    pub fn result(&self) -> Value {
        self.onto(self.live.clone(), &self.record, Force::Full)
    }

    /// What to try, in order, after the server refused `result` and blamed `fields`.
    pub fn alternatives(&self, refused: &Value, fields: &[Path]) -> Vec<Value> {
        let without = |levels_up: usize| {
            let mut paths: Vec<_> = fields.iter().filter_map(|field| field.ancestor(levels_up)).collect();
            paths.sort();
            paths.dedup();
            let mut base = refused.clone();
            // Backwards, so that removing an item does not renumber the next path.
            paths.iter().rev().for_each(|path| path.remove_from(&mut base));
            self.onto(base, &self.answer, Force::Full)
        };
        let gentle = self.onto(self.live.clone(), &self.record, Force::Gentle);
        let mut tries = Vec::new();
        for attempt in (0..3).map(without).chain([gentle]) {
            if attempt != *refused && !tries.contains(&attempt) {
                tries.push(attempt);
            }
        }
        tries
    }

    fn onto(&self, mut base: Value, record: &Value, force: Force) -> Value {
        three_way::merge(&mut base, Some(record), &self.answer, self.schema.root(), force);
        self.restore_identity(&mut base);
        match last_applied::text(&self.live) {
            _ if self.rewrites_record => last_applied::write(&mut base, &self.sent),
            Some(text) => last_applied::set(&mut base, text.to_owned()),
            None => {}
        }
        base
    }

    /// Neither the hook nor a retry may take the child from its parent, or drop a precondition.
    fn restore_identity(&self, merged: &mut Value) {
        let (live, metadata) = (&self.live["metadata"], &mut merged["metadata"]);
        for field in clean::SERVER_METADATA.into_iter().chain(["namespace"]) {
            if let Some(value) = live.get(field).filter(|_| metadata.get(field).is_none()) {
                metadata[field] = value.clone();
            }
        }
        let owners = live["ownerReferences"].as_array();
        if let Some(controller) = owners.into_iter().flatten().find(|owner| owner["controller"] == true) {
            match &mut metadata["ownerReferences"] {
                Value::Array(owners) => match owners.iter_mut().find(|owner| owner["uid"] == controller["uid"]) {
                    Some(owner) => *owner = controller.clone(),
                    None => owners.push(controller.clone()),
                },
                other => *other = json!([controller]),
            }
        }
    }
}

/// The body that creates `sent`, with its record.
pub fn creation(sent: &Value) -> Value {
    let mut body = clean(sent.clone());
    body["apiVersion"] = sent["apiVersion"].clone();
    // A kind without the subresource takes its first status from here.
    if let Some(status) = sent.get("status").filter(|status| !status.is_null()) {
        body["status"] = status.clone();
        normalize_numbers(&mut body["status"]);
    }
    let annotations = sent["metadata"]["annotations"].as_object().into_iter().flatten();
    for (key, mark) in annotations.filter(|(key, value)| key.starts_with(LIFECYCLE_PREFIX) && !value.is_null()) {
        body["metadata"]["annotations"][key] = mark.clone();
    }
    last_applied::write(&mut body, sent);
    body
}

#[cfg(test)]
mod tests;

//! `boathook/create-only`: fields that are set when a child is created, and afterwards keep their live value.
//!
//! The annotation lists JSON Pointers into the child as the hook returns it. An item of a list that has a `name` is
//! then found by that name, since the live list may have more items, such as an injected container.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value};

use super::Path;
use super::path::Segment;
use crate::api::annotations::{CREATE_ONLY, entries};

/// What says which object a child is, and whose.
const IDENTITY: [&str; 6] =
    ["/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace", "/metadata/ownerReferences"];
/// Boathook finds and compares a child by keys in these maps, so it must be able to update those.
const SHARED_MAPS: [&str; 2] = ["/metadata/labels", "/metadata/annotations"];

/// The create-only fields of one desired child.
#[derive(Default)]
pub struct CreateOnly(Vec<Field>);

/// The way from the top of an object to one field.
pub struct Field(Vec<Step>);

enum Step {
    Key(String),
    Item { index: usize, name: Option<Value> },
}

/// Fails unless `list` is a valid value of the annotation.
pub fn check(list: &str) -> Result<()> {
    for pointer in entries(list) {
        let has_valid_escapes = pointer.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']));
        ensure!(
            pointer.starts_with('/') && has_valid_escapes && pointer[1..].split('/').all(|token| !token.is_empty()),
            "{CREATE_ONLY} has {pointer:?}, which is no JSON Pointer such as /spec/replicas. In a key, write / as ~1"
        );
        if IDENTITY.contains(&pointer) {
            bail!("{CREATE_ONLY} has {pointer}, which Boathook must be able to set. Leave it out");
        }
        ensure!(!SHARED_MAPS.contains(&pointer), "{CREATE_ONLY} has all of {pointer}. Name single keys in it");
    }
    Ok(())
}

impl CreateOnly {
    /// Reads the annotation of `desired`, which is the child as the hook sent it.
    pub fn of(desired: &Value) -> Self {
        let list = desired["metadata"]["annotations"][CREATE_ONLY].as_str().unwrap_or_default();
        Self(entries(list).map(|pointer| Field::new(pointer, desired)).collect())
    }

    pub fn fields(&self) -> &[Field] {
        &self.0
    }

    /// Gives each of the fields in `object` the value that it has in `live`.
    pub fn keep_live_values(&self, object: &mut Value, live: &Value) {
        for field in &self.0 {
            field.keep_live_value(object, live);
        }
    }

    /// Removes the fields from `object`, so that two replies which differ only in them are equal.
    pub fn remove_from(&self, object: &mut Value) {
        for field in &self.0 {
            field.remove_from(object);
        }
    }
}

impl Field {
    fn new(pointer: &str, desired: &Value) -> Self {
        let mut place = desired;
        let mut steps = Vec::new();
        for token in pointer.split('/').skip(1) {
            let key = token.replace("~1", "/").replace("~0", "~");
            match key.parse::<usize>() {
                Ok(index) if place.is_array() => {
                    place = &place[index];
                    steps.push(Step::Item { index, name: place.get("name").cloned() });
                }
                _ => {
                    place = &place[&key];
                    steps.push(Step::Key(key));
                }
            }
        }
        // The server moves a Secret's `stringData` into `data`.
        if let Some(Step::Key(first)) = steps.first_mut().filter(|_| desired["kind"] == "Secret")
            && first == "stringData"
        {
            *first = "data".into();
        }
        Self(steps)
    }

    /// Where the field is in `object`, whether or not it is set. `None` if a list lacks the item on the way to it.
    pub fn path_in(&self, object: &Value) -> Option<Path> {
        let mut place = object;
        let mut segments = Vec::new();
        for step in &self.0 {
            let segment = match step {
                Step::Key(key) => Segment::Field(key.clone()),
                Step::Item { name: Some(name), .. } => {
                    Segment::Index(place.as_array()?.iter().position(|item| item["name"] == *name)?)
                }
                Step::Item { index, name: None } => place.get(index).map(|_| Segment::Index(*index))?,
            };
            place = segment.get(place).unwrap_or(&Value::Null);
            segments.push(segment);
        }
        Some(Path(segments))
    }

    pub fn is_in_a_list(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::Item { .. }))
    }

    /// An object that has nothing but this field, for a check against a schema.
    pub fn minimal_object(&self) -> Value {
        self.0.iter().rev().fold(Value::Bool(true), |inner, step| match step {
            Step::Key(key) => Map::from_iter([(key.clone(), inner)]).into(),
            Step::Item { .. } => vec![inner].into(),
        })
    }

    /// An item that the live list lacks is new, so its fields stay as the hook wants them.
    pub fn keep_live_value(&self, object: &mut Value, live: &Value) {
        let Some((path, live_path)) = self.path_in(object).zip(self.path_in(live)) else { return };
        match live_path.get(live).filter(|value| !value.is_null()) {
            Some(value) => path.set(object, value.clone()),
            None => path.remove_from(object),
        }
    }

    /// An item of a list becomes null instead, so that the others keep their places.
    pub fn remove_from(&self, object: &mut Value) {
        match (self.path_in(object), self.0.last()) {
            (Some(path), Some(Step::Item { .. })) => path.set(object, Value::Null),
            (Some(path), _) => path.remove_from(object),
            (None, _) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::merge::{Merge, creation};
    use crate::schema::KindSchema;

    fn sent(pointers: &str, spec: &Value) -> Value {
        json!({"kind": "Thing", "metadata": {"name": "a", "annotations": {CREATE_ONLY: pointers}}, "spec": spec})
    }

    #[test]
    fn a_create_only_field_is_neither_updated_nor_removed_nor_put_back() {
        // (pointers, the spec at creation, the live spec, the spec in the new reply), and the merged spec
        for (input, expected) in [
            (("/spec/a", json!({"a": 1}), json!({"a": 2}), json!({"a": 3})), json!({"a": 2})),
            (("/spec/a", json!({"a": 1}), json!({"a": 1}), json!({"b": 1})), json!({"a": 1, "b": 1})),
            (("/spec/a", json!({"a": 1}), json!({}), json!({"a": 1})), json!({})),
            (
                ("/spec/a/b", json!({"a": {"b": 1, "c": 1}}), json!({"a": {"b": 1, "c": 1}}), json!({})),
                json!({"a": {"b": 1}}),
            ),
            (
                ("/spec/a, /spec/b", json!({"a": 1, "b": 1}), json!({"a": 1, "b": 1}), json!({"c": 2})),
                json!({"a": 1, "b": 1, "c": 2}),
            ),
            (("/spec/a~1b~0", json!({"a/b~": 1}), json!({"a/b~": 1}), json!({"a/b~": 2})), json!({"a/b~": 1})),
            (("/spec/0", json!({"0": 1}), json!({"0": 1}), json!({"0": 2})), json!({"0": 1})),
            (("/spec/l/1", json!({"l": [1, 1]}), json!({"l": [1, 1]}), json!({"l": [2, 2]})), json!({"l": [2, 1]})),
            (
                ("/spec/l/0/v", json!({"l": [{"v": 1}]}), json!({"l": [{"v": 1}]}), json!({"l": [{"v": 2, "w": 2}]})),
                json!({"l": [{"v": 1, "w": 2}]}),
            ),
            (
                ("/spec/l/0/v", json!({"l": []}), json!({"l": []}), json!({"l": [{"name": "new", "v": 2}]})),
                json!({"l": [{"name": "new", "v": 2}]}),
            ),
            (("/spec/a/b", json!({"a": 1}), json!({"a": 1}), json!({"a": 2})), json!({"a": 2})),
        ] {
            let (pointers, first, live_spec, second) = &input;
            let mut live = creation(&sent(pointers, first));
            live["spec"] = live_spec.clone();
            let merge = Merge::new(live, sent(pointers, second), KindSchema::metadata_only()).unwrap();
            assert_eq!(merge.result()["spec"], expected, "{input:?}");
        }
    }

    #[test]
    fn a_reply_that_differs_only_there_is_no_change() {
        let live = creation(&sent("/spec/a", &json!({"a": 1})));
        let merge = Merge::new(live.clone(), sent("/spec/a", &json!({"a": 2})), KindSchema::metadata_only()).unwrap();
        assert_eq!((merge.desired_changed(), merge.result()), (false, live));
    }
}

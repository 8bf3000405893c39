//! The merge itself, over cleaned values.
//!
//! Objects are merged field by field, and lists item by item if their items have keys. Any other value is replaced.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::lists;
use crate::schema::SchemaCursor;

/// What a merge puts back where the desired value is unchanged, but the live value differs.
#[derive(Clone, Copy, PartialEq)]
pub enum Restore {
    Everything,
    /// Only scalars that are not empty. Some fields can never be put back, such as a Pod's tolerations or scheduling
    /// gates.
    ScalarsOnly,
}

/// Merges `desired` into `live`. Null in `live` stands for an absent value, both before and after.
pub fn merge(live: &mut Value, previous: Option<&Value>, desired: &Value, schema: SchemaCursor, restore: Restore) {
    let restores_only_scalars = restore == Restore::ScalarsOnly && previous == Some(desired);
    match (&mut *live, desired) {
        (Value::Object(live), Value::Object(desired)) => {
            merge_object(live, previous.and_then(Value::as_object), desired, schema, restore);
        }
        (Value::Array(live), Value::Array(desired)) => {
            let previous = previous.and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
            if !merge_keyed_list(live, previous, desired, schema, restore) && !restores_only_scalars {
                live.clone_from(desired);
            }
        }
        (_, Value::Object(desired)) if restores_only_scalars => {
            let mut restored = Map::new();
            merge_object(&mut restored, Some(desired), desired, schema, restore);
            if !restored.is_empty() {
                *live = restored.into();
            }
        }
        _ if restores_only_scalars && (desired.is_array() || *desired == "" || *desired == false || *desired == 0) => {}
        _ => live.clone_from(desired),
    }
}

fn merge_object(
    live: &mut Map<String, Value>,
    previous: Option<&Map<String, Value>>,
    desired: &Map<String, Value>,
    schema: SchemaCursor,
    restore: Restore,
) {
    for (name, ours) in previous.into_iter().flatten().filter(|(name, _)| !desired.contains_key(*name)) {
        if live.get_mut(name).is_some_and(|value| !remove_our_entries(value, ours, schema.field(name))) {
            live.remove(name);
        }
    }
    for (name, wanted) in desired {
        let value = live.entry(name).or_insert(Value::Null);
        merge(value, previous.and_then(|previous| previous.get(name)), wanted, schema.field(name), restore);
        if value.is_null() {
            live.remove(name);
        }
    }
}

/// Removes our entries from a map or keyed list, and returns whether another writer's entries are left.
fn remove_our_entries(live: &mut Value, ours: &Value, schema: SchemaCursor) -> bool {
    match (live, ours) {
        (Value::Object(live), Value::Object(ours)) if schema.is_map() => {
            live.retain(|key, _| !ours.contains_key(key));
            !live.is_empty()
        }
        (Value::Array(live), Value::Array(ours)) => {
            merge_keyed_list(live, ours, &[], schema, Restore::Everything) && !live.is_empty()
        }
        _ => false,
    }
}

/// Merges a list by the keys of its items. Returns false, and changes nothing, if the items have no keys.
fn merge_keyed_list(
    live: &mut Vec<Value>,
    previous: &[Value],
    desired: &[Value],
    schema: SchemaCursor,
    restore: Restore,
) -> bool {
    let Some([live_keys, previous_keys, desired_keys]) = lists::keys([live, previous, desired], schema) else {
        return false;
    };
    let previous_by_key: HashMap<_, _> = previous_keys.iter().zip(previous).collect();
    let desired_index: HashMap<_, _> = desired_keys.iter().zip(0..).collect();
    let present: HashSet<_> = live_keys.iter().collect();

    // Each item goes with its index in the desired list, if it is ours.
    let kept = live_keys.iter().zip(live.drain(..)).filter_map(|(key, item)| match desired_index.get(key) {
        None if previous_by_key.contains_key(key) => None,
        index => Some((index.copied(), item)),
    });
    let is_added = |index: &usize| {
        let key = &desired_keys[*index];
        !present.contains(key)
            && (restore == Restore::Everything || previous_by_key.get(key) != Some(&&desired[*index]))
    };
    let added = (0..desired.len()).filter(is_added).map(|index| (Some(index), desired[index].clone()));
    let mut items: Vec<(Option<usize>, Value)> = kept.chain(added).collect();

    for (index, item) in items.iter_mut().filter_map(|(index, item)| Some(((*index)?, item))) {
        merge(item, previous_by_key.get(&desired_keys[index]).copied(), &desired[index], schema.item(), restore);
    }
    if desired_keys != previous_keys {
        sort_ours_within_their_slots(&mut items);
    }
    live.extend(items.into_iter().map(|(_, item)| item));
    true
}

/// Puts our items in the desired order, and leaves other writers' items where they are.
fn sort_ours_within_their_slots(items: &mut [(Option<usize>, Value)]) {
    let slots: Vec<_> = (0..items.len()).filter(|slot| items[*slot].0.is_some()).collect();
    let mut ours: Vec<_> = slots.iter().map(|slot| std::mem::take(&mut items[*slot])).collect();
    ours.sort_by_key(|(index, _)| *index);
    for (slot, item) in slots.into_iter().zip(ours) {
        items[slot] = item;
    }
}

//! The merge itself, over cleaned values.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::lists;
use super::schema::Shape;

#[derive(Clone, Copy, PartialEq)]
pub enum Force {
    Full,
    /// Where the answer is as it was, restore only non-empty scalars. For objects with fields that
    /// can never be put back, such as a Pod's tolerations or scheduling gates.
    Gentle,
}

/// Null in `live` stands for an absent value, before and after.
pub fn merge(live: &mut Value, record: Option<&Value>, answer: &Value, shape: Shape, force: Force) {
    let holds_back = force == Force::Gentle && record == Some(answer);
    match (&mut *live, answer) {
        (Value::Object(live), Value::Object(answer)) => {
            merge_object(live, record.and_then(Value::as_object), answer, shape, force);
        }
        (Value::Array(live), Value::Array(answer)) => {
            let record = record.and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
            if !merge_keyed_list(live, record, answer, shape, force) && !holds_back {
                live.clone_from(answer);
            }
        }
        (_, Value::Object(answer)) if holds_back => {
            let mut restored = Map::new();
            merge_object(&mut restored, Some(answer), answer, shape, force);
            if !restored.is_empty() {
                *live = restored.into();
            }
        }
        _ if holds_back && (answer.is_array() || *answer == "" || *answer == false || *answer == 0) => {}
        _ => live.clone_from(answer),
    }
}

fn merge_object(
    live: &mut Map<String, Value>,
    record: Option<&Map<String, Value>>,
    answer: &Map<String, Value>,
    shape: Shape,
    force: Force,
) {
    for (name, ours) in record.into_iter().flatten().filter(|(name, _)| !answer.contains_key(*name)) {
        if live.get_mut(name).is_some_and(|value| !withdraw(value, ours, shape.field(name))) {
            live.remove(name);
        }
    }
    for (name, wanted) in answer {
        let value = live.entry(name).or_insert(Value::Null);
        merge(value, record.and_then(|record| record.get(name)), wanted, shape.field(name), force);
        if value.is_null() {
            live.remove(name);
        }
    }
}

/// Takes our entries out of a map or keyed list, and says whether someone else's are left.
fn withdraw(live: &mut Value, ours: &Value, shape: Shape) -> bool {
    match (live, ours) {
        (Value::Object(live), Value::Object(ours)) if shape.is_map() => {
            live.retain(|key, _| !ours.contains_key(key));
            !live.is_empty()
        }
        (Value::Array(live), Value::Array(ours)) => {
            merge_keyed_list(live, ours, &[], shape, Force::Full) && !live.is_empty()
        }
        _ => false,
    }
}

/// Returns false, and changes nothing, if the items have no key.
fn merge_keyed_list(live: &mut Vec<Value>, record: &[Value], answer: &[Value], shape: Shape, force: Force) -> bool {
    let Some([live_keys, record_keys, answer_keys]) = lists::keys([live, record, answer], shape) else { return false };
    let recorded: HashMap<_, _> = record_keys.iter().zip(record).collect();
    let rank: HashMap<_, _> = answer_keys.iter().zip(0..).collect();
    let present: HashSet<_> = live_keys.iter().collect();

    // Each item goes with its index in the answer, if it is ours.
    let kept = live_keys.iter().zip(live.drain(..)).filter_map(|(key, item)| match rank.get(key) {
        None if recorded.contains_key(key) => None,
        index => Some((index.copied(), item)),
    });
    let is_added = |index: &usize| {
        let key = &answer_keys[*index];
        !present.contains(key) && (force == Force::Full || recorded.get(key) != Some(&&answer[*index]))
    };
    let added = (0..answer.len()).filter(is_added).map(|index| (Some(index), answer[index].clone()));
    let mut items: Vec<(Option<usize>, Value)> = kept.chain(added).collect();

    for (index, item) in items.iter_mut().filter_map(|(index, item)| Some(((*index)?, item))) {
        merge(item, recorded.get(&answer_keys[index]).copied(), &answer[index], shape.item(), force);
    }
    if answer_keys != record_keys {
        sort_ours_within_their_slots(&mut items);
    }
    live.extend(items.into_iter().map(|(_, item)| item));
    true
}

fn sort_ours_within_their_slots(items: &mut [(Option<usize>, Value)]) {
    let slots: Vec<_> = (0..items.len()).filter(|slot| items[*slot].0.is_some()).collect();
    let mut ours: Vec<_> = slots.iter().map(|slot| std::mem::take(&mut items[*slot])).collect();
    ours.sort_by_key(|(index, _)| *index);
    for (slot, item) in slots.into_iter().zip(ours) {
        items[slot] = item;
    }
}

//! Finds the existing parents that a new schema would harm.
//!
//! The API server validates an object only against the schema that is in force. But it validates each `default` of a
//! CRD against the schema around it, patterns and CEL rules included. So the parents are sent as the default of a
//! field, in a dry run of an update of the CRD. That gives the server's own verdict, and changes nothing.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Map, Value, json};

use crate::cluster::{Api, ApiError, Mode};
use crate::controller::StartError;
use crate::object::{Key, Object, Resource};
use crate::schema::stored::{self, Harm};

const MOST_NAMED_PARENTS: usize = 5;
const MOST_NAMED_FIELDS: usize = 3;
/// The limits on the parents in one dry run.
const BATCH_COUNT: usize = 250;
const BATCH_BYTES: usize = 512 << 10;
/// In a dry run, each parent is under this word and its index. The server's errors have both in their paths.
const ENTRY_PREFIX: &str = "boathookParent";

/// The harmed parents, by the field that harms them.
#[derive(Default)]
pub struct Findings(BTreeMap<String, Finding>);

struct Finding {
    /// The words between the field and the parents in the message, such as `would be dropped from`.
    harm: &'static str,
    /// What the API server says about the first parent.
    detail: String,
    /// The parents to name, and one more to tell that there are others.
    parents: Vec<Key>,
}

impl Findings {
    fn add(&mut self, field: String, harm: &'static str, detail: &str, parent: &Key) {
        let finding =
            self.0.entry(field).or_insert_with(|| Finding { harm, detail: detail.into(), parents: Vec::new() });
        if finding.parents.len() <= MOST_NAMED_PARENTS && !finding.parents.contains(parent) {
            finding.parents.push(parent.clone());
        }
    }

    /// Whether some field harms more parents than are named, so that the search can stop.
    fn has_enough(&self) -> bool {
        self.0.values().any(|finding| finding.parents.len() > MOST_NAMED_PARENTS)
    }

    /// `None` if no parent is harmed.
    pub fn message(&self) -> Option<String> {
        let describe = |(field, Finding { harm, detail, parents }): (&String, &Finding)| {
            let names = Vec::from_iter(parents.iter().take(MOST_NAMED_PARENTS).map(Key::as_str)).join(", ");
            let more = if parents.len() > MOST_NAMED_PARENTS { " and more" } else { "" };
            let detail = if detail.is_empty() { String::new() } else { format!(" ({detail})") };
            format!("{field} {harm} {names}{more}{detail}")
        };
        let described = Vec::from_iter(self.0.iter().take(MOST_NAMED_FIELDS).map(describe));
        (!described.is_empty()).then(|| described.join("; "))
    }
}

/// Checks `parents` against a new schema. `updated` is the live CRD with that schema in `spec.versions[version]`.
pub async fn check(api: &Api, updated: &Value, version: usize, parents: &[Object]) -> Result<Findings, StartError> {
    let schema = &updated["spec"]["versions"][version]["schema"]["openAPIV3Schema"];
    let mut findings = Findings::default();
    for parent in parents {
        for harm in stored::harms(&parent.tree().map_err(StartError::unavailable)?, schema) {
            match harm {
                Harm::Dropped(field) => findings.add(field, "would be dropped from", "", parent.key()),
                Harm::RepeatedItem(field) => findings.add(field, "would have a repeated item in", "", parent.key()),
            }
        }
    }
    // The server refuses a default that has an unknown field, without naming the field.
    if !findings.0.is_empty() {
        return Ok(findings);
    }
    let mut batches = VecDeque::from(batches(parents));
    while !findings.has_enough()
        && let Some(batch) = batches.pop_front()
    {
        let Some(refusal) = validate(api, updated, version, batch).await? else { continue };
        match violations(&refusal, batch) {
            Some(violations) => {
                for (parent, field, detail) in violations {
                    findings.add(field, "would be invalid in", &detail, parent.key());
                }
            }
            // The server's budget for CEL rules is per request, so it may be too small for the batch.
            None if batch.len() > 1 => {
                let (first_half, second_half) = batch.split_at(batch.len().div_ceil(2));
                batches.push_front(second_half);
                batches.push_front(first_half);
            }
            None => {
                findings.add("the schema".into(), "cannot be checked against", &refusal.to_string(), batch[0].key())
            }
        }
    }
    Ok(findings)
}

fn batches(parents: &[Object]) -> Vec<&[Object]> {
    let mut batches = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (index, parent) in parents.iter().enumerate() {
        bytes += parent.bytes_in_memory();
        if index + 1 == parents.len() || index + 1 - start == BATCH_COUNT || bytes > BATCH_BYTES {
            batches.push(&parents[start..=index]);
            start = index + 1;
            bytes = 0;
        }
    }
    batches
}

/// Has the API server validate the spec and the status of each parent. Returns its refusal, if it refuses.
async fn validate(
    api: &Api,
    updated: &Value,
    version: usize,
    batch: &[Object],
) -> Result<Option<ApiError>, StartError> {
    let mut trial = updated.clone();
    let schema = &mut trial["spec"]["versions"][version]["schema"]["openAPIV3Schema"];
    let fields = json!({"spec": schema["properties"]["spec"], "status": schema["properties"]["status"]});
    let entry_schema = json!({"type": "object", "properties": fields});
    let mut entries = Map::new();
    for (index, parent) in batch.iter().enumerate() {
        let mut entry = parent.tree().map_err(StartError::unavailable)?;
        if let Some(fields) = entry.as_object_mut() {
            fields.retain(|name, _| matches!(&**name, "spec" | "status"));
        }
        // A stored parent is read with the new defaults, and those may fill a field that is now required.
        stored::conform(&mut entry, &entry_schema);
        entries.insert(format!("{ENTRY_PREFIX}{index}"), entry);
    }
    let parents = json!({"type": "object", "additionalProperties": entry_schema, "maxProperties": batch.len(), "default": entries});
    *schema = json!({"type": "object", "properties": {"parents": parents}});
    let key = Key::new("", updated["metadata"]["name"].as_str().unwrap_or_default());
    match api.update(&Resource::definitions(), &key, &trial, Mode::DryRun).await {
        Ok(_) => Ok(None),
        Err(error) if error.code == 422 => Ok(Some(error)),
        Err(error) => Err(error.into()),
    }
}

/// The parent, the field and the message of each cause. `None` unless every cause is about a field of a parent.
fn violations<'a>(refusal: &ApiError, batch: &'a [Object]) -> Option<Vec<(&'a Object, String, String)>> {
    let mut violations = Vec::new();
    for cause in &refusal.details.causes {
        let (_, rest) = cause.field.split_once(ENTRY_PREFIX)?;
        let (index, field) = rest.split_once('.')?;
        let index = index.trim_end_matches(']');
        if batch.len() > 1 && cause.message.contains("cost budget") {
            return None;
        }
        // The server repeats the path in its message.
        let repeated = format!("{ENTRY_PREFIX}{index}.{field} in body");
        let message = cause.message.replace(&format!(".{repeated}"), "it").replace(&repeated, "it");
        violations.push((batch.get(index.parse::<usize>().ok()?)?, field.to_owned(), message));
    }
    violations.sort_by_key(|(parent, ..)| parent.key());
    Some(violations).filter(|violations| !violations.is_empty())
}

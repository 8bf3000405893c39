//! The status of a controller.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::hook_rollout::RolloutStatus;
use crate::object::Object;

const LONGEST_MESSAGE: usize = 1024;

/// How the controller is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ControllerStatus {
    /// The `metadata.generation` that this status is about.
    pub observed_generation: i64,
    /// How many parents it syncs. 0 while it does not run.
    pub parents: u64,
    /// How many of them fail to sync or to settle.
    pub failing: u64,
    /// How many of them are not ready. Only a controller with `readyCondition` has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_ready: Option<u64>,
    /// How many deletions wait for approval. Only a controller with `deletionLimit` or `confirmDeletion` has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_deletions: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
    /// `Ready`, `Degraded` for failing parents, `DeletionsHeld` beside `heldDeletions`, and `Progressing` beside
    /// `rollout`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The last spec that ran, as JSON. Only a controller with `parentResource.schema` has it. It runs instead of a spec
    /// whose schema is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good_spec: Option<String>,
    /// Under `--sharding`, what each replica reports. The other fields sum it up.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shards: BTreeMap<String, Report>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub condition_type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
}

/// What one process knows of a controller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub observed_generation: i64,
    /// The reason of the `Ready` condition.
    pub reason: String,
    pub message: String,
    pub parents: u64,
    pub failing: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_ready: Option<u64>,
    /// What one of the failing parents says.
    pub problem: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_deletions: Option<u64>,
    /// One of the held deletions.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hold: String,
}

/// The reasons of the `Ready` condition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readiness {
    Running,
    Paused,
    InvalidSpec,
    WaitingForResource,
    Forbidden,
    HookDown,
}

impl Readiness {
    pub fn reason(self) -> String {
        format!("{self:?}")
    }
}

impl ControllerStatus {
    /// The status of a controller, or the default if it has none that can be read.
    pub fn of(controller: &Object) -> Self {
        controller.fields().ok().and_then(|fields| fields.get("status").ok()).unwrap_or_default()
    }

    /// The status as the CRDs from before `notReady` store it.
    pub fn without_not_ready(&self) -> Self {
        let mut status = Self { not_ready: None, ..self.clone() };
        status.shards.values_mut().for_each(|report| report.not_ready = None);
        status
    }

    pub fn condition(&self, condition_type: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.condition_type == condition_type)
    }

    /// The first message among the conditions, which says what is wrong. It is empty if nothing is.
    pub fn message(&self) -> &str {
        self.conditions
            .iter()
            .map(|condition| &*condition.message)
            .find(|message| !message.is_empty())
            .unwrap_or_default()
    }
}

/// Truncates a message to the length that suits a condition or an Event.
pub fn shorten(message: &str) -> String {
    match message.floor_char_boundary(LONGEST_MESSAGE) {
        end if end < message.len() => format!("{}…", &message[..end]),
        _ => message.to_owned(),
    }
}

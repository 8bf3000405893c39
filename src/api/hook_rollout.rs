//! `spec.hookRollout`, `status.rollout`, and the annotations that steer a rollout.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::object::selector::LabelSelector;

/// On a controller: the value of `status.rollout.promoteWith`, which lets a paused or failed rollout go on.
pub const PROMOTE_ANNOTATION: &str = "boathook/rollout-promote";
/// On a controller: the value of `status.rollout.id`, which returns all parents to the old version.
pub const ABORT_ANNOTATION: &str = "boathook/rollout-abort";
/// The type of the controller's condition whose reason is the `Phase`.
pub const PROGRESSING: &str = "Progressing";

/// How many parents each list in `Tally` names.
pub const MOST_LISTED: usize = 20;

const DURATION_PATTERN: &str = r"^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$";

/// Brings a change of `hooks`, or of a script's ConfigMap, to the parents in steps. Each step must be healthy before
/// the next begins. The other parents stay with the old version.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookRollout {
    /// Steps are cumulative. The remaining parents follow the last step.
    #[schemars(length(max = 100))]
    pub steps: Vec<Step>,
    /// How long a step must be healthy, such as `5m`. The default is 0s.
    #[schemars(extend("pattern" = DURATION_PATTERN))]
    pub soak: Option<String>,
    /// A moved parent that is not healthy after this long has failed. The default is 30m.
    #[schemars(extend("pattern" = DURATION_PATTERN))]
    pub timeout: Option<String>,
    /// So many parents may fail without stopping the rollout. The default is 0.
    #[schemars(range(min = 0))]
    pub max_failed: Option<i32>,
    pub on_failure: Option<OnFailure>,
}

/// Give exactly one of `selector`, `percent` and `pause`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.selector), has(self.percent), has(self.pause) && self.pause].exists_one(given, given)",
    "message": "give exactly one of selector, percent and pause: true",
}]))]
pub struct Step {
    /// Move the parents with these labels.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.matchLabels) || has(self.matchExpressions)",
        "message": "give matchLabels or matchExpressions",
    }]))]
    pub selector: Option<LabelSelector>,
    /// Move parents until this share of all has moved, rounded up.
    #[schemars(range(min = 1, max = 100))]
    pub percent: Option<i32>,
    /// Wait for `boathook rollout promote`.
    pub pause: Option<bool>,
}

/// What follows when more than `maxFailed` parents fail. Pause, the default, leaves every parent where it is. Revert
/// returns the moved parents to the old version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Pause,
    Revert,
}

/// Where a rollout stands. It is also the reason of the `Progressing` condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    RollingOut,
    Paused,
    Failed,
    Reverted,
    #[default]
    Complete,
}

impl Phase {
    pub const ALL: [Self; 5] = [Self::RollingOut, Self::Paused, Self::Failed, Self::Reverted, Self::Complete];

    pub fn reason(self) -> &'static str {
        match self {
            Self::RollingOut => "RollingOut",
            Self::Paused => "Paused",
            Self::Failed => "Failed",
            Self::Reverted => "Reverted",
            Self::Complete => "Complete",
        }
    }

    /// Whether parents are being moved and judged.
    pub fn is_active(self) -> bool {
        matches!(self, Self::RollingOut | Self::Paused)
    }

    /// Whether moved parents are served by the new version, and the others by the old one.
    pub fn has_two_versions(self) -> bool {
        self.is_active() || self == Self::Failed
    }
}

/// The latest rollout of the hooks. Only a controller with `hookRollout` has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutStatus {
    /// Names this rollout. As the value of the annotation `boathook/rollout-abort`, it aborts the rollout.
    pub id: String,
    #[schemars(with = "String", extend("default" = null))]
    pub phase: Phase,
    /// The version that is rolled out: a digest of the hooks and their scripts.
    pub version: String,
    /// The last version that reached all parents. It serves those that have not moved.
    pub stable_version: String,
    /// The present step, counted from 1.
    pub step: u64,
    /// How many steps there are. The last is not in the spec, and moves the remaining parents.
    pub steps: u64,
    /// While the rollout is paused or has failed: the value of the annotation `boathook/rollout-promote` that lets it
    /// go on.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub promote_with: String,
    #[serde(flatten)]
    pub tally: Tally,
}

/// How the parents are doing in a rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Tally {
    /// How many parents there are, without those that are being deleted.
    pub parents: u64,
    /// How many of them the new version serves.
    pub moved: u64,
    /// How many of the moved parents are healthy.
    pub healthy: u64,
    /// How many of the moved parents were not healthy in time.
    pub failed: u64,
    /// How many of the moved parents neither block nor fail a step, since they are paused or were unhealthy before.
    pub ignored: u64,
    /// Up to 20 of the moved parents that are not healthy, each with the cause. Those that have failed come first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unhealthy_parents: Vec<String>,
    /// Up to 20 of the ignored parents, each with the cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored_parents: Vec<String>,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.parents += other.parents;
        self.moved += other.moved;
        self.healthy += other.healthy;
        self.failed += other.failed;
        self.ignored += other.ignored;
        for (list, more) in [
            (&mut self.unhealthy_parents, &other.unhealthy_parents),
            (&mut self.ignored_parents, &other.ignored_parents),
        ] {
            list.extend(more.iter().take(MOST_LISTED.saturating_sub(list.len())).cloned());
        }
    }
}

//! What a rollout of hooks stores. Like a ledger, each record is the `parentPatch` of a ControllerRevision in
//! `kube-system`, where every replica sees it and tenants cannot change it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::hook_rollout::{Phase, Tally};
use super::revision;
use crate::merge::canonical;
use crate::object::Object;

pub const FORMAT: u32 = 1;
/// On each record: the controller, as in `boathook/controller`.
pub const ROLLOUT_LABEL: &str = "boathook/rollout";
/// On each record: `state`, `version` or `moves`.
pub const RECORD_KIND_LABEL: &str = "boathook/rollout-record";

/// One version of a controller's hooks, with its code. It never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredVersion {
    pub format: u32,
    /// The controller's `spec.hooks`.
    pub hooks: Value,
    /// The data of the scripts' ConfigMaps, by `NAMESPACE/NAME`.
    pub config_maps: BTreeMap<String, BTreeMap<String, String>>,
}

/// The state of a controller's latest rollout. Every replica may write it, with its resourceVersion as precondition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub format: u32,
    /// The controller's `metadata.generation` that declared `version`. A replica that has an older spec only follows.
    pub generation: i64,
    /// The last version that reached all parents.
    pub stable_version: String,
    /// The declared version. It equals `stable_version` exactly if the phase is `Complete`.
    pub version: String,
    /// Goes up with each change of `version`.
    pub number: u64,
    /// The `number` of the last rollout that moved all parents. Moves up to that number are void.
    pub last_completed: u64,
    pub phase: Phase,
    /// Counted from 1.
    pub step: usize,
    pub step_started: Time,
    /// A digest of the steps that `step` counts.
    pub steps_digest: String,
    pub cutoff: Cutoff,
    /// How often the rollout was promoted although it had failed.
    pub times_forced: u32,
    /// Why the rollout has failed or was reverted, or what keeps it from moving parents.
    pub cause: String,
    /// The sum over `shards`, as of the last time that all had reported.
    pub tally: Tally,
    /// What each replica reports of its parents. Without sharding, the one name is empty.
    pub shards: BTreeMap<String, ShardTally>,
}

impl Rollout {
    /// The versions that parents may be on, and whose records must therefore stay stored.
    pub(crate) fn versions_in_use(&self) -> [&str; 2] {
        [&self.stable_version, &self.version]
    }
}

/// Which parents the `percent` steps so far have picked: those whose rank is at most `rank`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cutoff {
    /// The percentage that `rank` was worked out for.
    pub percent: u32,
    pub rank: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShardTally {
    /// The replicas that the parents were split among.
    pub members: Vec<String>,
    /// The replica has moved all its parents that the step reaches, and none of them blocks the step.
    pub is_done: bool,
    /// What keeps the replica from moving parents, if anything does.
    pub hindrance: String,
    pub tally: Tally,
}

/// Some of the moved parents. A parent is entered here before the new version first syncs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MovesPage {
    pub format: u32,
    /// By the parent's UID.
    pub moves: BTreeMap<String, Move>,
}

/// The move of one parent to the new version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub kind: String,
    /// `NAMESPACE/NAME`, or `NAME` at cluster scope.
    pub key: String,
    /// The `Rollout::number` that moved the parent. If that rollout is over, the parent has gone back.
    pub rollout: u64,
    /// `Rollout::times_forced` at the move. A forced promotion accepts the parents that moved before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub times_forced: u32,
    /// `None` for a parent that the old version never synced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<Baseline>,
}

/// How a parent was doing under the old version. After the move, nothing else could tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Baseline {
    /// Why the parent was not healthy, if it was not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// The parent's `metadata.generation`, if it had children.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub had_children_at: Option<i64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl StoredVersion {
    /// The name of the version. It is stored, so it must be the same in every release.
    pub fn id(&self) -> String {
        hex::encode(&Sha256::digest(canonical::to_string(&json!([self.hooks, self.config_maps])))[..5])
    }
}

/// Reads a stored `StoredVersion`, `Rollout` or `MovesPage`.
pub fn read<T: DeserializeOwned>(stored: &Object) -> Result<T> {
    revision::read_record(stored, FORMAT).with_context(|| format!("cannot read ControllerRevision {}", stored.key()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A field that is renamed, or added without a default, would make stored records unreadable.
    #[test]
    fn records_of_format_1_are_read_and_written_unchanged() {
        fn assert_round_trip<T: DeserializeOwned + Serialize>(contents: Value) {
            let stored = Object::from_tree(&json!({"metadata": {"name": "record"}, "parentPatch": contents})).unwrap();
            assert_eq!(json!(read::<T>(&stored).unwrap()), contents);
        }
        let tally = json!({
            "parents": 9, "moved": 3, "healthy": 1, "failed": 1, "ignored": 1,
            "ignoredParents": ["a"], "unhealthyParents": ["b"],
        });
        assert_round_trip::<Rollout>(json!({
            "format": 1, "generation": 2, "stableVersion": "a", "version": "b", "number": 4, "lastCompleted": 3,
            "phase": "Paused", "step": 2, "stepStarted": "2026-01-02T03:04:05Z", "stepsDigest": "c", "timesForced": 1,
            "cutoff": {"percent": 10, "rank": "19"}, "cause": "", "tally": tally,
            "shards": {"x": {"members": ["x"], "isDone": true, "hindrance": "", "tally": tally}},
        }));
        assert_round_trip::<MovesPage>(json!({"format": 1, "moves": {
            "1": {"kind": "Thing", "key": "ns/new", "rollout": 4},
            "2": {"kind": "Thing", "key": "ns/well", "rollout": 4, "before": {}},
            "3": {
                "kind": "Thing", "key": "ns/ill", "rollout": 4, "timesForced": 1,
                "before": {"trouble": "why", "hadChildrenAt": 7},
            },
        }}));
        assert_round_trip::<StoredVersion>(
            json!({"format": 1, "hooks": {"sync": {}}, "configMaps": {"ns/a": {"hook.js": ""}}}),
        );
    }
}

//! The types that users write and hooks exchange. CRDs and JSON Schemas are generated from them,
//! so their doc comments are user-facing text.

pub mod annotations;
pub mod case;
pub mod controller;
pub mod crds;
pub mod deletions;
pub mod duration;
pub mod hook_rollout;
pub mod ledger;
pub mod limits;
pub mod parent_schema;
pub mod protocol;
pub mod revision;
pub mod rollout_records;
pub mod script;
pub mod status;
pub mod webhook;

pub const GROUP: &str = "metacontroller.k8s.io";
pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "metacontroller.k8s.io/v1alpha1";

/// Prints a value as YAML. Keys are sorted, so that every build prints the same.
pub fn yaml(value: &serde_json::Value) -> anyhow::Result<String> {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    Ok(serde_saphyr::to_string(&sorted)?)
}

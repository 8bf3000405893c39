//! ControllerRevision: the stored state of a rolling update.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::object::{Object, Resource};

pub const KIND: &str = "ControllerRevision";
pub const PLURAL: &str = "controllerrevisions";

pub fn resource() -> Resource {
    Resource::new(super::API_VERSION, KIND, PLURAL, true)
}

/// Part of the names of stored objects, so it must never change.
pub fn name_digest(parts: &[&str]) -> String {
    hex::encode(&Sha256::digest(parts.join(" "))[..20])
}

/// Reads a ledger or another record that is stored as the `parentPatch` of a ControllerRevision.
pub fn read_record<T: DeserializeOwned>(stored: &Object, known_format: u32) -> Result<T> {
    read_record_in(stored, known_format..=known_format)
}

/// As `read_record`, for a record that has several formats.
pub(crate) fn read_record_in<T: DeserializeOwned>(stored: &Object, known_formats: RangeInclusive<u32>) -> Result<T> {
    let contents: Value = stored.fields()?.get("parentPatch")?;
    let format = &contents["format"];
    let newest = *known_formats.end();
    let is_known = known_formats.into_iter().any(|known| *format == known);
    ensure!(is_known, "it has the format {format}, and this release knows {newest}");
    Ok(serde_json::from_value(contents)?)
}

/// One version of a parent, and the children that are still at that version.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControllerRevision {
    /// The parent, cut down to `revisionHistory.fieldPaths`.
    #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
    pub parent_patch: Map<String, Value>,
    /// The children that this revision claims.
    #[serde(default)]
    pub children: Vec<Claims>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claims {
    pub api_group: String,
    pub kind: String,
    pub names: Vec<String>,
}

//! ControllerRevision: the stored state of a rolling update.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::object::Resource;

pub const KIND: &str = "ControllerRevision";
pub const PLURAL: &str = "controllerrevisions";

pub fn resource() -> Resource {
    Resource::new(super::API_VERSION, KIND, PLURAL, true)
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

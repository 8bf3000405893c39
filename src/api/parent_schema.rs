//! The schema of a composite's parents, from which Boathook makes their CRD.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// On a CRD that Boathook created: the controller, as `KIND/NAME`. Only that controller changes the CRD.
pub const CREATED_FOR: &str = "boathook/created-for";

/// The parents' schema, in the SimpleSchema syntax. Boathook creates the CRD from it, and never deletes that.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ParentSchema {
    /// Such as `WebApp`.
    pub kind: String,
    pub scope: Option<ParentScope>,
    /// The fields of a parent's spec, such as `replicas: integer | default=1`.
    #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
    pub spec: Option<Map<String, Value>>,
    /// The fields of the status that the hook returns. Without it, the status may have any fields.
    #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
    pub status: Option<Map<String, Value>>,
    /// Named types that fields can use.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
    pub types: Map<String, Value>,
    /// The columns of `kubectl get`, as in a CRD.
    #[serde(default)]
    pub additional_printer_columns: Vec<PrinterColumn>,
}

/// Whether parents are in a namespace. The default is Namespaced.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum ParentScope {
    Namespaced,
    Cluster,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrinterColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    /// Such as `.status.replicas`.
    pub json_path: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub format: String,
    /// A column with a priority above 0 shows only with `-o wide`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub priority: i32,
}

fn is_zero(number: &i32) -> bool {
    *number == 0
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ColumnType {
    String,
    Integer,
    Number,
    Boolean,
    Date,
}

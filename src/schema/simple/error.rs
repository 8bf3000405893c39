//! A mistake in a schema, with its place.

/// Where `parentResource.schema` is in a controller's spec.
const ROOT: &str = "parentResource.schema";

#[derive(Debug, thiserror::Error)]
#[error("{path}: {cause}")]
pub struct SchemaError {
    /// The field's path in the controller's spec, such as `parentResource.schema.spec.replicas`.
    pub path: String,
    cause: String,
}

impl SchemaError {
    /// `field` is a path in the schema, such as `spec.replicas`.
    pub fn new(field: &str, cause: impl std::fmt::Display) -> Self {
        Self::in_spec(&format!("{ROOT}.{field}"), cause)
    }

    pub(super) fn in_spec(path: &str, cause: impl std::fmt::Display) -> Self {
        Self { path: path.into(), cause: format!("{cause:#}") }
    }
}

//! Makes a CRD from `parentResource.schema`, whose fields are written in kro's SimpleSchema syntax.
//!
//! ```text
//! replicas: integer | default=1 minimum=0
//!           └type─┘   └─────markers─────┘
//! ```
//!
//! `syntax` splits one such line, `markers` turns its markers into OpenAPI keywords, `fields` builds the schema of an
//! object from its lines, and `definition` puts the CRD around that.

mod definition;
mod error;
mod fields;
mod markers;
mod syntax;
#[cfg(test)]
mod tests;

pub use definition::definition;
pub use error::SchemaError;

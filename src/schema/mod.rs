//! OpenAPI schemas of kinds: what the merge needs from them, and whether an object fits one.
//!
//! A schema comes from the API server's `/openapi/v3`, from a CRD in the user's files, or from a controller's
//! `parentResource.schema`.

mod check;
mod model;
pub mod simple;
pub mod stored;
mod suggestion;

pub use check::{Fault, Violation, violations};
pub use model::{KindSchema, SchemaCursor, Schemas, with_envelope};
pub use suggestion::{closest, suggestion};

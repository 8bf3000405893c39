//! Reads users' files as kubectl would. An error names the file, the line and the cause.
//!
//! Each object is a `Document`: a JSON value that remembers where it was written.

mod case;
mod disk;
mod document;
mod folder;
pub mod kinds;
mod lines;
mod manifests;
pub mod schema;

pub use case::Case;
pub use disk::{is_manifest, manifests_in, read};
pub use document::{Document, text};
pub use folder::Folder;
pub use manifests::objects;

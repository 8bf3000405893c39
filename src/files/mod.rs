//! Reads users' files as kubectl would. An error names the file, the line and the cause.
//!
//! Each object is a `Document`: a JSON value that remembers where it was written.

mod case;
mod case_text;
mod disk;
mod document;
mod folder;
pub mod kinds;
mod kustomization;
mod lines;
mod manifests;
mod procfile;
pub mod schema;

pub use case::{Case, CaseStep};
pub use disk::{is_manifest, manifests_in, read};
pub use document::{Document, text};
pub use folder::{Folder, FolderSource};
pub use kustomization::kustomized;
pub use manifests::{controllers, objects};

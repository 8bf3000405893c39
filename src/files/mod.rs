//! Reads users' files as kubectl would. An error names the file, the line and the cause.
//!
//! Each object is a `Document`: a JSON value that remembers where it was written.

mod case;
mod case_text;
mod disk;
mod document;
mod folder;
mod implied;
pub mod kinds;
mod kustomization;
mod lines;
mod manifests;
mod procfile;
pub mod schema;
mod scripts;

pub use case::{Case, CaseStep};
pub use disk::{is_manifest, manifests_in, read};
pub use document::{Document, text, yaml_values};
pub use folder::{Folder, FolderSource};
pub use implied::definition_of;
pub use kustomization::kustomized;
pub use manifests::{controllers, objects};
pub use scripts::{Modules, ScriptConfigMaps, is_module, modules_around, scripts_for, scripts_of};

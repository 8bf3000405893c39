//! Reads the objects of the files and folders that a command is given with `-f`.

use std::path::PathBuf;

use anyhow::Result;

use super::disk::{has_extension, manifests_in, read};
use super::{Document, schema};

/// Reads the objects in these files and folders, where `-` is stdin. They are checked against the CRDs among them,
/// and against Boathook's own.
pub fn objects(paths: &[PathBuf]) -> Result<Vec<Document>> {
    let mut objects = Vec::new();
    for path in paths {
        let is_folder = path.is_dir();
        for file in if is_folder { manifests_in(path)? } else { vec![path.clone()] } {
            let text = read(&file)?;
            // A folder has other JSON too, such as a package.json.
            if !is_folder || !has_extension(&file, &["json"]) || text.contains("\"apiVersion\"") {
                for document in Document::parse(&file, text)? {
                    objects.extend(document.into_objects()?);
                }
            }
        }
    }
    schema::check_all(&objects, &objects)?;
    Ok(objects)
}

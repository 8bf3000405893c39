//! Reads the objects of the files and folders that a command is given with `-f`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};

use super::Document;
use super::disk::{has_extension, manifests_in, read};
use super::implied::checked_and_completed;

/// Reads the objects in these files and folders, where `-` is stdin. They are checked against the CRDs among them,
/// and against Boathook's own. The objects that their controllers imply come last.
pub fn objects(paths: &[PathBuf]) -> Result<Vec<Document>> {
    let mut objects = Vec::new();
    for path in paths {
        if path.is_dir() {
            for file in manifests_in(path)? {
                objects.extend(objects_if_manifest(&file)?);
            }
        } else {
            let is_kustomization = path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization"));
            match objects_among(Document::parse(path, read(path)?)?) {
                Err(_) if is_kustomization => bail!("{} is a kustomization: give its folder to -k", path.display()),
                found => objects.extend(found?),
            }
        }
    }
    checked_and_completed(objects)
}

/// The objects in one file of a folder. A file that is no manifest, such as a package.json or a compose.yaml, has none.
fn objects_if_manifest(file: &Path) -> Result<Vec<Document>> {
    let text = read(file)?;
    if has_extension(file, &["json"]) && !text.contains("\"apiVersion\"") {
        return Ok(Vec::new());
    }
    let objects = Document::parse(file, text).and_then(|documents| {
        if documents.iter().any(Document::looks_like_an_object) { objects_among(documents) } else { Ok(Vec::new()) }
    });
    objects.map_err(|error| {
        anyhow!("{error:#}\nIf that file is no manifest, move it to a subfolder, or follow a kustomization with -k.")
    })
}

pub(super) fn objects_among(documents: Vec<Document>) -> Result<Vec<Document>> {
    Ok(documents.into_iter().map(Document::into_objects).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// The controllers among `objects`. With `wanted`, which is the value of `--controller`, only those that it names.
pub fn controllers<'a>(objects: &'a [Document], wanted: Option<&str>) -> Result<Vec<&'a Document>> {
    let all = || objects.iter().filter(|object| object.controller_kind().is_some());
    let Some(wanted) = wanted else { return Ok(all().collect()) };
    let picked = Vec::from_iter(all().filter(|controller| controller.is_controller_called(wanted)));
    let names = || Vec::from_iter(all().map(Document::name)).join(", ");
    ensure!(!picked.is_empty(), "the files have no controller {wanted:?}. Give --controller one of: {}", names());
    Ok(picked)
}

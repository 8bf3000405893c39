//! Reads users' files as kubectl would. An error names the file, the line and the cause.

mod case;
mod document;
mod folder;
pub mod kinds;
mod lines;
pub mod schema;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use case::Case;
pub use document::Document;
pub use folder::Folder;

const LARGEST_FILE_BYTES: u64 = 64 << 20;

/// The objects in these files and folders, where `-` is stdin, checked against the CRDs that are known.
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

/// Sorted. Hidden files are editors' and tools' own.
pub fn manifests_in(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| is_manifest(file));
    files.sort();
    Ok(files)
}

pub fn is_manifest(file: &Path) -> bool {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    has_extension(file, &["yaml", "yml", "json"])
        && !stem.starts_with('.')
        && !matches!(&*stem, "kustomization" | "pnpm-lock")
}

fn has_extension(file: &Path, extensions: &[&str]) -> bool {
    file.extension().is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
}

pub fn read(file: &Path) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> = if file == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(file)?) };
        let mut bytes = Vec::new();
        source.take(LARGEST_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= LARGEST_FILE_BYTES, "it is larger than {} MiB", LARGEST_FILE_BYTES >> 20);
        String::from_utf8(bytes).context("it is not UTF-8")
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}

/// The text of a string, and nothing for any other value.
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

//! Finds manifests in a folder, and reads a file's text.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub(super) const LARGEST_FILE_BYTES: u64 = 64 << 20;

/// The manifests directly in `dir`, sorted by name.
pub fn manifests_in(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| is_manifest(file));
    files.sort();
    Ok(files)
}

/// Whether a file's name suggests Kubernetes objects. Hidden files belong to editors and other programs.
pub fn is_manifest(file: &Path) -> bool {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    has_extension(file, &["yaml", "yml", "json"])
        && !stem.starts_with('.')
        && !matches!(&*stem, "kustomization" | "pnpm-lock")
}

pub(super) fn has_extension(file: &Path, extensions: &[&str]) -> bool {
    file.extension().is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
}

/// The folder that a file is in.
pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

pub(super) fn ensure_exists(path: &Path) -> Result<()> {
    let here = if path.is_relative() { " in the current folder" } else { "" };
    ensure!(path.try_exists().unwrap_or(true), "there is no {}{here}: check the path", path.display());
    Ok(())
}

/// The text of a file, or of stdin if `file` is `-`.
pub fn read(file: &Path) -> Result<String> {
    if file != "-" {
        ensure_exists(file)?;
    }
    let read = || {
        let source: Box<dyn Read> = if file == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(file)?) };
        let mut bytes = Vec::new();
        source.take(LARGEST_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= LARGEST_FILE_BYTES, "it is larger than {} MiB", LARGEST_FILE_BYTES >> 20);
        String::from_utf8(bytes).context("it is not UTF-8, so save it in that encoding")
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}

//! Reads the objects of a kustomization, for `-k`.

use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::Document;
use super::disk::{LARGEST_FILE_BYTES, ensure_exists};
use super::implied::checked_and_completed;
use super::manifests::objects_among;

/// Whether `dir` has a file by one of the names that kustomize looks for.
pub(super) fn is_in(dir: &Path) -> bool {
    ["kustomization.yaml", "kustomization.yml", "Kustomization"].iter().any(|name| dir.join(name).is_file())
}

/// Runs `kubectl kustomize` in `dir`, which needs no cluster. The line in an error is one of that command's output.
pub fn kustomized(dir: &Path) -> Result<Vec<Document>> {
    ensure_exists(dir)?;
    ensure!(is_in(dir), "{} has no kustomization.yaml: give -k the folder that has it", dir.display());
    let command = format!("`kubectl kustomize {}`", dir.display());
    // As an argument, the folder's name could be taken for a flag or a URL.
    let output = match Command::new("kubectl").args(["kustomize", "."]).current_dir(dir).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("-k needs kubectl: install it, and put it on the PATH")
        }
        output => output.with_context(|| format!("cannot run {command}"))?,
    };
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command} failed: {}", stderr.trim());
    ensure!(output.stdout.len() as u64 <= LARGEST_FILE_BYTES, "{command} prints over {} MiB", LARGEST_FILE_BYTES >> 20);
    let objects = objects_among(Document::parse(command.as_ref(), String::from_utf8(output.stdout)?)?)?;
    checked_and_completed(objects)
}

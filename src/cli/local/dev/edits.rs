//! Notices edits in a folder. It polls, which also works through links and on shared drives.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use ignore::{DirEntry, WalkBuilder};

use crate::files::{self, FolderSource};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Folders that hold build output or dependencies, or that are no part of the hook.
const SKIPPED_FOLDERS: [&str; 5] = ["target", "node_modules", "__pycache__", "venv", "tests"];
/// `init` writes the hook's Deployment here. It matters only to a kustomization.
const DEPLOYMENT_FOLDER: &str = "deploy";
/// The endings of logs, compiled files and editors' backups.
const SKIPPED_ENDINGS: [&str; 5] = [".log", ".out", ".pyc", "~", "#"];

/// The modification time and the size of each file.
type Snapshot = BTreeMap<PathBuf, (Option<SystemTime>, u64)>;

pub struct Edits {
    source: FolderSource,
    /// The state up to which edits have been reported.
    reported: Snapshot,
    /// The result of the last scan.
    latest: Snapshot,
    next_scan: Instant,
}

impl Edits {
    pub fn new(source: &FolderSource) -> Self {
        let now = snapshot(source);
        Self { source: source.clone(), reported: now.clone(), latest: now, next_scan: Instant::now() }
    }

    /// Returns the files that were changed, added or removed since they were last reported. It returns none until
    /// two scans in a row agree, so that no file is half written.
    pub fn take(&mut self) -> Vec<PathBuf> {
        let started = Instant::now();
        if started < self.next_scan {
            return Vec::new();
        }
        let before = std::mem::replace(&mut self.latest, snapshot(&self.source));
        // However large the folder is, scanning it takes at most a tenth of the time.
        self.next_scan = started + SHORTEST_INTERVAL.max(started.elapsed() * 10);
        if before != self.latest {
            return Vec::new();
        }
        let earlier = std::mem::replace(&mut self.reported, before);
        let gone = earlier.keys().filter(|file| !self.latest.contains_key(*file));
        let changed = self.latest.iter().filter(|(file, state)| earlier.get(*file) != Some(state));
        changed.map(|(file, _)| file).chain(gone).cloned().collect()
    }
}

fn snapshot(source: &FolderSource) -> Snapshot {
    let is_kustomized = source.kustomization.is_some();
    // One file may lie in any folder, such as the user's home. Without a Procfile, only scripts there can matter.
    let has_whole_folder = source.file.is_none() || source.dir.join("Procfile").exists();
    let is_followed = move |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        (has_whole_folder || files::is_module(entry.path()))
            && (is_kustomized || name != DEPLOYMENT_FOLDER)
            && !SKIPPED_FOLDERS.contains(&&*name)
            && !SKIPPED_ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    // Ignore files above the folder are not read, since they may ignore the folder itself.
    let mut walk = WalkBuilder::new(&source.dir);
    if let Some(kustomization) = source.kustomization.as_ref().filter(|other| **other != source.dir) {
        walk.add(kustomization);
    }
    if let Some(file) = &source.file {
        walk.add(file);
    }
    let entries = walk.follow_links(true).parents(false).require_git(false).filter_entry(is_followed).build().flatten();
    let states =
        entries.filter_map(|entry| Some((entry.metadata().ok().filter(Metadata::is_file)?, entry.into_path())));
    states.map(|(metadata, file)| (file, (metadata.modified().ok(), metadata.len()))).collect()
}

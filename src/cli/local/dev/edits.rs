//! Notices edits in a folder. It polls, which also works through links and on shared drives.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use ignore::{DirEntry, WalkBuilder};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// What is built, installed or logged there, and what is no part of the hook.
const SKIPPED_FOLDERS: [&str; 6] = ["target", "node_modules", "__pycache__", "venv", "tests", "deploy"];
const SKIPPED_ENDINGS: [&str; 5] = [".log", ".out", ".pyc", "~", "#"];

type Snapshot = BTreeMap<PathBuf, (Option<SystemTime>, u64)>;

pub struct Edits {
    dir: PathBuf,
    reported: Snapshot,
    latest: Snapshot,
    due: Instant,
}

impl Edits {
    pub fn new(dir: &Path) -> Self {
        let now = snapshot(dir);
        Self { dir: dir.to_owned(), reported: now.clone(), latest: now, due: Instant::now() }
    }

    /// The files that changed, came or went. It waits until two looks agree, so that none is half written.
    pub fn take(&mut self) -> Vec<PathBuf> {
        let started = Instant::now();
        if started < self.due {
            return Vec::new();
        }
        let before = std::mem::replace(&mut self.latest, snapshot(&self.dir));
        // However large the folder, looking at it takes a small share of the time.
        self.due = started + SHORTEST_INTERVAL.max(started.elapsed() * 10);
        if before != self.latest {
            return Vec::new();
        }
        let earlier = std::mem::replace(&mut self.reported, before);
        let gone = earlier.keys().filter(|file| !self.latest.contains_key(*file));
        let changed = self.latest.iter().filter(|(file, state)| earlier.get(*file) != Some(state));
        changed.map(|(file, _)| file).chain(gone).cloned().collect()
    }
}

fn snapshot(dir: &Path) -> Snapshot {
    let is_followed = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !SKIPPED_FOLDERS.contains(&&*name) && !SKIPPED_ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    // The folder itself may be in a place that a repository above it ignores.
    let mut walk = WalkBuilder::new(dir);
    let entries = walk.follow_links(true).parents(false).require_git(false).filter_entry(is_followed).build().flatten();
    let states =
        entries.filter_map(|entry| Some((entry.metadata().ok().filter(|it| it.is_file())?, entry.into_path())));
    states.map(|(metadata, file)| (file, (metadata.modified().ok(), metadata.len()))).collect()
}

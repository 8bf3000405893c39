//! The folders under `tests/data/releases`. Each holds what one release wrote, and is never edited afterwards.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/releases");

/// The sync hook's address in a stored controller, since the real port differs from run to run.
pub const STORED_HOOK_URL: &str = "http://hook.invalid/sync";

/// The folder of one release's fixtures.
pub struct Release {
    pub folder: PathBuf,
}

impl Release {
    /// Every release that has fixtures.
    pub fn all() -> Vec<Self> {
        let folders = fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path());
        let mut folders: Vec<_> = folders.filter(|path| path.is_dir()).collect();
        assert!(!folders.is_empty(), "{RELEASES} has no release");
        folders.sort();
        folders.into_iter().map(|folder| Self { folder }).collect()
    }

    /// Makes the folder of a new release. It fails if the folder exists, so that no fixture is overwritten.
    pub fn create(name: &str) -> Self {
        let folder = Path::new(RELEASES).join(name);
        fs::create_dir(&folder).unwrap_or_else(|error| panic!("cannot create {}: {error}", folder.display()));
        Self { folder }
    }

    /// Reads a JSON file, and prints its path so that a failing test shows which release it was checking.
    pub fn read<T: DeserializeOwned>(&self, file: &str) -> T {
        let path = self.folder.join(file);
        println!("reading {}", path.display());
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    }

    pub fn write(&self, file: &str, content: &impl Serialize) {
        self.write_text(file, &(serde_json::to_string_pretty(content).unwrap() + "\n"));
    }

    pub fn write_text(&self, file: &str, text: &str) {
        let path = self.folder.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

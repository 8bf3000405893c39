//! Finds the code of scripts in the user's files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::disk::{folder_of, has_extension, read};
use super::document::{Document, text};
use crate::api::controller::Spec;
use crate::api::script::ScriptReference;
use crate::object::Key;

/// The text of each module of a script, by its name. That is the `data` of a ConfigMap.
pub type Modules = BTreeMap<String, String>;

/// The API server's limit on the data of a ConfigMap.
const LARGEST_SCRIPT_BYTES: usize = 1 << 20;

/// Whether a file's name suggests JavaScript, and can be a key of a ConfigMap. Hidden files belong to other programs.
pub fn is_module(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_key = name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    has_extension(file, &["js", "mjs"]) && is_key && !name.starts_with('.')
}

/// Reads `entry`, and the JavaScript files beside it, which it may import.
pub fn modules_around(entry: &Path) -> Result<Modules> {
    let dir = folder_of(entry);
    let neighbours = fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    let neighbours = neighbours.flatten().map(|it| it.path());
    let others = neighbours.filter(|file| is_module(file) && file.is_file() && file.file_name() != entry.file_name());
    let mut modules = Modules::new();
    let mut bytes = 0;
    for file in [entry.to_owned()].into_iter().chain(others) {
        let source = read(&file)?;
        bytes += source.len();
        ensure!(
            bytes <= LARGEST_SCRIPT_BYTES,
            "the JavaScript files in {} have over 1 MiB, which is all that a ConfigMap holds: move the others away",
            dir.display()
        );
        modules.insert(file.file_name().unwrap_or_default().to_string_lossy().into(), source);
    }
    Ok(modules)
}

/// The data of those ConfigMaps among `documents` that have the controller's scripts.
pub fn scripts_of(controller: &Document, documents: &[Document]) -> Result<BTreeMap<Key, Modules>> {
    scripts_for(controller.controller_spec().as_ref(), documents)
}

/// As `scripts_of`, for the spec of a controller that need not be in a file. One that is invalid has no scripts.
pub fn scripts_for(spec: Option<&Spec>, documents: &[Document]) -> Result<BTreeMap<Key, Modules>> {
    let mut found = BTreeMap::new();
    for key in spec.into_iter().flat_map(Spec::script_references).map(ScriptReference::config_map) {
        if let Some(config_map) = documents.iter().rfind(|document| is_config_map(document, &key)) {
            let data: Option<Modules> = serde_json::from_value(config_map.value["data"].clone())
                .with_context(|| format!("{}: each value of a ConfigMap must be text", config_map.at("data")))?;
            found.insert(key, data.unwrap_or_default());
        }
    }
    Ok(found)
}

/// The ConfigMaps that the scripts of some controllers are in.
pub struct ScriptConfigMaps(BTreeSet<Key>);

impl ScriptConfigMaps {
    /// For the controllers among `documents`.
    pub fn of(documents: &[Document]) -> Self {
        let mut keys = BTreeSet::new();
        for spec in documents.iter().filter_map(Document::controller_spec) {
            keys.extend(spec.script_references().map(ScriptReference::config_map));
        }
        Self(keys)
    }

    pub fn has(&self, document: &Document) -> bool {
        self.0.iter().any(|key| is_config_map(document, key))
    }
}

pub(super) fn is_config_map(document: &Document, key: &Key) -> bool {
    let namespace = Some(text(&document.value["metadata"]["namespace"])).filter(|it| !it.is_empty());
    (document.api_version(), document.kind()) == ("v1", "ConfigMap")
        && (namespace.unwrap_or("default"), document.name()) == (key.namespace(), key.name())
}

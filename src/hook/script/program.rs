//! The code of a script.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::globals::Globals;
use crate::api::script::{Code, Script};
use crate::files::Modules;
use crate::object::Key;

/// The file name that errors give for a script's `source`.
const INLINE_NAME: &str = "script.source";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// The name of the module that exports the hooks.
    pub(super) entry: String,
    pub(super) modules: Modules,
    pub(super) globals: Globals,
}

impl Program {
    pub fn new(entry: &str, modules: Modules) -> Self {
        Self { entry: entry.into(), globals: Globals::needed_by(modules.values()), modules }
    }

    /// A program of one module.
    pub fn inline(source: &str) -> Self {
        Self::new(INLINE_NAME, [(INLINE_NAME.into(), source.into())].into())
    }

    /// The code of `script`. `config_maps` has the data of each ConfigMap that exists.
    pub fn of(script: &Script, config_maps: &BTreeMap<Key, Modules>) -> Result<Self> {
        let reference = match script.code()? {
            Code::Inline(source) => return Ok(Self::inline(source)),
            Code::InConfigMap(reference) => reference,
        };
        let config_map = reference.config_map();
        let modules = config_maps.get(&config_map).with_context(|| format!("ConfigMap {config_map} is missing"))?;
        let entry = reference.entry();
        let keys = Vec::from_iter(modules.keys());
        ensure!(modules.contains_key(entry), "ConfigMap {config_map} has no key {entry:?}. Its keys are {keys:?}");
        Ok(Self::new(entry, modules.clone()))
    }
}

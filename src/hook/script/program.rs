//! The code of a script.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::api::script::{Code, Script};
use crate::files::Modules;
use crate::object::Key;

/// The file name that errors give for a script's `source`.
const INLINE_NAME: &str = "script.source";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// The name of the module that exports the hooks.
    pub entry: String,
    pub modules: Modules,
}

impl Program {
    /// A program of one module.
    pub fn inline(source: &str) -> Self {
        Self { entry: INLINE_NAME.into(), modules: [(INLINE_NAME.into(), source.into())].into() }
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
        Ok(Self { entry: entry.into(), modules: modules.clone() })
    }
}

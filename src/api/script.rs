//! A hook that is a JavaScript module.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::duration;
use crate::object::Key;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
const DEFAULT_KEY: &str = "hook.js";

/// In place of `webhook`: a JavaScript module that exports a function named like the hook. Give `source` or
/// `configMapRef`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Script {
    /// The text of the module.
    pub source: Option<String>,
    pub config_map_ref: Option<ScriptReference>,
    /// The limit on one call, such as `200ms`. The default is 1s.
    pub timeout: Option<String>,
}

/// A ConfigMap that has the module. Its other keys can be imported as `./name.js`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ScriptReference {
    pub name: String,
    pub namespace: String,
    /// The default is `hook.js`.
    pub key: Option<String>,
}

/// Where a script's code is.
pub enum Code<'a> {
    Inline(&'a str),
    InConfigMap(&'a ScriptReference),
}

impl Script {
    pub fn code(&self) -> Result<Code<'_>> {
        match (&self.source, &self.config_map_ref) {
            (Some(source), None) => Ok(Code::Inline(source)),
            (None, Some(reference)) => Ok(Code::InConfigMap(reference)),
            _ => bail!("give exactly one of source and configMapRef"),
        }
    }

    pub fn timeout(&self) -> Result<Duration> {
        let timeout = self.timeout.as_deref().map_or(Ok(DEFAULT_TIMEOUT), duration::parse).context("timeout")?;
        ensure!(!timeout.is_zero(), "timeout must be more than zero");
        Ok(timeout)
    }
}

impl ScriptReference {
    pub fn config_map(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// The key of the module that exports the hook.
    pub fn entry(&self) -> &str {
        self.key.as_deref().unwrap_or(DEFAULT_KEY)
    }
}

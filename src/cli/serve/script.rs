//! Answers a hook call by calling a script's function.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::json;

use crate::cli::output::printable;
use crate::files;
use crate::hook::script::{Program, Script};
use crate::hook::{Call, HookError, HookName, Reservation};
use crate::inspect::Mask;

const LARGEST_REPLY_BYTES: usize = 64 << 20;

/// The functions that are served, by their paths.
pub struct Scripts(BTreeMap<String, Script>);

impl Scripts {
    /// `file` is a JavaScript module, or a manifest with one controller.
    pub async fn load(file: &Path, timeout: Duration) -> Result<Self> {
        let is_manifest = files::is_manifest(file);
        let programs = if is_manifest { programs_in_manifest(file)? } else { programs_in_module(file)? };
        let mut scripts = BTreeMap::new();
        let mut first_error = None;
        for (name, program) in programs {
            let script = Script::new(name, &program, timeout, LARGEST_REPLY_BYTES)?;
            match script.check().await {
                Ok(()) => _ = scripts.insert(format!("/{name}"), script),
                Err(HookError::Refused(refusal)) => _ = first_error.get_or_insert(refusal.summary),
                Err(error) => bail!(error),
            }
        }
        // A module need not export every hook, but a controller must have each that it declares.
        match first_error {
            Some(error) if is_manifest || scripts.is_empty() => bail!("{}: {error}", file.display()),
            _ => Ok(Self(scripts)),
        }
    }

    pub fn paths(&self) -> String {
        Vec::from_iter(self.0.keys().map(String::as_str)).join(", ")
    }

    pub async fn answer(&self, path: &str, request: Bytes) -> Response {
        let Some(script) = self.0.get(path) else {
            return (StatusCode::NOT_FOUND, format!("this server has only {}", self.paths())).into_response();
        };
        let mut console = Vec::new();
        let memory = &mut Reservation::default();
        let call = Call {
            request: request.clone(),
            cached: None,
            involves_secrets: false,
            memory,
            console: Some(&mut console),
        };
        let result = script.call(call).await;
        if !console.is_empty() {
            let mask = Mask::of_json([&*request].into_iter().chain(result.as_deref().ok()));
            for text in &console {
                mask.text(text).lines().for_each(|line| eprintln!("console: {}", printable(line)));
            }
        }
        let detail = match result {
            Ok(reply) => return ([(CONTENT_TYPE, "application/json")], reply).into_response(),
            Err(HookError::Refused(refusal)) => refusal.summary,
            Err(error) => error.to_string(),
        };
        // Metacontroller logs an error's body as it is.
        let problem = json!({"detail": Mask::of_json([&*request]).text(&detail)}).to_string();
        (StatusCode::INTERNAL_SERVER_ERROR, [(CONTENT_TYPE, "application/problem+json")], problem).into_response()
    }
}

fn programs_in_module(file: &Path) -> Result<Vec<(HookName, Program)>> {
    ensure!(!file.is_dir(), "{} is a folder: give the script in it, such as hook.js", file.display());
    let entry = file.file_name().unwrap_or_default().to_string_lossy();
    let program = Program::new(&entry, files::modules_around(file)?);
    Ok(HookName::ALL.map(|name| (name, program.clone())).into())
}

fn programs_in_manifest(file: &Path) -> Result<Vec<(HookName, Program)>> {
    let documents = files::objects(&[file.to_owned()])?;
    let [controller] = files::controllers(&documents, None)?[..] else {
        bail!("{} must have exactly one controller", file.display())
    };
    let config_maps = files::scripts_of(controller, &documents)?;
    let spec = controller.controller_spec().with_context(|| format!("{}: invalid spec", controller.at("spec")))?;
    let declared = spec.hooks().into_iter().flat_map(|hooks| [&hooks.sync, &hooks.finalize, &hooks.customize]);
    let mut programs = Vec::new();
    for (name, hook) in HookName::ALL.into_iter().zip(declared) {
        if let Some(script) = hook.as_ref().and_then(|hook| hook.script.as_ref()) {
            let program = Program::of(script, &config_maps);
            programs.push((name, program.with_context(|| controller.at(&format!("spec.hooks.{name}.script")))?));
        }
    }
    ensure!(!programs.is_empty(), "{}: the controller has no script", controller.at("spec.hooks"));
    Ok(programs)
}

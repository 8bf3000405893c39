//! `boathook test DIR`: runs a folder's cases.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use url::Url;

use super::HookFlag;
use crate::api::yaml;
use crate::cli::flags::Flags;
use crate::cli::output::{coloured_diff, print, printable};
use crate::controller::Settings;
use crate::files::{self, Case, Folder};
use crate::inspect::diff::unified;
use crate::inspect::outline::outline;
use crate::inspect::{Step, Transcript};
use crate::merge::normalize_numbers;
use crate::offline::{DryRun, Fixture};

/// Enough for children that come one at a time.
const MOST_ROUNDS: u32 = 100;

#[derive(Args)]
#[command(after_help = "Examples:\n  boathook test examples/hello\n  boathook test . --update")]
pub struct Options {
    /// A controller folder, whose folder `tests` has a case per file
    dir: PathBuf,
    /// Write what the hook does now into each case, as what it expects
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    hook: HookFlag,
}

struct Run {
    folder: Folder,
    hook_server: Url,
    updates: bool,
}

pub async fn run(options: Options) -> Result<()> {
    let folder = Folder::read(&options.dir)?;
    let dir = options.dir.join("tests");
    let files = files::manifests_in(&dir)?;
    ensure!(!files.is_empty(), "{} has no case", dir.display());
    let (hook_server, _process) = options.hook.start_and_wait(&folder).await?;
    let run = Run { folder, hook_server, updates: options.update };
    let mut failures = 0;
    for file in &files {
        let (verdict, cause) = match run.case(file).await {
            Ok(verdict) => (verdict, String::new()),
            Err(error) => ("FAILED", format!("{}\n", coloured_diff(&format!("{error:#}")))),
        };
        failures += usize::from(!cause.is_empty());
        print(&format!("{verdict:8}{}\n{cause}", printable(&file.to_string_lossy())))?;
    }
    ensure!(failures == 0, "{failures} of {} cases failed", files.len());
    Ok(())
}

impl Run {
    async fn case(&self, file: &Path) -> Result<&'static str> {
        let case = Case::read(file, &self.folder.objects)?;
        let (dry_run, first) = self.first_sync(&case).await?;
        let settings = &case.document.value;
        match (&first.error, settings["expectError"].as_str()) {
            (Some(error), Some(part)) if error.contains(part) => return Ok("ok"),
            (Some(error), _) => bail!("the sync failed: {error}"),
            (None, Some(part)) => bail!("the sync did not fail with {part:?}"),
            (None, None) => {}
        }
        let plan = outline(&first)?;
        let [expected, actual] = [settings["expect"].clone(), json!(plan)].map(|mut it| {
            normalize_numbers(&mut it);
            it
        });
        if expected != actual && !self.updates {
            let expected = if expected == Value::Null { String::new() } else { yaml(&expected)? };
            let diff = unified(["expected", "actual"], &expected, &yaml(&actual)?);
            bail!("{diff}If the new plan is right, run this again with --update.");
        }
        if settings["settles"] != false {
            settle(&dry_run, first).await?;
        }
        if expected == actual {
            return Ok("ok");
        }
        replace(file, &case.expecting(&plan)?).with_context(|| format!("cannot write {}", file.display()))?;
        Ok("updated")
    }

    async fn first_sync(&self, case: &Case) -> Result<(DryRun, Transcript)> {
        let known =
            [&self.folder.objects[..], &case.children, &case.objects, std::slice::from_ref(&case.parent)].concat();
        let wanted = case.document.value["controller"].as_str();
        let mut fixtures = Vec::new();
        for controller in self.folder.controllers() {
            if wanted.is_none_or(|name| {
                controller.controller_kind().is_some_and(|it| it.identifies(controller.name(), name))
            }) {
                let fixture = Fixture::new(controller, &known).await?;
                let (resource, parent) = fixture.put(&case.parent)?;
                if fixture.as_parent(&resource, &parent).is_some() {
                    fixtures.push((fixture, resource, parent));
                }
            }
        }
        let place = || case.document.at(if wanted.is_some() { "controller" } else { "parent" });
        ensure!(
            fixtures.len() < 2,
            "{}: several controllers select the parent, so name one with `controller`",
            place()
        );
        let (fixture, resource, parent) =
            fixtures.pop().with_context(|| format!("{}: no such controller selects the parent", place()))?;
        for object in &case.objects {
            fixture.put(object)?;
        }
        if let Some(parent) = fixture.as_parent(&resource, &parent) {
            fixture.put_children(&parent, &case.children)?;
        }
        let settings = Settings { hook_server: Some(self.hook_server.clone()), ..Flags::defaults().settings()? };
        let dry_run = fixture.dry_run(settings).await?;
        let first = dry_run.sync(&resource, parent.key()).await?.context("the parent is gone")?;
        Ok((dry_run, first))
    }
}

/// Syncs again on what the last sync left, until one writes nothing.
async fn settle(dry_run: &DryRun, mut last: Transcript) -> Result<()> {
    for round in 2..=MOST_ROUNDS {
        if last.steps.is_empty() {
            return Ok(());
        }
        let Some(next) = dry_run.sync(&last.resource, last.parent.key()).await? else { return Ok(()) };
        if let Some(error) = &next.error {
            bail!("sync {round}, on what the one before it wrote, failed: {error}");
        }
        last = next;
    }
    let steps = Vec::from_iter(last.steps.iter().map(Step::to_string)).join("; ");
    ensure!(steps.is_empty(), "the hook never settles. Sync {MOST_ROUNDS} would still {steps}");
    Ok(())
}

/// Replaces the text of a file, whole or not at all. A symbolic link is followed.
fn replace(file: &Path, text: &str) -> Result<()> {
    let file = file.canonicalize()?;
    let mut new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    new.write_all(text.as_bytes())?;
    new.as_file().set_permissions(fs::metadata(&file)?.permissions())?;
    Ok(new.persist(&file).map(drop)?)
}

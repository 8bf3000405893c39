//! `boathook test DIR`: runs a folder's cases.

mod run;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use run::CaseRun;
use url::Url;

use super::flags::{FolderFlags, HookFlag};
use crate::cli::output::{coloured_diff, print, printable};
use crate::files::{self, Case, Folder};

const EXAMPLES: &str = "Examples:
  boathook test examples/hello
  boathook test . --update
  boathook test . -k config/default --controller hello";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// A controller's folder, or its one file. The folder `tests` there has a case per file
    #[arg(required_unless_present = "kustomize")]
    dir: Option<PathBuf>,
    /// Write what the hook does now into each case, as what it expects
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    folder: FolderFlags,
    #[command(flatten)]
    hook: HookFlag,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Passed,
    Updated,
    /// The case is for a controller that `--controller` leaves out.
    Skipped,
}

pub async fn run(options: Options) -> Result<()> {
    let folder = options.folder.read(options.dir.as_ref())?;
    let dir = folder.source.dir.join("tests");
    let files = if dir.exists() { files::manifests_in(&dir)? } else { Vec::new() };
    ensure!(
        !files.is_empty(),
        "{} has no case. Add a YAML file there with an object as its `parent`, and run this with --update",
        dir.display()
    );
    let server = options.hook.start_and_wait(&folder).await?;
    let mut failures = 0;
    let mut skipped = 0;
    for file in &files {
        let name = printable(&file.to_string_lossy());
        let mut warnings = Vec::new();
        let result = run_case(&folder, server.url.as_ref(), file, options.update, &mut warnings).await;
        failures += usize::from(result.is_err());
        skipped += usize::from(matches!(result, Ok(Verdict::Skipped)));
        print(&match result {
            Ok(Verdict::Passed) => format!("ok      {name}\n"),
            Ok(Verdict::Updated) => format!("updated {name}\n"),
            Ok(Verdict::Skipped) => format!("skipped {name}\n"),
            Err(error) => format!("FAILED  {name}\n{}\n", coloured_diff(&format!("{error:#}"))),
        })?;
        for warning in warnings {
            eprintln!("warning: {name}: {}", printable(&warning));
        }
    }
    ensure!(failures == 0, "{failures} of {} cases failed", files.len() - skipped);
    ensure!(skipped < files.len(), "no case in {} is for that controller: add one", dir.display());
    Ok(())
}

async fn run_case(
    folder: &Folder,
    hook_server: Option<&Url>,
    file: &Path,
    updates: bool,
    warnings: &mut Vec<String>,
) -> Result<Verdict> {
    let case = Case::read(file, &folder.objects)?;
    let Some(run) = CaseRun::start(folder, &case, hook_server, updates, warnings).await? else {
        return Ok(Verdict::Skipped);
    };
    let new_plans = run.finish().await?;
    if new_plans.is_empty() {
        return Ok(Verdict::Passed);
    }
    replace(file, &case.expecting(&new_plans)?).with_context(|| format!("cannot write {}", file.display()))?;
    Ok(Verdict::Updated)
}

/// Replaces the text of a file, whole or not at all. A symbolic link is followed.
fn replace(file: &Path, text: &str) -> Result<()> {
    let file = file.canonicalize()?;
    let mut new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    new.write_all(text.as_bytes())?;
    new.as_file().set_permissions(fs::metadata(&file)?.permissions())?;
    Ok(new.persist(&file).map(drop)?)
}

//! `boathook diff`: what a sync would write to a live cluster.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use futures::{StreamExt, stream};

use super::flags::ApplyFlags;
use super::output::{coloured_diff, print, print_remarks, printable, quoted_reply};
use super::parents::{ParentFlags, Selection};
use crate::controller::{Declaration, Settings};
use crate::files;
use crate::inspect::{Mask, Transcript, diff};
use crate::offline::DryRun;
use crate::plan::action::Operation;

const AFTER_HELP: &str =
    "It really calls the sync and customize hooks. It calls no finalize hook, and makes each write \
as a dry run.

Exit status: 0 for no change, 1 for changes, 2 for errors.

Examples:
  boathook diff greeting/world -n shop
  boathook diff --all -f greeting.yaml
  boathook diff --all --controller hello --hook-url http://localhost:8080";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Options {
    #[command(flatten)]
    parents: ParentFlags,
    /// Run the controllers and scripts in this file or folder instead of the cluster's, or - for stdin
    #[arg(long = "filename", short, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    apply: ApplyFlags,
}

struct Run<'a> {
    selection: &'a Selection,
    apply: ApplyFlags,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    parents: usize,
    changes: usize,
    /// Those of `changes` that delete or recreate an object.
    deletions: usize,
    holds: usize,
    waits: usize,
    warnings: usize,
    errors: usize,
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let documents = files::objects(&options.files)?;
    let local = files::controllers(&documents, None)?.into_iter().map(|it| Declaration::from_files(it, &documents));
    let local = local.collect::<Result<Vec<_>>>()?;
    ensure!(
        options.files.is_empty() || !local.is_empty(),
        "the files have no controller: give its file or folder to -f"
    );
    let selection = &Selection::new(options.parents, local).await?;
    let mut run = Run { selection, apply: options.apply, counts: Counts::default() };
    for controller in &selection.controllers {
        if let Err(error) = run.diff_controller(controller).await {
            run.report_error(&format!("{controller}: {error:#}"));
        }
    }
    let Counts { parents, changes, deletions, holds, waits, warnings, errors } = run.counts;
    ensure!(errors == 0, "the diff is incomplete");
    selection.ensure_found(parents)?;
    let held = if holds > 0 { format!(" Held deletions: {holds}.") } else { String::new() };
    eprintln!(
        "Parents synced: {parents}. Writes: {changes}. Waiting: {waits}. Deletions: {deletions}. Warnings: {warnings}.{held}"
    );
    Ok(u8::from(changes + waits + holds > 0).into())
}

impl Run<'_> {
    async fn diff_controller(&mut self, controller: &Declaration) -> Result<()> {
        let settings = Settings { apply_strategy: self.apply.strategy(), ..self.selection.settings()? };
        let workers = settings.workers;
        let dry_run = DryRun::against(&self.selection.api, controller.clone(), settings).await?;
        let parents = self.selection.parents(&dry_run);
        let mut syncs = stream::iter(&parents).map(|(resource, it)| dry_run.sync(resource, it.key())).buffered(workers);
        while let Some(sync) = syncs.next().await {
            if let Some(sync) = sync? {
                self.show(&sync, dry_run.spec().is_paused(&sync.parent))?;
            }
        }
        Ok(())
    }

    fn show(&mut self, sync: &Transcript, is_paused: bool) -> Result<()> {
        self.counts.parents += 1;
        self.counts.holds += sync.holds.len();
        self.counts.waits += sync.waits.len();
        self.counts.warnings += sync.warnings.len() + sync.caveats.len();
        print_remarks(sync);
        if sync.is_cut_short || is_paused {
            let cause = if is_paused { "it is paused" } else { "it is due a call of the finalize hook" };
            eprintln!("skipped {}: {cause}", printable(&sync.subject()));
        }
        let mask = Mask::of([sync]);
        for write in sync.writes.iter().filter(|write| write.error.is_none()) {
            if let Some(diff) = diff::of_write(write, &mask)? {
                self.counts.changes += 1;
                self.counts.deletions +=
                    usize::from(matches!(write.operation, Operation::Delete | Operation::Recreate));
                let note = if diff.is_empty() { ": only Boathook's record of it changes" } else { "" };
                print(&format!(
                    "# {}\n{}",
                    printable(&mask.text(&format!("{}: {write}{note}", sync.subject()))),
                    coloured_diff(&diff)
                ))?;
            }
        }
        if let Some(error) = &sync.error {
            self.report_error(&format!("{}: {error}", sync.subject()));
            if let Some(body) = sync.error_reply() {
                eprintln!("{}", quoted_reply(&mask.text(&body)));
            }
        }
        Ok(())
    }

    fn report_error(&mut self, message: &str) {
        self.counts.errors += 1;
        eprintln!("error: {}", printable(message));
    }
}

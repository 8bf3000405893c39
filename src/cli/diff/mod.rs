//! `boathook diff`: what a sync would write to a live cluster.

mod summary;
mod totals;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use futures::{StreamExt, stream};

use self::summary::Summary;
use self::totals::Totals;
use super::flags::ApplyFlags;
use super::output::{Format, coloured_diff, print, print_remarks, printable, quoted_reply};
use super::parents::{ParentFlags, Selection};
use super::replacements::Replacements;
use crate::controller::{Declaration, SYNCS_PER_WORKER, Settings};
use crate::inspect::diff::Difference;
use crate::inspect::{Mask, Transcript};

const AFTER_HELP: &str =
    "It really calls the sync and customize hooks. It calls no finalize hook, and makes each write \
as a dry run.

Exit status: 0 for no change, 1 for changes, 2 for errors.

Examples:
  boathook diff greeting/world -n shop
  boathook diff --all -f greeting.yaml --summary
  boathook diff --all --controller hello --hook-url http://localhost:8080";

/// A summary prints the errors of so many parents, and counts the rest.
const ERRORS_IN_A_SUMMARY: usize = 10;

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Options {
    #[command(flatten)]
    parents: ParentFlags,
    /// Run the controllers and scripts in this file or folder instead of the cluster's, or - for stdin
    #[arg(long = "filename", short, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Instead of each diff, print how many parents make each change, with deletions first
    #[arg(long)]
    summary: bool,
    /// Print the summary as data
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    apply: ApplyFlags,
}

struct Run<'a> {
    selection: &'a Selection,
    apply: ApplyFlags,
    totals: Totals,
    /// `None` if each diff is printed.
    summary: Option<Summary>,
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let selection = &Selection::new(options.parents, &Replacements::read(&options.files)?).await?;
    let summary = (options.summary || options.output.is_some()).then(Summary::default);
    let mut run = Run { selection, apply: options.apply, totals: Totals::default(), summary };
    for controller in &selection.controllers {
        if let Err(error) = run.diff_controller(controller).await {
            run.totals.errors += 1;
            eprintln!("error: {}", printable(&format!("{controller}: {error:#}")));
        }
    }
    let Run { totals, summary, .. } = run;
    if totals.errors > 0 {
        eprintln!("error: the diff is incomplete");
    } else {
        selection.ensure_found(totals.parents)?;
    }
    match (summary, options.output) {
        (Some(summary), Some(format)) => format.print(&summary.data(&totals))?,
        (Some(summary), None) => print(&format!("{summary}{totals}\n"))?,
        (None, _) => eprintln!("{totals}"),
    }
    Ok(totals.exit_code().into())
}

impl Run<'_> {
    async fn diff_controller(&mut self, controller: &Declaration) -> Result<()> {
        let settings = Settings { apply_strategy: self.apply.strategy(), ..self.selection.settings()? };
        let at_once = settings.workers * SYNCS_PER_WORKER;
        let dry_run = self.selection.dry_run(controller, settings).await?;
        let parents = self.selection.parents(&dry_run);
        let mut syncs = stream::iter(&parents).map(|(resource, it)| dry_run.sync(resource, it.key())).buffered(at_once);
        while let Some(sync) = syncs.next().await {
            if let Some(mut sync) = sync? {
                // A preview that could not look at some children must not pass for one that found no change.
                if let Some(cluster) = sync.unavailable_clusters.first() {
                    sync.error
                        .get_or_insert(format!("cluster {cluster} is unavailable, so its children are not shown"));
                }
                self.take(&sync, dry_run.spec().is_paused(&sync.parent))?;
                dry_run.forget(&sync);
            }
        }
        Ok(())
    }

    /// Counts one sync, and prints it or adds it to the summary. Nothing else of it is kept.
    fn take(&mut self, sync: &Transcript, is_paused: bool) -> Result<()> {
        let writes = sync.writes.iter().filter(|write| write.error.is_none());
        let differences = writes.filter_map(|write| Difference::of(write).transpose()).collect::<Result<Vec<_>>>()?;
        let skip_cause = match (is_paused, sync.is_cut_short) {
            (true, _) => Some("it is paused"),
            (false, true) => Some("it is due a call of the finalize hook"),
            (false, false) => None,
        };
        let mask = Mask::of([sync]);
        self.totals.add(sync, &differences);
        match &mut self.summary {
            Some(summary) => summary.add(sync, &differences, skip_cause, &mask),
            None => print_diffs(sync, differences, skip_cause, &mask)?,
        }
        let is_error_shown = self.summary.is_none() || self.totals.errors <= ERRORS_IN_A_SUMMARY;
        if let Some(error) = sync.error.as_ref().filter(|_| is_error_shown) {
            eprintln!("error: {}", printable(&format!("{}: {error}", sync.subject())));
            if let Some(body) = sync.error_reply() {
                eprintln!("{}", quoted_reply(&mask.text(&body)));
            }
        }
        Ok(())
    }
}

fn print_diffs(sync: &Transcript, differences: Vec<Difference>, skip_cause: Option<&str>, mask: &Mask) -> Result<()> {
    print_remarks(sync);
    if let Some(cause) = skip_cause {
        eprintln!("skipped {}: {cause}", printable(&sync.subject()));
    }
    for difference in differences {
        let write = difference.write;
        let diff = difference.text(mask)?;
        let note = if diff.is_empty() { ": only Boathook's record of it changes" } else { "" };
        let title = printable(&mask.text(&format!("{}: {write}{note}", sync.subject())));
        print(&format!("# {title}\n{}", coloured_diff(&diff)))?;
    }
    Ok(())
}

//! `boathook diff`: what a sync would write to a live cluster.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use futures::{StreamExt, stream};
use url::Url;

use super::connection::Connection;
use super::flags::{self, ApplyFlags, Flags};
use super::output::{coloured_diff, print, print_remarks, printable, quoted_reply};
use super::status::find;
use crate::cluster::Api;
use crate::controller::{Declaration, Settings};
use crate::hook::HookName;
use crate::inspect::{Mask, Transcript, diff};
use crate::object::{Object, Resource};
use crate::offline::DryRun;
use crate::plan::action::Operation;
use crate::plan::readiness::ReadyParents;

const AFTER_HELP: &str =
    "It really calls the sync and customize hooks. It calls no finalize hook, and makes each write \
as a dry run.

Exit status: 0 for no change, 1 for changes, 2 for errors.

Examples:
  boathook diff greeting/world -n shop
  boathook diff --all --controller hello --hook-url http://localhost:8080";

#[derive(Args)]
#[command(after_help = AFTER_HELP, group = ArgGroup::new("parents").required(true))]
pub struct Options {
    /// A parent
    #[arg(value_name = "KIND/NAME", group = "parents")]
    parent: Option<String>,
    /// Every parent, in every namespace unless -n is given
    #[arg(long, group = "parents")]
    all: bool,
    /// Only this controller: NAME, cc/NAME or dec/NAME
    #[arg(long, value_name = "NAME")]
    controller: Option<String>,
    /// Call this server instead, such as a port-forward. Each hook keeps its own path, and no credentials are sent
    #[arg(long, value_name = "URL", value_parser = flags::hook_url)]
    hook_url: Option<Url>,
    #[command(flatten)]
    apply: ApplyFlags,
    #[command(flatten)]
    connection: Connection,
}

struct Run {
    options: Options,
    api: Arc<Api>,
    target: Option<(Arc<Resource>, Object)>,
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
    let (api, namespace) = options.connection.open().await?;
    let api = Arc::new(api.restricted(Flags::defaults().request_limits(None)));
    let mut controllers = Declaration::list(&api).await?;
    let all = controllers.clone();
    if let Some(name) = &options.controller {
        controllers.retain(|controller| controller.is_called(name));
        ensure!(!controllers.is_empty(), "there is no controller {name:?}");
    }
    let mut run = Run { options, api, target: None, counts: Counts::default() };
    if let Some(parent) = &run.options.parent {
        let target = run.target.insert(find(&run.api, parent, &namespace).await?);
        controllers.retain(|controller| controller.has_parents_of(&target.0));
    }
    for controller in controllers {
        if let Err(error) = run.diff_controller(&controller, &all).await {
            run.report_error(&format!("{controller}: {error:#}"));
        }
    }
    let Counts { parents, changes, deletions, holds, waits, warnings, errors } = run.counts;
    ensure!(errors == 0, "the diff is incomplete");
    ensure!(parents > 0 || run.options.all, "no controller selects {}", run.options.parent.unwrap_or_default());
    let held = if holds > 0 { format!(" Held deletions: {holds}.") } else { String::new() };
    eprintln!(
        "Parents synced: {parents}. Writes: {changes}. Waiting: {waits}. Deletions: {deletions}. Warnings: {warnings}.{held}"
    );
    Ok(u8::from(changes + waits + holds > 0).into())
}

impl Run {
    async fn diff_controller(&mut self, controller: &Declaration, all: &[Declaration]) -> Result<()> {
        let settings = Settings {
            hook_server: self.options.hook_url.clone(),
            apply_strategy: self.options.apply.strategy(),
            withheld_hooks: &[HookName::Finalize],
            ready_parents: Arc::new(ReadyParents::of(all.iter().map(|it| &*it.object))).into(),
            ..Flags::defaults().settings()?
        };
        let workers = settings.workers;
        let dry_run = DryRun::against(&self.api, controller.clone(), settings).await?;
        let mut parents = dry_run.parents();
        parents.retain(|(_, parent)| match (&self.target, &self.options.connection.namespace) {
            (Some((_, target)), _) => parent.uid() == target.uid(),
            (None, namespace) => namespace.as_ref().is_none_or(|it| it == parent.key().namespace()),
        });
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

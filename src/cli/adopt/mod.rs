//! `boathook adopt`: gives a parent the existing objects that its hook names.
//!
//! The command cuts each object's stale ties, and labels it for the parent. The running controller then takes the
//! object over as under `adoptExisting`. So the caller needs the right to patch the object, and none to write a ledger.

mod events;
mod handover;
mod ownership;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use tokio::time::sleep;

use self::handover::Handover;
use self::ownership::{Adopter, Owners};
use super::output::printable;
use super::parents::{ParentFlags, Selection};
use super::replacements::Replacements;
use crate::controller::{Declaration, Settings};
use crate::object::Namespaces;
use crate::offline::DryRun;

const AFTER_HELP: &str =
    "It calls the sync and customize hooks, as `diff` does. If a hook cannot be reached from here, \
it goes by the parents' NameConflict Events. It never takes an object that another living parent has.

Examples:
  boathook adopt --all -n shop --dry-run
  boathook adopt webapp/shop -n shop --hook-url http://localhost:8080";

const HOOK_URL_REMEDY: &str = "To reach the hook from here, give --hook-url with a port-forward";
/// How often the objects of one parent are sought. A hook may name more once it has seen the first ones.
const MOST_ROUNDS: u32 = 20;
/// The time that the controller is given to sync a parent and to record its Events.
const EVENT_DELAY: Duration = Duration::from_secs(3);

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Options {
    #[command(flatten)]
    parents: ParentFlags,
    /// Only print what would be adopted
    #[arg(long)]
    dry_run: bool,
}

struct Run<'a> {
    selection: &'a Selection,
    owners: &'a Owners<'a>,
    is_dry: bool,
    parent_count: usize,
    /// How many objects the hooks and the Events have named, and how many of those were given to a parent.
    named_count: usize,
    given_count: usize,
    failures: Vec<String>,
    /// The error of each hook in whose place Events were read.
    hook_errors: Vec<String>,
}

pub async fn run(options: Options) -> Result<()> {
    let selection = &Selection::new(options.parents, &Replacements::default()).await?;
    let mut run = Run {
        selection,
        owners: &Owners::new(&selection.api, &selection.all_controllers).await?,
        is_dry: options.dry_run,
        parent_count: 0,
        named_count: 0,
        given_count: 0,
        failures: Vec::new(),
        hook_errors: Vec::new(),
    };
    for controller in &selection.controllers {
        if let Err(error) = run.adopt_for_controller(controller).await {
            run.failures.push(format!("{controller}: {error:#}"));
        }
    }
    // Without a hook and without an Event, there may be no conflict, or Boathook may be down.
    if run.named_count == 0 && !run.hook_errors.is_empty() {
        let errors = run.hook_errors.join("\n");
        run.failures.push(format!("{errors}\nNo parent has a NameConflict Event either. {HOOK_URL_REMEDY}"));
    } else {
        for error in &run.hook_errors {
            let remedy = "If a parent still has a conflict, give --hook-url with a port-forward";
            eprintln!("warning: {}. The NameConflict Events were used instead. {remedy}", printable(error));
        }
    }
    eprintln!(
        "Parents: {}. Objects {}: {}.",
        run.parent_count,
        if run.is_dry { "to give" } else { "given" },
        run.given_count
    );
    ensure!(run.failures.is_empty(), "some parents may still lack children:\n{}", run.failures.join("\n"));
    selection.ensure_found(run.parent_count)
}

impl Run<'_> {
    async fn adopt_for_controller(&mut self, controller: &Declaration) -> Result<()> {
        let settings =
            Settings { namespaces: self.namespaces_to_read(controller).await?, ..self.selection.settings()? };
        let may_use_events = settings.hook_server.is_none() && !controller.object.is_paused();
        let dry_run = self.selection.dry_run(controller, settings).await?;
        let parents = self.selection.parents(&dry_run);
        let adopters =
            Vec::from_iter(parents.iter().map(|(resource, parent)| Adopter { controller, resource, parent }));
        self.parent_count += adopters.len();

        let api = if self.is_dry { self.selection.api.dry() } else { (*self.selection.api).clone() };
        let mut handover = Handover::new(api, self.owners, &dry_run);
        let mut events_result = Ok(());
        for (index, adopter) in adopters.iter().enumerate() {
            if dry_run.spec().is_paused(adopter.parent) {
                self.failures.push(format!("{adopter} is paused. Remove boathook/paused, and run this again"));
                continue;
            }
            match self.adopt_by_hook(&dry_run, &mut handover, adopter).await {
                Ok(()) => {}
                // A hook that is out of reach would fail for every parent, each after its timeout.
                Err(error) if may_use_events => {
                    self.hook_errors.push(format!("{adopter}: {error:#}"));
                    events_result = self.adopt_by_events(&dry_run, &mut handover, &adopters[index..]).await;
                    break;
                }
                Err(error) => self.failures.push(format!("{adopter}: {error:#}. {HOOK_URL_REMEDY}")),
            }
        }
        let waited = handover.wait_for_takeover().await;
        self.named_count += handover.named_count();
        self.given_count += handover.given_count;
        self.failures.extend(handover.failures);
        events_result.and(waited)
    }

    /// Only the parents' namespace is read where that is enough, so that rights in that namespace are enough too.
    async fn namespaces_to_read(&self, controller: &Declaration) -> Result<Namespaces> {
        let Some(namespace) = self.selection.namespace() else { return Ok(Namespaces::default()) };
        let has_customize_hook = controller.spec()?.hooks().is_some_and(|hooks| hooks.customize.is_some());
        let may_look_elsewhere =
            has_customize_hook || controller.resolve(&self.owners.discovery).await?.reaches_outside();
        Ok(if may_look_elsewhere { Namespaces::default() } else { Namespaces::only([namespace.to_owned()]) })
    }

    /// Fails only if the hook gives no usable reply at all.
    async fn adopt_by_hook<'a>(
        &self,
        dry_run: &DryRun,
        handover: &mut Handover<'a>,
        adopter: &'a Adopter<'a>,
    ) -> Result<()> {
        for round in 0..MOST_ROUNDS {
            let Some(sync) = dry_run.sync(adopter.resource, adopter.parent.key()).await? else { break };
            let conflicts = match (sync.name_conflicts, sync.error) {
                (Some(conflicts), _) => conflicts,
                // The parent is being deleted, or is no longer selected.
                (None, None) => break,
                (None, Some(error)) => {
                    ensure!(round > 0, error);
                    let message = printable(&format!("{adopter}: the hook could not be asked again: {error}"));
                    eprintln!("warning: {message}. If it names more objects once it has these, run this again");
                    break;
                }
            };
            // After a dry run, the hook would be sent the same again.
            if handover.give_all(adopter, conflicts).await == 0 || self.is_dry {
                break;
            }
        }
        Ok(())
    }

    async fn adopt_by_events<'a>(
        &self,
        dry_run: &DryRun,
        handover: &mut Handover<'a>,
        adopters: &'a [Adopter<'a>],
    ) -> Result<()> {
        for _ in 0..MOST_ROUNDS {
            sleep(EVENT_DELAY).await;
            let mut conflicts = events::name_conflicts(&self.selection.api, dry_run.spec(), adopters).await?;
            let mut given_count = 0;
            for adopter in adopters {
                given_count +=
                    handover.give_all(adopter, conflicts.remove(adopter.parent.uid()).unwrap_or_default()).await;
            }
            if given_count == 0 || self.is_dry {
                break;
            }
            handover.wait_for_takeover().await?;
        }
        Ok(())
    }
}

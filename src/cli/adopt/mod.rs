//! `boathook adopt`: gives a parent the existing objects that its hook names.
//!
//! The command cuts each object's stale ties, and labels it for the parent. The running controller then takes the
//! object over as under `adoptExisting`. So the caller needs the right to patch the object, and none to write a ledger.

mod ownership;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::ownership::{Adopter, Owners};
use super::output::{print, printable};
use super::parents::{ParentFlags, Selection};
use crate::api::annotations::ADOPTED_BY_LABEL;
use crate::api::ledger::{CLAIM_LABEL, PARENT_LABEL};
use crate::controller::{Declaration, Settings};
use crate::object::{Namespaces, Object, ObjectRef};
use crate::offline::DryRun;
use crate::plan::output::abridged;
use crate::plan::spec::ResolvedSpec;

const AFTER_HELP: &str = "It calls the sync and customize hooks, as `diff` does. It never takes an object that \
another living parent has.

Examples:
  boathook adopt --all -n shop --dry-run
  boathook adopt webapp/shop -n shop --hook-url http://localhost:8080";

/// How often one object is read and patched, if someone keeps changing it in between.
const TRIES: u32 = 5;
/// How often the hook is asked about one parent. It may name more objects once it has seen the first ones.
const MOST_ROUNDS: u32 = 20;
/// For how long the command waits for the running controller to take over one more object.
const TAKEOVER_PATIENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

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
    owners: Owners<'a>,
    is_dry: bool,
    parent_count: usize,
    given_count: usize,
    failures: Vec<String>,
}

pub async fn run(options: Options) -> Result<()> {
    let selection = &Selection::new(options.parents).await?;
    let owners = Owners::new(&selection.api, &selection.all_controllers).await?;
    let mut run =
        Run { selection, owners, is_dry: options.dry_run, parent_count: 0, given_count: 0, failures: Vec::new() };
    for controller in &selection.controllers {
        if let Err(error) = run.adopt_for_controller(controller).await {
            run.failures.push(format!("{controller}: {error:#}"));
        }
    }
    let verb = if run.is_dry { "to give" } else { "given" };
    eprintln!("Parents: {}. Objects {verb}: {}.", run.parent_count, run.given_count);
    ensure!(run.failures.is_empty(), "some parents still lack children:\n{}", run.failures.join("\n"));
    selection.ensure_found(run.parent_count)
}

impl Run<'_> {
    async fn adopt_for_controller(&mut self, controller: &Declaration) -> Result<()> {
        let settings =
            Settings { namespaces: self.namespaces_to_read(controller).await?, ..self.selection.settings()? };
        let dry_run = DryRun::against(&self.selection.api, controller.clone(), settings).await?;
        let parents = self.selection.parents(&dry_run);
        let adopters =
            Vec::from_iter(parents.iter().map(|(resource, parent)| Adopter { controller, resource, parent }));
        let mut given = Vec::new();
        for adopter in &adopters {
            match self.adopt_for_parent(&dry_run, adopter).await {
                Ok(objects) => given.extend(objects.into_iter().map(|object| (adopter, object))),
                Err(error) => self.failures.push(format!("{adopter}: {error:#}")),
            }
        }
        self.parent_count += adopters.len();
        self.given_count += given.len();
        if !self.is_dry {
            self.wait_for_takeover(controller, dry_run.spec(), &given).await?;
        }
        Ok(())
    }

    /// Returns once the controller has all that was `given` to its parents, or has stopped making progress. The latter
    /// is no error: the labels stay, and take effect when the controller runs.
    async fn wait_for_takeover(
        &self,
        controller: &Declaration,
        spec: &ResolvedSpec,
        given: &[(&Adopter<'_>, ObjectRef)],
    ) -> Result<()> {
        let patience = if controller.object.is_paused() { Duration::ZERO } else { TAKEOVER_PATIENCE };
        let mut deadline = Instant::now() + patience;
        let mut left = Vec::new();
        for (adopter, object) in given {
            loop {
                let live = self.selection.api.get(&object.resource, &object.key).await?;
                if live.is_none_or(|live| adopter.has(spec, &live)) {
                    deadline = Instant::now() + patience;
                    break;
                }
                if Instant::now() >= deadline {
                    left.push(object.to_string());
                    break;
                }
                sleep(POLL_INTERVAL).await;
            }
        }
        if !left.is_empty() {
            let message = format!("{controller} has not taken these over yet: {}", abridged(left.into_iter()));
            eprintln!(
                "warning: {}. It does once it runs, and `boathook status` shows whether it does.",
                printable(&message)
            );
        }
        Ok(())
    }

    /// Only the parents' namespace is read where that is enough, so that rights in that namespace are enough too.
    async fn namespaces_to_read(&self, controller: &Declaration) -> Result<Namespaces> {
        let Some(namespace) = self.selection.namespace() else { return Ok(Namespaces::default()) };
        let has_customize_hook = controller.spec()?.hooks().is_some_and(|hooks| hooks.customize.is_some());
        let may_look_elsewhere =
            has_customize_hook || controller.resolve(&self.owners.discovery).await?.reaches_outside();
        Ok(if may_look_elsewhere { Namespaces::default() } else { Namespaces::only([namespace.to_owned()]) })
    }

    /// Returns the objects that were given to the parent.
    async fn adopt_for_parent(&mut self, dry_run: &DryRun, adopter: &Adopter<'_>) -> Result<Vec<ObjectRef>> {
        ensure!(!dry_run.spec().is_paused(adopter.parent), "it is paused. Remove boathook/paused, and run this again");
        let mut seen = HashSet::new();
        let mut given = Vec::new();
        for round in 0..MOST_ROUNDS {
            let Some(sync) = dry_run.sync(adopter.resource, adopter.parent.key()).await? else { break };
            let mut conflicts = match (sync.name_conflicts, sync.error) {
                (Some(conflicts), _) => conflicts,
                // The parent is being deleted, or is no longer selected.
                (None, None) => break,
                (None, Some(error)) if round == 0 => {
                    bail!("{error}. If the hook cannot be reached from here, give --hook-url with a port-forward")
                }
                (None, Some(error)) => {
                    let remedy = "If it names more objects once it has these, run this again";
                    eprintln!(
                        "warning: {}",
                        printable(&format!("{adopter}: the hook was not asked again: {error}. {remedy}"))
                    );
                    break;
                }
            };
            conflicts.retain(|object| seen.insert((object.resource.clone(), object.key.clone())));
            let count_before = given.len();
            for object in conflicts {
                match self.give(dry_run, adopter, &object).await {
                    Ok(true) => given.push(object),
                    Ok(false) => {}
                    Err(error) => self.failures.push(format!("{adopter} does not get {object}: {error:#}")),
                }
            }
            // After a dry run, the hook would be sent the same again.
            if given.len() == count_before || self.is_dry {
                break;
            }
        }
        Ok(given)
    }

    /// Returns false if there turns out to be nothing to give.
    async fn give(&self, dry_run: &DryRun, adopter: &Adopter<'_>, object: &ObjectRef) -> Result<bool> {
        let api = if self.is_dry { self.selection.api.dry() } else { (*self.selection.api).clone() };
        for _ in 0..TRIES {
            // The controller creates the child once its name is free.
            let live = api.get(&object.resource, &object.key).await?.filter(|live| !live.is_terminating());
            let Some(live) = live else { return Ok(false) };
            // The controller may have taken the object over since the hook was asked.
            if live.is_controlled_by(adopter.parent) && adopter.has(dry_run.spec(), &live) {
                return Ok(false);
            }
            let is_known_to_be_free = self.owners.ensure_free(adopter, &object.resource, &live).await?;
            match api
                .merge_patch(&object.resource, &object.key, &offer(&live, adopter.parent, is_known_to_be_free)?)
                .await
            {
                Err(error) if error.is_conflict() => continue,
                reply => dry_run.learn(&object.resource, reply.context("cannot patch it")?),
            }
            let verb = if self.is_dry { "would give" } else { "gave" };
            let unless = if is_known_to_be_free { "" } else { ", unless another parent's ledger lists it" };
            print(&format!("{}\n", printable(&format!("{verb} {object} to {adopter}{unless}"))))?;
            return Ok(true);
        }
        bail!("it keeps changing")
    }
}

/// The patch that takes `live` from its dead owner, and labels it for `parent`.
///
/// Unless the object `is_known_to_be_free`, it keeps the label that leads to its ledger. The controller then looks
/// there itself, and leaves the object alone if that ledger lists it.
fn offer(live: &Object, parent: &Object, is_known_to_be_free: bool) -> Result<Value> {
    let metadata: Value = live.fields()?.get("metadata")?;
    let mut owners = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
    owners.retain(|owner| owner["controller"] != true);
    let mut labels = json!({ADOPTED_BY_LABEL: parent.uid()});
    if is_known_to_be_free {
        labels[PARENT_LABEL] = Value::Null;
        labels[CLAIM_LABEL] = Value::Null;
    }
    // The resourceVersion makes sure that the object is still the one that was found to be free.
    Ok(
        json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "ownerReferences": owners, "labels": labels}}),
    )
}

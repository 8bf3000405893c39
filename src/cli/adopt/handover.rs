//! Labels objects for their parents, and waits until the controller has taken them over.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::ownership::{Adopter, Owners};
use crate::api::annotations::ADOPTED_BY_LABEL;
use crate::api::ledger::{CLAIM_LABEL, PARENT_LABEL, Place};
use crate::cli::child_clients::ChildClients;
use crate::cli::output::{print, printable};
use crate::cluster::Api;
use crate::object::{Object, ObjectRef};
use crate::offline::DryRun;
use crate::plan::output::abridged;

/// How often one object is read and patched, if someone keeps changing it in between.
const TRIES: u32 = 5;
/// For how long the command waits for the running controller to take over one more object.
const TAKEOVER_PATIENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The handover of objects to the parents of one controller.
pub struct Handover<'a> {
    clients: ChildClients,
    owners: &'a Owners<'a>,
    dry_run: &'a DryRun,
    /// Each object that has been named, with the UID of the parent that it was named for.
    named: HashSet<(Place, &'a str)>,
    /// The objects that have been labelled since the last wait.
    pending: Vec<(&'a Adopter<'a>, ObjectRef)>,
    pub given_count: usize,
    pub failures: Vec<String>,
}

impl<'a> Handover<'a> {
    /// With a dry `api`, nothing is changed.
    pub fn new(api: Api, owners: &'a Owners<'a>, dry_run: &'a DryRun) -> Self {
        let clients = ChildClients::new(api.into());
        Self {
            clients,
            owners,
            dry_run,
            named: HashSet::new(),
            pending: Vec::new(),
            given_count: 0,
            failures: Vec::new(),
        }
    }

    pub fn named_count(&self) -> usize {
        self.named.len()
    }

    /// Gives the adopter those of `objects` that have not been tried for it yet. Returns how many it got.
    pub async fn give_all(&mut self, adopter: &'a Adopter<'a>, objects: Vec<ObjectRef>) -> usize {
        let count_before = self.given_count;
        for object in objects {
            if self.named.insert((Place::new(&object.resource, &object.key), adopter.parent.uid()))
                && let Err(error) = self.give(adopter, &object).await
            {
                self.failures.push(format!("{adopter} does not get {object}: {error:#}"));
            }
        }
        self.given_count - count_before
    }

    async fn give(&mut self, adopter: &'a Adopter<'a>, object: &ObjectRef) -> Result<()> {
        let ObjectRef { resource, key } = object;
        let api = self.clients.for_child(adopter.parent.key(), resource).await?;
        let parent = ObjectRef::new(&Arc::new(adopter.resource.clone()), adopter.parent.key());
        for _ in 0..TRIES {
            // The controller creates the child once its name is free.
            let live = api.get(resource, key).await?.filter(|live| !live.is_terminating());
            let Some(live) = live else { return Ok(()) };
            // The controller may have taken the object over since it was named. A ledger's labels alone do not show
            // that, since the ledger may have been lost.
            let is_tied = live.controller().is_some() || live.label(ADOPTED_BY_LABEL) == Some(adopter.parent.uid());
            if is_tied && adopter.has(self.dry_run.spec(), &live) {
                return Ok(());
            }
            let is_known_to_be_free = self.owners.ensure_free(adopter, resource, &live).await?;
            match api.merge_patch(resource, key, &adoption_patch(&live, adopter.parent, is_known_to_be_free)?).await {
                Err(error) if error.is_conflict() => continue,
                reply => self.dry_run.learn(&parent, resource, reply.context("cannot patch it")?),
            }
            self.given_count += 1;
            if !api.is_dry() {
                self.pending.push((adopter, object.clone()));
            }
            let verb = if api.is_dry() { "would give" } else { "gave" };
            let unless = if is_known_to_be_free { "" } else { ", unless another parent's ledger lists it" };
            return print(&format!("{}\n", printable(&format!("{verb} {object} to {adopter}{unless}"))));
        }
        bail!("it keeps changing")
    }

    /// Returns once the controller has all that was given to its parents, or has stopped making progress. A stop
    /// is no error: the labels stay, and take effect when the controller runs.
    pub async fn wait_for_takeover(&mut self) -> Result<()> {
        let Some(controller) = self.pending.first().map(|(adopter, _)| adopter.controller) else { return Ok(()) };
        let patience = if controller.object.is_paused() { Duration::ZERO } else { TAKEOVER_PATIENCE };
        let mut deadline = Instant::now() + patience;
        let mut left = Vec::new();
        for (adopter, object) in std::mem::take(&mut self.pending) {
            let api = self.clients.for_child(adopter.parent.key(), &object.resource).await?;
            loop {
                let live = api.get(&object.resource, &object.key).await?;
                if live.is_none_or(|live| adopter.has(self.dry_run.spec(), &live)) {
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
            let message =
                printable(&format!("{controller} has not taken these over yet: {}", abridged(left.into_iter())));
            eprintln!("warning: {message}. It does once it runs, and `boathook status` shows whether it runs");
        }
        Ok(())
    }
}

/// The patch that takes `live` from its dead owner, and labels it for `parent`.
///
/// Unless the object `is_known_to_be_free`, it keeps the label that leads to its ledger. The controller then looks
/// there itself, and leaves the object alone if that ledger lists it.
fn adoption_patch(live: &Object, parent: &Object, is_known_to_be_free: bool) -> Result<Value> {
    let metadata: Value = live.fields()?.get("metadata")?;
    let mut owners = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
    owners.retain(|owner| owner["controller"] != true);
    let mut labels = json!({ADOPTED_BY_LABEL: parent.uid()});
    if is_known_to_be_free {
        labels[PARENT_LABEL] = Value::Null;
        labels[CLAIM_LABEL] = Value::Null;
    }
    // The resourceVersion makes sure that the object is still the one that was found to be free.
    let version = &metadata["resourceVersion"];
    Ok(json!({"metadata": {"resourceVersion": version, "ownerReferences": owners, "labels": labels}}))
}

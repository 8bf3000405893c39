//! Runs one case: its first sync, and then each of its steps.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use url::Url;

use crate::api::yaml;
use crate::cli::flags::Flags;
use crate::cli::output::{error_with_reply, print_console};
use crate::controller::Settings;
use crate::files::{Case, Document, Folder};
use crate::inspect::diff::unified;
use crate::inspect::outline::{self, outline, short_outline};
use crate::inspect::{RecordedWrite, Transcript};
use crate::merge::normalize_numbers;
use crate::object::ObjectRef;
use crate::offline::{Fixture, Simulation};
use crate::plan::output::Warning;

/// Enough for children that come one at a time.
const MOST_SYNCS: usize = 100;

pub struct CaseRun<'a> {
    case: &'a Case,
    hook_server: Option<&'a Url>,
    /// Whether a plan that differs from the expected one is accepted.
    updates: bool,
    simulation: Simulation,
    parent: ObjectRef,
    /// What the syncs had to say that is no part of a plan, without repeats.
    warnings: &'a mut Vec<String>,
    /// The plans that were accepted, as `Case::expecting` takes them.
    new_plans: Vec<(Option<usize>, Value)>,
}

impl<'a> CaseRun<'a> {
    /// Sets up the case's objects. `None` if it is for a controller that `--controller` leaves out.
    pub async fn start(
        folder: &Folder,
        case: &'a Case,
        hook_server: Option<&'a Url>,
        updates: bool,
        warnings: &'a mut Vec<String>,
    ) -> Result<Option<Self>> {
        let Some(fixture) = fixture_of(folder, case).await? else { return Ok(None) };
        let (resource, parent) = fixture.put(&case.parent)?;
        for object in &case.objects {
            fixture.put(object)?;
        }
        if let Some(parent) = fixture.as_parent(&resource, &parent) {
            fixture.put_children(&parent, &case.children)?;
        }
        fixture.set_unavailable(&case.unavailable_clusters);
        let parent = ObjectRef { resource: resource.into(), key: parent.key().clone() };
        let simulation = Simulation::start(fixture, settings(hook_server)?).await?;
        Ok(Some(Self { case, hook_server, updates, simulation, parent, warnings, new_plans: Vec::new() }))
    }

    /// Runs the case, and returns the plans that are to replace the expected ones.
    pub async fn finish(mut self) -> Result<Vec<(Option<usize>, Value)>> {
        self.first_sync().await?;
        for (index, step) in self.case.steps.iter().enumerate() {
            self.simulation.change(&self.parent, step, settings(self.hook_server)?).await?;
            let checked = async {
                let mut syncs = Vec::from_iter(self.sync().await?);
                self.settle(&mut syncs).await?;
                if !has_failed_as_expected(&step.document, syncs.last())? {
                    self.compare(Some(index), &step.document, &syncs)?;
                }
                anyhow::Ok(())
            };
            checked.await.with_context(|| format!("{}: step {}", step.document.at(""), index + 1))?;
        }
        Ok(self.new_plans)
    }

    async fn first_sync(&mut self) -> Result<()> {
        let Case { document, steps, .. } = self.case;
        let mut syncs = vec![self.sync().await?.context("the parent is gone")?];
        if has_failed_as_expected(document, syncs.last())? {
            return Ok(());
        }
        // A case with steps may be about those alone.
        if steps.is_empty() || !document.value["expect"].is_null() {
            self.compare(None, document, &syncs)?;
        }
        self.settle(&mut syncs).await?;
        match syncs.last().and_then(error_with_reply) {
            Some(error) => bail!("sync {}, on what the one before it wrote, failed: {error}", syncs.len()),
            None => Ok(()),
        }
    }

    /// `None` if the parent is gone.
    async fn sync(&mut self) -> Result<Option<Transcript>> {
        let Some(sync) = self.simulation.sync(&self.parent.resource, &self.parent.key).await? else { return Ok(None) };
        print_console(&sync);
        let unlisted = sync.warnings.iter().filter(|warning| !outline::lists(warning.reason));
        for warning in unlisted.map(Warning::to_string).chain(sync.caveats.iter().cloned()) {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        Ok(Some(sync))
    }

    /// Adds syncs on what the last one left, until one writes nothing or fails.
    async fn settle(&mut self, syncs: &mut Vec<Transcript>) -> Result<()> {
        if self.case.document.value["settles"] == false {
            return Ok(());
        }
        while let Some(last) = syncs.last().filter(|last| !last.writes.is_empty() && last.error.is_none()) {
            if syncs.len() == MOST_SYNCS {
                let writes = Vec::from_iter(last.writes.iter().map(RecordedWrite::to_string)).join("; ");
                bail!("the hook never settles. Sync {MOST_SYNCS} would still {writes}");
            }
            let Some(next) = self.sync().await? else { break };
            syncs.push(next);
        }
        Ok(())
    }

    /// Compares the plan of `syncs` with the `expect` of `owner`, which is the case or its step of this index.
    fn compare(&mut self, step: Option<usize>, owner: &Document, syncs: &[Transcript]) -> Result<()> {
        let mut expected = owner.value["expect"].clone();
        let is_short = expected[0].is_string();
        let short = if is_short { short_outline(syncs) } else { Vec::new() };
        // An empty list says that nothing at all is written, so it cannot be the short form.
        let plan = Value::from(if short.is_empty() { outline(syncs)? } else { short });
        let mut actual = plan.clone();
        normalize_numbers(&mut expected);
        normalize_numbers(&mut actual);
        if expected == actual {
            return Ok(());
        }
        if !self.updates {
            let expected = if expected.is_null() { String::new() } else { yaml(&expected)? };
            let diff = unified(["expected", "actual"], &expected, &yaml(&actual)?);
            let heading = if step.is_some() { "the plan differs\n" } else { "" };
            bail!("{heading}{diff}If the new plan is right, run this again with --update.");
        }
        self.new_plans.push((step, plan));
        Ok(())
    }
}

fn settings(hook_server: Option<&Url>) -> Result<Settings> {
    Ok(Settings { hook_server: hook_server.cloned(), ..Flags::defaults().settings()? })
}

/// A fixture of the controller that the case is for, unless `--controller` leaves that one out.
async fn fixture_of(folder: &Folder, case: &Case) -> Result<Option<Fixture>> {
    let of_steps = case.steps.iter().flat_map(|step| &step.objects);
    let of_case = case.children.iter().chain(&case.objects).chain([&case.parent]).chain(of_steps);
    let known = Vec::from_iter(folder.objects.iter().chain(of_case).cloned());
    let selects_the_parent = async |controller: &Document| {
        let fixture = Fixture::new(controller, &known).await?;
        let (resource, parent) = fixture.put(&case.parent)?;
        let is_parent = fixture.as_parent(&resource, &parent).is_some();
        anyhow::Ok(is_parent.then_some(fixture))
    };
    let wanted = case.document.value["controller"].as_str();
    let is_wanted = |controller: &&Document| wanted.is_none_or(|name| controller.is_controller_called(name));
    let mut fixtures = Vec::new();
    for controller in folder.controllers().filter(is_wanted) {
        fixtures.extend(selects_the_parent(controller).await?);
    }
    let place = || case.document.at(if wanted.is_some() { "controller" } else { "parent" });
    ensure!(fixtures.len() < 2, "{}: several controllers select the parent, so name one with `controller`", place());
    if let Some(fixture) = fixtures.pop() {
        return Ok(Some(fixture));
    }
    for other in folder.objects.iter().filter(|object| folder.leaves_out(object)).filter(is_wanted) {
        if selects_the_parent(other).await.is_ok_and(|fixture| fixture.is_some()) {
            return Ok(None);
        }
    }
    let names = Vec::from_iter(folder.controllers().map(Document::name)).join(", ");
    bail!("{}: no such controller selects the parent. Check its apiVersion, kind and labels against {names}", place())
}

/// Whether `sync` failed with the `expectError` of `owner`. It is an error if it ended otherwise than expected.
fn has_failed_as_expected(owner: &Document, sync: Option<&Transcript>) -> Result<bool> {
    match (sync.and_then(error_with_reply), owner.value["expectError"].as_str()) {
        (Some(error), Some(part)) if error.contains(part) => Ok(true),
        (Some(error), _) => bail!("the sync failed: {error}"),
        (None, Some(part)) => bail!("the sync did not fail with {part:?}"),
        (None, None) => Ok(false),
    }
}

//! `boathook render`: one sync of each parent in some files.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args, ValueEnum};
use serde_json::{Value, json};
use url::Url;

use super::flags::{FolderFlags, HookFlag, HookServer};
use crate::api::ledger::PARENT_LABEL;
use crate::cli::flags::Flags;
use crate::cli::output::{Format, error_with_reply, print_remarks};
use crate::controller::Settings;
use crate::files::{self, Document, Folder, ScriptConfigMaps, schema};
use crate::hook::HookName;
use crate::inspect::Transcript;
use crate::inspect::outline::outline;
use crate::merge;
use crate::object::{Object, Resource};
use crate::offline::{Fixture, Simulation};
use crate::plan::parent::ParentContext;

const EXAMPLES: &str = "Examples:
  boathook render examples/hello
  boathook render greeting.yaml -f parent.yaml
  boathook render -k config/default -f parent.yaml --controller hello
  boathook render -f controller.yaml -f parent.yaml --hook-url http://localhost:8080
  kubectl get greeting,deploy,svc,cm -o yaml | boathook render examples/hello -f - --print plan";

#[derive(Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("input").args(["dir", "files", "kustomize"]).required(true).multiple(true))]
pub struct Options {
    /// A controller's folder, or its one file. With -f, only its controllers, CRDs and hook are used
    dir: Option<PathBuf>,
    /// Files or folders with controllers, CRDs, parents, and observed or related objects, or - for stdin
    #[arg(long = "filename", short, value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    folder: FolderFlags,
    #[command(flatten)]
    hook: HookFlag,
    /// What to print
    #[arg(long, value_name = "PART", default_value = "children")]
    print: Part,
    /// The form of the output [default: yaml, and json for a request]
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The desired children, and the parent with its new status
    Children,
    /// What the sync or finalize hook would be sent. That hook is not called
    Request,
    /// The actions, as a test case expects them
    Plan,
}

/// What the files hold.
struct Inputs {
    documents: Vec<Document>,
    /// Whether objects without an owner can be meant as children. A folder's samples are not.
    infers_children: bool,
    hook_server: Option<Url>,
}

pub async fn run(options: Options) -> Result<()> {
    let mut folder = None;
    let mut documents = Vec::new();
    if options.dir.is_some() || options.folder.has_kustomization() {
        let Folder { objects, .. } = folder.insert(options.folder.source(options.dir.as_ref())?.read()?);
        let scripts = ScriptConfigMaps::of(objects);
        let is_sample = |it: &Document| !it.is_definition() && it.controller_kind().is_none() && !scripts.has(it);
        documents.extend(objects.iter().filter(|it| options.files.is_empty() || !is_sample(it)).cloned());
    }
    let given = files::objects(&options.files)?;
    documents.retain(|old| !given.iter().any(|new| (new.kind(), new.name()) == (old.kind(), old.name())));
    documents.extend(given);
    schema::check_all(&documents, &documents)?;
    let controllers: Vec<_> = options.folder.pick(&documents)?.into_iter().cloned().collect();
    ensure!(!controllers.is_empty(), "the files have no CompositeController or DecoratorController: give one with -f");

    let calls_a_server = |controller: &Document| match options.print {
        Part::Request => !controller.value["spec"]["hooks"]["customize"]["webhook"].is_null(),
        Part::Children | Part::Plan => controller.has_web_hooks(),
    };
    let server = match (folder, &options.hook.hook_url) {
        _ if !controllers.iter().any(calls_a_server) => HookServer::default(),
        // A controller that was given with -f may need the Procfile, although the folder's own does not.
        (Some(folder), _) => options.hook.start_and_wait(&Folder { objects: controllers.clone(), ..folder }).await?,
        (None, Some(url)) => HookServer { url: Some(url.clone()), process: None },
        (None, None) => bail!("give --hook-url, or a folder whose Procfile starts the hook"),
    };
    let inputs = Inputs { documents, infers_children: !options.files.is_empty(), hook_server: server.url.clone() };
    let mut syncs = Vec::new();
    for controller in &controllers {
        syncs.extend(inputs.sync_parents(controller, options.print == Part::Request).await?);
    }
    if syncs.is_empty() {
        let wanted = Vec::from_iter(controllers.iter().flat_map(parents_in_words)).join(", or ");
        bail!("no object in the files is a parent that a controller selects. Give one with -f: {wanted}");
    }
    print(&options, &syncs)
}

/// What each of a controller's rules for parents takes.
fn parents_in_words(controller: &Document) -> Vec<String> {
    let spec = &controller.value["spec"];
    let rules = spec["resources"].as_array().into_iter().flatten().chain(spec.get("parentResource"));
    let describe = |rule: &Value| {
        let selectors = ["labelSelector", "annotationSelector"].into_iter().filter(|name| !rule[name].is_null());
        let selectors = String::from_iter(selectors.map(|name| format!(" that its {name} matches")));
        let [resource, api_version] = ["resource", "apiVersion"].map(|name| files::text(&rule[name]));
        format!("{} takes {resource} in {api_version}{selectors}", controller.name())
    };
    rules.map(describe).collect()
}

impl Inputs {
    /// Syncs each parent of one controller once.
    async fn sync_parents(&self, controller: &Document, stops_at_request: bool) -> Result<Vec<Transcript>> {
        let fixture = Fixture::new(controller, &self.documents).await?;
        for Resource { kind, .. } in fixture.guessed() {
            eprintln!("warning: {kind} has no CRD here, so it is taken to be namespaced and gets no defaults");
        }
        let stored = self.documents.iter().map(|it| fixture.put(it)).collect::<Result<Vec<_>>>()?;
        let objects =
            || self.documents.iter().zip(&stored).map(|(written, (resource, object))| (written, resource, object));
        let parents = objects().filter_map(|(written, resource, it)| Some((written, fixture.as_parent(resource, it)?)));
        let parents = Vec::from_iter(parents);
        // With one parent, an object that was written by hand is its child, unless it is related.
        let mut related_uids = None;
        if self.infers_children && parents.len() == 1 {
            related_uids = Some(self.related_uids(controller).await?);
        }
        let scripts = ScriptConfigMaps::of(&self.documents);
        for (written_parent, parent) in &parents {
            let is_child = |(written, resource, object): &(&Document, &Resource, &Arc<Object>)| {
                let metadata = &written.value["metadata"];
                let is_bare = metadata["uid"].is_null() && metadata["ownerReferences"].is_null();
                let is_inferred = is_bare && related_uids.as_ref().is_some_and(|uids| !uids.contains(object.uid()));
                fixture.spec.child_kind(resource.group_kind()).is_some()
                    && object.uid() != parent.uid()
                    && !scripts.has(written)
                    && (is_inferred || points_to(object, parent, written_parent))
            };
            let children = Vec::from_iter(objects().filter(is_child).map(|(child, ..)| child.clone()));
            fixture.put_children(parent, &children)?;
        }
        self.sync(fixture, stops_at_request).await
    }

    async fn related_uids(&self, controller: &Document) -> Result<HashSet<String>> {
        let fixture = Fixture::new(controller, &self.documents).await?;
        self.documents.iter().try_for_each(|it| fixture.put(it).map(drop))?;
        let related = self.sync(fixture, true).await?.into_iter().flat_map(|sync| sync.context);
        Ok(related.map(|(_, object)| object.uid().to_owned()).collect())
    }

    async fn sync(&self, fixture: Fixture, stops_at_request: bool) -> Result<Vec<Transcript>> {
        let withheld_hooks: &[_] = if stops_at_request { &[HookName::Sync, HookName::Finalize] } else { &[] };
        let settings =
            Settings { hook_server: self.hook_server.clone(), withheld_hooks, ..Flags::defaults().settings()? };
        let simulation = Simulation::start(fixture, settings).await?;
        let mut syncs = Vec::new();
        for (resource, parent) in simulation.parents() {
            syncs.extend(simulation.sync(&resource, parent.key()).await?);
        }
        Ok(syncs)
    }
}

/// Whether `object` names `parent`, by its owner reference or by its index label.
fn points_to(object: &Object, parent: &ParentContext, written_parent: &Document) -> bool {
    let Some(owner) = object.controller() else { return object.label(PARENT_LABEL) == Some(parent.uid()) };
    // A parent that was written by hand has no UID that a child could give.
    let matches_uid = written_parent.value["metadata"]["uid"].is_null() || owner.uid == parent.uid();
    (owner.group_kind, owner.name) == (parent.kind.resource.group_kind(), written_parent.name())
        && matches_uid
        && parent.can_own(object.key())
}

fn print(options: &Options, syncs: &[Transcript]) -> Result<()> {
    for sync in syncs {
        print_remarks(sync);
        if let Some(error) = error_with_reply(sync) {
            bail!("{}: {error}", sync.subject());
        }
    }
    let format = options.output.unwrap_or(if options.print == Part::Request { Format::Json } else { Format::Yaml });
    let mut documents = Vec::new();
    for sync in syncs {
        match options.print {
            Part::Children => documents.extend(sync.desired.iter().cloned().chain([parent(sync)?])),
            Part::Plan => documents.push(json!(outline(std::slice::from_ref(sync))?)),
            Part::Request => {
                let call = sync.calls.last().with_context(|| format!("{} is due no call", sync.subject()))?;
                documents.push(serde_json::from_slice(&call.request)?);
            }
        }
    }
    if options.print == Part::Children { format.print_objects(&documents) } else { format.print_all(&documents) }
}

/// The parent after the sync, without the metadata that the server owns, which kubectl would take for preconditions.
fn parent(sync: &Transcript) -> Result<Value> {
    let mut parent = sync.parent_afterwards()?;
    let status = parent.get("status").cloned();
    merge::strip_server_fields(&mut parent);
    if let Some(status) = status {
        parent["status"] = status;
    }
    Ok(parent)
}

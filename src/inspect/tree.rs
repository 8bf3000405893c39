//! A parent with its descendants: the one model behind `boathook status` and the inspector.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use crate::api::controller::ResourceRule;
use crate::api::deletions::{self, HoldList};
use crate::controller::SYNC_ERROR_PREFIX;
use crate::object::{ClusterName, Key, Object, ObjectRef, Resource};
use crate::plan::annotations::LifecycleAnnotations;
use crate::plan::child::MISSING;
use crate::plan::completed::Completed;
use crate::plan::output::{Wait, abridged};
use crate::plan::readiness::ReadyParents;
use crate::plan::ready_condition::{self, NamedChild, named_children};
use crate::plan::spec::{ChildKind, ResolvedSpec};

pub const PAUSED: &str = "it is annotated with boathook/paused";

/// One object. The serialized fields are the output of `boathook status -o json`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The other cluster that the object is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterName>,
    pub ready: bool,
    /// Why the object is not ready.
    pub message: String,
    /// The controllers that the object is a parent of.
    pub controllers: Vec<String>,
    /// Under each of those controllers that has `hookRollout`, the version that serves the object.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hook_versions: Vec<ServingVersion>,
    /// What keeps the object from being synced or deleted.
    pub blockers: Vec<String>,
    /// Why the object is not deleted or recreated, although its parent's hook asks for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<String>,
    /// What the object's `boathook/` annotations and its controllers' optional kinds mean for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The latest first.
    pub warnings: Vec<WarningEvent>,
    /// The children that exist.
    pub children: Vec<Node>,
    /// The desired children that are known not to exist yet.
    pub missing_children: Vec<Node>,
    #[serde(skip)]
    pub presence: Presence,
    #[serde(skip)]
    pub is_kept: bool,
    /// The write or the removal of the object that is put off.
    #[serde(skip)]
    pub wait: Option<Wait>,
    /// How many children are left out, to keep the tree small.
    #[serde(skip)]
    pub omitted_children: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Presence {
    #[default]
    Exists,
    Terminating,
    /// A desired child whose creation is put off, or has failed.
    NotCreated,
}

#[derive(Default, Serialize)]
pub struct WarningEvent {
    pub time: String,
    pub reason: String,
    pub message: String,
    pub count: u64,
}

/// The version of one controller's hooks that serves a parent.
#[derive(Serialize)]
pub struct ServingVersion {
    pub controller: String,
    pub version: String,
    /// Where the controller's rollout stands. It is empty if the rollout is complete.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rollout: String,
}

impl fmt::Display for ServingVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version {}", self.version)?;
        if self.rollout.is_empty() { Ok(()) } else { write!(f, ". Rollout: {}", self.rollout) }
    }
}

/// Where the facts about objects come from.
pub trait Source {
    fn ready_parents(&self) -> &ReadyParents;

    fn details(&mut self, resource: &Resource, object: &Arc<Object>) -> impl Future<Output = Result<Details>>;
}

/// What a source knows about one object, beyond the object itself.
#[derive(Default)]
pub struct Details {
    pub controllers: Vec<String>,
    pub hook_versions: Vec<ServingVersion>,
    pub blockers: Vec<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<WarningEvent>,
    pub children: Vec<(Arc<ChildKind>, Arc<Object>)>,
    /// What the object's last syncs have put off.
    pub waits: Vec<Wait>,
    /// The object's hold list under each of its controllers that has one.
    pub hold_lists: Vec<HoldList>,
    /// The child kinds of the object's controllers.
    pub child_kinds: Vec<Arc<ChildKind>>,
    /// The children that are named in the object's `Ready` condition, or in the error of its last sync.
    pub not_ready_children: Vec<NamedChild>,
}

impl Details {
    /// Adds what the spec of one of `parent`'s controllers and the parent's own `Ready` condition tell.
    pub fn add_controller(&mut self, name: String, spec: &ResolvedSpec, parent: &Object) {
        self.controllers.push(name);
        self.child_kinds.extend(spec.children.iter().cloned());
        let is_local = |rule: &&ResourceRule| spec.remote_rules.iter().all(|kind| kind.rule() != **rule);
        for ResourceRule { api_version, resource } in spec.absent.iter().filter(is_local) {
            self.notes.push(format!("the optional kind {resource} in {api_version} is not installed"));
        }
        if spec.is_paused(parent) {
            self.blockers.push(PAUSED.into());
        }
        let status = parent.status();
        if let Some(ready) = ready_condition::find(&status).filter(|_| spec.reports_readiness) {
            self.not_ready_children.extend(named_children(ready["message"].as_str().unwrap_or_default()));
        }
    }

    /// Adds the `stored` hold list under the name of `parent`, unless it is that of an earlier parent.
    pub fn add_hold_list(&mut self, stored: &Object, parent: &Object) {
        match deletions::read::<HoldList>(stored) {
            Ok(list) if list.parent_uid == parent.uid() => self.hold_lists.push(list),
            Ok(_) => {}
            Err(error) => self.blockers.push(format!("{error:#}")),
        }
    }

    /// Adds the failure of the object's last sync.
    pub fn add_failure(&mut self, message: &str) {
        self.blockers.push(message.to_owned());
        let causes = message.split_once(&format!("{SYNC_ERROR_PREFIX}: ")).map_or(message, |(_, causes)| causes);
        self.not_ready_children.extend(named_children(causes));
    }
}

/// The tree under `root`, with about `most_nodes` nodes at most.
pub async fn build(source: impl Source, resource: &Resource, root: &Arc<Object>, most_nodes: usize) -> Result<Node> {
    let not_ready_reason = source.ready_parents().not_ready_reason(resource, root, None);
    Walk { source, visited: HashSet::new(), most_nodes }.node(resource, root, not_ready_reason).await
}

struct Walk<S> {
    source: S,
    /// By UID, since owner references can form a circle.
    visited: HashSet<String>,
    most_nodes: usize,
}

impl<S: Source> Walk<S> {
    async fn node(
        &mut self,
        resource: &Resource,
        object: &Arc<Object>,
        not_ready_reason: Option<String>,
    ) -> Result<Node> {
        self.visited.insert(object.uid().to_owned());
        let Details {
            controllers,
            hook_versions,
            blockers,
            notes,
            warnings,
            children,
            waits,
            hold_lists,
            child_kinds,
            not_ready_children,
        } = match resource.is_remote() {
            // The controllers here have no parent in another cluster.
            true => Details::default(),
            false => self.source.details(resource, object).await?,
        };
        // A parent without a `Ready` condition has no other way to show its holds.
        let held_count: u64 = hold_lists.iter().map(|list| list.total).sum();
        let not_ready_reason = not_ready_reason
            .or_else(|| (held_count > 0).then(|| format!("deletions held: {held_count}. See `boathook approve`")));
        let holds: BTreeMap<_, _> =
            hold_lists.iter().flat_map(|list| &list.holds).map(|hold| (&*hold.uid, hold)).collect();
        let mut node = Node {
            ready: not_ready_reason.is_none(),
            message: not_ready_reason.unwrap_or_default(),
            controllers,
            hook_versions,
            blockers,
            notes: [notes, notes_on_annotations(object)].concat(),
            warnings,
            presence: if object.is_terminating() { Presence::Terminating } else { Presence::Exists },
            is_kept: object.is_kept(),
            ..Node::named(resource, object.key())
        };
        let mut waits: BTreeMap<_, _> = waits.into_iter().map(|wait| (wait.child.to_string(), wait)).collect();
        // Backwards, so that the first mention of a child wins.
        let mut reported: BTreeMap<_, _> = not_ready_children
            .into_iter()
            .rev()
            .map(|child| (format!("{} {}", child.kind, child.key), child))
            .collect();
        for (kind, child) in children {
            let name = ObjectRef::new(&kind.resource, child.key()).to_string();
            let wait = waits.remove(&name);
            let report = reported.remove(&name).filter(|report| !report.is_missing);
            if self.visited.len() > self.most_nodes {
                node.omitted_children += 1;
            } else if !self.visited.contains(child.uid()) {
                // Only the parent's sync knows that a child which looks healthy is not up to date.
                let own_reason = self.source.ready_parents().child_not_ready_reason(&kind, &child);
                let not_ready_reason = match report {
                    Some(report) if report.is_about_the_reply() => Some(report.reason),
                    _ => own_reason,
                };
                let hold = holds.get(child.uid()).map(|hold| hold.reason());
                let child = Box::pin(self.node(&kind.resource, &child, not_ready_reason)).await?;
                node.children.push(Node { wait, hold, ..child });
            }
        }

        // What is left is about children that do not exist.
        let mut missing = BTreeMap::new();
        for (name, report) in reported.into_iter().filter(|(_, report)| report.is_about_the_reply()) {
            if let Some(kind) = child_kinds.iter().find(|kind| kind.resource.kind == report.kind) {
                let child = kind.child_named(&report.key);
                missing.insert(name, Node { message: report.reason, ..Node::missing(&child.resource, &child.key) });
            }
        }
        for (name, wait) in waits.into_iter().filter(|(_, wait)| !wait.is_deletion) {
            let missing_child = Node::missing(&wait.child.resource, &wait.child.key);
            missing.insert(name, Node { wait: Some(wait), ..missing_child });
        }
        node.omitted_children += missing.len().saturating_sub(self.most_nodes);
        node.missing_children = missing.into_values().take(self.most_nodes).collect();
        Ok(node)
    }
}

/// What explains why `object`, or one of its children, is not as the hook's reply has it.
fn notes_on_annotations(object: &Object) -> Vec<String> {
    let annotations = LifecycleAnnotations::of(object);
    let mut notes = Vec::new();
    if annotations.runs_once() {
        notes.push("it runs once".to_owned());
    }
    notes.extend(annotations.create_only().map(|pointers| format!("set only at creation: {pointers}")));
    notes.extend(annotations.replaced().map(|entry| format!("it replaces {entry} once it is ready")));
    let completed = Completed::of(object).unwrap_or_default().in_order;
    if !completed.is_empty() {
        notes.push(format!("completed, and not run again: {}", abridged(completed.into_iter().rev())));
    }
    notes
}

impl Node {
    fn named(resource: &Resource, key: &Key) -> Self {
        Self {
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
            namespace: key.namespace().into(),
            name: key.name().into(),
            cluster: resource.cluster.clone(),
            ..Self::default()
        }
    }

    fn missing(resource: &Resource, key: &Key) -> Self {
        Self { presence: Presence::NotCreated, message: MISSING.into(), ..Self::named(resource, key) }
    }

    pub fn all_children(&self) -> impl Iterator<Item = &Self> {
        self.children.iter().chain(&self.missing_children)
    }

    /// `namespace/name`, and `@CLUSTER` after that if the object is in another cluster.
    pub(crate) fn qualified_name(&self) -> String {
        self.cluster.as_ref().map_or_else(|| self.key().to_string(), |cluster| format!("{}@{cluster}", self.key()))
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

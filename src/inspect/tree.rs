//! A parent with its descendants: the one model behind `boathook status` and the inspector.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use crate::object::{Key, Object, ObjectRef, Resource};
use crate::plan::output::Wait;
use crate::plan::readiness::ReadyParents;
use crate::plan::spec::ChildKind;

/// One object. The serialized fields are the output of `boathook status -o json`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub ready: bool,
    /// Why the object is not ready.
    pub message: String,
    /// The controllers that the object is a parent of.
    pub controllers: Vec<String>,
    /// What keeps the object from being synced or deleted.
    pub blockers: Vec<String>,
    /// The latest first.
    pub warnings: Vec<WarningEvent>,
    pub children: Vec<Node>,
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
    /// A desired child whose creation is put off.
    NotCreated,
}

#[derive(Serialize)]
pub struct WarningEvent {
    pub time: String,
    pub reason: String,
    pub message: String,
    pub count: u64,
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
    pub blockers: Vec<String>,
    pub warnings: Vec<WarningEvent>,
    pub children: Vec<(Arc<ChildKind>, Arc<Object>)>,
    /// What the object's last syncs have put off.
    pub waits: Vec<Wait>,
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
        let Details { controllers, blockers, warnings, children, waits } =
            self.source.details(resource, object).await?;
        let mut node = Node {
            ready: not_ready_reason.is_none(),
            message: not_ready_reason.unwrap_or_default(),
            controllers,
            blockers,
            warnings,
            presence: if object.is_terminating() { Presence::Terminating } else { Presence::Exists },
            is_kept: object.is_kept(),
            ..Node::named(resource, object.key())
        };
        let mut waits: BTreeMap<_, _> = waits.into_iter().map(|wait| (wait.child.to_string(), wait)).collect();
        for (kind, child) in children {
            let wait = waits.remove(&ObjectRef::new(&kind.resource, child.key()).to_string());
            if self.visited.len() > self.most_nodes {
                node.omitted_children += 1;
            } else if !self.visited.contains(child.uid()) {
                let not_ready_reason = self.source.ready_parents().child_not_ready_reason(&kind, &child);
                node.children
                    .push(Node { wait, ..Box::pin(self.node(&kind.resource, &child, not_ready_reason)).await? });
            }
        }
        // The waits that are left are those of children that do not exist.
        let not_created = Vec::from_iter(waits.into_values().filter(|wait| !wait.is_deletion));
        node.omitted_children += not_created.len().saturating_sub(self.most_nodes);
        for wait in not_created.into_iter().take(self.most_nodes) {
            let named = Node::named(&wait.child.resource, &wait.child.key);
            node.children.push(Node { presence: Presence::NotCreated, wait: Some(wait), ..named });
        }
        Ok(node)
    }
}

impl Node {
    fn named(resource: &Resource, key: &Key) -> Self {
        Self {
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
            namespace: key.namespace().into(),
            name: key.name().into(),
            ..Self::default()
        }
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

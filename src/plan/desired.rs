//! One child in a hook's reply: which object it is, and how it belongs to the parent.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::value::RawValue;

use super::annotations::LifecycleAnnotations;
use super::parent::ParentContext;
use super::spec::ChildKind;
use crate::api::annotations::RUN_ONCE;
use crate::api::protocol::{self, MetadataPatch};
use crate::object::{ClusterName, Identity, Key, Object, ObjectGroup, ObjectRef, Resource, fingerprint, is_dns_label};

#[derive(Clone, Debug)]
pub struct Desired {
    /// In the API version that the hook used.
    pub object: ObjectRef,
    /// `None` if the controller does not declare the kind.
    pub kind: Option<Arc<ChildKind>>,
    /// The CRD that the child waits for, if its kind is not installed and need not be.
    pub awaited_definition: Option<ObjectRef>,
    pub labels: MetadataPatch,
    pub annotations: LifecycleAnnotations,
    /// Whether the child is observed, updated and deleted. If not, it is created and never looked at again,
    /// unless it has an `awaited_definition`.
    pub is_managed: bool,
    /// The child is let go instead of deleted, by the deletion policy in the reply or on the live object.
    pub is_kept: bool,
    /// An owner reference could not reach the child from its parent's namespace and cluster.
    pub is_outside: bool,
    /// The child is a Namespace or a CRD whose deletion would take a kept object with it.
    pub holds_kept_object: bool,
    /// The reply has only a `generateName`, from which the name in `object` was made.
    pub has_generated_name: bool,
    /// Equal for two replies in which the child is the same byte for byte.
    pub fingerprint: u64,
    /// The child as the hook wrote it.
    pub raw: Box<RawValue>,
    /// `namespace/name@cluster` for a child in another cluster, which a ControllerRevision claims it by.
    pub(crate) remote_name: Option<Box<str>>,
}

/// What shows that a child is its parent's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ownership {
    /// The garbage collector deletes the child with its parent.
    OwnerReference,
    /// The parent's ledger lists the child, and the garbage collector leaves it alone.
    Ledger,
    /// The child is kept and not managed, so nothing ties it to the parent.
    None,
}

impl Desired {
    pub fn new(parent: &ParentContext, child: protocol::Child, resource: &Arc<Resource>) -> Result<Self> {
        let metadata = child.head.metadata;
        let namespace = match metadata.namespace.as_deref() {
            _ if !resource.namespaced => "",
            None | Some("") => parent.namespace(),
            Some(namespace) => namespace,
        };
        let name = metadata.name.as_deref().unwrap_or_default();
        let key = Key::new(namespace, name);
        let is_path_segment = |text: &str| !matches!(text, "." | "..") && !text.contains(['/', '%']);
        ensure!(!name.is_empty(), "metadata.name is empty");
        ensure!(is_path_segment(name) && is_path_segment(namespace), "{:?} is not a valid name", key.as_str());
        ensure!(
            !resource.namespaced || !namespace.is_empty(),
            "{} {name} needs a metadata.namespace, since its parent has none",
            resource.kind
        );
        let kind = if resource.is_remote() {
            ensure!(namespace.is_empty() || is_dns_label(namespace), "{namespace:?} is not a valid namespace");
            parent.spec.remote_kind(resource)
        } else {
            let exact_kind = parent.spec.declared(&resource.api_version, &resource.kind);
            exact_kind.or_else(|| parent.spec.child_kind(resource.group_kind())).cloned()
        };
        let is_managed = kind.as_ref().is_some_and(|kind| kind.reaches(parent.key(), &key));
        let mut annotations = LifecycleAnnotations::of_desired(&child.raw)?;
        // A local child has the annotation only if the hook copied it from the parent. See `placement::cluster_of`.
        if !resource.is_remote() {
            annotations.remove_cluster();
        }
        if annotations.runs_once() && !(resource.is_job_or_pod() && is_managed) {
            // Many hooks copy all annotations of the parent, which may itself run once.
            ensure!(
                LifecycleAnnotations::of(&parent.object).runs_once(),
                "{RUN_ONCE} is on {} {key}, but works only on Jobs and Pods that the controller declares and observes",
                resource.kind
            );
            annotations.remove_run_once();
        }
        Ok(Self {
            kind,
            awaited_definition: parent.spec.is_absent(resource).then(|| definition_of(resource)),
            labels: metadata.labels.unwrap_or_default(),
            is_managed,
            is_kept: annotations.keeps(),
            is_outside: is_managed && !parent.can_own_child(resource, &key),
            remote_name: resource.cluster.as_ref().map(|cluster| format!("{key}@{cluster}").into()),
            holds_kept_object: false,
            has_generated_name: child.has_generated_name,
            object: ObjectRef { resource: resource.clone(), key },
            annotations,
            fingerprint: fingerprint(child.raw.get()),
            raw: child.raw,
        })
    }

    pub fn key(&self) -> &Key {
        &self.object.key
    }

    pub fn identity(&self) -> Identity<'_> {
        self.object.identity()
    }

    /// The other cluster that the child is in.
    pub(crate) fn cluster(&self) -> Option<&ClusterName> {
        self.object.resource.cluster.as_ref()
    }

    /// Takes note that the child's cluster does not serve its kind.
    pub(crate) fn await_definition(&mut self) {
        self.awaited_definition = Some(definition_of(&self.object.resource));
    }

    /// The child's kind, unless the child is not managed.
    pub fn managed_kind(&self) -> Option<&Arc<ChildKind>> {
        self.kind.as_ref().filter(|_| self.is_managed)
    }

    /// Whether the child is observed, or will be once its kind is installed.
    pub fn can_become_ready(&self) -> bool {
        self.is_managed || self.awaited_definition.is_some()
    }

    pub fn ownership(&self) -> Ownership {
        if !self.is_kept && !self.is_outside && !self.holds_kept_object {
            Ownership::OwnerReference
        } else if self.is_managed {
            Ownership::Ledger
        } else {
            Ownership::None
        }
    }

    /// The object with the child's name among `groups`, which come from the caches of the declared kinds.
    pub fn find_in<'a>(&self, groups: &'a [ObjectGroup]) -> Option<&'a Arc<Object>> {
        let resource = &self.kind.as_ref()?.resource;
        groups.iter().find(|group| group.resource == *resource)?.objects.get(self.key())
    }
}

fn definition_of(resource: &Resource) -> ObjectRef {
    let definitions = Resource { cluster: resource.cluster.clone(), ..Resource::definitions() };
    ObjectRef {
        resource: Arc::new(definitions),
        key: Key::new("", &format!("{}.{}", resource.plural, resource.group())),
    }
}

/// As its `ObjectRef`.
impl fmt::Display for Desired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(f)
    }
}

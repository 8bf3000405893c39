//! A controller's spec, checked and with its resources resolved.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::Family;
use super::readiness::Filter;
use super::revision::CLUSTER_PARENTS_NAMESPACE;
use crate::api::controller::{
    ChildOptions, CompositeSpec, ConditionCheck, ControllerKind, DecoratorSpec, LONGEST_FINALIZER_NAME, Method,
    ResourceRule, Spec,
};
use crate::object::selector::{LabelSelector, Selector};
use crate::object::{Key, Namespaces, Object, Resource};

#[derive(Debug)]
pub struct ResolvedSpec {
    pub name: String,
    pub kind: ControllerKind,
    pub finalizer: String,
    pub teardown_finalizer: String,
    pub label: String,
    pub has_finalize_hook: bool,
    pub parents: Vec<ParentKind>,
    pub children: Vec<ChildKind>,
    pub generates_selector: bool,
    pub reports_readiness: bool,
    pub field_paths: Vec<String>,
}

#[derive(Debug)]
pub struct ParentKind {
    pub resource: Arc<Resource>,
    pub ignores_status_changes: bool,
    /// A label and an annotation selector per rule. Any rule selects.
    rules: Vec<(Selector, Selector)>,
}

#[derive(Clone, Debug)]
pub struct ChildKind {
    pub resource: Arc<Resource>,
    pub method: Method,
    pub checks: Vec<ConditionCheck>,
    pub ready_when: Option<Filter>,
    pub is_anywhere: bool,
    pub adopts_existing: bool,
}

type Resources = HashMap<ResourceRule, Arc<Resource>>;

impl ResolvedSpec {
    /// `resources` has an entry for each of `spec.rules()`.
    pub fn new(name: &str, spec: &Spec, resources: &Resources) -> Result<Self> {
        let hooks = spec.hooks().context("the spec has no hooks")?;
        let mut policy = Self {
            name: name.to_owned(),
            kind: spec.kind(),
            finalizer: spec.kind().finalizer(name),
            teardown_finalizer: spec.kind().teardown_finalizer(name),
            label: spec.kind().label(name),
            has_finalize_hook: hooks.finalize.as_ref().is_some_and(|hook| hook.webhook.is_some()),
            parents: Vec::new(),
            children: Vec::new(),
            generates_selector: false,
            reports_readiness: false,
            field_paths: Vec::new(),
        };
        ensure!(
            !policy.has_finalize_hook || policy.finalizer.rsplit('/').all(|part| part.len() <= LONGEST_FINALIZER_NAME),
            "the name of a controller with a finalize hook is part of its finalizer, and can have at most 43 characters"
        );
        match spec {
            Spec::Composite(spec) => policy.add_composite(spec, resources)?,
            Spec::Decorator(spec) => policy.add_decorator(spec, resources)?,
        }
        Ok(policy)
    }

    fn add_composite(&mut self, spec: &CompositeSpec, resources: &Resources) -> Result<()> {
        let parent = &spec.parent_resource;
        let labels = label_selector(&parent.label_selector).context("parentResource.labelSelector")?;
        self.add_parent(&resources[&parent.rule], parent.ignore_status_changes, (labels, Selector::default()));
        for (index, child) in spec.child_resources.iter().enumerate() {
            let strategy = child.update_strategy.clone().unwrap_or_default();
            let checks = strategy.status_checks.map(|checks| checks.conditions).unwrap_or_default();
            self.add_child(&resources[&child.rule], strategy.method.unwrap_or_default(), checks, &child.options)
                .with_context(|| format!("childResources[{index}].readyWhen"))?;
        }
        self.generates_selector = spec.generate_selector;
        self.reports_readiness = spec.ready_condition;
        let paths = parent.revision_history.as_ref().map(|history| history.field_paths.clone());
        self.field_paths = paths.filter(|paths| !paths.is_empty()).unwrap_or_else(|| vec!["spec".into()]);
        Ok(())
    }

    fn add_decorator(&mut self, spec: &DecoratorSpec, resources: &Resources) -> Result<()> {
        for (index, target) in spec.resources.iter().enumerate() {
            let labels =
                label_selector(&target.label_selector).with_context(|| format!("resources[{index}].labelSelector"))?;
            let annotations = target.annotation_selector.clone().unwrap_or_default();
            let annotations = Selector::for_annotations(&annotations.match_annotations, &annotations.match_expressions)
                .with_context(|| format!("resources[{index}].annotationSelector"))?;
            self.add_parent(&resources[&target.rule], target.ignore_status_changes, (labels, annotations));
        }
        for (index, attachment) in spec.attachments.iter().enumerate() {
            self.add_child(&resources[&attachment.rule], attachment.method(), Vec::new(), &attachment.options)
                .with_context(|| format!("attachments[{index}].readyWhen"))?;
        }
        Ok(())
    }

    fn add_parent(&mut self, resource: &Arc<Resource>, ignores_status_changes: bool, rule: (Selector, Selector)) {
        match self.parents.iter_mut().find(|kind| kind.resource.group_kind() == resource.group_kind()) {
            Some(kind) => {
                kind.ignores_status_changes &= ignores_status_changes;
                kind.rules.push(rule);
            }
            None => {
                self.parents.push(ParentKind { resource: resource.clone(), ignores_status_changes, rules: vec![rule] })
            }
        }
    }

    /// A kind may be listed in several versions. The settings belong to the kind, and the last one given wins.
    fn add_child(
        &mut self,
        resource: &Arc<Resource>,
        method: Method,
        checks: Vec<ConditionCheck>,
        options: &ChildOptions,
    ) -> Result<()> {
        let earlier = self.child_kind(resource.group_kind()).map(|index| &self.children[index]);
        let (method, checks) = match earlier {
            Some(earlier) if method == Method::OnDelete => (earlier.method, earlier.checks.clone()),
            _ => (method, checks),
        };
        let ready_when = options.ready_when.as_deref().map(Filter::parse).transpose()?;
        let settings = ChildKind {
            resource: resource.clone(),
            method,
            checks,
            ready_when: ready_when.or_else(|| earlier?.ready_when.clone()),
            is_anywhere: options.any_namespace || earlier.is_some_and(|it| it.is_anywhere),
            adopts_existing: options.adopt_existing || earlier.is_some_and(|it| it.adopts_existing),
        };
        if self.children.iter().all(|kind| kind.resource != *resource) {
            self.children.push(settings.clone());
        }
        for kind in self.children.iter_mut().filter(|kind| kind.resource.group_kind() == resource.group_kind()) {
            *kind = ChildKind { resource: kind.resource.clone(), ..settings.clone() };
        }
        Ok(())
    }

    /// `kind` is the index into `parents`.
    pub fn family(&self, kind: usize, parent: Arc<Object>) -> Family<'_> {
        Family { policy: self, kind: &self.parents[kind], parent }
    }

    pub fn is_composite(&self) -> bool {
        self.kind == ControllerKind::Composite
    }

    pub fn rolls(&self) -> bool {
        self.is_composite() && self.children.iter().any(|kind| kind.method.is_rolling())
    }

    /// Whether a child may be where an owner reference cannot reach.
    pub fn reaches_outside(&self) -> bool {
        self.children.iter().any(|kind| kind.is_anywhere) && self.parents.iter().any(|kind| kind.resource.namespaced)
    }

    /// The index of the first declared version of a child kind.
    pub fn child_kind(&self, group_kind: (&str, &str)) -> Option<usize> {
        self.children.iter().position(|kind| kind.resource.group_kind() == group_kind)
    }

    pub fn declared(&self, api_version: &str, kind: &str) -> Option<&Arc<Resource>> {
        let mut resources = self.children.iter().map(|child| &child.resource);
        resources.find(|resource| resource.kind == kind && resource.api_version == api_version)
    }

    /// Where the revisions are, if the parents are confined to `namespaces`.
    pub fn revision_namespaces(&self, namespaces: &Namespaces) -> Namespaces {
        match namespaces.is_confined() && self.parents.iter().all(|kind| !kind.resource.namespaced) {
            true => Namespaces::only([CLUSTER_PARENTS_NAMESPACE.into()]),
            false => namespaces.clone(),
        }
    }

    /// A decorator's target cannot opt out, and a deletion goes ahead.
    pub fn is_paused(&self, parent: &Object) -> bool {
        self.is_composite() && parent.is_paused() && !parent.is_terminating()
    }

    pub fn is_of_interest(&self, kind: &ParentKind, parent: &Object) -> bool {
        parent.has_finalizer(&self.finalizer) || parent.has_finalizer(&self.teardown_finalizer) || kind.selects(parent)
    }

    pub fn involves_secrets(&self) -> bool {
        let parents = self.parents.iter().map(|kind| &kind.resource);
        parents.chain(self.children.iter().map(|kind| &kind.resource)).any(|resource| resource.is_secret())
    }
}

impl ChildKind {
    /// Whether a child with this key is observed, updated and deleted.
    pub fn reaches(&self, parent: &Key, child: &Key) -> bool {
        self.is_anywhere || parent.can_own(child)
    }

    /// The first write to an object that was taken over is made in place.
    pub fn recreates(&self, was_written: bool) -> bool {
        self.method.recreates() && (was_written || !self.adopts_existing)
    }
}

impl ParentKind {
    /// Without a body the annotations are unknown, and count as a match.
    pub fn selects(&self, parent: &Object) -> bool {
        self.rules.iter().any(|(labels, annotations)| {
            let matches = |all: std::collections::BTreeMap<String, String>| {
                annotations.matches(|key| all.get(key).map(String::as_str))
            };
            labels.selects(parent) && (annotations.is_empty() || parent.annotations().map_or(true, matches))
        })
    }
}

fn label_selector(selector: &Option<LabelSelector>) -> Result<Selector> {
    selector.as_ref().map_or(Ok(Selector::default()), Selector::for_labels)
}

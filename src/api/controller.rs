//! CompositeController and DecoratorController.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::hook_rollout::HookRollout;
use super::parent_schema::ParentSchema;
use super::script::ScriptReference;
use super::webhook::{EndpointConfig, Hook};
use crate::object::Resource;
use crate::object::selector::{Expression, LabelSelector};

/// The API server's limit on the part of a finalizer after the slash, and on the value of a label.
pub const LONGEST_FINALIZER_NAME: usize = 63;

/// The deletions that count against the limit are listed in one object, and etcd limits its size.
pub const HIGHEST_DELETION_LIMIT: i32 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ControllerKind {
    Composite,
    Decorator,
}

impl ControllerKind {
    pub const ALL: [Self; 2] = [Self::Composite, Self::Decorator];

    pub fn name(self) -> &'static str {
        match self {
            Self::Composite => "CompositeController",
            Self::Decorator => "DecoratorController",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Composite => "compositecontrollers",
            Self::Decorator => "decoratorcontrollers",
        }
    }

    pub fn short_names(self) -> [&'static str; 2] {
        match self {
            Self::Composite => ["cc", "cctl"],
            Self::Decorator => ["dec", "decorators"],
        }
    }

    /// Whether `alias` is one of the names that kubectl takes for this kind.
    pub fn is_called(self, alias: &str) -> bool {
        self.short_names().into_iter().chain([self.name(), self.plural()]).any(|name| name.eq_ignore_ascii_case(alias))
    }

    /// Whether `argument`, which is `NAME` or `KIND/NAME`, stands for the controller of this kind and name.
    pub fn identifies(self, name: &str, argument: &str) -> bool {
        argument.split_once('/').map_or(argument == name, |(alias, rest)| self.is_called(alias) && rest == name)
    }

    /// `KIND/NAME`. It is hashed into the names of ledgers and orphan markers, so it must never change.
    pub fn qualified_name(self, name: &str) -> String {
        format!("{}/{name}", self.name())
    }

    pub fn resource(self) -> Resource {
        Resource { has_status: true, ..Resource::new(super::API_VERSION, self.name(), self.plural(), false) }
    }

    /// The finalizer that holds a parent for the finalize hook of the controller of this kind and name.
    pub fn finalizer(self, name: &str) -> String {
        format!("metacontroller.io/{}-{name}", self.name().to_lowercase())
    }

    /// The finalizer that holds a parent while Boathook deletes children that the garbage collector would miss, or
    /// would delete out of order.
    pub fn teardown_finalizer(self, name: &str) -> String {
        format!("boathook/{}", self.label(name))
    }

    /// The finalizer that holds a `run-once` child until its parent has a record of its success.
    pub fn run_once_finalizer(self, name: &str) -> String {
        format!("run-once.boathook/{}", self.label(name))
    }

    /// The kind and the name as the value of a label. A value that would be too long ends in a digest instead.
    pub fn label(self, name: &str) -> String {
        let mut label = format!("{}-{name}", self.name().to_lowercase());
        if label.len() > LONGEST_FINALIZER_NAME {
            let digest = hex::encode(&Sha256::digest(&label)[..6]);
            label =
                format!("{}-{digest}", &label[..label.floor_char_boundary(LONGEST_FINALIZER_NAME - digest.len() - 1)]);
        }
        label
    }

    /// Every finalizer that the controller of this kind and name may put on a parent or a child.
    pub fn finalizers(self, name: &str) -> [String; 3] {
        [self.finalizer(name), self.teardown_finalizer(name), self.run_once_finalizer(name)]
    }
}

/// The spec of either kind of controller.
#[derive(Clone, Debug)]
pub enum Spec {
    Composite(Box<CompositeSpec>),
    Decorator(Box<DecoratorSpec>),
}

impl Spec {
    pub fn parse(kind: ControllerKind, spec: &Value) -> Result<Self> {
        match kind {
            ControllerKind::Composite => serde_path_to_error::deserialize(spec).map(Self::Composite),
            ControllerKind::Decorator => serde_path_to_error::deserialize(spec).map(Self::Decorator),
        }
        .context("invalid spec")
    }

    pub fn kind(&self) -> ControllerKind {
        match self {
            Self::Composite(_) => ControllerKind::Composite,
            Self::Decorator(_) => ControllerKind::Decorator,
        }
    }

    pub fn hooks(&self) -> Option<&Hooks> {
        match self {
            Self::Composite(spec) => spec.hooks.as_ref().map(|hooks| &hooks.called),
            Self::Decorator(spec) => spec.hooks.as_ref(),
        }
    }

    /// The ConfigMaps that have the code of scripts.
    pub fn script_references(&self) -> impl Iterator<Item = &ScriptReference> {
        self.hooks().into_iter().flat_map(Hooks::all).filter_map(|hook| hook.script.as_ref()?.config_map_ref.as_ref())
    }

    pub fn common(&self) -> &CommonSpec {
        match self {
            Self::Composite(spec) => &spec.common,
            Self::Decorator(spec) => &spec.common,
        }
    }

    pub fn parent_rules(&self) -> Vec<&ResourceRule> {
        match self {
            Self::Composite(spec) => vec![&spec.parent_resource.rule],
            Self::Decorator(spec) => spec.resources.iter().map(|target| &target.rule).collect(),
        }
    }

    pub fn child_rules(&self) -> Vec<&ResourceRule> {
        match self {
            Self::Composite(spec) => spec.child_resources.iter().map(|child| &child.rule).collect(),
            Self::Decorator(spec) => spec.attachments.iter().map(|attachment| &attachment.rule).collect(),
        }
    }

    /// Whether the controller runs without this resource: it is no parent, and each child rule for it is `optional`.
    pub fn is_optional(&self, rule: &ResourceRule) -> bool {
        !self.parent_rules().contains(&rule) && self.options_of(rule).all(|options| options.optional)
    }

    /// Whether the resource is no parent, and a child rule for it has `anyCluster`. Other clusters may then be the only
    /// ones that serve it.
    pub(crate) fn may_be_only_remote(&self, rule: &ResourceRule) -> bool {
        !self.parent_rules().contains(&rule) && self.options_of(rule).any(|options| options.any_cluster)
    }

    /// The options of each child rule for this resource.
    fn options_of(&self, rule: &ResourceRule) -> impl Iterator<Item = &ChildOptions> {
        let children = match self {
            Self::Composite(spec) => Vec::from_iter(spec.child_resources.iter().map(|it| (&it.rule, &it.options))),
            Self::Decorator(spec) => Vec::from_iter(spec.attachments.iter().map(|it| (&it.rule, &it.options))),
        };
        children.into_iter().filter(move |(other, _)| *other == rule).map(|(_, options)| options)
    }

    /// Every child and parent resource that the spec names.
    pub fn rules(&self) -> Vec<&ResourceRule> {
        [self.child_rules(), self.parent_rules()].concat()
    }

    /// Warnings about settings that are accepted, but do not do what their names suggest.
    pub fn caveats(&self) -> Vec<String> {
        match self {
            Self::Composite(spec) => spec.uncalled_hooks().chain(spec.ignored_max_unavailable()).collect(),
            Self::Decorator(spec) => spec
                .attachments
                .iter()
                .filter_map(|attachment| {
                    let method = attachment.method().filter(|method| method.is_rolling())?;
                    let resource = &attachment.rule.resource;
                    Some(format!("{method:?} updates all {resource} at once: decorators do not roll"))
                })
                .collect(),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommonSpec {
    /// Sync every parent this often, even if nothing changed. Values below 1 mean 1.
    pub resync_period_seconds: Option<i32>,
    /// Connection settings by host, for webhooks that have none of their own.
    #[serde(default)]
    pub endpoint_configs: Vec<EndpointConfig>,
    pub field_validation: Option<FieldValidation>,
    pub deletion_limit: Option<DeletionLimit>,
    pub hook_rollout: Option<HookRollout>,
}

/// At most `count` children are deleted or recreated in any `period`, across all parents. Once a sync would pass
/// that, every deletion is held until it is approved, or the hook no longer asks for it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct DeletionLimit {
    /// From 0 to 5000.
    #[schemars(range(min = 0, max = HIGHEST_DELETION_LIMIT))]
    pub count: i32,
    /// A duration, such as `10m` or `24h`.
    pub period: String,
}

/// What happens to a reply with a field that its schema lacks, or with an unknown `boathook/` annotation. Under Warn,
/// the default, the parent gets an Event. Under Strict, the sync fails before any of the reply is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum FieldValidation {
    #[default]
    Warn,
    Strict,
}

/// Which objects are parents, which kinds their children have, and which hooks decide.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CompositeSpec {
    pub parent_resource: ParentResource,
    /// The kinds of children that are watched, sent to the hook, updated and deleted.
    #[serde(default)]
    pub child_resources: Vec<ChildResource>,
    /// Select children by a `controller-uid` label that is added for you, instead of by the parent's `spec.selector`.
    #[serde(default)]
    pub generate_selector: bool,
    /// Keep a `Ready` condition on the parent, which holds while all its children are up to date and ready.
    #[serde(default)]
    pub ready_condition: bool,
    pub hooks: Option<CompositeHooks>,
    #[serde(flatten)]
    pub common: CommonSpec,
}

impl CompositeSpec {
    fn uncalled_hooks(&self) -> impl Iterator<Item = String> {
        let hooks = self.hooks.iter().flat_map(|hooks| {
            [("preUpdateChild", &hooks.pre_update_child), ("postUpdateChild", &hooks.post_update_child)]
        });
        hooks.filter(|(_, hook)| hook.is_some()).map(|(name, _)| format!("hooks.{name} is never called"))
    }

    /// A warning for each `maxUnavailable` of a kind that does not roll.
    fn ignored_max_unavailable(&self) -> impl Iterator<Item = String> {
        let is_ignored = |strategy: &ChildUpdateStrategy| {
            strategy.max_unavailable.is_some() && !strategy.method.is_some_and(Method::is_rolling)
        };
        let children =
            self.child_resources.iter().filter(move |it| it.update_strategy.as_ref().is_some_and(is_ignored));
        children.map(|child| {
            let resource = &child.rule.resource;
            format!("maxUnavailable of {resource} has no effect: it needs the method RollingInPlace or RollingRecreate")
        })
    }
}

/// Which objects are decorated, which kinds get attached to them, and which hooks decide.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DecoratorSpec {
    /// The targets. An object is selected if any rule matches it.
    pub resources: Vec<TargetResource>,
    /// The kinds of attachments that are watched, sent to the hook, updated and deleted.
    #[serde(default)]
    pub attachments: Vec<AttachmentResource>,
    pub hooks: Option<Hooks>,
    #[serde(flatten)]
    pub common: CommonSpec,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRule {
    /// Group and version, such as `apps/v1`.
    pub api_version: String,
    /// The lower-case plural name, such as `deployments`.
    pub resource: String,
}

/// The resource whose objects are parents. It needs a status subresource.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ParentResource {
    #[serde(flatten)]
    pub rule: ResourceRule,
    /// Only objects with these labels are parents.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub label_selector: Option<LabelSelector>,
    /// Do not sync when only the parent's status changed.
    #[serde(default)]
    pub ignore_status_changes: bool,
    pub revision_history: Option<RevisionHistory>,
    pub schema: Option<ParentSchema>,
}

/// What a rolling update remembers of the parent.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RevisionHistory {
    /// Dotted paths whose changes roll out gradually; other changes reach all children at once. The default is `spec`.
    #[serde(default)]
    pub field_paths: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChildResource {
    #[serde(flatten)]
    pub rule: ResourceRule,
    pub update_strategy: Option<ChildUpdateStrategy>,
    #[serde(flatten)]
    pub options: ChildOptions,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChildOptions {
    /// An RFC 9535 filter, such as `@.status.phase == 'Bound'`. It replaces the built-in rule for when these are ready.
    pub ready_when: Option<String>,
    /// A namespaced parent may have these in other namespaces, or at cluster scope.
    #[serde(default)]
    pub any_namespace: bool,
    /// These may be in other clusters, by the annotation `boathook/cluster`. The kind need not exist in this cluster.
    #[serde(default)]
    pub any_cluster: bool,
    /// Take over an existing object of a desired name, if it has no controller.
    #[serde(default)]
    pub adopt_existing: bool,
    /// Run the controller also while this kind is not installed. Desired children of the kind then wait.
    #[serde(default)]
    pub optional: bool,
    /// Never delete or recreate one of these without approval, unless its parent is being deleted.
    #[serde(default)]
    pub confirm_deletion: bool,
    /// Deletions of these neither count against `deletionLimit` nor are held by it.
    #[serde(default)]
    pub deletion_limit_exempt: bool,
}

/// What happens to a child that differs from the hook's reply.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChildUpdateStrategy {
    pub method: Option<Method>,
    pub status_checks: Option<StatusChecks>,
    /// How many of these a rolling update may make unavailable at once: a number, or a percentage such as `10%` of the
    /// parent's children of this kind, rounded up. The default is 1.
    pub max_unavailable: Option<IntOrString>,
}

/// What an updated child must report before a rolling update counts it as available.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct StatusChecks {
    #[serde(default)]
    pub conditions: Vec<ConditionCheck>,
}

/// A condition that the child's `status.conditions` must hold.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct ConditionCheck {
    #[serde(rename = "type")]
    pub condition_type: String,
    pub status: Option<String>,
    pub reason: Option<String>,
}

/// How a differing child is updated. OnDelete leaves it alone. So does giving no method, with a NotUpdated Event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Method {
    #[default]
    OnDelete,
    Recreate,
    InPlace,
    InPlaceOrRecreate,
    RollingRecreate,
    RollingInPlace,
}

impl Method {
    pub fn is_rolling(self) -> bool {
        matches!(self, Self::RollingRecreate | Self::RollingInPlace)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetResource {
    #[serde(flatten)]
    pub rule: ResourceRule,
    /// Only objects with these labels are targets.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub label_selector: Option<LabelSelector>,
    pub annotation_selector: Option<AnnotationSelector>,
    /// Do not sync when only the target's status changed.
    #[serde(default)]
    pub ignore_status_changes: bool,
}

/// Only objects with these annotations are targets.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AnnotationSelector {
    #[serde(default)]
    pub match_annotations: BTreeMap<String, String>,
    #[serde(default)]
    pub match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttachmentResource {
    #[serde(flatten)]
    pub rule: ResourceRule,
    pub update_strategy: Option<AttachmentUpdateStrategy>,
    #[serde(flatten)]
    pub options: ChildOptions,
}

impl AttachmentResource {
    pub fn method(&self) -> Option<Method> {
        self.update_strategy.as_ref()?.method
    }
}

/// What happens to an attachment that differs from the hook's reply.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct AttachmentUpdateStrategy {
    pub method: Option<Method>,
}

/// The hooks that hold the controller's logic.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Hooks {
    /// Answers with the desired children and status.
    pub sync: Option<Hook>,
    /// Called instead of sync while a parent is being deleted or is no longer selected.
    pub finalize: Option<Hook>,
    /// Names the related objects that sync and finalize are sent.
    pub customize: Option<Hook>,
}

impl Hooks {
    pub fn all(&self) -> impl Iterator<Item = &Hook> {
        [&self.sync, &self.finalize, &self.customize].into_iter().flatten()
    }

    pub fn has_finalize(&self) -> bool {
        self.finalize.as_ref().is_some_and(Hook::is_given)
    }
}

/// The hooks that hold the controller's logic.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CompositeHooks {
    #[serde(flatten)]
    pub called: Hooks,
    /// Accepted for compatibility, and never called.
    pub pre_update_child: Option<Hook>,
    /// Accepted for compatibility, and never called.
    pub post_update_child: Option<Hook>,
}

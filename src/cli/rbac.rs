//! `boathook rbac`: the least roles and bindings for some controllers.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::Value;

use super::flags::{self, ApplyStrategy};
use super::output::Format;
use crate::api::annotations::{Account, Annotations};
use crate::api::controller::Spec;
use crate::files::kinds::Kinds;
use crate::files::{self, Document};
use crate::hook::http::Endpoint;
use crate::object::{ClusterName, Namespaces, Object, Resource, group_of, is_dns_label, is_dns_name};
use crate::plan::spec::ResolvedSpec;
use crate::rbac::{PolicyRules, RBAC, RbacOptions, Target};

#[derive(Args)]
#[command(
    after_help = "Example:\n  boathook rbac -f examples/hello --service-account boathook:boathook --controllers-only"
)]
pub struct Options {
    /// Files or folders with the controllers and their CRDs, or - for stdin. Without any, the process's own needs
    #[arg(long = "filename", short, value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
    /// Also read this kustomization, by running `kubectl kustomize`
    #[arg(long, short, value_name = "DIR")]
    kustomize: Option<PathBuf>,
    /// Only this controller: NAME, cc/NAME or dec/NAME
    #[arg(long, value_name = "NAME")]
    controller: Option<String>,
    /// Leave out the roles of the process itself, which manifests/minimal and the chart have already
    #[arg(long)]
    controllers_only: bool,
    /// The account that Boathook runs as
    #[arg(long, value_name = "NAMESPACE:NAME")]
    service_account: Account,
    /// Confine namespaced kinds to these namespaces, with Roles. Give Boathook the same
    #[arg(long, short, value_delimiter = ',', value_parser = flags::namespace)]
    namespace: Vec<String>,
    /// What a customize hook asks for, such as secrets or deployments.apps
    #[arg(long, value_name = "RESOURCE", value_delimiter = ',')]
    related: Vec<String>,
    /// Let children bind roles with rights that the account lacks: roles, clusterroles, or one such as clusterroles/edit
    #[arg(long, value_name = "ROLE", value_delimiter = ',', value_parser = role)]
    bind: Vec<Target>,
    /// Let children be roles with rights that the account lacks
    #[arg(long)]
    escalate: bool,
    /// The `boathook/` annotations that the hooks put on children
    #[arg(long, value_name = "ANNOTATION", value_delimiter = ',')]
    uses: Vec<Annotation>,
    /// The clusters that the hooks put children in, so that only their kubeconfig Secrets may be read
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = ClusterName::parse_either_form)]
    cluster: Vec<ClusterName>,
    /// Print instead the roles for another cluster, where --service-account is the account of its kubeconfig
    #[arg(long, conflicts_with_all = ["cluster", "related", "sharding"])]
    remote: bool,
    /// For a Boathook that runs with --sharding
    #[arg(long)]
    sharding: bool,
    /// As Boathook runs with
    #[arg(long, value_name = "STRATEGY", default_value = "dynamic-apply")]
    apply_strategy: ApplyStrategy,
    /// The form of the output
    #[arg(long, short, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Annotation {
    DependsOn,
    DeletionPolicy,
    RunOnce,
    CreateOnly,
    Replaces,
}

fn role(text: &str) -> Result<Target> {
    let (resource, name) =
        text.split_once('/').map_or((text, None), |(resource, name)| (resource, Some(name.to_owned())));
    let is_valid = matches!(resource, "roles" | "clusterroles") && !matches!(name.as_deref(), Some("" | "*"));
    ensure!(is_valid, "use roles or clusterroles, with or without /NAME");
    Ok(Target { name, ..Target::new(RBAC, resource) })
}

struct Generator {
    account: Account,
    kinds: Kinds,
    /// The names of the CRDs that are written in the files.
    given_definitions: Vec<String>,
    rbac_options: RbacOptions,
}

pub fn run(options: Options) -> Result<()> {
    let mut documents = files::objects(&options.files)?;
    documents.extend(options.kustomize.as_deref().map(files::kustomized).transpose()?.into_iter().flatten());
    let controllers = files::controllers(&documents, options.controller.as_deref())?;
    let needs_one =
        !options.files.is_empty() || options.kustomize.is_some() || options.controllers_only || options.remote;
    ensure!(
        !needs_one || !controllers.is_empty(),
        "the files have no controller. Give its file or folder with -f, or its kustomization with -k"
    );
    ensure!(
        !(options.controllers_only && options.sharding),
        "--sharding changes only the roles of the process, so print those without --controllers-only"
    );
    let rbac_options = RbacOptions {
        namespaces: Namespaces::only(options.namespace),
        is_server_side: options.apply_strategy == ApplyStrategy::ServerSideApply,
        related: Vec::new(),
        bind: options.bind,
        escalate: options.escalate,
        orders: options.uses.contains(&Annotation::DependsOn),
        keeps: options.uses.contains(&Annotation::DeletionPolicy),
        runs_once: options.uses.contains(&Annotation::RunOnce),
        annotates: !options.uses.is_empty(),
        clusters: options.cluster,
    };
    let given_definitions = documents.iter().filter(|it| it.is_definition() && !it.is_implied);
    let mut generator = Generator {
        account: options.service_account,
        kinds: Kinds::new(&documents),
        given_definitions: given_definitions.map(|it| it.name().to_owned()).collect(),
        rbac_options,
    };
    for name in &options.related {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let api_version = if group.is_empty() { "v1".into() } else { format!("{group}/v1") };
        let resource = generator.resource(&api_version, plural).context("--related")?;
        generator.rbac_options.related.push(resource);
    }
    let mut objects = Vec::new();
    if options.remote {
        for controller in controllers {
            objects.extend(generator.remote_objects(controller).with_context(|| controller.at("spec"))?);
        }
        ensure!(
            !objects.is_empty(),
            "no controller in the files has a rule with anyCluster: true, so --remote has nothing to print"
        );
        return options.output.print_objects(&objects);
    }
    if !options.controllers_only {
        objects =
            PolicyRules::of_process(&generator.account.namespace, options.sharding).objects(&generator.account, "");
    }
    for controller in controllers {
        objects.extend(generator.objects(controller).with_context(|| controller.at("spec"))?);
    }
    options.output.print_objects(&objects)
}

/// The end of the names of a controller's roles.
fn purpose(spec: &ResolvedSpec) -> String {
    format!(":{}:{}", spec.kind.name().to_lowercase(), spec.name)
}

impl Generator {
    fn resolve(&self, controller: &Document) -> Result<(Spec, ResolvedSpec)> {
        let kind = controller.controller_kind().context("this is no controller")?;
        let spec = Spec::parse(kind, &controller.value["spec"])?;
        let resources = spec
            .rules()
            .into_iter()
            .map(|rule| Ok((rule.clone(), Arc::new(self.resource(&rule.api_version, &rule.resource)?))));
        let resolved = ResolvedSpec::new(controller.name(), &spec, &resources.collect::<Result<_>>()?)?;
        Ok((spec, resolved))
    }

    /// The roles of the account that a controller acts as in another cluster.
    fn remote_objects(&self, controller: &Document) -> Result<Vec<Value>> {
        let (_, resolved) = self.resolve(controller)?;
        self.warn_of_missing_flags(&resolved, false);
        let mut rules = PolicyRules::default();
        rules.grant_remote_children(&resolved, &self.rbac_options);
        Ok(rules.objects(&self.account, &format!("{}:remote", purpose(&resolved))))
    }

    /// Each controller has roles of its own, so that applying one's takes nothing from another.
    fn objects(&self, controller: &Document) -> Result<Vec<Value>> {
        let (spec, resolved) = self.resolve(controller)?;
        if resolved.reaches_other_clusters() && self.rbac_options.clusters.is_empty() {
            let name = &resolved.name;
            eprintln!("warning: {name} has anyCluster, so it may read every Secret: name its clusters with --cluster");
        }
        let hooks = spec.hooks().context("the spec has no hooks")?;
        let customizes = hooks.customize.is_some();
        self.warn_of_missing_flags(&resolved, customizes);
        let mut rules = PolicyRules::default();
        rules.grant_controller(&resolved, customizes, &self.rbac_options);
        for (webhook, version) in hooks.all().filter_map(|hook| Some((hook.webhook.as_ref()?, hook.version))) {
            rules.grant_credentials(&Endpoint::new(webhook, version, &spec.common().endpoint_configs)?.connection);
        }
        for script in spec.script_references() {
            rules.grant_script(script);
        }
        if let Some(definition) = files::definition_of(controller)? {
            let is_applied_by_hand = self.given_definitions.iter().any(|name| definition["metadata"]["name"] == *name);
            rules.grant_definition(&resolved.parents[0].resource, !is_applied_by_hand);
        }
        let purpose = purpose(&resolved);
        let Some(confined) = Annotations::of(&Object::from_tree(&controller.value)?)?.account()? else {
            rules.grant_ledgers(&resolved, &self.rbac_options);
            return Ok(rules.objects(&self.account, &purpose));
        };
        let mut own = PolicyRules::default();
        own.grant_impersonation(&confined);
        own.grant_ledgers(&resolved, &self.rbac_options);
        Ok([own.objects(&self.account, &format!("{purpose}:process")), rules.objects(&confined, &purpose)].concat())
    }

    /// Names the flags for permissions that depend on what the hooks return, which the spec does not tell.
    fn warn_of_missing_flags(&self, spec: &ResolvedSpec, customizes: bool) {
        let RbacOptions { related, bind, escalate, .. } = &self.rbac_options;
        let has_children = |kinds: [&str; 2]| kinds.iter().any(|kind| spec.child_kind((RBAC, kind)).is_some());
        let name = &spec.name;
        if customizes && related.is_empty() {
            eprintln!("warning: {name} has a customize hook: name what it asks for with --related");
        }
        if has_children(["RoleBinding", "ClusterRoleBinding"]) && bind.is_empty() {
            eprintln!(
                "warning: {name} has bindings as children: if their roles have rights that it lacks, give --bind"
            );
        }
        if has_children(["Role", "ClusterRole"]) && !escalate {
            eprintln!(
                "warning: {name} has roles as children: if they have rights that it lacks, give --escalate, and \
                 --bind to bind them"
            );
        }
    }

    fn resource(&self, api_version: &str, plural: &str) -> Result<Resource> {
        let group = group_of(api_version);
        ensure!(
            is_dns_label(plural) && (group.is_empty() || is_dns_name(group)),
            "{plural:?} in {group:?} is no resource"
        );
        if let Some(known) = self.kinds.by_plural(api_version, plural)? {
            return Ok(known);
        }
        let matters = self.rbac_options.namespaces.is_confined();
        ensure!(!matters, "give the CRD of {plural}.{group} too: with --namespace, its scope matters");
        Ok(Resource::new(api_version, plural, plural, true))
    }
}

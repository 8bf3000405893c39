//! How `diff` and `adopt` are told which parents of a live cluster to call the hooks for.

use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use url::Url;

use super::connection::Connection;
use super::flags::{self, Flags};
use super::replacements::Replacements;
use super::status::find;
use crate::api::hook_rollout::Phase;
use crate::cluster::Api;
use crate::controller::{Declaration, Rollouts, Settings};
use crate::hook::HookName;
use crate::object::{Object, Resource};
use crate::offline::DryRun;
use crate::plan::readiness::ReadyParents;

#[derive(Args)]
#[command(group = ArgGroup::new("parents").required(true))]
pub struct ParentFlags {
    /// A parent
    #[arg(value_name = "KIND/NAME", group = "parents")]
    parent: Option<String>,
    /// Every parent, in every namespace unless -n is given
    #[arg(long, group = "parents")]
    all: bool,
    /// Only this controller: NAME, cc/NAME or dec/NAME
    #[arg(long, value_name = "NAME")]
    controller: Option<String>,
    /// Call this server instead, such as a port-forward. Each hook keeps its own path, and no credentials are sent
    #[arg(long, value_name = "URL", value_parser = flags::hook_url)]
    hook_url: Option<Url>,
    #[command(flatten)]
    connection: Connection,
}

/// The controllers and parents that `ParentFlags` stand for.
pub struct Selection {
    pub api: Arc<Api>,
    pub controllers: Vec<Declaration>,
    /// Every controller in the cluster or in the files.
    pub all_controllers: Vec<Declaration>,
    /// The parent that was named, unless `--all` was given.
    target: Option<(Arc<Resource>, Object)>,
    /// Whether the controllers or their scripts come from the user's files.
    is_local: bool,
    flags: ParentFlags,
}

impl Selection {
    /// If there are `replacements`, only the controllers that they change are run.
    pub async fn new(flags: ParentFlags, replacements: &Replacements) -> Result<Self> {
        let (api, namespace) = flags.connection.open().await?;
        let api = Arc::new(api.restricted(Flags::defaults().request_limits(None)));
        let mut all_controllers = Declaration::list(&api).await?;
        let local = replacements.changed_controllers(&all_controllers, flags.controller.as_deref())?;
        let is_local = replacements.is_given;
        let mut controllers = if is_local { local.clone() } else { all_controllers.clone() };
        all_controllers.retain(|stored| !local.iter().any(|it| it.is_same_as(stored)));
        all_controllers.extend(local);
        if let Some(name) = &flags.controller {
            controllers.retain(|controller| controller.is_called(name));
            ensure!(!controllers.is_empty(), "there is no controller {name:?}");
        }
        let mut target = None;
        if let Some(parent) = &flags.parent {
            let (resource, _) = target.insert(find(&api, parent, &namespace).await?);
            controllers.retain(|controller| controller.has_parents_of(resource));
        }
        Ok(Self { api, controllers, all_controllers, target, is_local, flags })
    }

    /// The settings of a dry run. It calls no finalize hook, since those clean up outside the cluster.
    pub fn settings(&self) -> Result<Settings> {
        Ok(Settings {
            hook_server: self.flags.hook_url.clone(),
            withheld_hooks: &[HookName::Finalize],
            ready_parents: Arc::new(ReadyParents::of(self.all_controllers.iter().map(|it| &*it.object))).into(),
            ..Flags::defaults().settings()?
        })
    }

    /// Hooks from files are tried on every parent. Those of the cluster serve the parents that a rollout has given
    /// them.
    pub async fn dry_run(&self, controller: &Declaration, settings: Settings) -> Result<DryRun> {
        // Between rollouts this needs no rights to the records in `kube-system`.
        let is_unfinished = controller.status().rollout.is_some_and(|rollout| rollout.phase != Phase::Complete);
        let rollouts = if is_unfinished && !self.is_local { Rollouts::Followed } else { Rollouts::Ignored };
        DryRun::against(&self.api, controller.clone(), rollouts, settings).await
    }

    /// The one namespace that all selected parents are in, if there is one.
    pub fn namespace(&self) -> Option<&str> {
        match &self.target {
            Some((_, parent)) => Some(parent.key().namespace()).filter(|namespace| !namespace.is_empty()),
            None => self.flags.connection.namespace.as_deref(),
        }
    }

    /// The selected parents of one controller.
    pub fn parents(&self, dry_run: &DryRun) -> Vec<(Arc<Resource>, Arc<Object>)> {
        let mut parents = dry_run.parents();
        parents.retain(|(_, parent)| match &self.target {
            Some((_, target)) => parent.uid() == target.uid(),
            None => self.namespace().is_none_or(|namespace| namespace == parent.key().namespace()),
        });
        parents
    }

    /// Fails if a parent was named, and `count` shows that no controller has it.
    pub fn ensure_found(&self, count: usize) -> Result<()> {
        ensure!(
            count > 0 || self.flags.all,
            "no controller selects {}",
            self.flags.parent.as_deref().unwrap_or_default()
        );
        Ok(())
    }
}

//! Builds a controller's hooks from its spec.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::origin::Origin;
use super::queue::Queue;
use super::settings::Settings;
use super::start_error::StartError;
use crate::api::controller::Spec;
use crate::api::script;
use crate::api::webhook::{self, HookVersion};
use crate::cluster::Cluster;
use crate::files::Modules;
use crate::hook::http::{CredentialsError, CredentialsObserver, Endpoint, Keyring, Webhook};
use crate::hook::protocol::controller_for_hooks;
use crate::hook::script::{Program, Script, ScriptHook};
use crate::hook::{Hook, HookError, HookName, Hooks, Meters, WithheldHook};
use crate::metrics::METRICS;
use crate::object::Key;

/// A script's value for the label `url` of the hook metrics.
const SCRIPT_LABEL: &str = "script";

pub struct HookBuilder<'a> {
    pub origin: &'a Origin,
    pub spec: &'a Spec,
    /// Credentials are read with this identity's rights.
    pub cluster: &'a Arc<Cluster>,
    /// The data of the ConfigMaps that have the scripts.
    pub config_maps: &'a BTreeMap<Key, Modules>,
    pub settings: &'a Settings,
    pub queue: &'a Arc<Queue>,
}

impl HookBuilder<'_> {
    pub async fn build(&self) -> Result<Hooks, StartError> {
        let declared = self.spec.hooks().ok_or_else(|| StartError::InvalidSpec("the spec has no hooks".into()))?;
        let controller = self.origin.object.tree().and_then(|tree| controller_for_hooks(self.origin.kind, tree));
        Ok(Hooks {
            controller: controller.map_err(StartError::invalid)?,
            sync: self.hook(HookName::Sync, &declared.sync).await?,
            finalize: self.hook(HookName::Finalize, &declared.finalize).await?,
            customize: self.hook(HookName::Customize, &declared.customize).await?,
        })
    }

    async fn hook(
        &self,
        name: HookName,
        declared: &Option<webhook::Hook>,
    ) -> Result<Option<Box<dyn Hook>>, StartError> {
        let Some(webhook::Hook { version, webhook, script }) = declared else { return Ok(None) };
        match (webhook, script) {
            (None, None) => Ok(None),
            (Some(webhook), None) => self.webhook(name, *version, webhook).await.map(Some),
            (None, Some(script)) => self.script(name, *version, script).await.map(Some),
            (Some(_), Some(_)) => {
                Err(StartError::InvalidSpec(format!("hooks.{name}: give webhook or script, not both")))
            }
        }
    }

    async fn webhook(
        &self,
        name: HookName,
        version: HookVersion,
        webhook: &webhook::Webhook,
    ) -> Result<Box<dyn Hook>, StartError> {
        let field = format!("hooks.{name}.webhook");
        let mut endpoint = Endpoint::new(webhook, version, &self.spec.common().endpoint_configs)
            .map_err(|error| StartError::invalid(error.context(field.clone())))?;
        if self.settings.withheld_hooks.contains(&name) {
            return Ok(Box::new(WithheldHook(endpoint.dialect)));
        }
        if let Some(server) = &self.settings.hook_server {
            endpoint = endpoint.redirected_to(server).map_err(StartError::invalid)?;
        }
        let observer =
            Arc::new(CredentialsReporter { hook: name, origin: self.origin.clone(), queue: self.queue.clone() });
        let keyring =
            Keyring::open(self.cluster, &endpoint.connection, observer).await.map_err(|error| error.at(&field))?;
        let meters = self.meters(name, &endpoint.label);
        let largest_reply = self.settings.largest_reply;
        Ok(Box::new(Webhook { name, endpoint, keyring: Mutex::new(keyring), meters, largest_reply }))
    }

    /// Loads the script once, so that a syntax error or a missing export stops the controller and not each sync.
    async fn script(
        &self,
        name: HookName,
        version: HookVersion,
        declared: &script::Script,
    ) -> Result<Box<dyn Hook>, StartError> {
        let field = format!("hooks.{name}.script");
        let prepare = || {
            let program = Program::of(declared, self.config_maps)?;
            Script::new(name, &program, declared.timeout()?, self.settings.largest_reply)
        };
        let script = prepare().map_err(|error| StartError::invalid(error.context(field.clone())))?;
        script.check().await.map_err(|error| match error {
            HookError::Refused(refusal) => StartError::InvalidSpec(format!("{field}: {}", refusal.summary)),
            _ => StartError::Unavailable(format!("{field}: {error}")),
        })?;
        let hook = ScriptHook { script, version, meters: self.meters(name, SCRIPT_LABEL) };
        if self.settings.withheld_hooks.contains(&name) {
            return Ok(Box::new(WithheldHook(hook.dialect())));
        }
        Ok(Box::new(hook))
    }

    fn meters(&self, name: HookName, url: &str) -> Arc<Meters> {
        let families = match name {
            HookName::Sync => &METRICS.sync,
            HookName::Finalize => &METRICS.finalize,
            HookName::Customize => &METRICS.customize,
        };
        Meters::new(families, url, self.origin.name(), self.origin.kind.name())
    }
}

struct CredentialsReporter {
    hook: HookName,
    origin: Origin,
    queue: Arc<Queue>,
}

impl CredentialsObserver for CredentialsReporter {
    fn source_changed(&self) {
        self.queue.wake_stalled();
    }

    fn refresh_failed(&self, error: &CredentialsError) {
        self.origin
            .warn("CredentialsError", &format!("The {} hook keeps its last good credentials: {error}", self.hook));
    }
}

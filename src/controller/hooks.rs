//! Builds a controller's hooks from its spec.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::origin::Origin;
use super::queue::Queue;
use super::settings::Settings;
use super::start_error::StartError;
use crate::api::controller::Spec;
use crate::api::webhook;
use crate::cluster::Cluster;
use crate::hook::http::{CredentialsError, CredentialsObserver, Endpoint, Keyring, Meters, Webhook};
use crate::hook::protocol::controller_for_hooks;
use crate::hook::{Hook, HookName, Hooks, WithheldHook};
use crate::metrics::METRICS;

pub struct HookBuilder<'a> {
    pub origin: &'a Origin,
    pub spec: &'a Spec,
    /// Credentials are read with this identity's rights.
    pub cluster: &'a Arc<Cluster>,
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
        let Some(webhook::Hook { version, webhook: Some(webhook) }) = declared else { return Ok(None) };
        let field = format!("hooks.{name}.webhook");
        let mut endpoint = Endpoint::new(webhook, *version, &self.spec.common().endpoint_configs)
            .map_err(|error| StartError::invalid(error.context(field.clone())))?;
        if self.settings.withheld_hooks.contains(&name) {
            return Ok(Some(Box::new(WithheldHook(endpoint.dialect))));
        }
        if let Some(server) = &self.settings.hook_server {
            endpoint = endpoint.redirected_to(server).map_err(StartError::invalid)?;
        }
        let observer =
            Arc::new(CredentialsReporter { hook: name, origin: self.origin.clone(), queue: self.queue.clone() });
        let keyring =
            Keyring::open(self.cluster, &endpoint.connection, observer).await.map_err(|error| error.at(&field))?;
        let families = match name {
            HookName::Sync => &METRICS.sync,
            HookName::Finalize => &METRICS.finalize,
            HookName::Customize => &METRICS.customize,
        };
        let meters = Meters::new(families, &endpoint.label, self.origin.name(), self.origin.kind.name());
        let largest_reply = self.settings.largest_reply;
        Ok(Some(Box::new(Webhook { name, endpoint, keyring: Mutex::new(keyring), meters, largest_reply })))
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

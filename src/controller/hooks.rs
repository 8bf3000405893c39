//! A controller's hooks, and the calls that a sync makes to them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tracing::field::Empty;
use tracing::info_span;

use super::credentials::Keyring;
use super::observe::Observation;
use super::problem::Invalid;
use super::sync::SyncRun;
use super::triggers::Triggers;
use super::{Settings, TRACES, traced};
use crate::api::controller::Spec;
use crate::api::protocol::{CompositeReply, DecoratorReply};
use crate::api::webhook::{self, HookVersion};
use crate::cluster::Cluster;
use crate::hook::{Call, Endpoint, Hook, Meters};
use crate::metrics::{HookFamilies, METRICS};
use crate::object::Key;
use crate::plan::request::Request;
use crate::plan::{Answer, Desired};
use crate::transcript::Exchange;

#[derive(Debug, thiserror::Error)]
#[error("this hook is not called here")]
pub struct Withheld;

pub struct Hooks {
    sync: Option<BoundHook>,
    finalize: Option<BoundHook>,
    pub customize: Option<BoundHook>,
}

pub struct BoundHook {
    name: &'static str,
    hook: Hook,
    keyring: Mutex<Keyring>,
}

impl Hooks {
    pub async fn bind(cluster: &Arc<Cluster>, settings: &Settings, spec: &Spec, triggers: &Triggers) -> Result<Self> {
        let bind = async |name, hook: &Option<webhook::Hook>, families: &'static HookFamilies| {
            let Some(webhook::Hook { version, webhook: Some(webhook) }) = hook else { return anyhow::Ok(None) };
            let place = || format!("hooks.{name}.webhook");
            let mut endpoint = Endpoint::new(webhook, *version, &spec.common().endpoint_configs)
                .with_context(place)
                .map_err(Invalid)?;
            if let Some(server) = &settings.hook_server {
                endpoint = endpoint.redirected_to(server);
            }
            let keyring = Keyring::open(cluster, &endpoint.connection, &triggers.queue).await.with_context(place)?;
            let meters = Meters::new(families, &endpoint.label, &triggers.policy.name, spec.kind().name());
            let hook = Hook { endpoint, meters, largest_reply: settings.largest_reply };
            Ok(Some(BoundHook { name, hook, keyring: Mutex::new(keyring) }))
        };
        let hooks = spec.hooks().context("the spec has no hooks")?;
        Ok(Self {
            sync: bind("sync", &hooks.sync, &METRICS.sync).await?,
            finalize: bind("finalize", &hooks.finalize, &METRICS.finalize).await?,
            customize: bind("customize", &hooks.customize, &METRICS.customize).await?,
        })
    }
}

impl BoundHook {
    pub fn version(&self) -> HookVersion {
        self.hook.endpoint.version
    }
}

impl SyncRun<'_> {
    /// Calls sync or finalize about `parent`, which is the parent at `revision`.
    pub async fn ask(
        &mut self,
        observation: &Observation,
        parent: &RawValue,
        revision: Option<&Key>,
    ) -> Result<(Answer, Vec<Desired>)> {
        let (controller, policy, finalizing) = (self.controller, self.family.policy, observation.phase.finalizing);
        let hook = if finalizing { &controller.hooks.finalize } else { &controller.hooks.sync };
        let Some(hook) = hook else { bail!("the controller has no sync hook") };
        let Observation { children, related, .. } = observation;
        let request =
            Request { controller: &controller.for_hooks, children, related, finalizing, version: hook.version() };
        let body = self.family.request(&request, parent)?;
        let is_sensitive = related.iter().any(|(resource, _)| resource.is_secret());
        let mut answer: Answer = if policy.is_composite() {
            self.call::<CompositeReply>(hook, body, revision, is_sensitive).await?.into()
        } else {
            self.call::<DecoratorReply>(hook, body, revision, is_sensitive).await?.into()
        };
        answer.finalized &= finalizing;

        let invalid = || format!("{} hook: invalid reply", hook.name);
        let children = std::mem::take(&mut answer.children);
        let mut resources = Vec::with_capacity(children.len());
        for child in &children {
            let (api_version, kind) = (&child.head.api_version, &child.head.kind);
            resources.push(match policy.declared(api_version, kind) {
                Some(resource) => resource.clone(),
                None => controller.cluster.discovery.by_kind(api_version, kind).await.with_context(invalid)?,
            });
        }
        let desired = self.family.desire(children, resources).with_context(invalid)?;
        if let Some(selector) = observation.selector.as_ref().filter(|_| observation.phase.writes_children) {
            self.family.check_labels(&desired, selector)?;
        }
        Ok((answer, desired))
    }

    pub async fn call<R: DeserializeOwned>(
        &mut self,
        bound: &BoundHook,
        body: Vec<u8>,
        revision: Option<&Key>,
        is_sensitive: bool,
    ) -> Result<R> {
        let transport = {
            let mut keyring = bound.keyring.lock().await;
            if let Err(error) = keyring.refresh().await {
                let message = format!("The {} hook keeps its last good credentials: {error:#}", bound.name);
                self.controller.origin.warn("CredentialsError", &message);
            }
            keyring.transport()
        };
        self.controller.cluster.api.check_fence()?;
        let (body, started, mut heard) = (Bytes::from(body), Instant::now(), None);
        let request = if self.writer.transcript.is_some() { body.clone() } else { Bytes::new() };
        let mut exchange = Exchange { hook: bound.name, request, reply: None, duration: Duration::ZERO };
        if self.controller.settings.withheld_hooks.contains(&bound.name) {
            self.writer.transcribe(|it| it.calls.push(exchange));
            bail!(Withheld);
        }
        let slot = (bound.name, revision.cloned());
        let mut tagged = self.memory.tagged.remove(&slot);
        let is_sensitive = is_sensitive || self.family.policy.involves_secrets();
        let span = info_span!(
            target: TRACES,
            "hook",
            otel.name = format!("{} hook", bound.name),
            otel.kind = "client",
            otel.status_description = Empty,
            url.full = bound.hook.endpoint.label,
        );
        let call = Call { transport: &transport, body, heard: &mut heard, tagged: &mut tagged, is_sensitive };
        let reply = traced(span, bound.hook.call(call)).await;
        (exchange.reply, exchange.duration) = (heard, started.elapsed());
        self.writer.transcribe(|it| it.calls.push(exchange));
        self.memory.tagged.extend(tagged.map(|tagged| (slot, tagged)));
        reply.with_context(|| format!("{} hook", bound.name))
    }
}

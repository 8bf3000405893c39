//! The customize hook, and the objects that its rules select.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use super::hooks::BoundHook;
use super::interests::{Interest, Reason};
use super::sync::SyncRun;
use crate::api::protocol::{CustomizeReply, CustomizeRequest};
use crate::cluster::Subscription;
use crate::object::{Query, Resource};
use crate::plan::Objects;
use crate::plan::related::Related;

const RULES_LIFETIME: Duration = Duration::from_secs(20 * 60);

/// A customize hook's answer.
pub struct Rules {
    rules: Vec<Related>,
    parent_edit: u64,
    asked: Instant,
}

/// A watch has not delivered its first list. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("a cache of related objects is still filling")]
pub struct Filling;

impl SyncRun<'_> {
    pub async fn related(&mut self) -> Result<Vec<(Arc<Resource>, Objects)>> {
        let controller = self.controller;
        let Some(hook) = &controller.hooks.customize else { return Ok(Vec::new()) };
        let rules = self.rules(hook).await?;
        let queries = self.queries(&rules.rules).await?;
        let resources = || rules.rules.iter().map(|rule| &rule.resource);
        self.register(Reason::Related, resources().zip(&queries));
        let stores: Vec<_> = resources().map(|resource| controller.related_store(resource)).collect();
        ensure!(!stores.iter().any(|store| store.is_syncing()), Filling);
        let mut related = Vec::new();
        for (store, query) in stores.iter().zip(&queries) {
            let objects = self.with_bodies(store, store.select(query)?, || Ok(store.select(query)?)).await?;
            related.push((store.resource.clone(), objects));
        }
        Ok(related)
    }

    async fn rules(&mut self, hook: &BoundHook) -> Result<Arc<Rules>> {
        let (controller, parent) = (self.controller, self.family.parent.clone());
        let parent_edit = parent.edit_fingerprint()?;
        let (requested, asked) = (*controller.sync_requested.lock(), Instant::now());
        let is_fresh = |rules: &Arc<Rules>| {
            rules.parent_edit == parent_edit && rules.asked >= requested && rules.asked.elapsed() < RULES_LIFETIME
        };
        if let Some(rules) = self.memory.rules.clone().filter(is_fresh) {
            return Ok(rules);
        }
        let body = serde_json::to_vec(&CustomizeRequest { controller: &controller.for_hooks, parent: parent.body()? })?;
        let reply: CustomizeReply = self.call(hook, body, None, false).await?;
        let mut rules = Vec::new();
        for (index, rule) in reply.related_resources.iter().flatten().enumerate() {
            let resource = controller.cluster.discovery.by_plural(&rule.api_version, &rule.resource).await;
            let related = resource.and_then(|resource| Related::new(rule, resource, parent.key(), hook.version()));
            // A namespace that is out of bounds must not pass for an empty one.
            let related = related.and_then(|related| {
                related.query.scopes().try_for_each(|namespace| controller.settings.namespaces.check(namespace))?;
                Ok(related)
            });
            rules.push(related.with_context(|| format!("customize hook: relatedResources[{index}]"))?);
        }
        Ok(self.memory.rules.insert(Arc::new(Rules { rules, parent_edit, asked })).clone())
    }

    /// The query of each rule, narrowed to the namespaces that it selects now.
    async fn queries(&self, rules: &[Related]) -> Result<Vec<Query>> {
        let mut queries: Vec<_> = rules.iter().map(|rule| rule.query.clone()).collect();
        let narrowed = rules.iter().zip(&mut queries).filter_map(|(rule, query)| {
            Some((Query { selector: rule.namespaces.clone()?, ..Query::default() }, query))
        });
        let narrowed: Vec<_> = narrowed.collect();
        if narrowed.is_empty() {
            self.register(Reason::Namespace, std::iter::empty());
            return Ok(queries);
        }
        let resource = self.controller.cluster.discovery.by_plural("v1", "namespaces").await?;
        self.register(Reason::Namespace, narrowed.iter().map(|(namespaces, _)| (&resource, namespaces)));
        let store: Arc<Subscription> = self.controller.related_store(&resource);
        ensure!(!store.is_syncing(), Filling);
        for (namespaces, query) in narrowed {
            let selected = store.select(&namespaces)?;
            self.transcribe_context(&resource, &selected);
            query.namespaces = Some(selected.iter().map(|it| it.key().to_string()).collect());
        }
        Ok(queries)
    }

    fn register<'q>(&self, reason: Reason, queries: impl Iterator<Item = (&'q Arc<Resource>, &'q Query)>) {
        let interests =
            queries.map(|(resource, query)| Interest { resource: Some(resource.clone()), query: query.clone() });
        self.controller.triggers.register(self.id, reason, interests.collect());
    }
}

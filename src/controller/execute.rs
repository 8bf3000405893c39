//! Carries out actions, and keeps the caches abreast of what it wrote.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::field::Empty;
use tracing::{info, info_span};

use super::instance::Controller;
use super::memory::Doubt;
use super::{ACTIONS, TRACES, traced};
use crate::cluster::{Api, ApiError, Mode};
use crate::merge::managers::FIELD_MANAGER;
use crate::merge::{self, Merge, Path, last_applied, managers};
use crate::object::{Key, Object, Resource};
use crate::plan::claims::tenure;
use crate::plan::{Action, Amendment, Outdated, Verb, Warning, Write, order, replacement};
use crate::transcript::{Step, Transcript};

/// Before each try of a write that met a conflict.
const WAITS: [Duration; 4] = [Duration::ZERO, Duration::ZERO, Duration::from_millis(50), Duration::from_millis(250)];

/// The object after a write, unless it is gone.
type Written = Option<Arc<Object>>;

pub struct Writer<'a> {
    controller: &'a Controller,
    parent: &'a Key,
    pub doubts: Mutex<Vec<Doubt>>,
    pub warnings: Mutex<Vec<Warning>>,
    pub transcript: Option<Box<Mutex<Transcript>>>,
}

impl<'a> Writer<'a> {
    pub fn new(controller: &'a Controller, parent: &'a Key) -> Self {
        Self { controller, parent, doubts: Mutex::default(), warnings: Mutex::default(), transcript: None }
    }

    /// It costs nothing unless someone reads transcripts.
    pub fn transcribe<T>(&self, write: impl FnOnce(&mut Transcript) -> T) -> Option<T> {
        self.transcript.as_ref().map(|transcript| write(&mut transcript.lock()))
    }

    fn api(&self) -> &Api {
        &self.controller.cluster.api
    }

    fn is_revision(&self, resource: &Arc<Resource>) -> bool {
        self.controller.revisions.as_ref().is_some_and(|store| store.resource == *resource)
    }

    pub async fn execute(&self, action: &Action) -> Result<Written> {
        let Action { resource, key, verb } = action;
        let mut live =
            self.transcribe(|_| self.controller.stores_of(resource).find_map(|store| store.get(key).ok()?)).flatten();
        if live.as_ref().is_some_and(|live| !live.has_body()) {
            live = Box::pin(self.fetch(resource, key)).await?;
        }
        let position = self.transcribe(|transcript| {
            transcript.steps.push(Step::new(action, live));
            transcript.steps.len() - 1
        });
        let span = info_span!(
            target: TRACES,
            "write",
            otel.name = format!("{} {}", action.verb_name(), resource.kind),
            otel.kind = "client",
            otel.status_description = Empty,
            boathook.object = %key,
        );
        // Boxed, so that the many syncs that write nothing do not carry room for this.
        let written = Box::pin(traced(span, async {
            if !self.is_revision(resource) {
                self.controller.settings.namespaces.check(key.namespace())?;
            }
            match verb {
                Verb::Create(body) => self.create(resource, key, body).await,
                Verb::Update(change) => self.update(resource, key, &change.write).await,
                Verb::Recreate { live, replacement, .. } => {
                    if let Some(replacement) = replacement {
                        self.check_replacement(resource, live, replacement.clone()).await?;
                    }
                    self.delete(resource, live, "Background").await
                }
                Verb::Delete(live) => self.delete(resource, live, order::propagation(resource, live)).await,
                Verb::Amend(live, amendment) => self.amend(resource, live, amendment).await,
            }
        }));
        let written = written.await.with_context(|| format!("cannot {} {} {key}", action.verb_name(), resource.kind));
        // A child of an undeclared kind that exists already.
        let is_needless = matches!((&written, verb), (Ok(None), Verb::Create(_)));
        self.transcribe(|transcript| {
            let step = &mut transcript.steps[position.unwrap_or_default()];
            step.is_needless = is_needless;
            match &written {
                Ok(object) => step.stored = object.clone(),
                Err(error) => step.error = Some(format!("{error:#}")),
            }
        });
        if written.is_err() || is_needless {
            return written;
        }
        self.controller.writes.fetch_add(1, Ordering::Relaxed);
        info!(target: ACTIONS, controller = self.controller.policy().name, parent = %self.parent, "{action}");
        written
    }

    async fn create(&self, resource: &Arc<Resource>, key: &Key, body: &Value) -> Result<Written> {
        let reply = match self.controller.settings.server_side.as_ref().filter(|_| !self.is_revision(resource)) {
            Some(manager) => {
                // A creation ignores this, and an object that exists has another, so it is not overwritten.
                let mut body = body.clone();
                body["metadata"]["resourceVersion"] = "1".into();
                self.api().apply(resource, key, &body, manager, Mode::Write).await
            }
            None => self.api().create(resource, key.namespace(), body, Mode::Write).await,
        };
        match reply {
            Err(error) if error.is_conflict() && self.controller.stores_of(resource).next().is_none() => Ok(None),
            // Its namespace, and not the object.
            Err(error) if error.is_gone() => Err(error.into()),
            reply => self.note(resource, key, reply),
        }
    }

    async fn update(&self, resource: &Arc<Resource>, key: &Key, write: &Write) -> Result<Written> {
        let reply = match write {
            Write::Exact(body) => self.api().update(resource, key, body, Mode::Write).await,
            Write::Merged { body, merge } => {
                self.update_merged(resource, key, body, merge, Mode::Write).await.map(|(reply, alternative)| {
                    alternative.inspect(|accepted| self.report_removals(resource, key, merge.live(), body, accepted));
                    reply
                })
            }
            Write::Applied { body, has_record } => {
                if *has_record {
                    let metadata =
                        json!({"uid": body["metadata"]["uid"], "annotations": {last_applied::ANNOTATION: null}});
                    self.note(
                        resource,
                        key,
                        self.api().merge_patch(resource, key, &json!({"metadata": metadata})).await,
                    )?;
                }
                let manager = self.controller.settings.server_side.as_deref().unwrap_or(FIELD_MANAGER);
                self.api().apply(resource, key, body, manager, Mode::Write).await
            }
        };
        self.note(resource, key, reply)
    }

    /// Sends `body`, and if it is refused, its alternatives. Returns the reply, and the alternative that passed.
    pub async fn update_merged(
        &self,
        resource: &Resource,
        key: &Key,
        body: &Value,
        merge: &Merge,
        mode: Mode,
    ) -> Result<(Object, Option<Value>), ApiError> {
        let refusal = match self.api().update(resource, key, body, mode).await {
            Err(error) if error.is_refusal() => error,
            reply => return Ok((reply?, None)),
        };
        for alternative in merge.alternatives(body, &refusal.blamed_fields()) {
            match self.api().update(resource, key, &alternative, mode).await {
                Err(error) if error.is_refusal() => {}
                reply => return Ok((reply?, Some(alternative))),
            }
        }
        Err(refusal)
    }

    /// Warns if `accepted` got past the server at the cost of another actor's fields.
    pub fn report_removals(&self, resource: &Resource, key: &Key, live: &Value, refused: &Value, accepted: &Value) {
        let others = |path: &Path| managers::of(live, path).into_iter().filter(|name| *name != FIELD_MANAGER);
        let mut paths = merge::differences(refused, accepted);
        paths.retain(|path| path.get(live) != path.get(accepted) && others(path).next().is_some());
        if !paths.is_empty() {
            let names = Vec::from_iter(paths.iter().flat_map(others).collect::<BTreeSet<_>>()).join(", ");
            let (kind, paths) = (&resource.kind, Path::summary(&paths));
            let message =
                format!("Removed from {kind} {key} what {names} set at {paths}: it clashes with the hook's answer");
            self.warnings.lock().push(Warning { reason: "FieldsRemoved", message });
        }
    }

    async fn check_replacement(&self, resource: &Resource, live: &Object, mut replacement: Value) -> Result<()> {
        let old = live.tree()?;
        loop {
            let error = match self.api().create(resource, live.key().namespace(), &replacement, Mode::DryRun).await {
                Err(error) if !error.is_already_exists() => error,
                _ => return Ok(()),
            };
            if error.code == 403 && replacement::fits_quota_without(&old, &error.message) {
                return Ok(());
            }
            let mut causes = error.details.causes.iter();
            if !causes.any(|it| replacement::drop_held_allocation(&mut replacement, &old, &it.field, &it.message)) {
                return Err(error).context("it is kept, since its replacement would not be created");
            }
        }
    }

    async fn delete(&self, resource: &Arc<Resource>, observed: &Arc<Object>, propagation: &str) -> Result<Written> {
        let (key, mut live) = (observed.key(), observed.clone());
        for _ in WAITS {
            match self.api().delete_with(resource, &live, propagation).await {
                Ok(None) => {
                    self.controller.stores_of(resource).for_each(|store| store.mark_deleted(&live));
                    return Ok(None);
                }
                Ok(Some(lingering)) => return Ok(Some(self.learn(resource, lingering))),
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(self.failure(resource, key, error)),
            }
            // A new status is no reason to keep it, but a new owner or label may be.
            let is_the_same = |now: &Arc<Object>| tenure(now) == tenure(&live) && now.labels().eq(live.labels());
            live = self.fetch(resource, key).await?.filter(is_the_same).ok_or(Outdated)?;
        }
        Err(Outdated.into())
    }

    async fn amend(&self, resource: &Arc<Resource>, observed: &Object, amendment: &Amendment) -> Result<Written> {
        let key = observed.key();
        let cached = self.controller.store(resource).and_then(|store| store.get(key).ok()?);
        let mut cached = cached.filter(|object| object.has_body());
        for wait in WAITS {
            let current = match cached.take() {
                Some(current) => Some(current),
                None => {
                    tokio::time::sleep(wait).await;
                    self.fetch(resource, key).await?
                }
            };
            let Some(current) = current.filter(|current| current.uid() == observed.uid()) else { return Ok(None) };
            let Some(body) = amendment.apply(observed, &current)? else { return Ok(Some(current)) };
            let reply = match amendment {
                Amendment::Status { .. } => self.api().update_status(resource, key, &body, Mode::Write).await,
                _ => self.api().update(resource, key, &body, Mode::Write).await,
            };
            if !reply.as_ref().is_err_and(|error| error.is_conflict() || error.is_gone()) {
                let written = self.note(resource, key, reply)?;
                // The reply to an update that lets an object go is that object as it was before.
                if matches!(amendment, Amendment::RemoveFinalizer(_)) && current.is_terminating() {
                    self.doubt(resource, key);
                }
                return Ok(written);
            }
        }
        Err(Outdated.into())
    }

    async fn fetch(&self, resource: &Arc<Resource>, key: &Key) -> Result<Written> {
        Ok(match self.controller.store(resource) {
            Some(store) => store.fetch(self.api(), key).await?,
            None => self.api().get(resource, key).await?.map(Arc::new),
        })
    }

    fn note(&self, resource: &Arc<Resource>, key: &Key, reply: Result<Object, ApiError>) -> Result<Written> {
        reply.map(|object| Some(self.learn(resource, object))).map_err(|error| self.failure(resource, key, error))
    }

    /// A cache of another version of the kind cannot take the reply, and reads the object instead.
    fn learn(&self, resource: &Arc<Resource>, object: Object) -> Arc<Object> {
        let others = self.controller.stores_of(resource).filter(|store| store.resource != *resource);
        self.doubts.lock().extend(others.map(|store| (store.resource.clone(), object.key().clone())));
        match self.controller.store(resource) {
            Some(store) => store.learn(object),
            None => Arc::new(object),
        }
    }

    pub fn failure(&self, resource: &Resource, key: &Key, error: ApiError) -> anyhow::Error {
        if error.is_conflict() || error.is_gone() {
            return self.outdated(resource, key);
        }
        if error.is_inconclusive() {
            self.doubt(resource, key);
        }
        error.into()
    }

    pub fn outdated(&self, resource: &Resource, key: &Key) -> anyhow::Error {
        self.doubt(resource, key);
        Outdated.into()
    }

    fn doubt(&self, resource: &Resource, key: &Key) {
        self.doubts.lock().extend(self.controller.stores_of(resource).map(|it| (it.resource.clone(), key.clone())));
    }
}

//! The steps of one sync, from the observation to the last write.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::breaker::{Breaker, Deed, Scene};
use super::concurrently;
use super::execute::Writer;
use super::instance::Controller;
use super::interests::{Interest, Reason};
use super::memory::{Match, Memory};
use super::observe::Observation;
use super::problem::{Forbidden, is_forbidden};
use super::queue::{Cause, Next, ParentId, Turn};
use super::rolling::Versions;
use crate::object::{Object, Query, fingerprint};
use crate::plan::children::{Plan, Standing};
use crate::plan::{Action, Amendment, Answer, Desired, Family, Outdated, Verb, events, status};

const ERRORS_SHOWN: usize = 5;

pub struct SyncRun<'a> {
    pub controller: &'a Controller,
    pub id: &'a ParentId,
    pub family: Family<'a>,
    pub memory: &'a mut Memory,
    pub writer: Writer<'a>,
    is_timed: bool,
    deeds: Vec<Deed>,
    /// One failed write does not stop the others.
    errors: Vec<anyhow::Error>,
}

impl<'a> SyncRun<'a> {
    pub fn new(controller: &'a Controller, turn: &'a Turn, parent: Arc<Object>, memory: &'a mut Memory) -> Self {
        let (id, family) = (&turn.id, controller.policy().family(turn.id.kind, parent));
        let (writer, deeds, errors) = (Writer::new(controller, &id.key), Vec::new(), Vec::new());
        Self { controller, id, family, memory, writer, is_timed: turn.is_timed, deeds, errors }
    }

    pub async fn run(&mut self, worker: OwnedSemaphorePermit) -> Result<Next> {
        if self.is_paused() {
            return Ok(Next::Rest);
        }
        if let Some(action) = self.family.finalizer_change() {
            self.family.parent = self.writer.execute(&action).await?.ok_or(Outdated)?;
            if !self.family.is_of_interest() {
                return Ok(Next::Rest);
            }
        }
        // A stop may cut short the waiting, but not the writes that follow from an answer.
        let stop = &self.controller.stop;
        let Some(observation) = stop.run_until_cancelled(self.observe()).await.transpose()? else {
            return Ok(Next::Rest);
        };
        let parent = self.family.parent.clone();
        let is_ending = observation.phase.finalizing || parent.is_terminating();
        self.memory.breaker.take_if(|breaker| is_ending || breaker.is_obsolete(&parent));
        let is_timed = self.is_timed;
        let scene = || {
            let related = observation.related.iter().flat_map(|(_, objects)| objects.values()).map(Arc::as_ref);
            Scene {
                is_timed,
                parent: &parent,
                children: observation.all_children().collect(),
                related: related.collect(),
            }
        };
        if let Some(pause) = self.memory.breaker.as_ref().and_then(|breaker| breaker.pause(&scene())) {
            return Ok(Next::Pause(pause));
        }
        let Some(versions) = stop.run_until_cancelled(self.ask_all(&observation)).await else { return Ok(Next::Rest) };
        drop(worker);
        if self.is_paused() {
            return Ok(Next::Rest);
        }

        self.apply(&observation, versions?).await?;
        if self.memory.breaker.is_some() || !self.deeds.is_empty() {
            Breaker::record(&mut self.memory.breaker, &scene(), &self.deeds);
        }
        self.verdict().map(|()| Next::Rest)
    }

    /// By the cache, since the pause may have come while the hook was called.
    fn is_paused(&self) -> bool {
        let parent = self.controller.parents[self.id.kind].get(&self.id.key);
        matches!(parent, Ok(Some(parent)) if self.family.policy.is_paused(&parent))
    }

    fn relay_events(&mut self, answer: &Answer) {
        let (events, warning) = answer.events.as_deref().map(events::read).unwrap_or_default();
        self.writer.warnings.lock().extend(warning);
        self.writer.transcribe(|it| it.events = events.clone());
        for event in self.memory.hook_events.news(&events) {
            self.controller.cluster.events.relay(&self.family.kind.resource, &self.family.parent, event);
        }
    }

    async fn ask_all(&mut self, observation: &Observation) -> Result<Versions> {
        if let Some(store) = self.controller.revisions.as_ref().filter(|_| observation.phase.writes_children) {
            return Box::pin(self.ask_per_revision(store, observation)).await;
        }
        let parent = self.family.parent.clone();
        let (answer, desired) = self.ask(observation, parent.body()?, None).await?;
        Ok(Versions { answers: vec![answer], desired: vec![desired], revisions: Vec::new() })
    }

    async fn apply(&mut self, observation: &Observation, versions: Versions) -> Result<()> {
        let (controller, Versions { mut answers, desired, revisions }) = (self.controller, versions);
        let (is_composite, is_terminating) = (self.family.policy.is_composite(), self.family.parent.is_terminating());
        self.relay_events(&answers[0]);
        self.writer.transcribe(|it| {
            let wanted = desired[0].iter().filter(|_| controller.settings.journal.is_none());
            it.desired = wanted.filter_map(|child| self.family.stamped_in_place(child).ok()).collect();
        });
        let (mut standings, mut condition) = (Vec::new(), None);
        if observation.phase.writes_children {
            standings = self.standings(observation, desired[0].iter()).await?;
            if let Some(store) = &controller.revisions {
                let versions = (&mut answers[..], &desired[..], revisions);
                condition = Some(Box::pin(self.roll(store, observation, versions, &mut standings)).await?);
            }
        }
        let answer = &answers[0];
        if let Some(delay) = answer.resync_after {
            controller.triggers.queue.add_after(self.id, delay);
        }
        let mut plan = Plan::default();
        if observation.phase.writes_children && !(is_composite && is_terminating && answer.finalized) {
            self.await_taken_names(&standings);
            plan = self.family.plan_children(
                &observation.children,
                standings,
                controller.settings.server_side.is_some(),
            )?;
        }
        if is_composite {
            self.write_children(observation, plan).await;
            self.write_parent(answer, condition.as_ref()).await?;
        } else {
            self.write_parent(answer, None).await?;
            self.write_children(observation, plan).await;
        }
        // Without the finalizer a parent that lives on is never synced again, so its last writes must succeed.
        let finalizer = &self.family.policy.finalizer;
        if answer.finalized && self.family.parent.has_finalizer(finalizer) && (is_terminating || self.errors.is_empty())
        {
            self.write_to_parent(self.family.amend(Amendment::RemoveFinalizer(finalizer.clone())), 0).await;
        }
        Ok(())
    }

    fn await_taken_names(&self, standings: &[(&Desired, Standing)]) {
        let taken = standings
            .iter()
            .filter(|(it, standing)| matches!(standing, Standing::Taken(_)) && self.family.can_own(&it.key));
        let taken: Vec<_> =
            taken.filter_map(|(child, _)| Some((&self.controller.children[child.kind?], &child.key))).collect();
        let interests = taken
            .iter()
            .map(|(store, key)| Interest { resource: Some(store.resource.clone()), query: Query::named(key) });
        self.controller.triggers.register(self.id, Reason::Conflict, interests.collect());
        if taken.iter().any(|(store, key)| matches!(store.get(key), Ok(None))) {
            self.controller.triggers.queue.add(self.id.clone(), Cause::Change);
        }
    }

    async fn write_children(&mut self, observation: &Observation, plan: Plan<'_>) {
        self.writer.warnings.lock().extend(plan.warnings);
        self.errors.extend(plan.errors);
        let results = concurrently(plan.deletions.iter().map(|action| self.writer.execute(action)).collect()).await;
        for (action, result) in plan.deletions.into_iter().zip(results) {
            let before = if let Verb::Delete(live) = &action.verb { Some(live.clone()) } else { None };
            self.note(action, 0, before, result);
        }
        let results = concurrently(plan.writes.iter().map(|(_, action)| self.writer.execute(action)).collect()).await;
        let mut matches = Vec::new();
        for ((child, action), result) in plan.writes.into_iter().zip(results) {
            let Some(kind) = child.kind.filter(|_| self.family.can_own(&child.key)) else {
                self.errors.extend(result.err());
                continue;
            };
            let is_recreation = matches!(action.verb, Verb::Recreate { .. });
            let before = observation.children[kind].get(&child.key).cloned();
            if let Some(written) = self.note(action, child.fingerprint(), before, result).filter(|_| !is_recreation) {
                matches.extend(Match::new(&written, child.fingerprint(), None).ok());
            }
        }
        self.memory.remember(matches);
    }

    async fn write_parent(&mut self, answer: &Answer, condition: Option<&Value>) -> Result<()> {
        let sent = self.family.status_fingerprint(answer, condition);
        let stored = status::stored_fingerprint(&self.family.parent)?;
        let decoration = self.family.decoration(answer)?;
        // Parents prune and default their status, so what is stored may never equal what is sent.
        if self.memory.status != Some((sent, stored)) {
            let settled = match self.family.status_change(answer, condition)? {
                Some(action) => self.write_to_parent(action, sent).await,
                None => Some(self.family.parent.clone()),
            };
            self.memory.status = settled.and_then(|parent| Some((sent, status::stored_fingerprint(&parent).ok()?)));
        }
        if let Some(action) = decoration {
            self.write_to_parent(action, fingerprint((&answer.labels, &answer.annotations))).await;
        }
        Ok(())
    }

    async fn write_to_parent(&mut self, action: Action, value: u64) -> Option<Arc<Object>> {
        let earlier =
            self.deeds.iter().filter_map(|deed| deed.after.as_ref()).rfind(|it| it.uid() == self.family.parent.uid());
        let before = earlier.unwrap_or(&self.family.parent).clone();
        let result = self.writer.execute(&action).await;
        self.note(action, value, Some(before), result)
    }

    fn note(
        &mut self,
        action: Action,
        value: u64,
        before: Option<Arc<Object>>,
        result: Result<Option<Arc<Object>>>,
    ) -> Option<Arc<Object>> {
        let after = result.map_err(|error| self.errors.push(error)).ok()?;
        self.deeds.push(Deed { action, value, before, after: after.clone() });
        after
    }

    /// A lost race must not hide a real error.
    fn verdict(&mut self) -> Result<()> {
        let (races, mut errors): (Vec<_>, Vec<_>) = self.errors.drain(..).partition(|error| error.is::<Outdated>());
        errors.sort_by_key(|error| !is_forbidden(error));
        let shown = errors.iter().take(ERRORS_SHOWN).map(|error| format!("{error:#}"));
        let rest = (errors.len() > ERRORS_SHOWN).then(|| format!("and {} more", errors.len() - ERRORS_SHOWN));
        let message = shown.chain(rest).collect::<Vec<_>>().join("; ");
        match errors.first() {
            Some(first) if is_forbidden(first) => bail!(Forbidden(message)),
            Some(_) => bail!(message),
            None => races.into_iter().next().map_or(Ok(()), Err),
        }
    }
}

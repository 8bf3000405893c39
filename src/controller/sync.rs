//! The steps of one sync, from the observation to the last write.

use std::sync::Arc;

use anyhow::{Result, bail};
use tokio::sync::OwnedSemaphorePermit;

use super::breaker::{Breaker, Deed, Scene};
use super::execute::Writer;
use super::instance::Controller;
use super::interests::{Interest, Reason};
use super::memory::Memory;
use super::observe::Observation;
use super::problem::{Forbidden, is_forbidden};
use super::queue::{Cause, Next, ParentId, Turn};
use super::rolling::Versions;
use crate::cluster::Subscription;
use crate::object::{Object, Query};
use crate::plan::children::{MISSING, Plan, Roster, Standing};
use crate::plan::claims::tenure;
use crate::plan::ledger::Ledger;
use crate::plan::order::Order;
use crate::plan::{Answer, Desired, Family, Outdated, abridged, events};

pub struct SyncRun<'a> {
    pub controller: &'a Controller,
    pub id: &'a ParentId,
    pub family: Family<'a>,
    pub memory: &'a mut Memory,
    pub writer: Writer<'a>,
    /// `None` while the parent has no child without an owner reference.
    pub ledger: Option<Box<Ledger>>,
    is_timed: bool,
    pub deeds: Vec<Deed>,
    /// One failed write does not stop the others.
    pub errors: Vec<anyhow::Error>,
}

impl<'a> SyncRun<'a> {
    pub fn new(controller: &'a Controller, turn: &'a Turn, parent: Arc<Object>, memory: &'a mut Memory) -> Self {
        let (id, family) = (&turn.id, controller.policy().family(turn.id.kind, parent));
        let (writer, deeds, errors) = (Writer::new(controller, &id.key), Vec::new(), Vec::new());
        Self { controller, id, family, memory, writer, ledger: None, is_timed: turn.is_timed, deeds, errors }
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
        if self.family.is_past_hooks() {
            drop(worker);
            Box::pin(self.tear_down()).await?;
            return self.verdict().map(|()| Next::Rest);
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
        let (controller, Versions { mut answers, mut desired, revisions }) = (self.controller, versions);
        let (is_composite, is_terminating) = (self.family.policy.is_composite(), self.family.parent.is_terminating());
        let writes_children = observation.phase.writes_children;
        self.relay_events(&answers[0]);
        let (mut order, mut marked) = (Order::default(), None);
        let is_plain = self.is_plain(observation, &desired);
        if writes_children && !is_plain {
            order = self.family.order(&desired[0])?;
            marked = Some(Box::pin(self.mark(observation, &mut desired)).await?);
        }
        let observation = marked.as_ref().unwrap_or(observation);
        self.writer.transcribe(|it| {
            let wanted = desired[0].iter().filter(|_| controller.settings.journal.is_none());
            it.desired = wanted.filter_map(|child| self.family.stamped_in_place(child).ok()).collect();
        });

        let (mut roster, mut conditions) = (Roster::default(), Vec::new());
        if writes_children {
            roster.standings = self.standings(observation, desired[0].iter()).await?;
            roster.lacks = self.lacks(&roster, &order);
            if let Some(store) = &controller.revisions {
                let versions = (&mut answers[..], &desired[..], revisions);
                conditions.push(Box::pin(self.roll(store, observation, versions, &mut roster, &order)).await?);
            }
        }
        let answer = &answers[0];
        if let Some(delay) = answer.resync_after {
            controller.triggers.queue.add_after(self.id, delay);
        }
        let mut plan = Plan::default();
        if writes_children && !(is_composite && is_terminating && answer.finalized) {
            self.await_taken_names(&roster.standings);
            let server_side = controller.settings.server_side.is_some();
            plan = self.family.plan_children(&observation.children, &mut roster, &order, server_side)?;
        }

        if is_composite {
            let written = self.write_children(observation, plan).await;
            conditions.extend(self.family.ready_condition(self.unready(&desired[0], roster, &written)));
            self.write_parent(answer, &conditions).await?;
        } else {
            self.write_parent(answer, &[]).await?;
            self.write_children(observation, plan).await;
        }
        if !is_plain {
            Box::pin(self.tidy_up(&desired[0], &observation.children)).await?;
        }
        if answer.finalized && self.family.parent.has_finalizer(&self.family.policy.finalizer) {
            Box::pin(self.end_finalization(observation)).await;
        }
        Ok(())
    }

    /// Why each child that matters is not up to date and ready.
    pub fn lacks(&self, roster: &Roster, order: &Order) -> Vec<Option<String>> {
        match self.family.policy.reports_readiness || !order.is_empty() {
            true => self.family.lacks(&roster.standings, order, &self.controller.settings.ready_parents.read()),
            false => Vec::new(),
        }
    }

    /// What the parent waits for after the writes, so that an update which takes effect at once leaves it ready.
    fn unready(
        &self,
        desired: &[Desired],
        Roster { mut lacks, held_back, .. }: Roster,
        written: &[(usize, Arc<Object>)],
    ) -> Vec<String> {
        if !self.family.policy.reports_readiness {
            return Vec::new();
        }
        let (parents, kinds) = (self.controller.settings.ready_parents.read(), &self.family.policy.children);
        for (position, live) in written.iter().filter(|(position, _)| !held_back.contains(position)) {
            lacks[*position] = desired[*position].kind.and_then(|kind| parents.judge_child(&kinds[kind], live));
        }
        // Those that exist come first, since the others mostly wait for them.
        let mut unready = Vec::from_iter(desired.iter().zip(lacks).filter_map(|(child, lack)| Some((child, lack?))));
        unready.sort_by_key(|(_, lack)| lack == MISSING);
        unready.into_iter().map(|(child, lack)| format!("{child}: {lack}")).collect()
    }

    fn await_taken_names(&self, standings: &[(&Desired, Standing)]) {
        let taken = standings.iter().filter_map(|(child, standing)| match standing {
            Standing::Taken(holder) if child.is_managed => Some((&self.controller.children[child.kind?], holder)),
            _ => None,
        });
        let taken: Vec<_> = taken.collect();
        let interests = taken.iter().map(|(store, holder)| Interest {
            resource: Some(store.resource.clone()),
            query: Query::named(holder.key()),
        });
        self.controller.triggers.register(self.id, Reason::Conflict, interests.collect());
        let has_changed = |(store, holder): &(&Subscription, &Arc<Object>)| {
            store.get(holder.key()).is_ok_and(|now| now.as_deref().map(tenure) != Some(tenure(holder)))
        };
        if taken.iter().any(has_changed) {
            self.controller.triggers.queue.add(self.id.clone(), Cause::Change);
        }
    }

    /// A lost race must not hide a real error.
    fn verdict(&mut self) -> Result<()> {
        let (races, mut errors): (Vec<_>, Vec<_>) = self.errors.drain(..).partition(|error| error.is::<Outdated>());
        errors.sort_by_key(|error| !is_forbidden(error));
        let message = abridged(errors.iter().map(|error| format!("{error:#}")));
        match errors.first() {
            Some(first) if is_forbidden(first) => bail!(Forbidden(message)),
            Some(_) => bail!(message),
            None => races.into_iter().next().map_or(Ok(()), Err),
        }
    }
}

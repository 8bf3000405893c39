//! A sync's writes to the children and the parent, and what it remembers of them.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::breaker::Deed;
use super::concurrently;
use super::memory::Match;
use super::observe::Observation;
use super::sync::SyncRun;
use crate::api::protocol::EventKind;
use crate::object::{Object, fingerprint};
use crate::plan::children::Plan;
use crate::plan::ledger::place;
use crate::plan::order::Wait;
use crate::plan::{Action, Answer, Verb, abridged, status};

impl SyncRun<'_> {
    /// Returns the children that were created or updated, with their positions in the roster.
    pub async fn write_children(&mut self, observation: &Observation, mut plan: Plan<'_>) -> Vec<(usize, Arc<Object>)> {
        self.writer.warnings.lock().extend(plan.warnings);
        self.errors.extend(plan.errors);
        self.report_waits(plan.waits);
        self.remove(plan.removals).await;
        if plan.writes.iter().any(|(_, child, _)| child.is_listed()) {
            Box::pin(self.announce(&mut plan.writes)).await;
        }
        let results = concurrently(plan.writes.iter().map(|(.., action)| self.writer.execute(action)).collect()).await;
        let (mut matches, mut written) = (Vec::new(), Vec::new());
        for ((position, child, action), result) in plan.writes.into_iter().zip(results) {
            if !child.is_managed {
                self.errors.extend(result.err());
                continue;
            }
            let is_recreation = matches!(action.verb, Verb::Recreate { .. });
            let before = child.live_in(&observation.children).cloned();
            if let Some(live) = self.note(action, child.fingerprint(), before, result).filter(|_| !is_recreation) {
                self.ledger.iter_mut().filter(|_| child.is_listed()).for_each(|it| it.list(&child.resource, &live));
                matches.extend(Match::new(&live, child.fingerprint(), None).ok());
                written.push((position, live));
            }
        }
        self.memory.remember(matches);
        written
    }

    pub async fn remove(&mut self, removals: Vec<Action>) {
        let results = concurrently(removals.iter().map(|action| self.writer.execute(action)).collect()).await;
        for (action, result) in removals.into_iter().zip(results) {
            // One that lingers after its deletion is still a child.
            let has_left = result.as_ref().is_ok_and(|after| after.as_ref().is_none_or(|it| !it.is_terminating()));
            self.ledger.iter_mut().filter(|_| has_left).for_each(|it| it.strike(place(&action.resource, &action.key)));
            let before = action.subject().cloned();
            self.note(action, 0, before, result);
        }
    }

    pub fn report_waits(&mut self, waits: Vec<Wait>) {
        if waits.is_empty() && !self.memory.is_waiting {
            return;
        }
        self.memory.is_waiting = !waits.is_empty();
        self.writer.transcribe(|it| it.waits = waits.clone());
        let summary = |waits: &[Wait]| abridged(waits.iter().map(Wait::title));
        let (message, id) = (summary(&waits), self.id.clone());
        let mut all = self.controller.waits.lock();
        let earlier = if waits.is_empty() { all.remove(&id) } else { all.insert(id, waits) };
        if self.memory.is_waiting && message != summary(&earlier.unwrap_or_default()) {
            let (resource, parent) = (&self.family.kind.resource, &self.family.parent);
            self.controller.cluster.events.record(resource, parent, EventKind::Normal, "Waiting", &message);
        }
    }

    pub async fn write_parent(&mut self, answer: &Answer, conditions: &[Value]) -> Result<()> {
        let sent = self.family.status_fingerprint(answer.status.as_deref(), conditions);
        let stored = status::stored_fingerprint(&self.family.parent)?;
        let decoration = self.family.decoration(answer)?;
        // Parents prune and default their status, so what is stored may never equal what is sent.
        if self.memory.status != Some((sent, stored)) {
            let now = format!("{:.0}", Timestamp::now());
            let settled = match self.family.status_change(answer.status.as_deref(), conditions, &now)? {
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

    pub async fn write_to_parent(&mut self, action: Action, value: u64) -> Option<Arc<Object>> {
        let earlier =
            self.deeds.iter().filter_map(|deed| deed.after.as_ref()).rfind(|it| it.uid() == self.family.parent.uid());
        let before = earlier.unwrap_or(&self.family.parent).clone();
        let result = self.writer.execute(&action).await;
        self.note(action, value, Some(before), result)
    }

    pub fn note(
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
}

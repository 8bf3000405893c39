//! What surrounds a sync: finding its parent, and turning its outcome into a retry, Events and log lines.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::OwnedSemaphorePermit;
use tracing::field::Empty;
use tracing::{info_span, warn};

use super::hooks::Withheld;
use super::instance::Controller;
use super::memory::Memory;
use super::problem::{Problem, is_forbidden};
use super::queue::{Next, ParentId, Turn};
use super::related::Filling;
use super::sync::SyncRun;
use super::{TRACES, concurrently, traced};
use crate::api::protocol::EventKind;
use crate::hook::Throttled;
use crate::object::{Object, fingerprint};
use crate::plan::{Outdated, Warning};
use crate::transcript::Transcript;

/// A sync that loses so many races in a row is reported after all.
const QUIET_REPEATS: u32 = 10;

struct Outcome {
    result: Result<Next>,
    warnings: Vec<Warning>,
    transcript: Option<Box<Transcript>>,
}

impl Controller {
    /// `worker` is given back when the last hook has answered.
    pub async fn sync(&self, turn: &Turn, worker: OwnedSemaphorePermit) -> Next {
        let (journal, trigger) = (self.settings.journal.as_ref(), self.triggers.explain(turn));
        let (next, transcript) = self.take_turn(turn, worker, journal.is_some()).await;
        if let Some((journal, transcript)) = journal.zip(transcript) {
            journal.add(Transcript { trigger, ..*transcript });
        }
        next
    }

    pub async fn take_turn(
        &self,
        turn: &Turn,
        worker: OwnedSemaphorePermit,
        transcribes: bool,
    ) -> (Next, Option<Box<Transcript>>) {
        let id = &turn.id;
        let mut memory = self.memories.lock().remove(id).unwrap_or_default();
        let outcome = match self.current_parent(id, &mut memory).await {
            Ok(Some(parent)) => self.sync_parent(turn, parent, &mut memory, worker, transcribes).await,
            Ok(None) => {
                self.triggers.forget(id);
                self.problems.lock().remove(id);
                self.waits.lock().remove(id);
                return (Next::Forget, None);
            }
            Err(error) => Outcome { result: Err(error), warnings: Vec::new(), transcript: None },
        };
        let next = self.conclude(turn, &mut memory, outcome.result, outcome.warnings);
        self.memories.lock().insert(id.clone(), memory);
        (next, outcome.transcript)
    }

    /// Settles all doubts first: a hook must never see a state older than its last answer caused.
    async fn current_parent(&self, id: &ParentId, memory: &mut Memory) -> Result<Option<Arc<Object>>> {
        let doubts = std::mem::take(&mut memory.doubts);
        let reads =
            doubts.iter().filter_map(|(resource, key)| Some(self.store(resource)?.fetch(&self.cluster.api, key)));
        if let Some(error) = Box::pin(concurrently(reads.collect())).await.into_iter().find_map(Result::err) {
            memory.doubts = doubts;
            return Err(error.into());
        }
        let parent = self.parents[id.kind].get(&id.key)?.filter(|parent| self.triggers.is_parent(id.kind, parent));
        if self.ledgers.initialized() {
            Box::pin(self.sweep_ledger(id, parent.as_deref())).await?;
        }
        Ok(parent)
    }

    async fn sync_parent(
        &self,
        turn: &Turn,
        parent: Arc<Object>,
        memory: &mut Memory,
        worker: OwnedSemaphorePermit,
        transcribes: bool,
    ) -> Outcome {
        if memory.parent != fingerprint(parent.uid()) {
            memory.is_waiting.then(|| self.waits.lock().remove(&turn.id));
            *memory = Memory::default();
            memory.parent = fingerprint(parent.uid());
        }
        let mut run = SyncRun::new(self, turn, parent, memory);
        if transcribes {
            let (controller, resource) =
                ((self.origin.kind, self.origin.name().into()), run.family.kind.resource.clone());
            run.writer.transcript =
                Some(Box::new(Transcript::new(controller, resource, run.family.parent.clone()).into()));
        }
        let span = info_span!(
            target: TRACES,
            "sync",
            otel.status_description = Empty,
            boathook.controller = self.policy().name,
            boathook.parent.kind = run.family.kind.resource.kind,
            boathook.parent = %turn.id.key,
        );
        let result = traced(span, run.run(worker)).await;
        run.memory.doubts = run.writer.doubts.into_inner();
        let warnings = run.writer.warnings.into_inner();
        let transcript = run.writer.transcript.map(|transcript| {
            let mut transcript = Box::new(transcript.into_inner());
            transcript.duration = Timestamp::now().duration_since(transcript.started).unsigned_abs();
            transcript.steps.retain(|step| !step.is_needless);
            transcript.warnings = warnings.clone();
            transcript.is_cut_short = result.as_ref().is_err_and(|error| error.is::<Withheld>());
            transcript.error = result.as_ref().err().filter(|_| !transcript.is_cut_short).map(|it| format!("{it:#}"));
            transcript
        });
        Outcome { result, warnings, transcript }
    }

    fn conclude(&self, turn: &Turn, memory: &mut Memory, result: Result<Next>, mut warnings: Vec<Warning>) -> Next {
        let (next, error) = match result {
            Ok(next) => (next, None),
            Err(error) => match error.downcast_ref() {
                Some(Throttled(pause)) if pause.is_zero() => (Next::Retry, None),
                Some(Throttled(pause)) => (Next::Pause(*pause), None),
                None if error.is::<Filling>() => (Next::Stall, None),
                None if error.is::<Outdated>() => (Next::Repeat, (turn.failures >= QUIET_REPEATS).then_some(error)),
                None if is_forbidden(&error) => (Next::Denied, Some(error)),
                None => (Next::Retry, Some(error)),
            },
        };
        let error = error.map(|error| Warning { reason: "SyncError", message: format!("Sync error: {error:#}") });
        if next != Next::Rest && error.is_none() && warnings.is_empty() {
            return next;
        }
        warnings.extend(memory.breaker.as_ref().and_then(|breaker| breaker.warning.clone()));
        let ParentId { kind, key } = &turn.id;
        let store = &self.parents[*kind];
        for Warning { reason, message } in memory.warnings.news(&warnings).into_iter().chain(&error) {
            warn!(controller = self.policy().name, parent = %key, reason, "{message}");
            match store.get(key) {
                Ok(Some(parent)) => {
                    self.cluster.events.record(&store.resource, &parent, EventKind::Warning, reason, message)
                }
                Ok(None) => {}
                Err(_) => self.origin.record(EventKind::Warning, reason, message),
            }
        }
        let blocks = |warning: &Warning| matches!(warning.reason, "NameConflict" | "NotSettling");
        match error.or_else(|| warnings.into_iter().find(blocks)) {
            Some(Warning { message, .. }) => {
                let message = format!("{} {key}: {message}", store.resource.kind);
                self.problems.lock().insert(turn.id.clone(), Problem { message, is_forbidden: next == Next::Denied })
            }
            None => self.problems.lock().remove(&turn.id),
        };
        next
    }
}

//! The end of a parent whose children the garbage collector would miss, or take out of order. No hook is called.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::observe::Observation;
use super::sync::SyncRun;
use crate::api::revision;
use crate::cluster::Mode;
use crate::object::Object;
use crate::plan::order::Wait;
use crate::plan::{Action, Amendment, Answer, Desired, Objects, Outdated, Verb};

impl SyncRun<'_> {
    /// Comes before the first child that needs it.
    pub async fn prepare_teardown(&mut self, desired: &[Desired], observed: &[Objects]) -> Result<()> {
        if self.family.parent.is_terminating() || !self.family.needs_teardown(desired, observed) {
            return Ok(());
        }
        if !self.family.has_teardown_finalizer() {
            let finalizer = &self.family.policy.teardown_finalizer;
            let action = self.family.amend(Amendment::AddFinalizer(finalizer.clone()));
            let parent =
                self.writer.execute(&action).await?.filter(|it| it.has_finalizer(finalizer)).ok_or(Outdated)?;
            self.note(action, 0, Some(self.family.parent.clone()), Ok(Some(parent)));
        }
        if !self.memory.has_canary && desired.iter().any(|child| child.is_outside && !child.is_kept) {
            if self.canary().await?.is_none() {
                let ((key, body), api) = (self.family.canary(), &self.controller.origin.cluster.api);
                let reply = api.create(&revision::resource(), key.namespace(), &body, Mode::Write).await;
                reply.with_context(|| format!("cannot create ControllerRevision {key}"))?;
            }
            self.memory.has_canary = true;
        }
        Ok(())
    }

    async fn canary(&self) -> Result<Option<Object>> {
        if !self.family.policy.reaches_outside() || self.family.namespace().is_empty() {
            return Ok(None);
        }
        let (key, _) = self.family.canary();
        let reply = self.controller.origin.cluster.api.get(&revision::resource(), &key).await;
        reply.with_context(|| format!("cannot read ControllerRevision {key}"))
    }

    /// Whether the parent was deleted with orphan propagation, which the garbage collector may have finished long ago.
    pub async fn is_orphaning(&self) -> Result<bool> {
        if self.family.parent.has_finalizer("orphan") {
            return Ok(true);
        }
        let Some(canary) = self.canary().await? else { return Ok(false) };
        Ok(canary.fields()?.get::<Value>("metadata")?["ownerReferences"][0].is_null())
    }

    /// After the writes of a sync: completes the ledger, and drops the finalizer once nothing needs it.
    pub async fn tidy_up(&mut self, desired: &[Desired], observed: &[Objects]) -> Result<()> {
        self.save_ledger().await?;
        let is_idle = !self.family.parent.is_terminating() && !self.family.needs_teardown(desired, observed);
        if is_idle && self.family.has_teardown_finalizer() { self.end_teardown().await } else { Ok(()) }
    }

    pub async fn tear_down(&mut self) -> Result<()> {
        let mut children = self.controller.owned_children(&self.family)?;
        self.add_listed(&mut children).await?;
        self.writer.transcribe(|it| it.children = children.iter().flat_map(Objects::values).cloned().collect());
        // A parent that is merely no longer selected keeps its children.
        if !self.family.parent.is_terminating() {
            return self.tidy_up(&[], &children).await;
        }
        if !self.family.parent.has_finalizer("orphan") {
            let mut plan = self.family.plan_removals(&children, &[]);
            // The last of them are the garbage collector's.
            if !self.family.needs_teardown(&[], &children) {
                plan.removals.retain(|action| !matches!(action.verb, Verb::Delete(_)));
            }
            let unready = Vec::from_iter(plan.waits.iter().map(Wait::title));
            self.report_waits(plan.waits);
            self.remove(plan.removals).await;
            if !unready.is_empty() || !self.errors.is_empty() {
                let condition = Vec::from_iter(self.family.ready_condition(unready));
                self.write_parent(&Answer::default(), &condition).await?;
                return self.save_ledger().await;
            }
        }
        self.close_ledger().await?;
        self.end_teardown().await
    }

    async fn end_teardown(&mut self) -> Result<()> {
        self.memory.has_canary = false;
        if let Some(canary) = self.canary().await? {
            let reply = self.controller.origin.cluster.api.delete(&revision::resource(), &canary).await;
            ensure!(!reply.as_ref().is_err_and(|error| error.is_conflict()), Outdated);
            reply.with_context(|| format!("cannot delete ControllerRevision {}", canary.key()))?;
        }
        let finalizer = self.family.policy.teardown_finalizer.clone();
        self.write_to_parent(self.family.amend(Amendment::RemoveFinalizer(finalizer)), 0).await;
        Ok(())
    }

    /// The finalize hook is done.
    pub async fn end_finalization(&mut self, observation: &Observation) {
        let (family, errors) = (&self.family, self.errors.len());
        let is_terminating = family.parent.is_terminating();
        // These were made when it was too late to add the finalizer that would have seen to them.
        if is_terminating && !family.has_teardown_finalizer() {
            let kinds = family.policy.children.iter().zip(&observation.children);
            let all = kinds.flat_map(|(kind, objects)| objects.values().map(|live| (&kind.resource, live)));
            let stranded = all.filter(|(_, it)| !family.can_own(it.key()) && !it.is_kept() && !it.is_terminating());
            let deletions =
                stranded.map(|(resource, live)| Action::on(resource, live.key(), Verb::Delete(live.clone())));
            self.remove(deletions.collect()).await;
        }
        // Without the finalizer a parent that lives on is never synced again, so its last writes must succeed.
        if self.errors.len() == if is_terminating { errors } else { 0 } {
            let finalizer = self.family.policy.finalizer.clone();
            self.write_to_parent(self.family.amend(Amendment::RemoveFinalizer(finalizer)), 0).await;
        }
    }
}

//! The step between the hook's answer and the comparison: it settles whose each child is.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::concurrently;
use super::observe::Observation;
use super::sync::SyncRun;
use crate::object::{Object, fingerprint};
use crate::plan::claims::tenure;
use crate::plan::marks::{self, Marks};
use crate::plan::{Action, Desired, Outdated};

impl SyncRun<'_> {
    /// Whether the family has no marks and no child without an owner reference, and wants none.
    pub fn is_plain(&self, observation: &Observation, desired: &[Vec<Desired>]) -> bool {
        self.ledger.is_none()
            && !self.family.has_teardown_finalizer()
            && self.family.policy.children.iter().all(|kind| !kind.is_anywhere && !kind.adopts_existing)
            && desired.iter().flatten().all(|child| child.marks.is_empty())
            && !observation.all_children().any(|child| child.body().is_ok_and(Marks::may_be_in))
    }

    /// Returns the observation with the children as they are afterwards.
    pub async fn mark(&mut self, observation: &Observation, desired: &mut [Vec<Desired>]) -> Result<Observation> {
        let server_side = self.controller.settings.server_side.as_deref();
        self.family.heed_others(&mut desired[0], &observation.children, server_side)?;
        let mut actions = Vec::new();
        for (position, child) in desired[0].iter_mut().enumerate() {
            let action = match child.live_in(&observation.children) {
                Some(live) => self.family.marking(child, live, server_side),
                None => {
                    let holder = self.free_holder(child).await?;
                    holder
                        .map(|it| self.family.takeover(child, &it, observation.selector.as_ref(), server_side))
                        .transpose()
                }
            };
            actions.extend(action.map_err(|error| self.errors.push(error)).ok().flatten().map(|it| (position, it)));
        }
        marks::spread(desired);
        let actions = Vec::from_iter(actions.into_iter().map(|(position, action)| (&desired[0][position], action)));
        self.prepare_teardown(&desired[0], &observation.children).await?;
        self.prepare_owners(&actions).await?;

        let results = concurrently(actions.iter().map(|(_, action)| self.writer.execute(action)).collect()).await;
        let mut marked = observation.clone();
        for ((child, action), result) in actions.into_iter().zip(results) {
            let before = action.subject().cloned();
            if let Some((kind, live)) = child.kind.zip(self.note(action, fingerprint(&child.marks), before, result)) {
                // The hook must see what was taken over before its answer is applied to that.
                ensure!(marked.children[kind].insert(child.key.clone(), live).is_some(), Outdated);
            }
        }
        Ok(marked)
    }

    /// The proof comes before a child loses its owner, and a look at the parent before one gets it.
    async fn prepare_owners(&mut self, actions: &[(&Desired, Action)]) -> Result<()> {
        let changes = || actions.iter().filter_map(|(child, action)| Some((*child, action.subject()?)));
        for (child, live) in changes().filter(|(child, _)| child.is_listed()) {
            self.open_ledger().await?.list(&child.resource, live);
        }
        if changes().any(|(child, _)| child.is_listed()) {
            self.save_ledger().await?;
        }
        let gains_owner = changes().any(|(child, live)| !child.is_ownerless() && live.controller().is_none());
        if gains_owner && !self.family.parent.is_terminating() { self.confirm_parent().await } else { Ok(()) }
    }

    /// The object that has the child's name, if it may be taken over.
    async fn free_holder(&self, child: &Desired) -> Result<Option<Arc<Object>>> {
        let (controller, parent) = (self.controller, &self.family.parent);
        let adopts = |kind: &usize| controller.policy().children[*kind].adopts_existing && child.is_managed;
        let Some(kind) = child.kind.filter(adopts).filter(|_| !parent.is_terminating()) else { return Ok(None) };
        let store = &controller.children[kind];
        let is_free = |it: &Arc<Object>| it.controller().is_none() && !it.is_terminating() && it.uid() != parent.uid();
        let Some(holder) = store.get(&child.key)?.filter(is_free) else { return Ok(None) };
        if controller.is_in_a_ledger(&store.resource, &holder).await? {
            return Ok(None);
        }
        let whole = store.fetch(&controller.cluster.api, &child.key).await?;
        let whole = whole.filter(|whole| is_free(whole) && tenure(whole) == tenure(&holder)).ok_or(Outdated)?;
        self.transcribe_context(&store.resource, [&whole]);
        Ok(Some(whole))
    }
}

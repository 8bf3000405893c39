//! The part of a sync that differs under a rolling update: one hook call per revision.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;

use super::observe::Observation;
use super::sync::SyncRun;
use crate::cluster::Subscription;
use crate::object::Query;
use crate::plan::children::Roster;
use crate::plan::order::Order;
use crate::plan::revision::Revision;
use crate::plan::{Answer, Desired};

/// What the hook said about each revision, the latest first.
pub struct Versions {
    pub answers: Vec<Answer>,
    pub desired: Vec<Vec<Desired>>,
    /// Empty if nothing rolls.
    pub revisions: Vec<Revision>,
}

impl SyncRun<'_> {
    pub async fn ask_per_revision(&mut self, store: &Subscription, observation: &Observation) -> Result<Versions> {
        let family = &self.family;
        let current = family.current_revision()?;
        let by_labels = observation.selector.iter().map(|selector| family.orphan_revisions(selector));
        let orphans: Vec<_> = by_labels.chain([Query { orphans_only: true, ..Query::named(&current.key) }]).collect();
        let claim = |revision: &_| family.claim_revision(&store.resource, revision);
        let stored = self.claim(store, family.revision_namespace(), &orphans, claim).await?;
        self.transcribe_context(&store.resource, stored.values());
        let revisions = family.revisions(current, stored.into_values().collect())?;
        let is_kept = |key: &_| revisions.iter().any(|revision| revision.key == *key);
        self.memory.tagged.retain(|(_, revision), _| revision.as_ref().is_none_or(is_kept));

        let (mut answers, mut desired) = (Vec::new(), Vec::new());
        for revision in &revisions {
            let parent = if answers.is_empty() {
                self.family.parent.body()?.to_owned()
            } else {
                self.family.parent_at(revision)?
            };
            let (answer, children) = self.ask(observation, &parent, Some(&revision.key)).await?;
            answers.push(answer);
            desired.push(children);
        }
        Ok(Versions { answers, desired, revisions })
    }

    /// Takes one step and stores it. Each standing in `roster` becomes that of the version which the child
    /// is at, and the first of `answers` speaks for all. Returns the `Updated` condition.
    pub async fn roll<'d>(
        &mut self,
        store: &Subscription,
        observation: &Observation,
        (answers, desired, revisions): (&mut [Answer], &'d [Vec<Desired>], Vec<Revision>),
        roster: &mut Roster<'d>,
        order: &Order,
    ) -> Result<Value> {
        let step = self.family.roll(&store.resource, revisions, roster, order)?;
        for action in &step.actions {
            self.writer.execute(action).await?;
            self.memory.breaker = None;
        }
        let surviving = || answers.iter().zip(&step.survives).filter(|(_, survives)| **survives).map(|(it, _)| it);
        (answers[0].finalized, answers[0].resync_after) =
            (surviving().all(|it| it.finalized), surviving().filter_map(|it| it.resync_after).min());

        let older = desired.iter().enumerate().skip(1);
        let older: HashMap<_, _> =
            older.flat_map(|(n, all)| all.iter().map(move |it| ((n, it.identity()), it))).collect();
        let held_back = roster.standings.iter().zip(&step.versions).enumerate();
        let held_back = held_back.filter_map(|(at, ((child, _), n))| Some((at, *older.get(&(*n, child.identity()))?)));
        let (positions, children): (Vec<_>, Vec<_>) = held_back.unzip();
        for (position, standing) in positions.into_iter().zip(self.standings(observation, children.into_iter()).await?)
        {
            roster.standings[position] = standing;
            roster.held_back.insert(position);
        }
        if !order.is_empty() && !roster.held_back.is_empty() {
            roster.lacks_as_held = self.lacks(roster, order);
        }
        Ok(step.condition)
    }
}

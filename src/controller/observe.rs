//! Gathers what the hook is shown: the children, after adopting and releasing, and the related objects.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::concurrently;
use super::instance::Controller;
use super::interests::{Interest, Reason};
use super::sync::SyncRun;
use crate::cluster::Subscription;
use crate::object::selector::Selector;
use crate::object::{Object, Query, Resource};
use crate::plan::claims::Claim;
use crate::plan::{Amendment, Family, Objects, Outdated, Phase, Verb};

/// With more bodies missing than this, one list is cheaper than a GET for each.
const MOST_FETCHES: usize = 100;

#[derive(Clone)]
pub struct Observation {
    pub phase: Phase,
    pub selector: Option<Selector>,
    /// Goes with `ResolvedSpec::children`.
    pub children: Vec<Objects>,
    pub related: Vec<(Arc<Resource>, Objects)>,
}

impl Observation {
    pub fn all_children(&self) -> impl Iterator<Item = &Object> + Clone {
        self.children.iter().flat_map(Objects::values).map(Arc::as_ref)
    }
}

impl Controller {
    /// The children that have an owner reference, with nothing adopted or released. It goes with `ResolvedSpec::children`.
    pub fn owned_children(&self, family: &Family) -> Result<Vec<Objects>> {
        let selector = family.child_selector().unwrap_or_default();
        let of_store = |store: &Subscription| {
            let owned = store.owned_by(&family.parent, family.namespace())?.into_iter();
            let observed =
                owned.filter(|it| matches!(family.claim(&store.resource, it, selector.as_ref()), Claim::Observe));
            Ok(observed.map(|child| (child.key().clone(), child)).collect())
        };
        self.children.iter().map(of_store).collect()
    }
}

impl SyncRun<'_> {
    pub async fn observe(&mut self) -> Result<Observation> {
        let (family, selector) = (&self.family, self.family.child_selector()?);
        let orphans: Vec<_> = selector.iter().map(|selector| family.orphans(selector)).collect();
        let interests = orphans.iter().map(|query| Interest { resource: None, query: query.clone() });
        self.controller.triggers.register(self.id, Reason::Orphan, interests.collect());
        let mut children = Vec::with_capacity(self.controller.children.len());
        for store in &self.controller.children {
            let claim = |object: &Arc<Object>| family.claim(&store.resource, object, selector.as_ref());
            children.push(self.claim(store, family.namespace(), &orphans, claim).await?);
        }
        self.add_listed(&mut children).await?;
        let observation =
            Observation { phase: self.family.phase(), selector, children, related: self.related().await? };
        self.memory.forget_children_except(observation.all_children());
        self.writer
            .transcribe(|it| it.children = observation.children.iter().flat_map(Objects::values).cloned().collect());
        observation.related.iter().for_each(|(resource, objects)| self.transcribe_context(resource, objects.values()));
        Ok(observation)
    }

    pub fn transcribe_context<'o>(&self, resource: &Arc<Resource>, objects: impl IntoIterator<Item = &'o Arc<Object>>) {
        self.writer.transcribe(|it| it.context.extend(objects.into_iter().map(|it| (resource.clone(), it.clone()))));
    }

    /// What the parent has in `store`, once it has adopted and released what `claim` says.
    pub async fn claim(
        &self,
        store: &Subscription,
        namespace: &str,
        orphans: &[Query],
        claim: impl Fn(&Arc<Object>) -> Claim,
    ) -> Result<Objects> {
        let parent = &self.family.parent;
        let mut candidates = store.owned_by(parent, namespace)?;
        for query in orphans {
            candidates.extend(store.select(query)?);
        }
        let (mut observed, mut transfers) = (Vec::with_capacity(candidates.len()), Vec::new());
        for object in candidates {
            match claim(&object) {
                Claim::Observe => observed.push(object),
                Claim::Transfer(action) => transfers.push(action),
                Claim::Ignore => {}
            }
        }
        let read = || {
            let owned = store.owned_by(parent, namespace)?.into_iter();
            Ok(owned.filter(|object| matches!(claim(object), Claim::Observe)).collect())
        };
        if !transfers.is_empty() {
            if transfers.iter().any(|action| matches!(action.verb, Verb::Amend(_, Amendment::Adopt { .. }))) {
                self.confirm_parent().await?;
            }
            // Two queries may find one orphan.
            transfers.sort_by(|a, b| a.key.cmp(&b.key));
            transfers.dedup_by(|a, b| a.key == b.key);
            let results = concurrently(transfers.iter().map(|action| self.writer.execute(action)).collect()).await;
            results.into_iter().try_for_each(|result| result.map(drop))?;
            observed = read()?;
        }
        self.with_bodies(store, observed, read).await
    }

    /// The garbage collector would delete whatever a deleted parent adopts, so the cache is not proof enough.
    pub async fn confirm_parent(&self) -> Result<()> {
        let store = &self.controller.parents[self.id.kind];
        let live = store.fetch(&self.controller.cluster.api, &self.id.key).await?;
        ensure!(live.is_some_and(|live| live.uid() == self.family.parent.uid() && !live.is_terminating()), Outdated);
        Ok(())
    }

    /// An object without its body is not absent: it has only just come to be wanted.
    pub async fn with_bodies(
        &self,
        store: &Subscription,
        mut objects: Vec<Arc<Object>>,
        read_again: impl Fn() -> Result<Vec<Arc<Object>>>,
    ) -> Result<Objects> {
        let api = &self.controller.cluster.api;
        let missing: Vec<_> = objects.iter().filter(|it| !it.has_body()).map(|it| it.key().clone()).collect();
        if !missing.is_empty() {
            if missing.len() > MOST_FETCHES {
                store.refill().await?;
            } else {
                let fetched = concurrently(missing.iter().map(|key| store.fetch(api, key)).collect()).await;
                fetched.into_iter().try_for_each(|result| result.map(drop))?;
            }
            objects = read_again()?;
            ensure!(objects.iter().all(|object| object.has_body()), Outdated);
        }
        Ok(objects.into_iter().map(|object| (object.key().clone(), object)).collect())
    }
}

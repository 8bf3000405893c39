//! Reads and writes ledgers. That takes Boathook's own rights, since a confined account must not forge one.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::concurrently;
use super::execute::Writer;
use super::instance::{Controller, subscribe};
use super::interests::{Interest, Reason};
use super::queue::{Cause, ParentId};
use super::sync::SyncRun;
use super::triggers::Role;
use crate::api::ledger::{CLAIM_LABEL, CONTROLLER_LABEL, PARENT_LABEL};
use crate::api::revision;
use crate::cluster::{Mode, Subscription};
use crate::object::selector::Selector;
use crate::object::{Namespaces, Object, Query, Resource};
use crate::plan::ledger::{self, Ledger, place};
use crate::plan::marks::letting_go;
use crate::plan::{Action, Desired, Objects, Outdated, Verb};

fn labelled_for(parent_uid: &str) -> Query {
    Query { selector: Selector::default().and(PARENT_LABEL, parent_uid), ..Query::default() }
}

impl Controller {
    /// Reading it fails for as long as its watch does.
    async fn ledger_store(&self) -> &Subscription {
        let watch = async || {
            let (resource, namespaces) = (Arc::new(revision::resource()), Namespaces::only([ledger::NAMESPACE.into()]));
            let store = subscribe(&self.origin.cluster, &self.triggers, &namespaces, &resource, Role::Ledger);
            _ = store.wait_for_sync().await;
            store
        };
        self.ledgers.get_or_init(watch).await
    }

    /// Starts to watch the ledgers if there may be any, and queues their parents, which may be gone.
    pub async fn resume_ledgers(&self) {
        let ours =
            Query { selector: Selector::default().and(CONTROLLER_LABEL, &self.policy().label), ..Query::default() };
        let has_some = |store: &Subscription| !store.last_known(&ours).is_empty();
        if !self.policy().reaches_outside() && !self.children.iter().any(has_some) {
            return;
        }
        for ledger in
            self.ledger_store().await.last_known(&ours).into_iter().filter_map(|stored| Ledger::read(stored).ok())
        {
            let (parent, key) = (ledger.parent(), ledger.parent().key());
            let kind = self.parents.iter().position(|store| store.resource.group_kind() == parent.group_kind());
            if let Some(kind) = kind.filter(|_| self.settings.shard.has(&key)) {
                self.triggers.queue.add(ParentId { kind, key }, Cause::Timer);
            }
        }
    }

    pub fn stored_ledger(&self, id: &ParentId) -> Result<Option<Arc<Object>>> {
        let key = || self.policy().ledger_key(&place(&self.parents[id.kind].resource, &id.key));
        self.ledgers.get().map_or(Ok(None), |store| Ok(store.get(&key())?))
    }

    pub async fn is_in_a_ledger(&self, resource: &Resource, object: &Object) -> Result<bool> {
        let Some(parent_uid) = object.label(PARENT_LABEL) else { return Ok(false) };
        let ledgers = self.ledger_store().await.select(&labelled_for(parent_uid))?.into_iter().map(Ledger::read);
        Ok(ledgers.collect::<Result<Vec<_>>>()?.iter().any(|ledger| ledger.proves(resource, object)))
    }

    /// The children that `ledger` proves, with their indexes into `ResolvedSpec::children`. Entries that nothing answers
    /// to are struck out, on the server's word. Those that this controller does not watch any more are left alone.
    async fn listed(&self, ledger: &mut Ledger) -> Result<Vec<(usize, Arc<Object>)>> {
        let (home, mut lookups) = (ledger.parent().key(), Vec::new());
        for place in ledger.places().filter(|place| self.settings.namespaces.check(&place.namespace).is_ok()) {
            let kinds = self.policy().children.iter().enumerate();
            let watched = kinds.filter(|(_, kind)| {
                kind.resource.group_kind() == place.group_kind() && kind.reaches(&home, &place.key())
            });
            lookups.extend(watched.map(|(kind, _)| (kind, place.clone())));
        }
        let proofs = &*ledger;
        let find = async |store: &Subscription, key| {
            let is_proven = |object: &Arc<Object>| proofs.proves(&store.resource, object);
            anyhow::Ok(match store.get(&key)?.filter(|object| object.has_body() && is_proven(object)) {
                Some(cached) => Some(cached),
                None => store.fetch(&self.cluster.api, &key).await?.filter(is_proven),
            })
        };
        let found =
            concurrently(lookups.iter().map(|(kind, place)| find(&self.children[*kind], place.key())).collect()).await;
        let mut children = Vec::new();
        for ((kind, place), child) in lookups.into_iter().zip(found) {
            match child? {
                Some(child) => {
                    ledger.list(&self.children[kind].resource, &child);
                    children.push((kind, child));
                }
                None => ledger.strike(place),
            }
        }
        Ok(children)
    }

    async fn save_ledger(&self, ledger: &mut Ledger) -> Result<()> {
        if ledger.is_saved() {
            return Ok(());
        }
        let (store, api) = (self.ledger_store().await, &self.origin.cluster.api);
        let reply = match (ledger.body()?, &ledger.stored) {
            (Some(body), _) if api.is_dry() => Ok(Some(Object::from_tree(&body)?.without_version())),
            (Some(body), None) => api.create(&store.resource, ledger::NAMESPACE, &body, Mode::Write).await.map(Some),
            (Some(body), Some(_)) => api.update(&store.resource, &ledger.key, &body, Mode::Write).await.map(Some),
            (None, Some(stored)) => api.delete(&store.resource, stored).await.inspect(|_| store.mark_deleted(stored)),
            (None, None) => Ok(None),
        };
        if let Err(error) = &reply {
            _ = store.fetch(api, &ledger.key).await;
            ensure!(!error.is_conflict() && !error.is_gone(), Outdated);
        }
        let stored = reply.with_context(|| format!("cannot write the ledger {}", ledger.key))?;
        ledger.note_saved(stored.map(|stored| store.learn(stored)));
        Ok(())
    }

    /// Lets go of every child in the ledger, and deletes nothing but the ledger.
    async fn close_ledger(&self, writer: &Writer<'_>, ledger: &mut Ledger) -> Result<()> {
        let staying = self.listed(ledger).await?.into_iter().filter(|(_, child)| !child.is_terminating());
        let actions = Vec::from_iter(staying.map(|(kind, child)| letting_go(&self.children[kind].resource, &child)));
        let results = concurrently(actions.iter().map(|action| writer.execute(action)).collect()).await;
        results.into_iter().try_for_each(|result| result.map(drop))?;
        ledger.strike_all();
        self.save_ledger(ledger).await
    }

    /// Closes the ledger of a parent that is gone. `cached` is the parent that has its name now.
    pub async fn sweep_ledger(&self, id: &ParentId, cached: Option<&Object>) -> Result<()> {
        let is_stale =
            |stored: &Arc<Object>| cached.is_none_or(|parent| stored.label(PARENT_LABEL) != Some(parent.uid()));
        let Some(stored) = self.stored_ledger(id).ok().flatten().filter(is_stale) else { return Ok(()) };
        let mut ledger = Ledger::read(stored)?;
        match self.parents[id.kind].fetch(&self.cluster.api, &id.key).await? {
            Some(live) if ledger.is_of(&live) => Ok(()),
            _ => self.close_ledger(&Writer::new(self, &id.key), &mut ledger).await,
        }
    }
}

impl SyncRun<'_> {
    /// Adds the children that have no owner reference. `children` goes with `ResolvedSpec::children`.
    pub async fn add_listed(&mut self, children: &mut [Objects]) -> Result<()> {
        match self.controller.stored_ledger(self.id) {
            Ok(Some(stored)) => Box::pin(self.read_ledger(stored, children)).await,
            // Anyone can start the watch with a label, so its failure only stops those who may have a ledger.
            Err(error) if self.may_have_ledger() => Err(error),
            _ => Ok(()),
        }
    }

    fn may_have_ledger(&self) -> bool {
        let query = labelled_for(self.family.parent.uid());
        self.family.policy.reaches_outside()
            || self.controller.children.iter().any(|store| !store.select(&query).is_ok_and(|found| found.is_empty()))
    }

    async fn read_ledger(&mut self, stored: Arc<Object>, children: &mut [Objects]) -> Result<()> {
        let mut ledger = Ledger::read(stored)?;
        ensure!(ledger.is_of(&self.family.parent), Outdated);
        if self.family.parent.is_terminating() && self.is_orphaning().await? {
            return self.controller.close_ledger(&self.writer, &mut ledger).await;
        }
        self.follow_listed(&[]);
        let listed = self.controller.listed(&mut ledger).await?;
        self.follow_listed(&listed);
        listed.into_iter().for_each(|(kind, child)| _ = children[kind].insert(child.key().clone(), child));
        self.ledger = Some(Box::new(ledger));
        Ok(())
    }

    /// By the label, and by name where someone has taken that off.
    fn follow_listed(&self, listed: &[(usize, Arc<Object>)]) {
        let uid = self.family.parent.uid();
        let unlabelled = listed.iter().filter(|(_, child)| child.label(PARENT_LABEL) != Some(uid));
        let queries = unlabelled.map(|(_, child)| Query::named(child.key())).chain([labelled_for(uid)]);
        let interests = queries.map(|query| Interest { resource: None, query });
        self.controller.triggers.register(self.id, Reason::Listed, interests.collect());
    }

    /// The parent's ledger, which is begun if there is none.
    pub async fn open_ledger(&mut self) -> Result<&mut Ledger> {
        if self.ledger.is_none() {
            self.controller.ledger_store().await;
            ensure!(self.controller.stored_ledger(self.id)?.is_none(), Outdated);
            self.follow_listed(&[]);
        }
        Ok(self.ledger.get_or_insert_with(|| Box::new(self.family.empty_ledger())))
    }

    pub async fn save_ledger(&mut self) -> Result<()> {
        let Some(ledger) = &mut self.ledger else { return Ok(()) };
        self.controller.save_ledger(ledger).await
    }

    pub async fn close_ledger(&mut self) -> Result<()> {
        let Some(mut ledger) = self.ledger.take() else { return Ok(()) };
        self.controller.close_ledger(&self.writer, &mut ledger).await
    }

    /// Lists the children that are about to be created. If that fails, they are taken out of `writes`.
    pub async fn announce(&mut self, writes: &mut Vec<(usize, &Desired, Action)>) {
        let announced = async {
            for (_, child, action) in writes.iter_mut().filter(|(_, child, _)| child.is_listed()) {
                if let Verb::Create(body) = &mut action.verb {
                    let (place, fresh) =
                        (place(&child.resource, &child.key), uuid::Uuid::new_v4().simple().to_string());
                    body["metadata"]["labels"][CLAIM_LABEL] = self.open_ledger().await?.announce(place, fresh).into();
                }
            }
            self.save_ledger().await
        };
        if let Err(error) = announced.await {
            writes.retain(|(_, child, action)| !(child.is_listed() && matches!(action.verb, Verb::Create(_))));
            self.errors.push(error);
            self.ledger = None;
        }
    }
}

//! One sync's access to the caches.

use std::sync::{Arc, OnceLock};

use super::interests::{Interest, Interests, Reason};
use crate::cluster::{Api, Subscription};
use crate::object::ParentId;
use crate::object::{Key, Object, ObjectGroup};
use crate::plan::deletion::records::hold_list_key;
use crate::plan::ownership::ledger::ledger_key;
use crate::plan::spec::ResolvedSpec;
use crate::sync::concurrency::concurrently;
use crate::sync::error::{Result, SyncError};
use crate::sync::target::Targets;

/// With more bodies missing than this, one list is cheaper than a GET for each.
const MOST_FETCHES: usize = 100;

pub struct Reader<'a> {
    pub spec: &'a ResolvedSpec,
    pub targets: &'a Targets,
    pub id: &'a ParentId,
    interests: &'a Interests,
    /// Each takes a hash, so it is worked out at most once.
    ledger_key: OnceLock<Key>,
    hold_list_key: OnceLock<Key>,
}

impl<'a> Reader<'a> {
    pub fn new(spec: &'a ResolvedSpec, targets: &'a Targets, interests: &'a Interests, id: &'a ParentId) -> Self {
        Self { spec, targets, id, interests, ledger_key: OnceLock::new(), hold_list_key: OnceLock::new() }
    }

    pub fn api(&self) -> &'a Api {
        &self.targets.workload.cluster.api
    }

    /// Has the parent synced whenever one of these objects changes. Call this before reading the objects, so that no
    /// change falls in between.
    pub fn register(&self, reason: Reason, interests: Vec<Interest>) {
        self.interests.register(self.id, reason, interests);
    }

    /// The parent as the cache has it now.
    pub fn cached_parent(&self) -> Result<Option<Arc<Object>>> {
        Ok(self.targets.workload.parents[self.id.kind].get(&self.id.key)?)
    }

    /// The ledger under the parent's name. It may be that of an earlier parent with the same name.
    pub fn stored_ledger(&self) -> Result<Option<Arc<Object>>> {
        let Some(cache) = self.targets.bookkeeping.ledgers() else { return Ok(None) };
        let key = || ledger_key(self.spec, &self.spec.parents[self.id.kind].resource, &self.id.key);
        Ok(cache.get(self.ledger_key.get_or_init(key))?)
    }

    /// The hold list under the parent's name. It may be that of an earlier parent with the same name.
    pub fn stored_hold_list(&self) -> Result<Option<Arc<Object>>> {
        let Some(cache) = self.targets.bookkeeping.ledgers() else { return Ok(None) };
        let key = || hold_list_key(self.spec, &self.spec.parents[self.id.kind].resource, &self.id.key);
        Ok(cache.get(self.hold_list_key.get_or_init(key))?)
    }

    /// Makes sure that `objects` have their bodies. The cache keeps only the header of an object that nobody wanted
    /// until now. After fetching, `read_again` gives the objects anew, since some may have changed or gone.
    pub async fn with_bodies(
        &self,
        cache: &Subscription,
        mut objects: Vec<Arc<Object>>,
        read_again: impl Fn() -> Result<Vec<Arc<Object>>>,
    ) -> Result<ObjectGroup> {
        let missing: Vec<_> = objects.iter().filter(|it| !it.has_body()).map(|it| it.key().clone()).collect();
        if !missing.is_empty() {
            Box::pin(self.fetch_bodies(cache, missing)).await?;
            objects = read_again()?;
            if objects.iter().any(|object| !object.has_body()) {
                return Err(SyncError::conflict());
            }
        }
        Ok(ObjectGroup::new(&cache.resource, objects))
    }

    async fn fetch_bodies(&self, cache: &Subscription, keys: Vec<Key>) -> Result<()> {
        if keys.len() > MOST_FETCHES {
            return Ok(cache.refill().await?);
        }
        for result in concurrently(keys.iter().map(|key| cache.fetch(self.api(), key)).collect()).await {
            result?;
        }
        Ok(())
    }
}

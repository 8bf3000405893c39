//! Which of one controller's parents are this replica's. Without `--sharding`, all are.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use crate::election::{ParentLock, Share};
use crate::object::{HashedKey, Key, Object, Shard, fingerprint};

pub struct OwnParents {
    share: Arc<Share>,
    /// The parents that the controller syncs. This follows `share` once `resharding` has prepared for the change.
    synced: RwLock<Arc<Shard>>,
    /// The key of every replica's parents, by the fingerprint of the UID. A child without an owner reference names its
    /// parent only by UID. It is empty without sharding.
    keys: RwLock<HashMap<u64, HashedKey>>,
}

impl OwnParents {
    pub fn new(share: Arc<Share>) -> Self {
        Self { synced: RwLock::new(share.state().synced), share, keys: RwLock::default() }
    }

    /// Whether the caches are to keep the parent with this key, and its children.
    pub fn is_cached(&self, key: &Key) -> bool {
        !self.share.is_sharded || self.share.cached().has(key)
    }

    /// `is_cached`, by the parent's UID. An unknown parent may be a new one of this replica's, so it counts.
    pub fn is_cached_by_uid(&self, uid: &str) -> bool {
        let key = self.keys.read().get(&fingerprint(uid)).copied();
        key.is_none_or(|key| self.share.cached().has_hashed(key))
    }

    /// Takes note that an object of a parent kind has come, changed or gone.
    pub fn note_change(&self, before: Option<&Object>, after: Option<&Object>) {
        if self.share.is_sharded && before.map(Object::uid) != after.map(Object::uid) {
            let mut keys = self.keys.write();
            if let Some(before) = before {
                keys.remove(&fingerprint(before.uid()));
            }
            keys.extend(after.map(|after| (fingerprint(after.uid()), HashedKey::new(after.key()))));
        }
    }

    /// The parents that this controller syncs.
    pub fn synced(&self) -> Arc<Shard> {
        self.synced.read().clone()
    }

    /// Whether `shard` is what this controller syncs, and no parent is changing hands.
    pub fn is_steady_on(&self, shard: &Arc<Shard>) -> bool {
        let synced = self.synced();
        let now = self.share.state();
        now.is_steady() && Arc::ptr_eq(shard, &synced) && Arc::ptr_eq(shard, &now.synced)
    }

    pub fn set_synced(&self, shard: Arc<Shard>) {
        *self.synced.write() = shard;
    }

    /// Every write on behalf of a parent needs this lock. `None` if the parent is not this replica's to sync now.
    pub fn lock(&self, key: &Key, stop: &CancellationToken) -> Option<ParentLock<'_>> {
        self.share.lock(key, stop).filter(|_| self.synced.read().has(key))
    }
}

//! The links of each parent, and the task that has the parent synced when one of its clusters changes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::link::Link;
use super::need::Need;
use super::shared::Shared;
use crate::object::{ClusterName, ParentId};
use crate::plan::clusters::UnavailableClusters;

/// The pause before the sync that follows when a reply has dropped an unavailable cluster. A hook may ask for the cluster
/// again as soon as it is no longer told that it is unavailable, and must not spin.
const RETRY_WITHOUT_CLUSTER: Duration = Duration::from_secs(1);

/// Queues a parent, because something about this cluster has changed.
pub type Waker = Arc<dyn Fn(&ParentId, &ClusterName) + Send + Sync>;

/// One controller's targets in other clusters.
pub struct Remotes {
    pub shared: Shared,
    by_parent: Mutex<HashMap<ParentId, Arc<Links>>>,
    waker: Waker,
}

/// The clusters that one parent's ledger or last reply has children in.
#[derive(Default)]
pub struct Links {
    by_name: Mutex<BTreeMap<ClusterName, Arc<Link>>>,
    alarm: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Remotes {
    pub fn new(shared: Shared, waker: Waker) -> Self {
        Self { shared, by_parent: Mutex::default(), waker }
    }

    pub fn of(&self, parent: &ParentId) -> Option<Arc<Links>> {
        self.by_parent.lock().get(parent).cloned()
    }

    /// The link of `parent` to `cluster`, which is made if need be.
    pub fn link(&self, parent: &ParentId, cluster: &ClusterName) -> Arc<Link> {
        let links = self.by_parent.lock().entry(parent.clone()).or_default().clone();
        links.by_name.lock().entry(cluster.clone()).or_insert_with(|| Arc::new(Link::new(cluster))).clone()
    }

    /// Drops all that `parent` holds open.
    pub fn forget(&self, parent: &ParentId) {
        let _links = self.by_parent.lock().remove(parent);
    }

    /// Starts an observation, in which the ledger has these needs. Returns the links to those clusters, and to the ones
    /// in the last reply for which `is_still_wanted` holds.
    pub fn begin(
        &self,
        parent: &ParentId,
        mut listed: HashMap<ClusterName, HashSet<Need>>,
        is_still_wanted: impl Fn(&ClusterName) -> bool,
    ) -> Vec<Arc<Link>> {
        for cluster in listed.keys() {
            self.link(parent, cluster);
        }
        let Some(links) = self.of(parent) else { return Vec::new() };
        let mut by_name = links.by_name.lock();
        by_name.retain(|cluster, link| {
            link.begin(listed.remove(cluster).unwrap_or_default());
            if !is_still_wanted(cluster) {
                link.forget_reply();
            }
            link.is_in_use()
        });
        by_name.values().cloned().collect()
    }

    /// Drops what `parent` no longer uses, and has it synced again when one of its clusters changes. Returns when to
    /// retry, if a cluster needs that.
    pub fn end_sync(&self, parent: &ParentId) -> Option<Duration> {
        let links = self.of(parent)?;
        let mut retries = Vec::new();
        let mut changes = FuturesUnordered::new();
        links.by_name.lock().retain(|cluster, link| {
            if !link.is_in_use() {
                // This sync has deleted nothing because of the cluster, and the next one may.
                retries.extend(link.unavailability().map(|_| RETRY_WITHOUT_CLUSTER));
                return false;
            }
            let (retry_after, of_link) = link.end_sync();
            retries.extend(retry_after);
            for change in of_link {
                let cluster = cluster.clone();
                changes.push(change.map(move |()| cluster));
            }
            true
        });
        if links.by_name.lock().is_empty() {
            self.forget(parent);
        } else {
            let (waker, parent) = (self.waker.clone(), parent.clone());
            let alarm = async move { changes.next().await.inspect(|cluster| waker(&parent, cluster)) };
            *links.alarm.lock() = Some(AbortOnDropHandle::new(tokio::spawn(alarm.map(drop))));
        }
        retries.into_iter().min()
    }
}

impl Links {
    pub fn get(&self, cluster: &ClusterName) -> Option<Arc<Link>> {
        self.by_name.lock().get(cluster).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Link>> {
        self.by_name.lock().values().cloned().collect()
    }

    /// Forgets what the last reply needed, since there is a new one.
    pub fn forget_reply(&self) {
        self.by_name.lock().values().for_each(|link| link.forget_reply());
    }

    pub fn unavailable(&self) -> UnavailableClusters {
        let by_name = self.by_name.lock();
        UnavailableClusters(
            by_name.iter().filter_map(|(name, link)| Some((name.clone(), link.unavailability()?))).collect(),
        )
    }
}

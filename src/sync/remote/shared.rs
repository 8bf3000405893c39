//! The watches that the parents of one controller share: of kubeconfig Secrets, and of children in other clusters.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;

use crate::cluster::remote::Session;
use crate::cluster::{Cluster, Scope, Subscriber, Subscription, Transport, WeakMap};
use crate::object::{ClusterName, Key, Namespaces, Object, Resource, fingerprint};

/// Gives the server that stands in for a cluster, in `render` and `test`. No Secret is read then.
pub type ClustersInMemory = Arc<dyn Fn(&ClusterName) -> Result<Arc<dyn Transport>> + Send + Sync>;

/// Makes the subscriber that turns the changes of a remote cache into syncs.
pub type RemoteListeners = Box<dyn Fn(&Arc<Resource>) -> Arc<dyn Subscriber> + Send + Sync>;

pub struct Shared {
    /// The parents' cluster, with the rights of the controller's account. Secrets are read there.
    pub(super) local: Arc<Cluster>,
    /// From `--namespace`, which confines the Secrets too.
    pub(super) namespaces: Namespaces,
    pub(super) in_memory: Option<ClustersInMemory>,
    listeners: RemoteListeners,
    secrets: WeakMap<Key, SecretWatch>,
    /// By the session's number, the resource and the namespace.
    caches: WeakMap<(u64, Arc<Resource>, String), Subscription>,
}

/// A watch of one Secret. A Role can allow that by name.
pub struct SecretWatch {
    pub key: Key,
    pub cache: Subscription,
    changes: Arc<Changes>,
}

struct Changes(watch::Sender<()>);

impl Shared {
    pub fn new(
        local: Arc<Cluster>,
        namespaces: Namespaces,
        in_memory: Option<ClustersInMemory>,
        listeners: RemoteListeners,
    ) -> Self {
        Self { local, namespaces, in_memory, listeners, secrets: WeakMap::default(), caches: WeakMap::default() }
    }

    pub(super) fn secret(&self, key: &Key) -> Arc<SecretWatch> {
        self.secrets.get_or_insert(key.clone(), || {
            let changes = Arc::new(Changes(watch::Sender::default()));
            let cache = self.local.watches.subscribe(&Resource::secrets().into(), [Scope::one(key)], changes.clone());
            SecretWatch { key: key.clone(), cache, changes }
        })
    }

    /// The cache of `resource`, which names its cluster, in one namespace or in all.
    pub(super) fn cache(&self, session: &Session, resource: &Arc<Resource>, namespace: &str) -> Arc<Subscription> {
        self.caches.get_or_insert((session.number, resource.clone(), namespace.to_owned()), || {
            // The watch itself is shared also with parents that have another name for the cluster.
            let unnamed = Arc::new(Resource { cluster: None, ..Resource::clone(resource) });
            let mut cache = session.watches.subscribe(&unnamed, [Scope::within(namespace)], (self.listeners)(resource));
            cache.resource = resource.clone();
            cache
        })
    }
}

impl SecretWatch {
    /// A value that changes whenever the Secret does, or reading it begins or ceases to fail.
    pub fn revision(&self) -> u64 {
        let secret = self.cache.get(&self.key).ok();
        fingerprint(secret.as_ref().map(|secret| secret.as_deref().map(|secret| (secret.uid(), secret.version()))))
    }

    /// Waits until `revision` is no longer `seen`.
    pub async fn wait_for_change(&self, seen: u64) {
        let mut changes = self.changes.0.subscribe();
        while self.revision() == seen {
            tokio::select! {
                _ = changes.changed() => {}
                () = self.cache.wait_for_change_of_health(self.cache.check_readable().is_ok()) => {}
            }
        }
    }
}

impl Subscriber for Changes {
    fn wants(&self, _: &Object) -> bool {
        true
    }

    fn changed(&self, _: Option<&Object>, _: Option<&Object>) {
        self.0.send_replace(());
    }
}

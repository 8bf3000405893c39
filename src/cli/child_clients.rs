//! The clients with which `approve` and `adopt` reach a child, in whatever cluster it is.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::cluster::Api;
use crate::cluster::remote::{Connection, Connections};
use crate::object::{Key, Resource};

/// A client of another cluster, and the connection that must outlive it.
type Opened = (Arc<Connection>, Arc<Api>);

pub struct ChildClients {
    local: Arc<Api>,
    connections: Connections,
    /// By the key of the kubeconfig Secret. A failure is kept too, so that a dead cluster costs one timeout.
    remote: HashMap<Key, Result<Opened, String>>,
}

impl ChildClients {
    /// If `local` makes only dry runs, so do the other clients.
    pub fn new(local: Arc<Api>) -> Self {
        Self { connections: Connections::new(local.clone()), local, remote: HashMap::new() }
    }

    /// The client for a child of `parent`. For another cluster, it reads the Secret with the user's own rights.
    pub async fn for_child(&mut self, parent: &Key, resource: &Resource) -> Result<Arc<Api>> {
        let Some(cluster) = &resource.cluster else { return Ok(self.local.clone()) };
        let secret = cluster.secret(parent.namespace());
        if !self.remote.contains_key(&secret) {
            let opened = self.connections.open_for_command(cluster, parent).await;
            let opened = opened.map(|(connection, session)| (connection, session.api.clone()));
            self.remote.insert(secret.clone(), opened.map_err(|error| format!("{error:#}")));
        }
        self.remote[&secret].as_ref().map(|(_, api)| api.clone()).map_err(|cause| anyhow!("{cause}"))
    }
}

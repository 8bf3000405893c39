//! The servers in memory of one fixture: one for the parents' cluster, and one for each other cluster that is named.
//!
//! Every name stands for a cluster that has the same kinds as the parents', so no kubeconfig Secret is needed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::fake_api_server::FakeApiServer;
use crate::cluster::Transport;
use crate::object::ClusterName;

pub struct FakeClusters {
    pub local: Arc<FakeApiServer>,
    others: Mutex<BTreeMap<ClusterName, Arc<FakeApiServer>>>,
    /// The `unavailableClusters` of a case.
    pub unavailable: Mutex<BTreeSet<ClusterName>>,
}

impl FakeClusters {
    pub fn new(local: Arc<FakeApiServer>) -> Arc<Self> {
        Arc::new(Self { local, others: Mutex::default(), unavailable: Mutex::default() })
    }

    /// `None` is the parents' cluster.
    pub fn server(&self, cluster: Option<&ClusterName>) -> Arc<FakeApiServer> {
        let Some(cluster) = cluster else { return self.local.clone() };
        self.others.lock().entry(cluster.clone()).or_insert_with(|| self.local.another(cluster)).clone()
    }

    /// The other clusters that have been named so far.
    pub fn names(&self) -> Vec<ClusterName> {
        self.others.lock().keys().cloned().collect()
    }

    /// The server of another cluster, as the controller reaches it.
    pub fn connect(&self, cluster: &ClusterName) -> Result<Arc<dyn Transport>> {
        ensure!(!self.unavailable.lock().contains(cluster), "the case has it under unavailableClusters");
        Ok(self.server(Some(cluster)))
    }
}

//! Finds the cluster, as kubectl does.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;

use super::flags;
use crate::cluster::{Api, ClusterConfig};

#[derive(Args)]
pub struct Connection {
    /// The kubeconfig file. Without it: $KUBECONFIG, the Pod's service account, then ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<String>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of the parents
    #[arg(long, short, value_parser = flags::namespace)]
    pub namespace: Option<String>,
}

impl Connection {
    /// Returns a client, and the namespace from `-n` or else from the kubeconfig's context.
    pub async fn open(&self) -> Result<(Arc<Api>, String)> {
        let config = config(self.kubeconfig.as_deref().unwrap_or_default(), self.context.as_deref())?;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.namespace.clone());
        Ok((Arc::new(Api::new(config).await?), namespace))
    }
}

/// `file` is the value of `--kubeconfig`, where empty is the same as absent.
pub fn config(file: &str, context: Option<&str>) -> Result<ClusterConfig> {
    ClusterConfig::load((!file.is_empty()).then_some(Path::new(file)), context)
}

//! Finds the cluster, as kubectl does.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::flags;
use crate::cluster::Api;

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
        let config = config(self.kubeconfig.as_deref().unwrap_or_default(), self.context.clone()).await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        Ok((Arc::new(Api::new(config)?), namespace))
    }
}

/// Loads the kubeconfig `file`. If that is empty, it uses `$KUBECONFIG`, the Pod's ServiceAccount or
/// `~/.kube/config`, in that order.
pub async fn config(file: &str, context: Option<String>) -> Result<Config> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    // The parser's message quotes the file, which holds credentials.
    let explain = |error| match error {
        KubeconfigError::Parse(_) => anyhow!("it is not valid YAML of that form"),
        other => other.into(),
    };
    if !file.is_empty() {
        let config = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await };
        config.await.map_err(explain).with_context(|| format!("cannot use the kubeconfig {file}"))
    } else if options.context.is_none() && !is_set("KUBECONFIG") && is_set("KUBERNETES_SERVICE_HOST") {
        Config::incluster().context("cannot use the Pod's service account")
    } else {
        Config::from_kubeconfig(&options).await.map_err(explain).context("cannot use the kubeconfig")
    }
}

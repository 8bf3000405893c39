//! Follows one parent's kubeconfig Secret to a connection.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;

use super::shared::{SecretWatch, Shared};
use crate::cluster::remote::{Connection, InlineKubeconfig};
use crate::cluster::{CacheError, Subscription};
use crate::object::{ClusterName, Object, fingerprint};
use crate::plan::parent::ParentContext;

#[derive(Default)]
pub struct Credentials(Mutex<State>);

#[derive(Default)]
struct State {
    watch: Option<Arc<SecretWatch>>,
    /// The `SecretWatch::revision` at the last reading.
    seen: u64,
    /// The connection, and the fingerprint of the version of the Secret that it was made from.
    connection: Option<(u64, Arc<Connection>)>,
}

impl Credentials {
    /// The connection that the Secret describes now. `own_secrets` is the controller's cache of children, if it has
    /// Secrets as children.
    pub async fn connection(
        &self,
        shared: &Shared,
        parent: &ParentContext<'_>,
        cluster: &ClusterName,
        own_secrets: Option<&Subscription>,
    ) -> Result<Arc<Connection>> {
        if let Some(servers) = &shared.in_memory {
            return Ok(shared.local.remotes.open_in_memory(cluster.as_str(), servers(cluster)?));
        }
        let key = cluster.secret(parent.namespace());
        shared.namespaces.check(key.namespace()).with_context(|| format!("cannot read the Secret {key}"))?;
        let watch = self.0.lock().watch.get_or_insert_with(|| shared.secret(&key)).clone();
        if self.0.lock().connection.is_none() {
            watch.cache.wait_until_decided().await;
        }

        let mut state = self.0.lock();
        state.seen = watch.revision();
        // The last sync may have created the Secret, and the watch of it may not have delivered it yet.
        let just_created = || own_secrets?.get(&key).ok()?.filter(|secret| secret.has_body());
        let secret = watch.cache.get(&key).map(|secret| secret.or_else(just_created));
        match (secret, state.connection.take()) {
            (Ok(Some(secret)), earlier) => {
                let version = fingerprint((secret.uid(), secret.version()));
                let connection = match earlier.as_ref().filter(|(earlier_version, _)| *earlier_version == version) {
                    Some((_, connection)) => connection.clone(),
                    None => connect(shared, &secret)?,
                };
                Ok(state.connection.insert((version, connection)).1.clone())
            }
            // The garbage collector or the deletion of the namespace may take the Secret before the teardown has ended.
            (Ok(None), Some(earlier)) if parent.is_terminating() => Ok(state.connection.insert(earlier).1.clone()),
            (Ok(None), _) => bail!("the Secret {key} does not exist"),
            (Err(CacheError::NotSynced(_)), Some(earlier)) => Ok(state.connection.insert(earlier).1.clone()),
            (Err(error), _) => Err(anyhow!(error).context(format!("cannot read the Secret {key}"))),
        }
    }

    /// Completes once the Secret is no longer as it was at the last reading. `None` if no Secret is watched.
    pub fn next_change(&self) -> Option<impl Future<Output = ()> + use<>> {
        let state = self.0.lock();
        let (watch, seen) = (state.watch.clone()?, state.seen);
        Some(async move { watch.wait_for_change(seen).await })
    }
}

fn connect(shared: &Shared, secret: &Object) -> Result<Arc<Connection>> {
    let config = InlineKubeconfig::from_secret(secret)?;
    shared
        .local
        .remotes
        .open(&config)
        .with_context(|| format!("the kubeconfig in the Secret {} is refused", secret.key()))
}

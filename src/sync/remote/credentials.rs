//! Follows one parent's kubeconfig Secret to a connection.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::shared::{SecretWatch, Shared};
use crate::cluster::remote::{Connection, InlineKubeconfig};
use crate::cluster::{CacheError, Subscription};
use crate::object::{ClusterName, Object};
use crate::plan::parent::ParentContext;

/// A Secret that went at most this long before its parent still serves that parent's teardown. The deletion of a
/// namespace takes both in any order, and no Secret can be restored there.
const DELETED_TOGETHER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Credentials(Mutex<State>);

#[derive(Default)]
struct State {
    watch: Option<Arc<SecretWatch>>,
    /// The `SecretWatch::revision` at the last reading.
    seen: u64,
    /// The connection, and the version of the Secret that it was made from.
    connection: Option<(Arc<Object>, Arc<Connection>)>,
    /// The last version of a Secret that has been deleted, and when that was noticed.
    deleted: Option<(Arc<Object>, Instant)>,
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
        let earlier = state.connection.take();
        let deleted = state.deleted.take().filter(|(_, since)| since.elapsed() < DELETED_TOGETHER);
        let is_same = |one: &Object, other: &Object| (one.uid(), one.version()) == (other.uid(), other.version());
        let current = match (secret, earlier, deleted) {
            (Ok(Some(secret)), Some(earlier), _) if is_same(&earlier.0, &secret) => earlier,
            (Ok(Some(secret)), ..) => connect(shared, secret)?,
            (Ok(None), Some(earlier), _) if parent.is_terminating() => earlier,
            (Ok(None), None, Some((secret, _))) if parent.is_terminating() => connect(shared, secret)?,
            (Ok(None), earlier, deleted) => {
                state.deleted = deleted.or(earlier.map(|(secret, _)| (secret, Instant::now())));
                bail!("the Secret {key} does not exist")
            }
            (Err(CacheError::NotSynced(_)), Some(earlier), _) => earlier,
            (Err(error), ..) => return Err(anyhow!(error).context(format!("cannot read the Secret {key}"))),
        };
        Ok(state.connection.insert(current).1.clone())
    }

    /// Completes once the Secret is no longer as it was at the last reading. `None` if no Secret is watched.
    pub fn next_change(&self) -> Option<impl Future<Output = ()> + use<>> {
        let state = self.0.lock();
        let (watch, seen) = (state.watch.clone()?, state.seen);
        Some(async move { watch.wait_for_change(seen).await })
    }
}

fn connect(shared: &Shared, secret: Arc<Object>) -> Result<(Arc<Object>, Arc<Connection>)> {
    let connection = shared.local.remotes.open(&InlineKubeconfig::from_secret(&secret)?);
    let connection = connection.with_context(|| format!("the kubeconfig in the Secret {} is refused", secret.key()))?;
    Ok((secret, connection))
}

//! Reads the ConfigMaps that have a controller's scripts, and notices when they are edited.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::declaration::Declaration;
use super::start_error::StartError;
use crate::api::controller::Spec;
use crate::api::script::ScriptReference;
use crate::cluster::{ChangeNotifier, Cluster, Scope};
use crate::files::Modules;
use crate::object::{Key, Resource};

/// How often a ConfigMap is read again while it cannot be watched or read.
const POLL_INTERVAL: Duration = Duration::from_secs(10);

/// The ConfigMaps as they were when the controller started. Each is read once, so that all hooks have one version.
pub struct ScriptSources {
    cluster: Arc<Cluster>,
    config_maps: BTreeMap<Key, Modules>,
    /// Those that were read from the cluster. A command takes the others from the user's files.
    watched: Vec<Key>,
    error: Option<StartError>,
}

impl ScriptSources {
    /// `cluster` has the identity whose rights the ConfigMaps are read with.
    pub async fn read(declaration: &Declaration, spec: &Spec, cluster: &Arc<Cluster>) -> Self {
        let config_maps = declaration.local_scripts.clone();
        let mut sources = Self { cluster: cluster.clone(), config_maps, watched: Vec::new(), error: None };
        for key in spec.script_references().map(ScriptReference::config_map) {
            if sources.config_maps.contains_key(&key) || sources.watched.contains(&key) {
                continue;
            }
            let missing = || StartError::Unavailable(format!("ConfigMap {key}, which has a script, does not exist"));
            match read_modules(cluster, &key).await.and_then(|modules| modules.ok_or_else(missing)) {
                Ok(modules) => _ = sources.config_maps.insert(key.clone(), modules),
                Err(error) => _ = sources.error.get_or_insert(error),
            }
            sources.watched.push(key);
        }
        sources
    }

    /// The data of all the ConfigMaps, or why one of them could not be read.
    pub fn config_maps(&self) -> Result<&BTreeMap<Key, Modules>, StartError> {
        self.error.clone().map_or(Ok(&self.config_maps), Err)
    }

    /// Returns once the data of a ConfigMap has changed, or the ConfigMap has come or gone.
    pub async fn until_edited(&self) {
        if self.watched.is_empty() {
            return pending().await;
        }
        let notifier = ChangeNotifier::new(|_| false);
        let resource = Arc::new(Resource::config_maps());
        let watch = |key| self.cluster.watches.subscribe(&resource, [Scope::one(key)], notifier.clone());
        let watches = Vec::from_iter(self.watched.iter().map(watch));
        loop {
            let mut has_read_all = true;
            for key in &self.watched {
                match read_modules(&self.cluster, key).await {
                    Ok(now) if now.as_ref() != self.config_maps.get(key) => return,
                    Ok(_) => {}
                    Err(_) => has_read_all = false,
                }
            }
            // This waits for an event of the watches. If one may have been missed, it waits only for the interval.
            while timeout(POLL_INTERVAL, notifier.next()).await.is_err() {
                if !has_read_all || watches.iter().any(|watch| watch.check().is_err()) {
                    break;
                }
            }
        }
    }
}

/// `None` if the ConfigMap does not exist.
async fn read_modules(cluster: &Cluster, key: &Key) -> Result<Option<Modules>, StartError> {
    let Some(config_map) = cluster.api.get(&Resource::config_maps(), key).await? else { return Ok(None) };
    let data = config_map.fields().and_then(|fields| Ok(fields.get("data")?));
    Ok(Some(data.map_err(StartError::unavailable)?))
}

//! The server's OpenAPI v3 schemas, fetched per group version when a merge or a check first needs them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use http::StatusCode;
use http::header::{ETAG, HeaderValue, IF_NONE_MATCH};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use tracing::{debug, warn};

use super::Api;
use super::api::get_request;
use crate::cluster::weak_map::WeakMap;
use crate::object::{Resource, version_path};
use crate::schema::{KindSchema, Schemas};

/// The pauses before each attempt to find a kind's schema. A new CRD is served a moment before its schema is
/// published.
const WAITS_FOR_A_NEW_KIND: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(200), Duration::from_millis(800), Duration::from_secs(2)];

/// For how long a merge waits to learn whether a cached schema has changed.
const REVALIDATION_TIMEOUT: Duration = Duration::from_secs(3);

pub struct OpenApi {
    api: Arc<Api>,
    versions: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Document>>>>,
}

/// What is cached of one group version.
#[derive(Default)]
struct Document {
    schemas: Arc<Schemas>,
    etag: Option<HeaderValue>,
    kinds: HashMap<String, KindSchema>,
    /// The kinds that were waited for in vain. They are not waited for again.
    unpublished: HashSet<String>,
    is_stale: bool,
}

impl OpenApi {
    pub fn new(api: Arc<Api>) -> Self {
        Self { api, versions: Mutex::default() }
    }

    /// Returns the schema of a kind, or only that of its metadata if the server publishes none.
    pub async fn schema(&self, resource: &Resource) -> Result<KindSchema> {
        let document = self.versions.lock().entry(resource.api_version.clone()).or_default().clone();
        let mut document = document.lock().await;
        if std::mem::take(&mut document.is_stale) {
            // Schemas rarely change, so the cached one is better than no merge at all.
            let revalidation = timeout(REVALIDATION_TIMEOUT, self.fetch(&resource.api_version, &mut document)).await;
            if let Err(error) = revalidation.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                debug!("using the cached schema of {}: {error:#}", resource.api_version);
            }
        }
        if let Some(schema) = document.kinds.get(&resource.kind) {
            return Ok(schema.clone());
        }
        for wait in WAITS_FOR_A_NEW_KIND {
            if document.schemas.kind(resource).is_none() && !document.unpublished.contains(&resource.kind) {
                tokio::time::sleep(wait).await;
                self.fetch(&resource.api_version, &mut document).await?;
            }
        }
        let schema = document.schemas.kind(resource).unwrap_or_else(|| {
            if document.unpublished.insert(resource.kind.clone()) {
                warn!("the API server publishes no schema for {}: its list keys are guessed", resource.hook_key);
            }
            KindSchema::metadata_only()
        });
        document.kinds.insert(resource.kind.clone(), schema.clone());
        Ok(schema)
    }

    /// Makes the next merge ask the server whether a schema has changed, since a CRD can be edited. Forgets the
    /// group versions that are no longer in use.
    pub fn expire(&self, is_in_use: impl Fn(&str) -> bool) {
        let mut versions = self.versions.lock();
        versions.retain(|api_version, _| is_in_use(api_version));
        for mut document in versions.values().filter_map(|document| document.try_lock().ok()) {
            document.is_stale = true;
        }
    }

    /// Makes the next use of one resource's schema ask the server whether it has changed.
    pub fn expire_one(&self, resource: &Resource) {
        if let Some(Ok(mut document)) = self.versions.lock().get(&resource.api_version).map(|it| it.try_lock()) {
            document.is_stale = true;
        }
    }

    async fn fetch(&self, api_version: &str, document: &mut Document) -> Result<()> {
        let mut request = get_request(&format!("/openapi/v3{}", version_path(api_version)))?;
        if let Some(etag) = &document.etag {
            request.headers_mut().insert(IF_NONE_MATCH, etag.clone());
        }
        let failed = || format!("cannot read the schema of {api_version}");
        match self.api.call(request).await {
            Err(error) if error.code == 404 => {}
            Ok(reply) if reply.status() == StatusCode::NOT_MODIFIED => {}
            reply => {
                let reply = reply.with_context(failed)?;
                let etag = reply.headers().get(ETAG).cloned();
                document.schemas = parse_or_share(reply.body()).with_context(failed)?;
                document.etag = etag;
                document.kinds.clear();
            }
        }
        Ok(())
    }
}

/// Parses a document, unless a cluster has sent the same one already. Clusters of one Kubernetes version publish the
/// same documents, and the parsed schemas would otherwise be most of what each further cluster costs.
///
/// The key is our own hash and not the ETag, so that one server cannot choose the schemas of another.
fn parse_or_share(document: &[u8]) -> serde_json::Result<Arc<Schemas>> {
    static IN_USE: LazyLock<WeakMap<[u8; 32], Schemas>> = LazyLock::new(WeakMap::default);
    let digest = Sha256::digest(document).into();
    if let Some(shared) = IN_USE.get(&digest) {
        return Ok(shared);
    }
    // The map is not locked meanwhile, since a large document takes a while.
    let parsed = Schemas::parse(document)?;
    Ok(IN_USE.get_or_insert(digest, || parsed))
}

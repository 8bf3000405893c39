//! Puts objects into the sandbox, as `kubectl apply --server-side` would.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Sandbox;
use crate::cluster::{Api, ApiError, Discovery, Mode};
use crate::files::{Document, text};
use crate::object::Key;

/// How long a kind may take to be served after its CRD is created.
const NEW_KIND_LIMIT: Duration = Duration::from_secs(10);

impl Sandbox {
    pub async fn apply_all(&self, objects: &[Value]) -> Result<()> {
        let api = Arc::new(Api::new(self.config().await?)?);
        for object in objects {
            apply(&api, object).await?;
        }
        Ok(())
    }

    pub async fn apply_files(&self, documents: impl IntoIterator<Item = &Document>) -> Result<()> {
        let api = Arc::new(Api::new(self.config().await?)?);
        for document in documents {
            apply(&api, &document.value).await.map_err(|error| {
                let place = document.at(error.downcast_ref().map_or("", blamed_field));
                error.context(format!("{place}: cannot apply {} {}", document.kind(), document.name()))
            })?;
        }
        Ok(())
    }
}

/// An unknown field has no cause of its own: it is only in the message, as in `…: .spec.replica: field not declared`.
fn blamed_field(error: &ApiError) -> &str {
    let unknown = || error.message.split_once(": field not declared")?.0.rsplit_once(" .").map(|(_, field)| field);
    error.details.causes.first().map(|cause| &*cause.field).or_else(unknown).unwrap_or_default()
}

/// A CRD is served before this returns.
async fn apply(api: &Arc<Api>, object: &Value) -> Result<()> {
    let find =
        async |api_version: &str, kind: &Value| Discovery::new(api.clone()).by_kind(api_version, text(kind)).await;
    let (resource, metadata) = (find(text(&object["apiVersion"]), &object["kind"]).await?, &object["metadata"]);
    let namespace = if resource.namespaced { metadata["namespace"].as_str().unwrap_or("default") } else { "" };
    api.apply(&resource, &Key::new(namespace, text(&metadata["name"])), object, "kubectl", Mode::Write).await?;

    let (spec, started) = (&object["spec"], Instant::now());
    let versions = spec["versions"].as_array().filter(|_| resource.kind == "CustomResourceDefinition");
    for version in versions.into_iter().flatten().filter(|version| version["served"] == true) {
        let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
        while let Err(error) = find(&api_version, &spec["names"]["kind"]).await {
            anyhow::ensure!(started.elapsed() < NEW_KIND_LIMIT, error);
            sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}

//! Puts objects into the sandbox, as `kubectl apply --server-side` would.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Sandbox;
use crate::cluster::{Api, Discovery, Mode};
use crate::object::Key;

/// How long a kind may take to be served after its CRD is created.
const NEW_KIND_LIMIT: Duration = Duration::from_secs(10);

impl Sandbox {
    pub async fn apply_all(&self, objects: &[Value]) -> Result<()> {
        self.apply_files(objects.iter().map(|object| (Path::new("built-in"), object))).await
    }

    /// Each object comes with its file, for errors. A CRD is served before this goes on.
    pub async fn apply_files(&self, objects: impl Iterator<Item = (&Path, &Value)>) -> Result<()> {
        let api = Arc::new(Api::new(self.config().await?)?);
        for (file, object) in objects {
            let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
            apply(&api, object).await.with_context(|| format!("{}: cannot apply {kind} {name}", file.display()))?;
        }
        Ok(())
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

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

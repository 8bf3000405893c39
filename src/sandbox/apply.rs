//! Puts objects into the sandbox, as `kubectl apply --server-side` would.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::cluster::{Api, ApiError, Discovery, Mode};
use crate::files::{Document, text};
use crate::object::{Key, Resource};

/// How long a kind may take to be served after its CRD is created.
const NEW_KIND_TIMEOUT: Duration = Duration::from_secs(10);

/// Applies a document. An error names the file, and the line of the field that the server blames.
pub async fn apply_document(api: &Arc<Api>, document: &Document) -> Result<()> {
    apply(api, &document.value).await.map_err(|error| {
        let place = document.at(error.downcast_ref().map_or("", blamed_field));
        error.context(format!("{place}: cannot apply {} {}", document.kind(), document.name()))
    })
}

/// The first field that an error names. The server gives no cause for an unknown field, which is only in the
/// message, as in `…: .spec.replica: field not declared`.
fn blamed_field(error: &ApiError) -> &str {
    let unknown = || error.message.split_once(": field not declared")?.0.rsplit_once(" .").map(|(_, field)| field);
    error.details.causes.first().map(|cause| &*cause.field).or_else(unknown).unwrap_or_default()
}

/// Applies an object. If it is a CRD, waits until its kind is served.
pub async fn apply(api: &Arc<Api>, object: &Value) -> Result<()> {
    let resource = discover(api, text(&object["apiVersion"]), text(&object["kind"])).await?;
    let metadata = &object["metadata"];
    let namespace = if resource.namespaced { metadata["namespace"].as_str().unwrap_or("default") } else { "" };
    api.apply(&resource, &Key::new(namespace, text(&metadata["name"])), object, "kubectl", Mode::Write).await?;
    if resource.kind == "CustomResourceDefinition" {
        wait_until_served(api, &object["spec"]).await?;
    }
    Ok(())
}

/// Looks up a kind without a cache, since a CRD may have been applied a moment ago.
async fn discover(api: &Arc<Api>, api_version: &str, kind: &str) -> Result<Arc<Resource>> {
    Discovery::new(api.clone()).by_kind(api_version, kind).await
}

/// Waits until discovery lists every served version of the CRD with this spec.
async fn wait_until_served(api: &Arc<Api>, spec: &Value) -> Result<()> {
    let started = Instant::now();
    let versions = spec["versions"].as_array().into_iter().flatten();
    for version in versions.filter(|version| version["served"] == true) {
        let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
        while let Err(error) = discover(api, &api_version, text(&spec["names"]["kind"])).await {
            anyhow::ensure!(started.elapsed() < NEW_KIND_TIMEOUT, error);
            sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}

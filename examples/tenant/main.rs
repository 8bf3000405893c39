//! A Tenant gets a Namespace, and that Namespace a quota and an administrator.

use std::{env, io};

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

const TENANT_LABEL: &str = "tenants.example.com/tenant";
/// Carries the Tenant's spec from one controller to the next.
const SPEC_ANNOTATION: &str = "tenants.example.com/spec";

#[derive(Deserialize)]
struct SyncRequest {
    parent: Value,
    children: Value,
}

#[derive(Deserialize)]
struct Spec {
    group: String,
    quota: Value,
}

async fn tenant(Json(SyncRequest { parent, children }): Json<SyncRequest>) -> Json<Value> {
    let tenant = parent["metadata"]["name"].as_str().unwrap_or_default();
    let name = format!("tenant-{tenant}");
    let namespace = json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {
            "name": name,
            "labels": {TENANT_LABEL: tenant},
            "annotations": {SPEC_ANNOTATION: parent["spec"].to_string()},
        },
    });
    let phase = children["Namespace.v1"][&name]["status"]["phase"].as_str().unwrap_or("Pending");
    Json(json!({"children": [namespace], "status": {"namespace": name, "phase": phase}}))
}

async fn namespace(Json(SyncRequest { parent, .. }): Json<SyncRequest>) -> Result<Json<Value>, (StatusCode, String)> {
    let spec = parent["metadata"]["annotations"][SPEC_ANNOTATION].as_str().unwrap_or_default();
    // An error leaves the children as they are, where an empty reply would delete them.
    let Spec { group, quota } = serde_json::from_str(spec)
        .map_err(|error| (StatusCode::UNPROCESSABLE_ENTITY, format!("invalid {SPEC_ANNOTATION}: {error}")))?;
    let metadata = json!({"name": "tenant", "namespace": parent["metadata"]["name"]});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": quota}});
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "admin"},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": group}],
    });
    Ok(Json(json!({"children": [quota, binding]})))
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let routes = Router::new().route("/tenant", post(tenant)).route("/namespace", post(namespace));
    let (host, port) = (env::var("HOST").unwrap_or("0.0.0.0".into()), env::var("PORT").unwrap_or("8080".into()));
    axum::serve(TcpListener::bind(format!("{host}:{port}")).await?, routes).await
}

//! A Tenant gets a Namespace, and that Namespace a quota and an administrator.

use std::{env, io, panic};

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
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

fn tenant(SyncRequest { parent, children }: SyncRequest) -> Result<Value, String> {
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
    Ok(json!({"children": [namespace], "status": {"namespace": name, "phase": phase}}))
}

fn namespace(SyncRequest { parent, .. }: SyncRequest) -> Result<Value, String> {
    let spec = parent["metadata"]["annotations"][SPEC_ANNOTATION].as_str().unwrap_or_default();
    // An error leaves the children as they are, where an empty reply would delete them.
    let Spec { group, quota } =
        serde_json::from_str(spec).map_err(|error| format!("invalid {SPEC_ANNOTATION}: {error}"))?;
    let metadata = json!({"name": "tenant", "namespace": parent["metadata"]["name"]});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": quota}});
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "admin"},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": group}],
    });
    Ok(json!({"children": [quota, binding]}))
}

/// Answers with what `hook` makes of `request`. An error or a panic leaves the children alone. Its text is published,
/// so keep secrets out of it.
fn serve(hook: fn(SyncRequest) -> Result<Value, String>, request: SyncRequest) -> Response {
    let result = panic::catch_unwind(|| hook(request)).unwrap_or_else(|cause| {
        let text = cause.downcast_ref::<String>().map(String::as_str).or(cause.downcast_ref::<&str>().copied());
        Err(format!("the hook panicked: {}", text.unwrap_or_default()))
    });
    match result {
        Ok(reply) => Json(reply).into_response(),
        Err(detail) => {
            let problem = [(CONTENT_TYPE, "application/problem+json")];
            (StatusCode::INTERNAL_SERVER_ERROR, problem, Json(json!({"detail": detail}))).into_response()
        }
    }
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let routes = Router::new()
        .route("/tenant", post(async |Json(request)| serve(tenant, request)))
        .route("/namespace", post(async |Json(request)| serve(namespace, request)));
    let (host, port) = (env::var("HOST").unwrap_or("0.0.0.0".into()), env::var("PORT").unwrap_or("8080".into()));
    axum::serve(TcpListener::bind(format!("{host}:{port}")).await?, routes).await
}

//! A Boathook hook server.

use std::collections::HashMap;
use std::{env, io, panic};

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

#[derive(Deserialize)]
struct SyncRequest {
    parent: Value,
    children: HashMap<String, HashMap<String, Value>>,
}

/// Returns every child that should exist, and the parent's status.
fn sync(SyncRequest { parent, children }: SyncRequest) -> Result<Value, String> {
    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": parent["metadata"]["name"]},
        "data": {"text": parent["spec"]["text"]},
    });
    Ok(json!({"children": [config_map], "status": {"configMaps": children["ConfigMap.v1"].len()}}))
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
    let routes = Router::new().route("/sync", post(async |Json(request)| serve(sync, request)));
    // A request holds all of a parent's children, and can be large.
    let routes = routes.layer(DefaultBodyLimit::disable());
    let (host, port) = (env::var("HOST").unwrap_or("0.0.0.0".into()), env::var("PORT").unwrap_or("8080".into()));
    axum::serve(TcpListener::bind(format!("{host}:{port}")).await?, routes).await
}

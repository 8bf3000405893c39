//! A Boathook hook server.

use std::collections::HashMap;
use std::{env, io};

use axum::extract::DefaultBodyLimit;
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
async fn sync(Json(SyncRequest { parent, children }): Json<SyncRequest>) -> Json<Value> {
    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": parent["metadata"]["name"]},
        "data": {"text": parent["spec"]["text"]},
    });
    Json(json!({"children": [config_map], "status": {"configMaps": children["ConfigMap.v1"].len()}}))
}

#[tokio::main]
async fn main() -> io::Result<()> {
    // A request holds all of a parent's children, and can be large.
    let routes = Router::new().route("/sync", post(sync)).layer(DefaultBodyLimit::disable());
    let (host, port) = (env::var("HOST").unwrap_or("0.0.0.0".into()), env::var("PORT").unwrap_or("8080".into()));
    axum::serve(TcpListener::bind(format!("{host}:{port}")).await?, routes).await
}

//! The HTTP endpoints: metrics, health probes and the heap profile.

mod health;
mod heap;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
pub use health::Health;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;
use tower_http::timeout::TimeoutLayer;
use tracing::info;

use crate::metrics::METRICS;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn metrics() -> Router {
    let page = async || match METRICS.render() {
        Ok(page) => Ok(([(CONTENT_TYPE, OPEN_METRICS)], page)),
        Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
    };
    Router::new().route("/metrics", get(page))
}

pub fn probes(health: Arc<Health>) -> Router {
    let ready = move || async move {
        health.check().await.map(|()| "ok").map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")))
    };
    Router::new().route("/healthz", get("ok")).route("/readyz", get(ready))
}

pub fn profiles(health: Arc<Health>) -> Router {
    let heap = async move || heap::profile(&health.manager().map(|it| it.cluster.cache_usage()).unwrap_or_default());
    Router::new().route("/debug/pprof/heap", get(heap))
}

/// Serves in the background. `address` is in Go's syntax, where `:port` is every interface; `0` is off.
pub async fn serve(name: &str, address: &str, routes: Router) -> Result<Option<SocketAddr>> {
    if matches!(address, "" | "0") {
        return Ok(None);
    }
    let failed = || format!("cannot serve {name} on {address:?}");
    let listener = match address.strip_prefix(':') {
        Some(port) => {
            let port: u16 = port.parse().with_context(failed)?;
            let everywhere = [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
            TcpListener::bind(&everywhere[..]).await
        }
        None => TcpListener::bind(address).await,
    };
    let listener = listener.with_context(failed)?;
    let address = listener.local_addr()?;
    info!(%address, "Serving {name}");
    let deadline = TimeoutLayer::with_status_code(StatusCode::SERVICE_UNAVAILABLE, Duration::from_secs(30));
    tokio::spawn(axum::serve(listener, routes.layer(deadline)).into_future());
    Ok(Some(address))
}

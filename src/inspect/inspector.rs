//! The inspector: a page about controllers, parents and syncs. It only reads. The JSON is for that page alone.

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use axum::extract::{Path, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use bytes::Bytes;
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS};
use http::uri::Authority;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::journal::Journal;
use super::mask::Mask;
use super::overview::{self, ParentName};
use super::transcript::{Step, Transcript};
use super::{case, diff};
use crate::controller::SyncObserver;
use crate::manager::Manager;
use crate::sync::report::HookCall;

const SYNCS_LISTED: usize = 100;
const STEPS_LISTED: usize = 4;
const POLICY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

#[derive(Default)]
pub struct Inspector {
    journal: Arc<Journal>,
    /// There is none on a standby replica.
    manager: Mutex<Weak<Manager>>,
}

type Shared = State<Arc<Inspector>>;

impl Inspector {
    /// What the controllers hand their syncs to.
    pub fn observer(&self) -> Arc<dyn SyncObserver> {
        self.journal.clone()
    }

    pub fn follow(&self, manager: &Arc<Manager>) {
        *self.manager.lock() = Arc::downgrade(manager);
    }

    /// `address` is where the inspector listens.
    pub fn routes(self: &Arc<Self>, address: &str) -> Router {
        let file = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
        Router::new()
            .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
            .route("/page.css", file("text/css", include_str!("page/page.css")))
            .route("/page.mjs", file("text/javascript", include_str!("page/page.mjs")))
            .route("/views.mjs", file("text/javascript", include_str!("page/views.mjs")))
            .route("/api/controllers", get(async |State(it): Shared| it.ask(overview::controllers)))
            .route("/api/parents", get(parents))
            .route("/api/family", get(parent_tree))
            .route("/api/syncs", get(syncs))
            .route("/api/syncs/{number}", get(sync))
            .route("/api/syncs/{number}/case", get(download_case))
            .layer(middleware::from_fn_with_state(Arc::from(address), guard))
            .with_state(self.clone())
    }

    fn ask(&self, question: impl FnOnce(&Manager) -> Value) -> Result<Json<Value>, (StatusCode, &'static str)> {
        let manager = self.manager.lock().upgrade();
        manager
            .map(|it| Json(question(&it)))
            .ok_or((StatusCode::SERVICE_UNAVAILABLE, "This replica runs no controllers."))
    }

    /// Diffs of large objects take long, and must not hold up syncs.
    async fn view<R>(&self, number: u64, view: fn(u64, &Transcript) -> anyhow::Result<R>) -> Response
    where
        R: IntoResponse + Send + 'static,
    {
        let Some((_, transcript)) = self.journal.syncs().into_iter().find(|(other, _)| *other == number) else {
            return (StatusCode::NOT_FOUND, "This sync is no longer in the history.").into_response();
        };
        match tokio::task::spawn_blocking(move || view(number, &transcript)).await.unwrap_or_else(|it| Err(it.into())) {
            Ok(reply) => reply.into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")).into_response(),
        }
    }
}

/// Guards against DNS rebinding: a site that points its own name at this address could otherwise read the pages. Such
/// a request has that site's name in its Host header.
fn is_our_host(host: &str, address: &str) -> bool {
    let name = |text: &str| Some(text.parse::<Authority>().ok()?.host().trim_matches(['[', ']']).to_lowercase());
    name(host).is_some_and(|host| host == "localhost" || host.parse::<IpAddr>().is_ok() || Some(host) == name(address))
}

async fn guard(State(address): State<Arc<str>>, request: Request, next: Next) -> Response {
    if !request.headers().get(HOST).and_then(|host| host.to_str().ok()).is_some_and(|host| is_our_host(host, &address))
    {
        let cause = "The Host header must be localhost, an IP address, or the name in --inspector-address.";
        return (StatusCode::FORBIDDEN, cause).into_response();
    }
    let headers = [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
    (headers, next.run(request).await).into_response()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Filter {
    search: String,
    page: usize,
    eventful: bool,
}

async fn parents(State(it): Shared, Query(name): Query<ParentName>, Query(filter): Query<Filter>) -> impl IntoResponse {
    it.ask(|manager| overview::parents(manager, &name.controller, &filter.search, filter.page))
}

async fn parent_tree(State(it): Shared, Query(name): Query<ParentName>) -> impl IntoResponse {
    it.ask(|manager| overview::parent_tree(manager, &name))
}

async fn syncs(State(it): Shared, Query(name): Query<ParentName>, Query(filter): Query<Filter>) -> Json<Value> {
    let is_listed = |sync: &Transcript| {
        let is_of_parent = (&*name.kind, &*name.key) == (&sync.resource.kind, sync.parent.key().as_str());
        (name.controller.is_empty() || sync.controller_kind.identifies(&sync.controller_name, &name.controller))
            && (name.key.is_empty() || is_of_parent)
            && (!filter.eventful || sync.is_eventful())
    };
    let listed = it.journal.syncs().into_iter().filter(|(_, sync)| is_listed(sync)).take(SYNCS_LISTED);
    Json(listed.map(|(number, sync)| summary(number, &sync)).collect())
}

async fn sync(State(it): Shared, Path(number): Path<u64>) -> Response {
    it.view(number, |number, sync| {
        let mut detail = summary(number, sync);
        detail["steps"] = sync.steps.iter().map(step).collect();
        detail["calls"] = sync.calls.iter().map(exchange).collect();
        detail["warnings"] = sync.warnings.iter().map(|it| format!("{}: {}", it.reason.as_str(), it.message)).collect();
        detail["waits"] = sync.waits.iter().map(ToString::to_string).collect();
        Ok(Json(detail))
    })
    .await
}

async fn download_case(State(it): Shared, Path(number): Path<u64>) -> Response {
    it.view(number, |_, sync| Ok(([(CONTENT_TYPE, "application/yaml")], case::case(sync)?))).await
}

fn summary(number: u64, sync: &Transcript) -> Value {
    json!({
        "number": number,
        "parent": sync.subject(),
        "started": sync.started.as_millisecond(),
        "milliseconds": sync.duration.as_secs_f64() * 1e3,
        "trigger": sync.trigger,
        "actions": Vec::from_iter(sync.steps.iter().take(STEPS_LISTED).map(Step::title)),
        "more": sync.steps.len().saturating_sub(STEPS_LISTED),
        "error": sync.error,
    })
}

fn step(step: &Step) -> Value {
    let diff = diff::of_step(step).unwrap_or_else(|error| Some(format!("{error:#}")));
    json!({"title": step.to_string(), "diff": diff.unwrap_or_default(), "error": step.error})
}

fn exchange(call: &HookCall) -> Value {
    let show = |body: &Bytes| match serde_json::from_slice(body) {
        Ok(tree) => format!("{:#}", Mask::Plain.over(tree)),
        Err(_) if memchr::memmem::find(body, b"Secret").is_some() => {
            "It is withheld, since it cannot be masked.".into()
        }
        Err(_) => String::from_utf8_lossy(body).into_owned(),
    };
    json!({
        "hook": call.hook.to_string(),
        "milliseconds": call.duration.as_secs_f64() * 1e3,
        "request": show(&call.request),
        "reply": call.reply.as_ref().map_or("None came, or it is withheld since Secrets are involved.".into(), show),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_no_stranger_controls_are_ours() {
        for (host, address, expected) in [
            ("LocalHost:9", ":80", true),
            ("127.0.0.1:80", ":80", true),
            ("[::1]:80", ":80", true),
            ("box.lan", "box.lan:80", true),
            ("localhost.example.com", "localhost:80", false),
            ("127.0.0.1.example.com:80", ":80", false),
            ("", ":80", false),
        ] {
            assert_eq!(is_our_host(host, address), expected, "{host}");
        }
    }
}

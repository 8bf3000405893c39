//! The inspector: a page about controllers, parents and syncs. It only reads. The JSON is for that page alone.

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use axum::extract::{Path, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS};
use http::uri::Authority;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::dev_state::DevState;
use super::journal::Journal;
use super::mask::Mask;
use super::overview::{self, ParentFilter, ParentName};
use super::transcript::Transcript;
use super::{case, sync_view};
use crate::controller::SyncObserver;
use crate::manager::Manager;

const SYNCS_LISTED: usize = 100;
const POLICY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

#[derive(Default)]
pub struct Inspector {
    journal: Arc<Journal>,
    /// There is none on a standby replica.
    manager: Mutex<Weak<Manager>>,
    dev: Mutex<DevState>,
}

type Shared = State<Arc<Inspector>>;
/// The page shows the text as it is.
type HttpError = (StatusCode, String);

impl Inspector {
    /// What the controllers hand their syncs to.
    pub fn observer(&self) -> Arc<dyn SyncObserver> {
        self.journal.clone()
    }

    pub fn follow(&self, manager: &Arc<Manager>) {
        *self.manager.lock() = Arc::downgrade(manager);
    }

    pub fn dev_state(&self) -> DevState {
        self.dev.lock().clone()
    }

    /// Changes what the page says about `boathook dev` itself.
    pub fn update_dev_state(&self, update: impl FnOnce(&mut DevState)) {
        update(&mut self.dev.lock());
    }

    /// Names `files` in the trigger of each parent's next sync.
    pub fn note_edit(&self, files: String) {
        self.journal.note_edit(files);
    }

    /// `text` without the values of the Secrets in the history.
    pub fn masked(&self, text: &str) -> String {
        Mask::of(self.journal.syncs().iter().map(|(_, sync)| &**sync)).text(text).into_owned()
    }

    /// `address` is where the inspector listens.
    pub fn routes(self: &Arc<Self>, address: &str) -> Router {
        let file = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
        Router::new()
            .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
            .route("/page.css", file("text/css", include_str!("page/page.css")))
            .route("/page.mjs", file("text/javascript", include_str!("page/page.mjs")))
            .route("/panel.mjs", file("text/javascript", include_str!("page/panel.mjs")))
            .route("/views.mjs", file("text/javascript", include_str!("page/views.mjs")))
            .route("/api/process", get(process))
            .route("/api/controllers", get(async |State(it): Shared| it.ask(overview::controllers).await))
            .route("/api/parents", get(parents))
            .route("/api/family", get(parent_tree))
            .route("/api/syncs", get(syncs))
            .route("/api/syncs/{number}", get(sync))
            .route("/api/syncs/{number}/case", get(download_case))
            .layer(middleware::from_fn_with_state(Arc::from(address), guard))
            .with_state(self.clone())
    }

    async fn ask(
        &self,
        question: impl FnOnce(&Manager, &DevState) -> Value + Send + 'static,
    ) -> Result<Json<Value>, HttpError> {
        let manager = self.manager.lock().upgrade();
        let manager = manager.ok_or((StatusCode::SERVICE_UNAVAILABLE, "This replica runs no controllers.".into()))?;
        let dev = self.dev_state();
        on_blocking_thread(move || Ok(Json(question(&manager, &dev)))).await
    }

    /// Shows one sync. Its mask knows the Secrets of all syncs of that parent, since a child may still hold a value
    /// that its Secret no longer has.
    async fn view<R: Send + 'static>(
        &self,
        number: u64,
        view: impl FnOnce(&Transcript, &Mask) -> Result<R, HttpError> + Send + 'static,
    ) -> Result<R, HttpError> {
        let history = self.journal.syncs();
        on_blocking_thread(move || {
            let gone = "This sync is not in the history. Newer ones have replaced it, or Boathook has restarted.";
            let (_, sync) = history.iter().find(|(it, _)| *it == number).ok_or((StatusCode::NOT_FOUND, gone.into()))?;
            let of_parent = history.iter().map(|(_, it)| &**it).filter(|it| it.parent.uid() == sync.parent.uid());
            view(sync, &Mask::of(of_parent))
        })
        .await
    }
}

/// Diffs of large objects and scans of many parents take long, and must not hold up syncs.
async fn on_blocking_thread<R: Send + 'static>(
    work: impl FnOnce() -> Result<R, HttpError> + Send + 'static,
) -> Result<R, HttpError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| internal(error.into()))?
}

fn internal(error: anyhow::Error) -> HttpError {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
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

/// The page asks for this every second, to learn that the process is alive. So it must stay quick.
async fn process(State(it): Shared) -> Json<Value> {
    let mut state = json!(it.dev_state());
    state["isStandby"] = (it.manager.lock().strong_count() == 0).into();
    Json(state)
}

async fn parents(
    State(it): Shared,
    Query(name): Query<ParentName>,
    Query(filter): Query<ParentFilter>,
) -> impl IntoResponse {
    it.ask(move |manager, _| overview::parents(manager, &name.controller, &filter)).await
}

async fn parent_tree(State(it): Shared, Query(name): Query<ParentName>) -> impl IntoResponse {
    it.ask(move |manager, dev| overview::parent_tree(manager, dev, &name)).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SyncFilter {
    eventful: bool,
}

async fn syncs(State(it): Shared, Query(name): Query<ParentName>, Query(filter): Query<SyncFilter>) -> Json<Value> {
    let is_listed = |sync: &Transcript| {
        let is_of_parent = (&*name.kind, &*name.key) == (&sync.resource.kind, sync.parent.key().as_str());
        (name.controller.is_empty() || sync.controller_kind.identifies(&sync.controller_name, &name.controller))
            && (name.key.is_empty() || is_of_parent)
            && (!filter.eventful || sync.is_eventful())
    };
    let listed = it.journal.syncs().into_iter().filter(|(_, sync)| is_listed(sync)).take(SYNCS_LISTED);
    Json(listed.map(|(number, sync)| sync_view::summary(number, &sync)).collect())
}

async fn sync(State(it): Shared, Path(number): Path<u64>) -> impl IntoResponse {
    it.view(number, move |sync, mask| Ok(Json(sync_view::detail(number, sync, mask)))).await
}

async fn download_case(State(it): Shared, Path(number): Path<u64>) -> impl IntoResponse {
    it.view(number, |sync, mask| match case::obstacle(sync) {
        Some(cause) => Err((StatusCode::CONFLICT, format!("This sync cannot be saved as a case: {cause}."))),
        None => Ok(([(CONTENT_TYPE, "application/yaml")], case::case(sync, mask).map_err(internal)?)),
    })
    .await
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

//! Requests to the API server, over raw JSON.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderValue, RETRY_AFTER, USER_AGENT};
use http::{Method, Request, Response, StatusCode};
use kube::client::Body;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use url::form_urlencoded::byte_serialize;

use super::ApiError;
use super::fence::{Fence, Lapsed};
use crate::merge::managers::FIELD_MANAGER;
use crate::metrics::METRICS;
use crate::object::{Key, Object, Resource};
use crate::pace::Bucket;

/// The server gives up on a request after 60 s.
const DEADLINE: Duration = Duration::from_secs(65);
const TRIES_WHEN_THROTTLED: u32 = 10;
const JSON: &str = "application/json";

type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    limit: Option<Arc<Mutex<Bucket>>>,
    fence: Option<Fence>,
    host: String,
    /// Whom to impersonate.
    user: Option<HeaderValue>,
    kubeconfig_impersonates: bool,
    writes: Writes,
}

/// What becomes of a client's writes.
#[derive(Clone, Copy, PartialEq)]
enum Writes {
    Sent,
    /// Each is sent with `dryRun=All`.
    DryRun,
    /// None is sent. Each succeeds, and the body that it would have sent is its reply.
    Simulated,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Write,
    DryRun,
}

impl Api {
    pub fn new(mut config: kube::Config) -> anyhow::Result<Self> {
        // kube would repeat a write whose outcome is unknown.
        config.default_retry = false;
        config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("boathook/", env!("CARGO_PKG_VERSION")))));
        let host =
            config.cluster_url.authority().map(|it| it.as_str().rsplit('@').take(1).collect()).unwrap_or_default();
        let kubeconfig_impersonates = config.auth_info.impersonate.is_some();
        Ok(Self { host, kubeconfig_impersonates, ..Self::over(config.try_into()?) })
    }

    pub fn over(client: kube::Client) -> Self {
        let (limit, fence, host, user) = Default::default();
        Self { client, limit, fence, host, user, kubeconfig_impersonates: false, writes: Writes::Sent }
    }

    /// The same connections, on which every write is a dry run.
    pub fn dry(&self) -> Self {
        Self { writes: Writes::DryRun, ..self.clone() }
    }

    /// The same connections for reads, while writes only seem to be made. Unlike with dry runs, an object that
    /// seemed to be created can then be updated, and no right to write is needed.
    pub fn simulated(&self) -> Self {
        Self { writes: Writes::Simulated, ..self.clone() }
    }

    pub fn is_dry(&self) -> bool {
        self.writes != Writes::Sent
    }

    fn query(&self, mode: Mode, manager: &str) -> String {
        let manager: String = byte_serialize(manager.as_bytes()).collect();
        format!("?fieldManager={manager}{}", if mode == Mode::DryRun || self.is_dry() { "&dryRun=All" } else { "" })
    }

    fn written(&self, resource: &Resource, reply: Result<Bytes>) -> Result<Object> {
        object(resource, reply).map(|object| if self.is_dry() { object.without_version() } else { object })
    }

    /// The same connections, under a limit on requests, and writing only while `fence` is open.
    pub fn restricted(&self, limit: Option<Bucket>, fence: Option<Fence>) -> Self {
        Self { limit: limit.map(|limit| Arc::new(Mutex::new(limit))), fence, ..self.clone() }
    }

    /// The same connections, limit and fence, with the rights of `user`.
    pub(in crate::cluster) fn impersonating(&self, user: &str) -> anyhow::Result<Self> {
        // kube's header would replace ours, and with it the confinement.
        anyhow::ensure!(!self.kubeconfig_impersonates, "the kubeconfig impersonates another user already");
        Ok(Self { user: Some(user.try_into()?), ..self.clone() })
    }

    pub fn check_fence(&self) -> std::result::Result<(), Lapsed> {
        self.fence.as_ref().map_or(Ok(()), Fence::check)
    }

    /// Sends a request until it is not throttled, and returns before the body of a good reply is read.
    pub(in crate::cluster) async fn open(&self, mut request: Request<Bytes>) -> Result<Response<Body>> {
        if let Some(user) = &self.user {
            request.headers_mut().insert("impersonate-user", user.clone());
        }
        let mut tries = 1;
        loop {
            if let Some(wait) = self.limit.as_ref().map(|limit| limit.lock().reserve()) {
                sleep(wait).await;
            }
            if request.method() != Method::GET {
                self.check_fence().map_err(ApiError::no_reply)?;
            }
            let reply = within_deadline(self.client.send(request.clone().map(Body::from))).await;
            let code = reply.as_ref().map_or("<error>".into(), |reply| reply.status().as_str().to_owned());
            let labels = vec![("code", code), ("method", request.method().to_string()), ("host", self.host.clone())];
            METRICS.api_requests.get_or_create(&labels).inc();
            let reply = reply?;
            let status = reply.status();
            if status.is_success() || status == StatusCode::NOT_MODIFIED {
                return Ok(reply);
            }
            let retry_after = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let error = ApiError::from_reply(status, &read(reply).await?);
            if status != StatusCode::TOO_MANY_REQUESTS || tries == TRIES_WHEN_THROTTLED {
                return Err(error);
            }
            sleep(Duration::from_secs(retry_after.unwrap_or(1))).await;
            tries += 1;
        }
    }

    pub async fn fetch(&self, path: &str) -> Result<Bytes> {
        read(self.open(get_request(path)?).await?).await
    }

    async fn send(&self, method: Method, path: String, content_type: &str, body: &impl Serialize) -> Result<Bytes> {
        let body = serde_json::to_vec(body).map_err(ApiError::no_reply)?;
        if self.writes == Writes::Simulated {
            return Ok(body.into());
        }
        let request =
            Request::builder().method(method).uri(path).header(ACCEPT, JSON).header(CONTENT_TYPE, content_type);
        read(self.open(request.body(body.into()).map_err(ApiError::no_reply)?).await?).await
    }

    pub async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Object>> {
        match object(resource, self.fetch(&resource.object_path(key)).await) {
            Err(error) if error.is_gone() => Ok(None),
            reply => reply.map(Some),
        }
    }

    pub async fn create(&self, resource: &Resource, namespace: &str, body: &Value, mode: Mode) -> Result<Object> {
        let path = resource.collection_path(namespace) + &self.query(mode, FIELD_MANAGER);
        self.written(resource, self.send(Method::POST, path, JSON, body).await)
    }

    /// The resourceVersion in `body` is the precondition.
    pub async fn update(&self, resource: &Resource, key: &Key, body: &impl Serialize, mode: Mode) -> Result<Object> {
        let path = resource.object_path(key) + &self.query(mode, FIELD_MANAGER);
        self.written(resource, self.send(Method::PUT, path, JSON, body).await)
    }

    pub async fn update_status(
        &self,
        resource: &Resource,
        key: &Key,
        body: &impl Serialize,
        mode: Mode,
    ) -> Result<Object> {
        let subresource = if resource.has_status { "/status" } else { "" };
        let path = resource.object_path(key) + subresource + &self.query(mode, FIELD_MANAGER);
        self.written(resource, self.send(Method::PUT, path, JSON, body).await)
    }

    /// Server-side apply, with force.
    pub async fn apply(
        &self,
        resource: &Resource,
        key: &Key,
        body: &Value,
        manager: &str,
        mode: Mode,
    ) -> Result<Object> {
        let path = resource.object_path(key) + &self.query(mode, manager) + "&force=true";
        self.written(resource, self.send(Method::PATCH, path, "application/apply-patch+yaml", body).await)
    }

    pub async fn merge_patch(&self, resource: &Resource, key: &Key, patch: &Value) -> Result<Object> {
        let path = resource.object_path(key) + &self.query(Mode::Write, FIELD_MANAGER);
        self.written(resource, self.send(Method::PATCH, path, "application/merge-patch+json", patch).await)
    }

    pub async fn delete(&self, resource: &Resource, live: &Object) -> Result<Option<Object>> {
        self.delete_with(resource, live, "Background").await
    }

    /// Deletes exactly this version of `live`, and returns the object if it lingers.
    pub async fn delete_with(&self, resource: &Resource, live: &Object, propagation: &str) -> Result<Option<Object>> {
        #[derive(Deserialize)]
        struct Reply {
            kind: String,
        }
        if self.is_dry() {
            return Ok(None);
        }
        let version = (live.version() > 0).then(|| live.version().to_string());
        let options = json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "propagationPolicy": propagation,
            "preconditions": {"uid": live.uid(), "resourceVersion": version},
        });
        match self.send(Method::DELETE, resource.object_path(live.key()), JSON, &options).await {
            Err(error) if error.is_gone() => Ok(None),
            Ok(body) if serde_json::from_slice(&body).is_ok_and(|reply: Reply| reply.kind == "Status") => Ok(None),
            reply => Ok(Some(object(resource, reply)?).filter(|it| it.is_terminating() && !it.is_removed())),
        }
    }
}

pub(in crate::cluster) fn get_request(path: &str) -> Result<Request<Bytes>> {
    Request::get(path).header(ACCEPT, JSON).body(Bytes::new()).map_err(ApiError::no_reply)
}

pub(in crate::cluster) async fn read(reply: Response<Body>) -> Result<Bytes> {
    within_deadline(reply.into_body().collect_bytes()).await
}

async fn within_deadline<T>(step: impl Future<Output = kube::Result<T>>) -> Result<T> {
    timeout(DEADLINE, step).await.map_err(ApiError::no_reply)?.map_err(|error| match error {
        // kube's own message repeats its source.
        kube::Error::Service(source) => ApiError::no_reply(anyhow::Error::from_boxed(source)),
        other => ApiError::no_reply(other),
    })
}

fn object(resource: &Resource, reply: Result<Bytes>) -> Result<Object> {
    let body = reply.map_err(|error| error.about(resource))?;
    Object::from_slice(&body).map_err(ApiError::no_reply)
}

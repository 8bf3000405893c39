//! Requests to the API server, over raw JSON.
//!
//! kube supplies only the connection and the credentials. Every request passes through `Api::open`, which applies
//! impersonation, the rate limit and the fence, and retries when the server throttles.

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
use super::list::{Page, Scope, decode};
use crate::merge::managers::FIELD_MANAGER;
use crate::metrics::METRICS;
use crate::object::{Key, Object, Resource};
use crate::pace::Bucket;

/// A little longer than the 60 s after which the server gives up on a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);
const TRIES_WHEN_THROTTLED: u32 = 10;
const JSON: &str = "application/json";
/// Objects per page of a list. A page is in memory whole, including the bodies that no subscriber wants.
const PAGE_SIZE: &str = "250";
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

type Result<T> = std::result::Result<T, ApiError>;

/// A client of one API server. Its clones share their connections.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    limit: Option<Arc<Mutex<Bucket>>>,
    fence: Option<Fence>,
    /// The label of this client's request metrics.
    host: String,
    /// Whom to impersonate.
    user: Option<HeaderValue>,
    kubeconfig_impersonates: bool,
    write_policy: WritePolicy,
}

/// What becomes of a client's writes.
#[derive(Clone, Copy, PartialEq)]
enum WritePolicy {
    /// Each write is made.
    Sent,
    /// Each write is sent with `dryRun=All`.
    DryRun,
    /// No write is sent. Each succeeds, and its reply is the body that it would have sent.
    Simulated,
}

/// Whether one request is a write or a dry run.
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
        let authority = config.cluster_url.authority().map_or("", |authority| authority.as_str());
        let host = authority.rsplit_once('@').map_or(authority, |(_credentials, host)| host).to_owned();
        let kubeconfig_impersonates = config.auth_info.impersonate.is_some();
        Ok(Self { host, kubeconfig_impersonates, ..Self::over(config.try_into()?) })
    }

    /// Wraps an existing client, such as one whose server is in memory.
    pub fn over(client: kube::Client) -> Self {
        Self {
            client,
            limit: None,
            fence: None,
            host: String::new(),
            user: None,
            kubeconfig_impersonates: false,
            write_policy: WritePolicy::Sent,
        }
    }

    /// Returns a client whose writes are all dry runs.
    pub fn dry(&self) -> Self {
        Self { write_policy: WritePolicy::DryRun, ..self.clone() }
    }

    /// Returns a client that reads from the server, and only pretends to write. Unlike with dry runs, an object that
    /// it pretended to create can then be updated, and no permission to write is needed.
    pub fn simulated(&self) -> Self {
        Self { write_policy: WritePolicy::Simulated, ..self.clone() }
    }

    /// Whether this client's writes change nothing on the server.
    pub fn is_dry(&self) -> bool {
        self.write_policy != WritePolicy::Sent
    }

    fn write_query(&self, mode: Mode, manager: &str) -> String {
        let manager: String = byte_serialize(manager.as_bytes()).collect();
        let dry_run = if mode == Mode::DryRun || self.is_dry() { "&dryRun=All" } else { "" };
        format!("?fieldManager={manager}{dry_run}")
    }

    /// Parses the reply to a write. A dry client's reply loses its resourceVersion, so that a cache accepts it as
    /// newer.
    fn parse_written(&self, resource: &Resource, reply: Result<Bytes>) -> Result<Object> {
        parse_object(resource, reply).map(|object| if self.is_dry() { object.without_version() } else { object })
    }

    /// Returns a client that has a rate limit, and that writes only while `fence` is open.
    pub fn restricted(&self, limit: Option<Bucket>, fence: Option<Fence>) -> Self {
        Self { limit: limit.map(|limit| Arc::new(Mutex::new(limit))), fence, ..self.clone() }
    }

    /// Returns a client with the permissions of `user`, and with the same rate limit and fence.
    pub(in crate::cluster) fn impersonating(&self, user: &str) -> anyhow::Result<Self> {
        // kube's header would replace ours, and with it the confinement.
        anyhow::ensure!(!self.kubeconfig_impersonates, "the kubeconfig impersonates another user already");
        Ok(Self { user: Some(user.try_into()?), ..self.clone() })
    }

    pub fn check_fence(&self) -> std::result::Result<(), Lapsed> {
        self.fence.as_ref().map_or(Ok(()), Fence::check)
    }

    /// Sends a request, and retries while the server answers 429. The body of a successful reply is left unread,
    /// since it may be a watch.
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
            let reply = with_timeout(self.client.send(request.clone().map(Body::from))).await;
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

    /// GETs a path, and returns the body.
    pub async fn fetch(&self, path: &str) -> Result<Bytes> {
        read(self.open(get_request(path)?).await?).await
    }

    async fn send(&self, method: Method, path: String, content_type: &str, body: &impl Serialize) -> Result<Bytes> {
        let body = serde_json::to_vec(body).map_err(ApiError::no_reply)?;
        if self.write_policy == WritePolicy::Simulated {
            return Ok(body.into());
        }
        read(self.open(request_with_body(method, &path, content_type, body)?).await?).await
    }

    /// Asks whether this client may list `resource` in `namespace`, as `kubectl auth can-i` does. Trying the list
    /// instead would leave a denied request in the cluster's audit log.
    pub async fn may_list(&self, resource: &Resource, namespace: &str) -> Result<bool> {
        let attributes =
            json!({"verb": "list", "group": resource.group(), "resource": resource.plural, "namespace": namespace});
        let review = json!({"spec": {"resourceAttributes": attributes}});
        let request = request_with_body(Method::POST, ACCESS_REVIEWS, JSON, review.to_string().into())?;
        let reply = read(self.open(request).await?).await?;
        let review: Value = serde_json::from_slice(&reply).map_err(ApiError::no_reply)?;
        Ok(review["status"]["allowed"] == true)
    }

    pub async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Object>> {
        match parse_object(resource, self.fetch(&resource.object_path(key)).await) {
            Err(error) if error.is_gone() => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Lists in pages, and calls `on_page` with the list's version and the objects of each. Returns the
    /// resourceVersion as the server spelt it.
    pub async fn list(
        &self,
        resource: &Resource,
        scope: &Scope,
        mut on_page: impl FnMut(u64, &mut dyn Iterator<Item = Object>),
    ) -> Result<String> {
        let mut continue_token = String::new();
        loop {
            let mut request =
                get_request(&scope.path(resource, &[("limit", PAGE_SIZE), ("continue", &continue_token)]))?;
            if scope.metadata_only {
                request.headers_mut().insert(ACCEPT, HeaderValue::from_static(METADATA_ONLY));
            }
            let body = read(self.open(request).await?).await?;
            let Page { metadata, items } = serde_json::from_slice(&body).map_err(ApiError::no_reply)?;
            let objects = items.into_iter().flatten().filter_map(|item| decode(resource, item));
            on_page(
                metadata.resource_version.parse().unwrap_or(0),
                &mut objects.map(|object| object.with_kind(resource)),
            );
            continue_token = metadata.r#continue;
            if continue_token.is_empty() {
                return Ok(metadata.resource_version);
            }
        }
    }

    /// Lists in pages, and returns the objects for which `is_kept` holds.
    pub async fn list_where(
        &self,
        resource: &Resource,
        scope: &Scope,
        is_kept: impl Fn(&Object) -> bool,
    ) -> Result<Vec<Object>> {
        let mut kept = Vec::new();
        self.list(resource, scope, |_, objects| kept.extend(objects.filter(&is_kept))).await?;
        Ok(kept)
    }

    pub async fn create(&self, resource: &Resource, namespace: &str, body: &Value, mode: Mode) -> Result<Object> {
        let path = resource.collection_path(namespace) + &self.write_query(mode, FIELD_MANAGER);
        self.parse_written(resource, self.send(Method::POST, path, JSON, body).await)
    }

    /// Replaces an object. The resourceVersion in `body` is the precondition.
    pub async fn update(&self, resource: &Resource, key: &Key, body: &impl Serialize, mode: Mode) -> Result<Object> {
        let path = resource.object_path(key) + &self.write_query(mode, FIELD_MANAGER);
        self.parse_written(resource, self.send(Method::PUT, path, JSON, body).await)
    }

    /// Replaces an object's status, through the subresource if the resource has one.
    pub async fn update_status(
        &self,
        resource: &Resource,
        key: &Key,
        body: &impl Serialize,
        mode: Mode,
    ) -> Result<Object> {
        let subresource = if resource.has_status { "/status" } else { "" };
        let path = resource.object_path(key) + subresource + &self.write_query(mode, FIELD_MANAGER);
        self.parse_written(resource, self.send(Method::PUT, path, JSON, body).await)
    }

    /// Sends a server-side apply that takes over conflicting fields.
    pub async fn apply(
        &self,
        resource: &Resource,
        key: &Key,
        body: &Value,
        manager: &str,
        mode: Mode,
    ) -> Result<Object> {
        let path = resource.object_path(key) + &self.write_query(mode, manager) + "&force=true";
        self.parse_written(resource, self.send(Method::PATCH, path, "application/apply-patch+yaml", body).await)
    }

    pub async fn merge_patch(&self, resource: &Resource, key: &Key, patch: &Value) -> Result<Object> {
        let path = resource.object_path(key) + &self.write_query(Mode::Write, FIELD_MANAGER);
        self.parse_written(resource, self.send(Method::PATCH, path, "application/merge-patch+json", patch).await)
    }

    pub async fn delete(&self, resource: &Resource, live: &Object) -> Result<Option<Object>> {
        self.delete_with(resource, live, "Background").await
    }

    /// Deletes exactly this version of `live`. Returns the object if a finalizer or a grace period keeps it.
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
            reply => {
                Ok(Some(parse_object(resource, reply)?)
                    .filter(|object| object.is_terminating() && !object.is_removed()))
            }
        }
    }
}

pub(in crate::cluster) fn get_request(path: &str) -> Result<Request<Bytes>> {
    Request::get(path).header(ACCEPT, JSON).body(Bytes::new()).map_err(ApiError::no_reply)
}

fn request_with_body(method: Method, path: &str, content_type: &str, body: Vec<u8>) -> Result<Request<Bytes>> {
    let request = Request::builder().method(method).uri(path).header(ACCEPT, JSON).header(CONTENT_TYPE, content_type);
    request.body(body.into()).map_err(ApiError::no_reply)
}

pub(in crate::cluster) async fn read(reply: Response<Body>) -> Result<Bytes> {
    with_timeout(reply.into_body().collect_bytes()).await
}

async fn with_timeout<T>(future: impl Future<Output = kube::Result<T>>) -> Result<T> {
    timeout(REQUEST_TIMEOUT, future).await.map_err(ApiError::no_reply)?.map_err(|error| match error {
        // kube's own message repeats its source.
        kube::Error::Service(source) => ApiError::no_reply(anyhow::Error::from_boxed(source)),
        other => ApiError::no_reply(other),
    })
}

fn parse_object(resource: &Resource, reply: Result<Bytes>) -> Result<Object> {
    let body = reply.map_err(|error| error.about(resource))?;
    Object::from_slice(&body).map_err(ApiError::no_reply)
}

//! The tests' own way to the API server, which shares no code with the controller's.

use std::collections::HashMap;
use std::sync::Arc;

use boathook::object::{Key, Resource, version_path};
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{eventually, patience, until};

pub const MERGE_PATCH: &str = "application/merge-patch+json";

#[derive(Clone)]
pub struct Access {
    pub url: String,
    pub ca: Vec<u8>,
    /// An administrator's. Priority and fairness leaves it alone.
    pub token: String,
    /// That of a ServiceAccount with the same rights, which the controller under test runs as.
    pub account_token: String,
    /// By kind.
    pub kinds: Arc<Mutex<HashMap<String, Resource>>>,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    pub access: Access,
    namespace: String,
}

impl Client {
    pub fn new(access: &Access, namespace: &str) -> Self {
        let roots = reqwest::Certificate::from_pem_bundle(&access.ca).unwrap();
        let http = reqwest::Client::builder().tls_certs_only(roots).no_proxy().no_gzip().http1_only().build().unwrap();
        Self { http, access: access.clone(), namespace: namespace.to_owned() }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// A new token of a ServiceAccount in this namespace.
    pub async fn token(&self, account: &str) -> String {
        let path = self.path("ServiceAccount", account) + "/token";
        // A day, since the long fault runs outlast the default of an hour.
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let reply = self.send(Method::POST, &path, "application/json", &request).await;
        text(&reply.unwrap()["status"]["token"]).to_owned()
    }

    pub fn with_token(&self, token: String) -> Self {
        Self { access: Access { token, ..self.access.clone() }, ..self.clone() }
    }

    pub fn as_account(&self) -> Self {
        self.with_token(self.access.account_token.clone())
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.access.url)).bearer_auth(&self.access.token)
    }

    /// The reply, which is a Status if it is an error.
    pub async fn send(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<Value, Value> {
        eventually(&format!("{method} {path} is served"), async || {
            match self.send_once(method.clone(), path, content_type, body).await {
                // A request gets this when it meets the old storage of a CRD that has just been changed.
                Err(status) if status["message"] == "apiserver is shutting down" => Err(status.to_string()),
                reply => Ok(reply),
            }
        })
        .await
    }

    async fn send_once(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<Value, Value> {
        let request = self.request(method, path).header("content-type", content_type).header("user-agent", "tests");
        let request = request.timeout(patience());
        let reply = if body.is_null() { request } else { request.body(body.to_string()) }.send().await.unwrap();
        let is_success = reply.status().is_success();
        let body = serde_json::from_slice(&reply.bytes().await.unwrap()).unwrap_or_default();
        if is_success { Ok(body) } else { Err(body) }
    }

    pub async fn fetch(&self, path: &str) -> Result<Value, Value> {
        self.send(Method::GET, path, "application/json", &Value::Null).await
    }

    /// Makes the kinds of a group version known by their names.
    pub async fn discover(&self, api_version: &str) {
        let list = self.fetch(&version_path(api_version)).await.unwrap_or_default();
        for entry in list["resources"].as_array().into_iter().flatten() {
            let (kind, plural) = (text(&entry["kind"]), text(&entry["name"]));
            // Kubernetes has a ControllerRevision of its own.
            if !plural.contains('/') && (api_version, kind) != ("apps/v1", "ControllerRevision") {
                let resource = Resource::new(api_version, kind, plural, entry["namespaced"] == true);
                self.access.kinds.lock().insert(kind.to_owned(), resource);
            }
        }
    }

    pub fn resource(&self, kind: &str) -> Option<Resource> {
        self.access.kinds.lock().get(kind).cloned()
    }

    pub fn collection(&self, kind: &str) -> String {
        let resource = self.resource(kind).unwrap_or_else(|| panic!("unknown kind {kind}"));
        resource.collection_path(if resource.namespaced { &self.namespace } else { "" })
    }

    pub fn path(&self, kind: &str, name: &str) -> String {
        let resource = self.resource(kind).unwrap_or_else(|| panic!("unknown kind {kind}"));
        resource.object_path(&Key::new(if resource.namespaced { &self.namespace } else { "" }, name))
    }

    pub async fn try_create(&self, object: &Value) -> Result<Value, Value> {
        if self.resource(text(&object["kind"])).is_none() {
            self.discover(text(&object["apiVersion"])).await;
        }
        self.send(Method::POST, &self.collection(text(&object["kind"])), "application/json", object).await
    }

    pub async fn create(&self, object: Value) -> Value {
        self.try_create(&object).await.unwrap()
    }

    /// Creates a CRD, and waits until it is served.
    pub async fn define(&self, definition: Value) {
        _ = self
            .try_create(&definition)
            .await
            .inspect_err(|status| assert_eq!(status["reason"], "AlreadyExists", "{status}"));
        let spec = &definition["spec"];
        let api_version = format!("{}/{}", text(&spec["group"]), text(&spec["versions"][0]["name"]));
        let path = format!("/apis/{api_version}");
        let is_it = |resource: &Value| resource["name"] == spec["names"]["plural"];
        let is_served =
            async || self.fetch(&path).await.is_ok_and(|list| list["resources"].as_array().unwrap().iter().any(is_it));
        until("the CRD is served", is_served).await;
        self.discover(&api_version).await;
    }

    pub async fn find(&self, kind: &str, name: &str) -> Option<Value> {
        self.fetch(&self.path(kind, name)).await.inspect_err(|status| assert_eq!(status["code"], 404, "{status}")).ok()
    }

    pub async fn get(&self, kind: &str, name: &str) -> Value {
        self.find(kind, name).await.unwrap_or_else(|| panic!("{kind} {name} does not exist"))
    }

    /// Returns the object once it has `value` at `pointer`. Null is absent.
    pub async fn until_has(&self, kind: &str, name: &str, pointer: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        eventually(&format!("{kind} {name} has {value} at {pointer}"), async || {
            let object = self.find(kind, name).await.ok_or("it does not exist")?;
            let found = object.pointer(pointer).cloned().unwrap_or_default();
            if found == value { Ok(object) } else { Err(found.to_string()) }
        })
        .await
    }

    pub async fn until_exists(&self, kind: &str, name: &str) -> Value {
        self.until_has(kind, name, "/metadata/name", name).await
    }

    pub async fn until_gone(&self, kind: &str, name: &str) {
        until(&format!("{kind} {name} is gone"), async || self.find(kind, name).await.is_none()).await;
    }

    pub async fn list(&self, kind: &str) -> Vec<Value> {
        let list = self.fetch(&self.collection(kind)).await.unwrap_or_default();
        list["items"].as_array().cloned().unwrap_or_default()
    }

    /// The Events in this namespace that match a field selector. Unlike `list`, it takes no failure for an empty list.
    pub async fn list_events(&self, field_selector: &str) -> Vec<Value> {
        let path = format!("{}?fieldSelector={field_selector}", self.collection("Event"));
        let fetch = async || self.fetch(&path).await.map_err(|status| status.to_string());
        eventually("the Events are listed", fetch).await["items"].as_array().unwrap().clone()
    }

    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.send(Method::PATCH, &self.path(kind, name), MERGE_PATCH, &patch).await.unwrap()
    }

    /// Null removes it.
    pub async fn annotate(&self, kind: &str, name: &str, key: &str, value: impl Into<Value>) -> Value {
        self.patch(kind, name, json!({"metadata": {"annotations": {key: value.into()}}})).await
    }

    pub async fn patch_status(&self, kind: &str, name: &str, status: Value) -> Value {
        let (path, patch) = (self.path(kind, name) + "/status", json!({"status": status}));
        self.send(Method::PATCH, &path, MERGE_PATCH, &patch).await.unwrap()
    }

    pub async fn delete(&self, kind: &str, name: &str) {
        self.delete_with(kind, name, "Background").await;
    }

    pub async fn delete_with(&self, kind: &str, name: &str, propagation: &str) {
        let path = format!("{}?propagationPolicy={propagation}", self.path(kind, name));
        self.send(Method::DELETE, &path, "application/json", &Value::Null).await.unwrap();
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

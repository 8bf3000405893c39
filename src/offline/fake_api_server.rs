//! An API server in memory, for `render` and `test`: it stores objects in memory, and applies CRDs' schemas.
//!
//! It has one client, which learns of each change from the reply, so a watch never says anything. It publishes
//! the schemas of built-in kinds, but knows neither their defaults nor their rules, and collects no garbage.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Method, Request, Response, StatusCode};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::built_in_schemas;
use crate::cluster::{Api, Body, Traffic, Transport, whole_body};
use crate::files::kinds::Kinds;
use crate::files::text;
use crate::merge;
use crate::object::{ClusterName, Key, Resource, SERVER_METADATA, fingerprint};
use crate::schema::stored;
use crate::schema::with_envelope;

pub struct FakeApiServer {
    kinds: Arc<Kinds>,
    /// `None` for the parents' cluster.
    cluster: Option<ClusterName>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By group and kind.
    objects: BTreeMap<(String, String), BTreeMap<Key, Value>>,
    version: u64,
}

type Reply = Result<Value, (StatusCode, &'static str)>;

/// When everything here happens, so that a case gives the same result in every run.
pub const TIME: &str = "2000-01-01T00:00:00Z";

const NOT_FOUND: Reply = Err((StatusCode::NOT_FOUND, "NotFound"));

impl State {
    fn of(&mut self, resource: &Resource) -> &mut BTreeMap<Key, Value> {
        self.objects.entry((resource.group().into(), resource.kind.clone())).or_default()
    }
}

impl Transport for FakeApiServer {
    fn send(&self, request: Request<Bytes>, traffic: Traffic) -> BoxFuture<'_, Result<Response<Body>>> {
        Box::pin(async move {
            if traffic == Traffic::Short {
                return Ok(self.respond(request));
            }
            // The watch ends when it is asked to, or it would pass for a dead connection.
            let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            let seconds = query.find(|(name, _)| name == "timeoutSeconds").context("the watch has no timeout")?.1;
            tokio::time::sleep(Duration::from_secs(seconds.parse()?)).await;
            Ok(Response::new(whole_body("")))
        })
    }

    fn fork(self: Arc<Self>) -> Arc<dyn Transport> {
        self
    }
}

impl FakeApiServer {
    pub fn new(kinds: Kinds) -> Arc<Self> {
        Arc::new(Self { kinds: kinds.into(), cluster: None, state: Mutex::default() })
    }

    /// An empty server with the same kinds, which stands in for another cluster.
    pub fn another(&self, cluster: &ClusterName) -> Arc<Self> {
        Arc::new(Self { kinds: self.kinds.clone(), cluster: Some(cluster.clone()), state: Mutex::default() })
    }

    pub fn api(self: &Arc<Self>) -> Api {
        Api::over(self.clone())
    }

    pub fn resource_of(&self, object: &Value) -> Result<Resource> {
        let known = self.kinds.of_version(text(&object["apiVersion"]));
        known
            .into_iter()
            .find(|it| object["kind"] == it.kind)
            .map(|resource| Resource { cluster: self.cluster.clone(), ..resource })
            .with_context(|| format!("unknown kind {}", object["kind"]))
    }

    /// Stores an object with the status and UID that it has, and returns it as stored.
    pub fn put(&self, mut object: Value) -> Result<Value> {
        let resource = self.resource_of(&object)?;
        let namespace = Some(text(&object["metadata"]["namespace"])).filter(|it| !it.is_empty()).unwrap_or("default");
        let key = Key::new(if resource.namespaced { namespace } else { "" }, text(&object["metadata"]["name"]));
        self.initialize(&resource, &key, &mut object);
        Ok(self.store(&resource, key, object))
    }

    pub fn kinds(&self) -> &Kinds {
        &self.kinds
    }

    pub fn get(&self, resource: &Resource, key: &Key) -> Option<Value> {
        self.state.lock().of(resource).get(key).cloned()
    }

    /// Stores another actor's change of `live`, which may be to its status or begin its deletion.
    pub fn edit(&self, resource: &Resource, key: &Key, live: &Value, mut edited: Value) {
        self.conform(resource, &mut edited);
        let is_deleted = live["metadata"]["deletionTimestamp"] != edited["metadata"]["deletionTimestamp"];
        if let Some(generation) = live["metadata"]["generation"].as_i64() {
            edited["metadata"]["generation"] =
                (generation + i64::from(is_deleted || live["spec"] != edited["spec"])).into();
        }
        self.commit(resource, key.clone(), edited);
    }

    /// The UID follows from the name, so that a case that shows one gives the same result in every run.
    fn initialize(&self, resource: &Resource, key: &Key, object: &mut Value) {
        self.conform(resource, object);
        let digest = Sha256::digest(format!("{} {key}{}", resource.kind, resource.cluster_suffix()));
        let uid = uuid::Uuid::from_slice(&digest[..16]).unwrap_or_default().to_string();
        let (is_custom, has_spec) = (self.kinds.schema(resource).is_some(), object.get("spec").is_some());
        let mut defaults = vec![("uid", json!(uid)), ("creationTimestamp", json!(TIME))];
        defaults.extend((is_custom || has_spec).then(|| ("generation", json!(1))));
        for (name, value) in defaults {
            if object["metadata"][name].is_null() {
                object["metadata"][name] = value;
            }
        }
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("namespace");
            metadata.extend(resource.namespaced.then(|| ("namespace".into(), key.namespace().into())));
        }
        if object["status"].is_null() && resource.is_built_in() {
            match &*resource.kind {
                "Pod" | "PersistentVolumeClaim" => object["status"] = json!({"phase": "Pending"}),
                "Namespace" => object["status"] = json!({"phase": "Active"}),
                _ if has_spec => object["status"] = json!({}),
                _ => {}
            }
        }
    }

    fn conform(&self, resource: &Resource, object: &mut Value) {
        self.kinds.schema(resource).inspect(|schema| stored::conform(object, schema));
        object.as_object_mut().filter(|_| resource.is_secret()).map(merge::fold_string_data);
    }

    fn store(&self, resource: &Resource, key: Key, mut object: Value) -> Value {
        let mut state = self.state.lock();
        state.version += 1;
        object["metadata"]["resourceVersion"] = state.version.to_string().into();
        state.of(resource).insert(key, object.clone());
        object
    }

    fn respond(&self, request: Request<Bytes>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let has = |parameter: &str| head.uri.query().unwrap_or_default().split('&').any(|it| it == parameter);
        let body = serde_json::from_slice(&body).unwrap_or_default();
        let path: Vec<_> = head.uri.path().split('/').map(|it| percent_decode_str(it).decode_utf8_lossy()).collect();
        let path: Vec<_> = path.iter().skip(1).map(|segment| &**segment).collect();
        let (code, body) = match self.route(&head.method, &path, body, has("dryRun=All")) {
            Ok(body) => (StatusCode::OK, body),
            Err((code, reason)) => {
                (code, json!({"reason": reason, "message": reason, "details": {"name": path.last()}}))
            }
        };
        let mut response = Response::new(whole_body(body.to_string()));
        *response.status_mut() = code;
        response
    }

    fn route(&self, method: &Method, path: &[&str], body: Value, is_dry: bool) -> Reply {
        let (api_version, rest) = match path.strip_prefix(&["openapi", "v3"]).unwrap_or(path) {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            // Discovery lists the groups only to find a missing kind in another version. Offline, there is none.
            ["apis"] => return Ok(json!({"groups": []})),
            _ => return NOT_FOUND,
        };
        let resources = self.kinds.of_version(&api_version);
        let (namespace, plural, rest) = match rest {
            [] if path[0] == "openapi" => return Ok(self.schemas(&resources)),
            [] => return Ok(discovery(&resources)),
            ["namespaces", namespace, plural, rest @ ..] if *plural != "status" => (*namespace, plural, rest),
            [plural, rest @ ..] => ("", plural, rest),
        };
        let Some(resource) = resources.iter().find(|resource| resource.plural == *plural) else { return NOT_FOUND };
        let key = Key::new(namespace, rest.first().copied().unwrap_or(text(&body["metadata"]["name"])));
        let live = self.state.lock().of(resource).get(&key).cloned();
        let object = match (method, rest, live) {
            (&Method::GET, [], _) => return Ok(self.list(resource)),
            (&Method::GET, _, Some(live)) => return Ok(live),
            (&Method::POST, _, Some(_)) => return Err((StatusCode::CONFLICT, "AlreadyExists")),
            (&Method::POST, _, None) => self.created(resource, &key, body),
            (&Method::PUT, _, Some(live)) => self.updated(resource, live, body, rest.len() > 1),
            (&Method::DELETE, _, Some(mut live)) => {
                live["metadata"]["deletionTimestamp"] = TIME.into();
                live
            }
            _ => return NOT_FOUND,
        };
        Ok(if is_dry { object } else { self.commit(resource, key, object) })
    }

    fn commit(&self, resource: &Resource, key: Key, mut object: Value) -> Value {
        let is_gone =
            !object["metadata"]["deletionTimestamp"].is_null() && object["metadata"]["finalizers"][0].is_null();
        if !is_gone {
            return self.store(resource, key, object);
        }
        self.state.lock().of(resource).remove(&key);
        object["metadata"]["deletionGracePeriodSeconds"] = 0.into();
        object
    }

    fn created(&self, resource: &Resource, key: &Key, mut object: Value) -> Value {
        object.as_object_mut().filter(|_| resource.has_status).map(|fields| fields.remove("status"));
        // A replacement is another object.
        let uid = uuid::Uuid::from_u64_pair(self.cluster.as_ref().map_or(0, fingerprint), self.state.lock().version);
        object["metadata"]["uid"] = uid.to_string().into();
        self.initialize(resource, key, &mut object);
        object
    }

    fn updated(&self, resource: &Resource, live: Value, sent: Value, is_status: bool) -> Value {
        let (mut object, source) = if is_status { (live.clone(), sent) } else { (sent, live.clone()) };
        if resource.has_status {
            merge::Path::parse("status").copy(&source, &mut object);
        }
        for field in SERVER_METADATA {
            merge::Path::parse(field).copy(&live["metadata"], &mut object["metadata"]);
        }
        self.conform(resource, &mut object);
        if let Some(generation) = live["metadata"]["generation"].as_i64().filter(|_| live["spec"] != object["spec"]) {
            object["metadata"]["generation"] = (generation + 1).into();
        }
        object
    }

    fn list(&self, resource: &Resource) -> Value {
        let mut state = self.state.lock();
        let items = Value::from_iter(state.of(resource).values().cloned());
        json!({"metadata": {"resourceVersion": state.version.to_string()}, "items": items})
    }

    /// The OpenAPI document of one group version. A kind that has no schema here may have any field.
    fn schemas(&self, resources: &[Resource]) -> Value {
        let mut models = Map::new();
        for resource in resources {
            if built_in_schemas::has(resource) {
                built_in_schemas::add(resource, &mut models);
            } else {
                let mut model = with_envelope(self.kinds.schema(resource).cloned().unwrap_or_default());
                model["x-kubernetes-group-version-kind"] = json!([{"group": resource.group(), "kind": resource.kind}]);
                models.insert(resource.kind.clone(), model);
            }
        }
        json!({"components": {"schemas": models}})
    }
}

fn discovery(resources: &[Resource]) -> Value {
    let entries = resources.iter().flat_map(|it| {
        let names = [it.plural.clone()].into_iter().chain(it.has_status.then(|| format!("{}/status", it.plural)));
        names.map(|name| json!({"name": name, "kind": it.kind, "namespaced": it.namespaced}))
    });
    json!({"resources": Vec::from_iter(entries)})
}

//! Controllers whose parents, Widgets, are in an API group of the test's own.

use crate::scripts::common::synced_by;
use crate::support::*;

pub const CC: &str = "CompositeController";
pub const CRD: &str = "CustomResourceDefinition";

/// A script that gives each Widget a ConfigMap with its spec and with `version`, and returns this `status`.
pub fn source(version: &str, status: &str) -> String {
    format!(
        "export const sync = ({{parent: {{metadata: {{name}}, spec}}}}) => ({{status: {status}, children: [
           {{apiVersion: 'v1', kind: 'ConfigMap', metadata: {{name}}, data: {{spec: JSON.stringify(spec), version: '{version}'}}}}
        ]}})"
    )
}

pub struct Widgets {
    pub world: World,
    /// The tests' clients find a resource by its kind alone, so each test has a kind of its own.
    pub kind: String,
}

impl std::ops::Deref for Widgets {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Widgets {
    /// Without a controller or a process.
    pub async fn new() -> Self {
        let world = World::new().await;
        Self { kind: world.name.replace("test-", "Widget"), world }
    }

    /// With a running controller.
    pub async fn with(schema: Value) -> Self {
        let widgets = Self::new().await;
        widgets.create(widgets.controller(schema, &source("1", "{}"))).await;
        widgets.start(&[]);
        widgets.until_served().await;
        widgets
    }

    pub async fn until_served(&self) {
        self.until_readiness("Running").await;
        self.discover(&self.api_version()).await;
    }

    pub fn api_version(&self) -> String {
        format!("{}.example.com/v1", self.name)
    }

    pub fn crd_name(&self) -> String {
        format!("widgets.{}.example.com", self.name)
    }

    pub fn controller(&self, schema: Value, source: &str) -> Value {
        let schema = patched(json!({"kind": self.kind}), schema);
        let parents = json!({"apiVersion": self.api_version(), "resource": "widgets", "schema": schema});
        self.composite_object(patched(synced_by(source), json!({"parentResource": parents})))
    }

    pub fn widget(&self, name: &str, spec: Value) -> Value {
        self.ours(object(&self.api_version(), &self.kind, name, json!({"spec": spec})))
    }

    /// Replaces the controller's spec, and returns the reason and the message of `Ready` once they are about that spec.
    pub async fn redeclare(&self, controller: Value) -> (String, String) {
        let patch = json!([{"op": "replace", "path": "/spec", "value": controller["spec"]}]);
        let path = self.path(CC, &self.name);
        let edited = self.send(http::Method::PATCH, &path, "application/json-patch+json", &patch).await.unwrap();
        let generation = edited["metadata"]["generation"].clone();
        eventually("the status is about the new spec", async || {
            let status = self.get(CC, &self.name).await["status"].take();
            let ready = &status["conditions"][0];
            // A slow start is reported as a wait.
            let is_final = status["observedGeneration"] == generation && ready["reason"] != "WaitingForResource";
            is_final.then(|| (text(&ready["reason"]).into(), text(&ready["message"]).into())).ok_or(status.to_string())
        })
        .await
    }
}

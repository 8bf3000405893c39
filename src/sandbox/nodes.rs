//! Stands in for kubelets and storage, so that rollouts can be watched.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::cluster::{Api, Mode, Scope};
use crate::object::{Object, Resource, time};

/// How often Pods and PersistentVolumeClaims are listed. A Pod takes one to two ticks to start.
const TICK: Duration = Duration::from_millis(500);

/// Marks Pods as ready, or as succeeded if they belong to a Job, and gives each PersistentVolumeClaim a volume.
pub struct FakeNodes {
    api: Api,
    is_busy: AtomicBool,
}

impl FakeNodes {
    pub fn new(api: Api) -> Self {
        Self { api, is_busy: AtomicBool::new(false) }
    }

    /// Whether a Pod or a PersistentVolumeClaim was pending at the last tick.
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Ordering::Relaxed)
    }

    /// Runs until it is dropped. A request that fails is made again at the next tick.
    pub async fn run(self: Arc<Self>) {
        let pods = Resource { has_status: true, ..Resource::new("v1", "Pod", "pods", true) };
        let claims = Resource::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims", true);
        let api = &self.api;
        let everywhere = Scope::default();
        // A Pod starts on the second tick that finds it pending.
        let mut seen = HashSet::new();
        let is_pending = |object: &Object| {
            !object.is_terminating() && object.tree().is_ok_and(|tree| tree["status"]["phase"] == "Pending")
        };
        loop {
            sleep(TICK).await;
            let pending = api.list_where(&pods, &everywhere, is_pending).await.unwrap_or_default();
            for pod in pending.iter().filter(|pod| seen.contains(pod.uid())) {
                _ = start_pod(api, &pods, pod).await;
            }
            seen = pending.iter().map(|pod| pod.uid().to_owned()).collect();
            let unbound = api.list_where(&claims, &everywhere, is_pending).await.unwrap_or_default();
            for claim in &unbound {
                _ = provision_volume(api, claim).await;
            }
            self.is_busy.store(!pending.is_empty() || !unbound.is_empty(), Ordering::Relaxed);
        }
    }
}

async fn start_pod(api: &Api, pods: &Resource, pod: &Object) -> Result<Object> {
    let mut body = pod.tree()?;
    let now = time::now();
    let is_job = pod.controller().is_some_and(|owner| owner.group_kind == ("batch", "Job"));
    let ready_status = if is_job { "False" } else { "True" };
    let conditions = ["ContainersReady", "Ready"]
        .map(|name| json!({"type": name, "status": ready_status, "lastTransitionTime": now}));
    let state = if is_job { json!({"terminated": {"exitCode": 0}}) } else { json!({"running": {"startedAt": now}}) };
    let containers = body["spec"]["containers"].as_array().into_iter().flatten();
    let status_of = |container: &Value| json!({"name": container["name"], "image": container["image"], "ready": !is_job, "state": state});
    let containers: Value = containers.map(status_of).collect();
    body["status"]["phase"] = if is_job { "Succeeded" } else { "Running" }.into();
    body["status"]["conditions"] = json!(conditions);
    body["status"]["containerStatuses"] = containers;
    Ok(api.update_status(pods, pod.key(), &body, Mode::Write).await?)
}

async fn provision_volume(api: &Api, claim: &Object) -> Result<Object> {
    let spec = claim.tree()?["spec"].take();
    let key = claim.key();
    let volume = json!({"metadata": {"name": format!("fake-{}", claim.uid())}, "spec": {
        "claimRef": {"namespace": key.namespace(), "name": key.name(), "uid": claim.uid()},
        "capacity": spec["resources"]["requests"],
        "accessModes": spec["accessModes"],
        "storageClassName": spec["storageClassName"],
        "volumeMode": spec["volumeMode"],
        "csi": {"driver": "fake.example.com", "volumeHandle": claim.uid()},
    }});
    let volumes = Resource::new("v1", "PersistentVolume", "persistentvolumes", false);
    Ok(api.create(&volumes, "", &volume, Mode::Write).await?)
}

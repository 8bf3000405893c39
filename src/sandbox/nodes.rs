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

/// A Pod takes one to two of these to start.
const TICK: Duration = Duration::from_millis(500);

/// Marks Pods as ready, or a Job's as succeeded, and gives each claim a volume.
pub struct FakeNodes {
    api: Api,
    is_busy: AtomicBool,
}

impl FakeNodes {
    pub fn new(api: Api) -> Self {
        Self { api, is_busy: AtomicBool::new(false) }
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Ordering::Relaxed)
    }

    /// What fails is tried again.
    pub async fn run(self: Arc<Self>) {
        let pods = Resource { has_status: true, ..Resource::new("v1", "Pod", "pods", true) };
        let claims = Resource::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims", true);
        let (api, mut seen, everywhere) = (&self.api, HashSet::new(), Scope::default());
        let is_pending =
            |it: &Object| !it.is_terminating() && it.tree().is_ok_and(|it| it["status"]["phase"] == "Pending");
        loop {
            sleep(TICK).await;
            let pending = api.list_where(&pods, &everywhere, is_pending).await.unwrap_or_default();
            for pod in pending.iter().filter(|pod| seen.contains(pod.uid())) {
                _ = start(api, &pods, pod).await;
            }
            seen = pending.iter().map(|pod| pod.uid().to_owned()).collect();
            let unbound = api.list_where(&claims, &everywhere, is_pending).await.unwrap_or_default();
            for claim in &unbound {
                _ = provision(api, claim).await;
            }
            self.is_busy.store(!pending.is_empty() || !unbound.is_empty(), Ordering::Relaxed);
        }
    }
}

async fn start(api: &Api, pods: &Resource, pod: &Object) -> Result<Object> {
    let mut body = pod.tree()?;
    let now = time::now();
    let ends = pod.controller().is_some_and(|owner| owner.group_kind == ("batch", "Job"));
    let holds = if ends { "False" } else { "True" };
    let conditions =
        ["ContainersReady", "Ready"].map(|it| json!({"type": it, "status": holds, "lastTransitionTime": now}));
    let state = if ends { json!({"terminated": {"exitCode": 0}}) } else { json!({"running": {"startedAt": now}}) };
    let containers = body["spec"]["containers"].as_array().into_iter().flatten();
    let containers: Value = containers
        .map(|it| json!({"name": it["name"], "image": it["image"], "ready": !ends, "state": state}))
        .collect();
    body["status"]["phase"] = if ends { "Succeeded" } else { "Running" }.into();
    body["status"]["conditions"] = json!(conditions);
    body["status"]["containerStatuses"] = containers;
    Ok(api.update_status(pods, pod.key(), &body, Mode::Write).await?)
}

async fn provision(api: &Api, claim: &Object) -> Result<Object> {
    let (spec, key) = (claim.tree()?["spec"].take(), claim.key());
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

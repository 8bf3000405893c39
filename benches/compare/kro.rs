//! Boathook with a script against kro, on the same children. Neither has a hook process, so all CPU is counted.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use boathook::files::yaml_values;

use crate::rig::{CONCURRENCY, LONGEST_WAIT, Process, Rig};
use crate::support::*;
use crate::workloads::REQUESTS;
use crate::{Bench, hook};

/// A program is done once the server has had no request from it for so long. It exceeds kro's pause between two passes.
const QUIET: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Installation {
    pub program: PathBuf,
    pub crds: PathBuf,
}

impl Installation {
    /// With as many workers as Boathook has syncs in flight, and without rate limits.
    fn start(&self, rig: &Rig) -> Process {
        let mut command = rig.command(&self.program);
        command.args(["--metrics-bind-address=0", "--health-probe-bind-address=0", "--client-qps=-1"]);
        command.arg(format!("--dynamic-controller-concurrent-reconciles={CONCURRENCY}"));
        command.args(["rate", "burst"].map(|it| format!("--dynamic-controller-rate-limiter-{it}-limit=1000000")));
        Process::spawn(&mut command)
    }

    /// Has kro create the CRD of its parents, and then stops it.
    async fn prepare(&self, rig: &Rig) {
        for file in std::fs::read_dir(&self.crds).unwrap() {
            let definitions = yaml_values(&std::fs::read_to_string(file.unwrap().path()).unwrap()).unwrap();
            rig.server.sandbox.apply_all(&definitions).await.unwrap();
        }
        rig.server.sandbox.apply_all(&[graph()]).await.unwrap();
        let _process = self.start(rig);
        rig.client.discover("kro.run/v1alpha1").await;
        rig.client.until_has("ResourceGraphDefinition", "bench", "/status/state", "Active").await;
        // The parents' kind is in the same API group, and is served only now.
        rig.client.discover("kro.run/v1alpha1").await;
    }
}

/// The children that the script returns, as a ResourceGraphDefinition.
fn graph() -> Value {
    let [deployment, service, config_map] =
        hook::children("${schema.metadata.name}", 0).map(|child| serde_json::from_str::<Value>(&child).unwrap());
    let config_map = patched(config_map, json!({"data": {"value": "${string(schema.spec.value)}"}}));
    let resources = [("deployment", deployment), ("service", service), ("settings", config_map)];
    let spec = json!({
        "schema": {"apiVersion": "v1alpha1", "kind": "Stack", "spec": {"value": "integer"}},
        "resources": resources.map(|(id, template)| json!({"id": id, "template": template})),
    });
    object("kro.run/v1alpha1", "ResourceGraphDefinition", "bench", json!({"spec": spec}))
}

impl Bench {
    pub async fn kro(&mut self) {
        let count = self.scaled(2000);
        let rig = Rig::new().await;
        rig.scripted_controller().await;
        rig.parents(count).await;
        let boathook = self.boathook.clone();
        self.converge_to_rest(boathook.name, &rig, || rig.start(&boathook, &[])).await;
        assert!(rig.client.list("Thing").await.iter().all(|parent| parent["status"]["children"] == 3));
        drop(rig);

        let Some(kro) = self.kro.clone() else { return };
        let rig = Rig::new().await;
        kro.prepare(&rig).await;
        let parent = |number| object("kro.run/v1alpha1", "Stack", &format!("p{number}"), json!({"spec": {"value": 0}}));
        rig.create_all((0..count).map(parent)).await;
        self.converge_to_rest("kro", &rig, || kro.start(&rig)).await;
        assert!(rig.client.list("Stack").await.iter().all(|parent| parent["status"]["state"] == "ACTIVE"));
        for kind in ["Deployment", "Service", "ConfigMap"] {
            assert_eq!(rig.client.list(kind).await.len(), count);
        }
    }

    /// Measures a program from its start until its last request.
    async fn converge_to_rest(&mut self, who: &str, rig: &Rig, start: impl FnOnce() -> Process) {
        let requests = async || rig.by_verb(REQUESTS).await.into_values().sum::<f64>();
        let before = requests().await;
        let process = start();
        let mut seen = before;
        let mut last_change = Instant::now();
        while seen == before || last_change.elapsed() < QUIET {
            assert!(process.started.elapsed() < LONGEST_WAIT, "{who} does not come to rest");
            tokio::time::sleep(POLL_INTERVAL).await;
            let now = requests().await;
            if std::mem::replace(&mut seen, now) != now {
                last_change = Instant::now();
            }
        }
        self.note("with a script: wall s", who, (last_change - process.started).as_secs_f64());
        self.note("with a script: CPU s", who, process.cpu_seconds());
        self.note("with a script: peak MiB", who, process.peak_mib());
        self.note("with a script: requests", who, seen - before);
    }
}

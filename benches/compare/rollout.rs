//! The release of a new script to the `scripted` workload's parents: its preview, and then its rollout.

use std::process::Stdio;
use std::time::{Duration, Instant};

use boathook::sandbox::process::Tethered;

use crate::Bench;
use crate::rig::{LONGEST_WAIT, Process, Rig};
use crate::scripted::until_calls;
use crate::support::dev::folder_of;
use crate::support::*;

const SCRIPT: &str = include_str!("hook.js");
const POLL_INTERVAL: Duration = Duration::from_millis(50);

struct Preview {
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
    summary: Value,
}

fn hooks(source: &str) -> Value {
    json!({"sync": {"webhook": null, "script": {"source": source}}})
}

impl Bench {
    pub async fn rollout(&mut self) {
        let count = self.scaled(10_000);
        let boathook = self.boathook.clone();
        let who = boathook.name;
        let rig = Rig::new().await;
        // No workload controller runs, so a Deployment must count as ready once it exists.
        let deployments = rule_with("apps/v1/deployments", "InPlace", json!({"readyWhen": "@.spec"}));
        let spec = json!({
            "childResources": [deployments, rule("v1/services", "InPlace"), rule("v1/configmaps", "InPlace")],
            "hooks": hooks(SCRIPT),
            "hookRollout": {"steps": [{"percent": 1}, {"percent": 10}, {"percent": 50}]},
        });
        rig.controller("bench", spec).await;
        rig.parents(count).await;
        let port = boathook::sandbox::process::free_port().unwrap();
        let process = rig.start(&boathook, &[&format!("--metrics-address=127.0.0.1:{port}")]);
        until_calls(port, 3 * count).await;

        let new_image = SCRIPT.replace("web:1", "web:2");
        let long_text = SCRIPT.replace("String(parent.spec.value)", r#""a line of text\n".repeat(2000)"#);
        for (change, source, updates) in
            [("none", SCRIPT, 0), ("image", &new_image, count), ("30 KB each", &long_text, count)]
        {
            let Preview { seconds, cpu_seconds, peak_mib, summary } = self.preview(&rig, source).await;
            assert_eq!((&summary["parents"], &summary["updates"]), (&json!(count), &json!(updates)), "{summary}");
            self.note(&format!("preview, change {change}: wall s"), who, seconds);
            self.note(&format!("preview, change {change}: CPU s"), who, cpu_seconds);
            self.note(&format!("preview, change {change}: peak MiB"), who, peak_mib);
        }

        let cpu_before = process.cpu_seconds();
        let started = Instant::now();
        rig.client.patch("CompositeController", "bench", json!({"spec": {"hooks": hooks(&new_image)}})).await;
        loop {
            let rollout = rig.client.get("CompositeController", "bench").await["status"]["rollout"].take();
            if rollout["phase"] == "Complete" && rollout["healthy"] == count {
                break;
            }
            assert!(started.elapsed() < LONGEST_WAIT, "the rollout has not completed: {rollout}");
            tokio::time::sleep(POLL_INTERVAL * 10).await;
        }
        self.note("rollout: wall s", who, started.elapsed().as_secs_f64());
        self.note("rollout: CPU s", who, process.cpu_seconds() - cpu_before);
        self.note("rollout: peak MiB", who, process.peak_mib());
    }

    /// Runs `boathook diff --all -o json` with this script.
    async fn preview(&self, rig: &Rig, source: &str) -> Preview {
        let controller = rig.client.get("CompositeController", "bench").await;
        let controller = patched(controller, json!({"spec": {"hooks": hooks(source)}}));
        let folder = folder_of(&[("controller.json", &controller.to_string())]);
        let output = folder.path().join("summary.txt");
        let mut command = Tethered::command(&self.boathook.path);
        command
            .args(["diff", "--all", "-o", "json", "-f"])
            .arg(folder.path())
            .arg("--kubeconfig")
            .arg(rig.kubeconfig());
        let mut process = Process::spawn(command.stdout(Stdio::from(std::fs::File::create(&output).unwrap())));
        let mut peak_mib = 0.0;
        let mut cpu_seconds = 0.0;
        while !process.has_ended() {
            peak_mib = process.peak_mib_unless_ended().max(peak_mib);
            cpu_seconds = process.cpu_seconds().max(cpu_seconds);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let summary = serde_json::from_str(&std::fs::read_to_string(output).unwrap()).unwrap();
        Preview { seconds: process.started.elapsed().as_secs_f64(), cpu_seconds, peak_mib, summary }
    }
}

//! One parent whose 2,000 children must be written in turn: by a rolling update, or along a chain of dependencies.

use std::time::Instant;

use crate::Bench;
use crate::rig::{Process, Rig, poll, wait};
use crate::support::*;
use crate::workloads::REQUESTS;

impl Bench {
    pub async fn rolling(&mut self) {
        let count = self.scaled(2000);
        for (strategy, limit) in [(STRATEGIES[0], json!(1)), (STRATEGIES[0], json!("10%")), (STRATEGIES[1], json!(20))]
        {
            let rig = Rig::new().await;
            let rule =
                rule_with("v1/configmaps", "RollingInPlace", json!({"updateStrategy": {"maxUnavailable": limit}}));
            rig.controller("bench", json!({"childResources": [rule]})).await;
            rig.parents_with(1, json!({"value": 0, "many": count, "shape": "AllChange"})).await;
            let process = rig.start(&self.boathook, &[strategy]);
            rig.until_settled(1).await;

            let rollout = async {
                rig.client.patch("Thing", "p0", json!({"spec": {"value": 1}})).await;
                let is_done =
                    |status: &Value| status["observedGeneration"] == 2 && status["conditions"][0]["status"] == "True";
                poll("the rollout is done", async || is_done(&rig.client.get("Thing", "p0").await["status"])).await;
            };
            self.note_cost(&format!("rolling, {strategy}, maxUnavailable {limit}"), &rig, &process, rollout).await;
            assert!(rig.client.list("ConfigMap").await.iter().all(|child| child["data"]["value"] == "1"));
        }
    }

    pub async fn chain(&mut self) {
        let count = self.scaled(2000);
        let rig = Rig::new().await;
        rig.controller("bench", json!({})).await;
        let process = rig.start(&self.boathook, &[]);
        let creation = async {
            rig.parents_with(1, json!({"value": 0, "many": count, "shape": "Chain"})).await;
            wait("the chain is complete", || rig.hook.tally().settled.contains_key("p0")).await;
        };
        self.note_cost("chain, create", &rig, &process, creation).await;
        let teardown = async {
            rig.client.delete("Thing", "p0").await;
            poll("the parent is gone", async || rig.client.find("Thing", "p0").await.is_none()).await;
        };
        self.note_cost("chain, tear down", &rig, &process, teardown).await;
    }

    async fn note_cost(&mut self, row: &str, rig: &Rig, process: &Process, work: impl Future<Output = ()>) {
        let who = self.boathook.name;
        let applies = async || rig.by_verb(REQUESTS).await.get("APPLY").copied().unwrap_or_default();
        let applies_before = applies().await;
        *rig.hook.tally() = Default::default();
        let cpu_before = process.cpu_seconds();
        let started = Instant::now();
        work.await;
        self.note(&format!("{row}: wall s"), who, started.elapsed().as_secs_f64());
        self.note(&format!("{row}: CPU s"), who, process.cpu_seconds() - cpu_before);
        self.note(&format!("{row}: hook calls"), who, rig.hook.tally().calls as f64);
        self.note(&format!("{row}: MB sent to the hook"), who, rig.hook.tally().request_bytes as f64 / 1e6);
        self.note(&format!("{row}: applies, with dry runs"), who, applies().await - applies_before);
    }
}

//! Each workload runs the programs in turn, and notes its figures.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use http::Method;
use tokio::task::JoinSet;

use crate::rig::{CONCURRENCY, Contender, Rig, wait};
use crate::support::*;
use crate::{Bench, hook, latency};

pub const REQUESTS: &str = "apiserver_request_total";
pub const RESYNC_WINDOW: Duration = Duration::from_secs(8);

impl Bench {
    pub fn note_requests(
        &mut self,
        row: &str,
        who: &str,
        before: &BTreeMap<String, f64>,
        after: &BTreeMap<String, f64>,
    ) {
        for verb in ["GET", "LIST", "POST", "PUT", "DELETE"] {
            let count = |counts: &BTreeMap<String, f64>| counts.get(verb).copied().unwrap_or_default();
            self.note(&format!("{row}: {verb} requests"), who, count(after) - count(before));
        }
    }

    /// Returns the server, with its settled parents.
    async fn converge_once(&mut self, contender: &Contender, count: usize) -> Rig {
        let (rig, row, who) = (Rig::new().await, format!("converge {count}"), contender.name);
        rig.controller("bench", json!({})).await;
        rig.parents(count).await;
        let (before, process) = (rig.by_verb(REQUESTS).await, rig.start(contender, &[]));
        let seconds = (rig.until_settled(count).await - process.started).as_secs_f64();
        self.note(&format!("{row}: wall s"), who, seconds);
        self.note(&format!("{row}: CPU s"), who, process.cpu_seconds());
        self.note(&format!("{row}: peak MiB"), who, process.peak_mib());
        self.note(&format!("{row}: hook calls"), who, rig.hook.tally().calls as f64);
        self.note_requests(&row, who, &before, &rig.by_verb(REQUESTS).await);
        rig
    }

    pub async fn converge(&mut self) {
        let count = self.scaled(1000);
        for contender in self.contenders() {
            self.converge_once(&contender, count).await;
        }
        self.note(&format!("converge {count}: wall s"), "floor", floor_seconds(count, &[]).await);
        let watched = ["Thing", "Deployment", "Service", "ConfigMap"];
        self.note(&format!("converge {count}: wall s, with watches"), "floor", floor_seconds(count, &watched).await);
    }

    pub async fn defaults(&mut self) {
        for contender in self.contenders() {
            self.converge_once(&Contender { flags: Vec::new(), ..contender }, 20).await;
        }
    }

    pub async fn settled(&mut self) {
        let (count, boathook) = (self.scaled(10_000), self.boathook.clone());
        let mut rig = self.converge_once(&boathook, count).await;
        let resync = async |rig: &Rig, period: Value| {
            rig.client.patch("CompositeController", "bench", json!({"spec": {"resyncPeriodSeconds": period}})).await
        };
        resync(&rig, 1.into()).await;
        for contender in self.contenders() {
            rig.refresh().await;
            self.resync_once(&rig, &contender, count).await;
        }
        resync(&rig, Value::Null).await;

        let process = rig.start(&boathook, &[]);
        rig.until_settled(count).await;
        self.note("shards: peak MiB of one replica alone", boathook.name, process.peak_mib());
        self.note_latency("idle", boathook.name, latency::measure(&rig, count).await);
        rig.until_settled(count).await;
        drop(process);
        self.shards(&rig, count).await;
    }

    async fn resync_once(&mut self, rig: &Rig, contender: &Contender, count: usize) {
        let (process, who) = (rig.start(contender, &[]), contender.name);
        wait("the first sync", || rig.hook.tally().first_call.is_some()).await;
        self.note("start: s to the first sync", who, process.started.elapsed().as_secs_f64());
        self.note_latency("start", who, latency::measure(rig, count).await);
        self.note("start: s to the last sync", who, (rig.until_settled(count).await - process.started).as_secs_f64());

        // The statuses of the edited parents are still being written.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let before = rig.by_verb(REQUESTS).await;
        let (calls, cpu, started) = (rig.hook.tally().calls, process.cpu_seconds(), Instant::now());
        tokio::time::sleep(RESYNC_WINDOW).await;
        let syncs = (rig.hook.tally().calls - calls) as f64;
        self.note("resync: syncs per s", who, syncs / started.elapsed().as_secs_f64());
        self.note("resync: CPU µs per sync", who, (process.cpu_seconds() - cpu) / syncs * 1e6);
        self.note_requests("resync", who, &before, &rig.by_verb(REQUESTS).await);
        self.note_latency("resync", who, latency::measure(rig, count).await);
        self.note("resync: peak MiB", who, process.peak_mib());
    }

    pub fn note_latency(&mut self, row: &str, who: &str, [median, tail]: [f64; 2]) {
        self.note(&format!("{row}: edit to child, p50 ms"), who, median);
        self.note(&format!("{row}: edit to child, p99 ms"), who, tail);
    }

    async fn shards(&mut self, rig: &Rig, count: usize) {
        // The controller comes last, or the first replica would work alone for a moment.
        rig.client.delete("CompositeController", "bench").await;
        let ports = [(); 3].map(|()| boathook::sandbox::process::free_port().unwrap());
        let replicas = ports.map(|port| {
            let flags =
                ["--sharding", "--leader-election-namespace=bench", &format!("--metrics-address=127.0.0.1:{port}")];
            rig.start(&self.boathook, &flags)
        });
        let agrees =
            |lease: &&Value| text(&lease["metadata"]["annotations"]["boathook/members"]).split(',').count() == 3;
        until("the replicas agree", async || rig.client.list("Lease").await.iter().filter(agrees).count() == 3).await;
        rig.controller("bench", json!({})).await;
        rig.until_settled(count).await;
        let mut syncs = Vec::new();
        for port in ports {
            let page =
                reqwest::Client::builder().no_proxy().build().unwrap().get(format!("http://127.0.0.1:{port}/metrics"));
            let page = page.send().await.unwrap().text().await.unwrap();
            let line = page.lines().find(|line| line.starts_with("metacontroller_sync_requests_total")).unwrap();
            syncs.push(line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        }
        syncs.sort_by(f64::total_cmp);
        let (who, total) = (self.boathook.name, syncs.iter().sum::<f64>());
        self.note("shards: smallest share of syncs, %", who, syncs[0] / total * 100.0);
        self.note("shards: largest share of syncs, %", who, syncs[2] / total * 100.0);
        self.note(
            "shards: largest peak MiB of three",
            who,
            replicas.iter().map(|it| it.peak_mib()).fold(0.0, f64::max),
        );
        // Two in three of the edited parents stay, so the median is theirs, and the 99th percentile that of the moved.
        signal(replicas[0].id(), nix::sys::signal::SIGTERM);
        self.note_latency("shards, one leaves", who, latency::measure(rig, count).await);
    }

    /// Filling the server takes long, so all rounds share its objects.
    pub async fn unrelated(&mut self, rounds: usize) {
        let (mut rig, data) = (Rig::new().await, json!({"text": "x".repeat(4096)}));
        rig.create_all((0..self.scaled(50_000)).map(|n| config_map(&format!("unrelated-{n}"), data.clone()))).await;
        rig.controller("bench", json!({})).await;
        rig.parents(100).await;
        let first = rig.start(&self.boathook, &[]);
        rig.until_settled(100).await;
        drop(first);
        for contender in (0..rounds).flat_map(|_| self.contenders()).collect::<Vec<_>>() {
            rig.refresh().await;
            let process = rig.start(&contender, &[]);
            rig.until_settled(100).await;
            self.note("unrelated: peak MiB", contender.name, process.peak_mib());
            self.note("unrelated: CPU s", contender.name, process.cpu_seconds());
        }
    }

    pub async fn wide(&mut self) {
        const CHANGES: u64 = 20;
        for contender in self.contenders() {
            let rig = Rig::new().await;
            rig.controller("bench", json!({})).await;
            rig.client
                .create(object(TEST_API, "Thing", "p", json!({"spec": {"value": 0, "many": self.scaled(2000)}})))
                .await;
            let (process, mut cpu) = (rig.start(&contender, &[]), 0.0);
            for value in 0..=CHANGES + 1 {
                rig.client.patch("Thing", "p", json!({"spec": {"value": value}})).await;
                wait("the change has settled", || rig.hook.tally().settled.get("p") == Some(&value)).await;
                // The creation and the first change warm up.
                if value == 1 {
                    cpu = process.cpu_seconds();
                }
            }
            self.note("wide: CPU ms per change", contender.name, (process.cpu_seconds() - cpu) / CHANGES as f64 * 1e3);
            self.note("wide: peak MiB", contender.name, process.peak_mib());
        }
    }

    pub async fn controllers(&mut self) {
        let count = self.scaled(200);
        for contender in self.contenders() {
            let rig = Rig::new().await;
            for name in (0..count).map(|n| format!("c{n}")) {
                rig.controller(&name, json!({"parentResource": {"labelSelector": {"matchLabels": {"for": name}}}}))
                    .await;
                let parent = object(TEST_API, "Thing", &name, json!({"spec": {"value": 0}}));
                rig.client.create(labelled(parent, json!({"for": name}))).await;
            }
            let watches = async || rig.by_verb("apiserver_longrunning_requests").await["WATCH"];
            let (before, process) = (watches().await, rig.start(&contender, &[]));
            rig.until_settled(count).await;
            self.note("controllers: watches", contender.name, watches().await - before);
            self.note("controllers: peak MiB", contender.name, process.peak_mib());
        }
    }
}

/// How long a bare client takes for the writes of `count` new parents, while it watches these kinds and drops the events.
async fn floor_seconds(count: usize, watched_kinds: &[&str]) -> f64 {
    let rig = Rig::new().await;
    let parents = rig.parents(count).await;
    let started = Instant::now();
    let mut watches = JoinSet::new();
    for kind in watched_kinds {
        // Without a resourceVersion, a watch can wait for seconds until the API server's watch cache is current.
        let path = rig.client.collection(kind) + "?watch=true&resourceVersion=0";
        let mut events = rig.client.request(Method::GET, &path).send().await.unwrap();
        watches.spawn(async move { while let Ok(Some(_)) = events.chunk().await {} });
    }
    stream::iter(&parents).for_each_concurrent(CONCURRENCY, |parent| write_by_hand(&rig, parent)).await;
    started.elapsed().as_secs_f64()
}

/// The writes that a controller must make for one new parent, with no hook.
async fn write_by_hand(rig: &Rig, metadata: &Value) {
    let (client, name) = (&rig.client, text(&metadata["name"]));
    let owner = json!({"apiVersion": TEST_API, "kind": "Thing", "name": name, "uid": metadata["uid"], "controller": true, "blockOwnerDeletion": true});
    let creations = hook::children(name, 0).map(|child| {
        let marks = json!({"metadata": {"namespace": "bench", "labels": {"controller-uid": metadata["uid"]}}});
        let child = patched(serde_json::from_str(&child).unwrap(), marks);
        let marks = json!({"metadata": {"ownerReferences": [owner], "annotations": {RECORD: child.to_string()}}});
        client.create(patched(child, marks))
    });
    futures::future::join_all(creations).await;
    let mut parent = json!({"apiVersion": TEST_API, "kind": "Thing", "metadata": metadata, "spec": {"value": 0}});
    for children in [0, 3] {
        parent["status"] = json!({"children": children, "observedGeneration": 1});
        parent = client
            .send(Method::PUT, &(client.path("Thing", name) + "/status"), "application/json", &parent)
            .await
            .unwrap();
    }
}

//! The `settled` workload's parents and children, with a script in place of the web hook.
//!
//! A script keeps no tally, so progress is read from the process's metrics. CPU and memory include its runners.

use std::time::{Duration, Instant};

use crate::Bench;
use crate::rig::{LONGEST_WAIT, Rig};
use crate::support::*;
use crate::workloads::{REQUESTS, RESYNC_WINDOW};

/// Scraping more often would show in the CPU time.
const SCRAPE_INTERVAL: Duration = Duration::from_millis(250);

impl Bench {
    pub async fn scripted(&mut self) {
        let count = self.scaled(10_000);
        let boathook = self.boathook.clone();
        let who = boathook.name;
        let mut rig = Rig::new().await;
        rig.scripted_controller().await;
        rig.parents(count).await;
        let port = boathook::sandbox::process::free_port().unwrap();
        let metrics_flag = format!("--metrics-address=127.0.0.1:{port}");

        // A new parent takes three calls: for its children, for its status, and one that finds nothing to do.
        let process = rig.start(&boathook, &[&metrics_flag]);
        until_calls(port, 3 * count).await;
        self.note("script: converge wall s", who, process.started.elapsed().as_secs_f64());
        self.note("script: converge CPU s", who, process.cpu_seconds());
        drop(process);
        assert!(rig.client.list("Thing").await.iter().all(|parent| parent["status"]["children"] == 3));

        rig.client.patch("CompositeController", "bench", json!({"spec": {"resyncPeriodSeconds": 1}})).await;
        rig.refresh().await;
        let process = rig.start(&boathook, &[&metrics_flag]);
        until_calls(port, count).await;
        let before = rig.by_verb(REQUESTS).await;
        let calls_before = calls(port).await;
        let cpu_before = process.cpu_seconds();
        let started = Instant::now();
        tokio::time::sleep(RESYNC_WINDOW).await;
        let syncs = (calls(port).await - calls_before) as f64;
        self.note("script: resync, syncs per s", who, syncs / started.elapsed().as_secs_f64());
        self.note("script: resync, CPU µs per sync", who, (process.cpu_seconds() - cpu_before) / syncs * 1e6);
        self.note("script: resync, peak MiB", who, process.peak_mib());
        self.note_requests("script: resync", who, &before, &rig.by_verb(REQUESTS).await);
    }
}

/// The calls of the sync hook that have succeeded. It is 0 until the process listens.
async fn calls(port: u16) -> usize {
    let Ok(reply) = http_client().get(format!("http://127.0.0.1:{port}/metrics")).send().await else { return 0 };
    let page = reply.text().await.unwrap();
    let is_it = |line: &&str| line.starts_with("metacontroller_sync_requests_total") && line.contains(r#"code="200""#);
    page.lines().find(is_it).map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

pub async fn until_calls(port: u16, count: usize) {
    let started = Instant::now();
    while calls(port).await < count {
        assert!(started.elapsed() < LONGEST_WAIT, "gave up waiting for {count} calls");
        tokio::time::sleep(SCRAPE_INTERVAL).await;
    }
}

//! An API server, the hook and the programs under measurement, with the gauges that are read off them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use boathook::api::API_VERSION;
use boathook::sandbox::process::Tethered;
use futures::{StreamExt, stream};
use http::Method;

use crate::hook::Hook;
use crate::support::client::Client;
use crate::support::*;

/// As many as the syncs that Boathook has in flight with five workers.
pub const CONCURRENCY: usize = 20;
/// A measurement that takes longer than this has hung.
pub const LONGEST_WAIT: Duration = Duration::from_secs(1800);
const RESOURCES: [&str; 6] = ["things", "stacks", "controllerrevisions", "deployments", "services", "configmaps"];

#[derive(Clone)]
pub struct Contender {
    pub name: &'static str,
    pub path: PathBuf,
    pub flags: Vec<String>,
}

pub struct Rig {
    pub server: Server,
    pub client: Client,
    pub hook: Hook,
}

pub struct Process {
    process: Tethered,
    pub started: Instant,
}

impl Rig {
    pub async fn new() -> Self {
        Self::on(Server::without_controllers().await).await
    }

    pub async fn on(server: Server) -> Self {
        let rig = Self { client: Client::new(&server.access, "bench"), server, hook: Hook::start().await };
        rig.client.create(object("v1", "Namespace", "bench", json!({}))).await;
        rig
    }

    /// A new API server process over the same objects, with its caches full.
    pub async fn refresh(&mut self) {
        self.server.sandbox.restart_api_server().await.unwrap();
        for kind in ["Thing", "Deployment", "Service", "ConfigMap"] {
            let path = self.client.collection(kind) + "?resourceVersion=0&labelSelector=none";
            until("the server's cache is full", async || self.client.fetch(&path).await.is_ok()).await;
        }
    }

    pub async fn controller(&self, name: &str, patch: Value) {
        let spec = json!({
            "generateSelector": true,
            "parentResource": {"apiVersion": TEST_API, "resource": "things"},
            "childResources": (["apps/v1/deployments", "v1/services", "v1/configmaps"].map(|resource| rule(resource, "InPlace"))),
            "hooks": {"sync": {"webhook": {"url": self.hook.url(), "timeout": "5m"}}},
        });
        self.client
            .create(object(API_VERSION, "CompositeController", name, json!({"spec": patched(spec, patch)})))
            .await;
    }

    /// The controller `bench`, with a script that returns the same children as the web hook.
    pub async fn scripted_controller(&self) {
        let hook = json!({"webhook": null, "script": {"source": include_str!("hook.js")}});
        self.controller("bench", json!({"hooks": {"sync": hook}})).await;
    }

    pub async fn create_all(&self, objects: impl Iterator<Item = Value>) -> Vec<Value> {
        let marks = objects.map(async |object| self.client.create(object).await["metadata"].take());
        stream::iter(marks).buffered(CONCURRENCY).collect().await
    }

    /// Returns their metadata.
    pub async fn parents(&self, count: usize) -> Vec<Value> {
        self.parents_with(count, json!({"value": 0})).await
    }

    pub async fn parents_with(&self, count: usize, spec: Value) -> Vec<Value> {
        self.create_all((0..count).map(|n| object(TEST_API, "Thing", &format!("p{n}"), json!({"spec": spec})))).await
    }

    pub fn start(&self, contender: &Contender, flags: &[&str]) -> Process {
        *self.hook.tally() = Default::default();
        let mut command = self.command(&contender.path);
        command.args(["--metrics-address=0", "--health-probe-bind-address=0"]);
        Process::spawn(command.args(&contender.flags).args(flags))
    }

    /// A command that runs `program` against the API server.
    pub fn command(&self, program: &Path) -> Command {
        let kubeconfig = self.kubeconfig();
        let log = File::options().append(true).create(true).open(kubeconfig.with_file_name("program.log")).unwrap();
        let mut command = Tethered::command(program);
        command.env_clear().arg("--kubeconfig").arg(kubeconfig).stderr(log);
        command
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.server.sandbox.kubeconfig()
    }

    /// When the last of `count` parents was seen settled.
    pub async fn until_settled(&self, count: usize) -> Instant {
        wait("the parents have settled", || self.hook.tally().settled.len() >= count).await;
        self.hook.tally().last_settled.unwrap()
    }

    /// The server's own count of `metric` for the parents, their children and the ControllerRevisions, by verb.
    pub async fn by_verb(&self, metric: &str) -> BTreeMap<String, f64> {
        let page = self.client.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
        let mut counts = BTreeMap::new();
        for line in page.lines().filter(|line| line.starts_with(metric)) {
            let label = |name: &str| line.split(&format!(",{name}=\"")).nth(1)?.split('"').next();
            if RESOURCES.contains(&label("resource").unwrap_or_default()) {
                *counts.entry(label("verb").unwrap().to_owned()).or_default() +=
                    line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
            }
        }
        counts
    }
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self { started: Instant::now(), process: Tethered::spawn(command).unwrap() }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.exit_status().is_some()
    }

    /// User and system time, with that of the processes that run its scripts. Linux counts hundredths of a second.
    pub fn cpu_seconds(&self) -> f64 {
        // The fields are the process's own two times, and those of its children that have ended.
        let ticks =
            |stat: String| stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(4).map(number).sum::<f64>();
        self.read_of_each("stat").map(ticks).sum::<f64>() / 100.0
    }

    pub fn peak_mib(&self) -> f64 {
        let peak = self.peak_mib_unless_ended();
        assert!(peak > 0.0, "the process has ended");
        peak
    }

    /// With the peaks of the processes that run its scripts. Pages that they share count once for each.
    pub fn peak_mib_unless_ended(&self) -> f64 {
        self.mib("VmHWM:")
    }

    pub fn resident_mib(&self) -> f64 {
        self.mib("VmRSS:")
    }

    fn mib(&self, field: &str) -> f64 {
        let kib = |status: String| {
            let line = status.lines().find_map(|line| line.strip_prefix(field))?;
            Some(number(line.trim_end_matches("kB")))
        };
        self.read_of_each("status").filter_map(kib).sum::<f64>() / 1024.0
    }

    pub fn sockets(&self) -> f64 {
        let files = fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap().flatten();
        let targets = files.filter_map(|file| fs::read_link(file.path()).ok());
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count() as f64
    }

    /// A file under /proc of the process, and of each of its children.
    fn read_of_each(&self, file: &str) -> impl Iterator<Item = String> {
        let ids = [self.process.id()].into_iter().chain(program::runners_of(self.process.id()));
        ids.filter_map(move |id| fs::read_to_string(format!("/proc/{id}/{file}")).ok())
    }
}

fn number(text: &str) -> f64 {
    text.trim().parse().unwrap()
}

/// Waits for a condition that is cheap to check.
pub async fn wait(what: &str, holds: impl Fn() -> bool) {
    check_every(Duration::from_millis(5), what, async || holds()).await;
}

/// Waits for a condition that takes a request. Asking more often would load the server.
pub async fn poll(what: &str, holds: impl AsyncFn() -> bool) {
    check_every(Duration::from_millis(100), what, holds).await;
}

async fn check_every(interval: Duration, what: &str, holds: impl AsyncFn() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < LONGEST_WAIT, "gave up waiting until {what}");
        tokio::time::sleep(interval).await;
    }
}

//! One test's share of a server: a namespace, a hook, a proxy and a controller process.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use boathook::api::API_VERSION;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::client::{Client, text};
use super::hook::{Call, Hook};
use super::objects::{TEST_API, labelled, name, object, patched, rule};
use super::program::{self, Program};
use super::proxy::Proxy;
use super::server::{self, Server};
use super::{cleanup, eventually, http_client, until};

pub struct World {
    /// Of the namespace and the controllers, and the value of the label `test` that they select by.
    pub name: String,
    pub hook: Hook,
    pub proxy: Proxy,
    pub program: Arc<Mutex<Option<Program>>>,
    /// If a parent has several controllers, the kinds that `poke` and `settle` wait for.
    pub witnesses: &'static [&'static str],
    /// An administrator's.
    pub kubeconfig: PathBuf,
    client: Client,
}

static COUNTER: AtomicU32 = AtomicU32::new(1);

impl Deref for World {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub const BOTH_KINDS: &[&str] = &["CompositeController", "DecoratorController"];

impl World {
    pub async fn new() -> Self {
        Self::on(server::shared()).await
    }

    pub async fn on(server: &Server) -> Self {
        let name = format!("test-{}", COUNTER.fetch_add(1, Ordering::Relaxed));
        let client = Client::new(&server.access, &name);
        let (hook, proxy) = (Hook::start(None).await, Proxy::start(client.as_account()).await);
        let world = Self {
            name,
            hook,
            proxy,
            program: Arc::default(),
            witnesses: &[],
            kubeconfig: server.sandbox.kubeconfig(),
            client,
        };
        world.create(world.ours(object("v1", "Namespace", &world.name, json!({})))).await;
        // Pods need it, and the controller manager may not have come to it.
        _ = world.try_create(&object("v1", "ServiceAccount", "default", json!({}))).await;
        world
    }

    /// With a running composite of Things.
    pub async fn with_composite(patch: Value) -> Self {
        let world = Self::new().await;
        world.composite(patch).await;
        world.start(&[]);
        world
    }

    pub fn ours(&self, object: Value) -> Value {
        labelled(object, json!({"test": self.name}))
    }

    /// Kills the process that runs, if any.
    pub fn start(&self, flags: &[&str]) {
        self.start_program(&program::under_test(), flags);
    }

    pub fn start_program(&self, path: &Path, flags: &[&str]) {
        self.kill();
        *self.program.lock() = Some(self.launch(path, self.proxy.url(), flags));
    }

    pub fn launch(&self, path: &Path, server: &str, flags: &[&str]) -> Program {
        let selector = format!("--target-label-selector=test={}", self.name);
        Program::start(
            path,
            server,
            &Vec::from_iter([selector].into_iter().chain(flags.iter().map(|it| it.to_string()))),
        )
    }

    pub fn kill(&self) {
        self.program.lock().take();
    }

    pub fn revive(&self) {
        self.program.lock().as_mut().map(Program::revive);
    }

    pub fn log(&self) -> String {
        self.program.lock().as_ref().map(Program::log).unwrap_or_default()
    }

    /// The process's page of metrics.
    pub async fn scrape(&self) -> Result<String, String> {
        let port = self.program.lock().as_ref().and_then(|program| program.metrics_port);
        let url = format!("http://127.0.0.1:{}/metrics", port.expect("the world has no process that serves metrics"));
        let scrape = async { http_client().get(url).send().await?.error_for_status()?.text().await };
        scrape.await.map_err(|error| error.to_string())
    }

    /// Waits until the composite's series of `metric` that has these further `labels` has this value.
    pub async fn until_metric(&self, metric: &str, labels: &str, value: u32) {
        let line = format!(
            "{metric}{{controller_name=\"{}\",controller_type=\"CompositeController\"{labels}}} {value}",
            self.name
        );
        eventually(&line, async || {
            let page = self.scrape().await?;
            let found = Vec::from_iter(page.lines().filter(|it| it.starts_with(metric)));
            if found.contains(&&*line) { Ok(()) } else { Err(found.join("\n")) }
        })
        .await;
    }

    /// Starts the process with an inspector, and returns that page's URL.
    pub fn start_inspected(&self, flags: &[&str]) -> String {
        let address = format!("127.0.0.1:{}", program::spare_port());
        self.start(&[&[&*format!("--inspector-address={address}")], flags].concat());
        format!("http://{address}")
    }

    /// Waits until the `Ready` condition of a Thing has this reason for its present generation, and returns it.
    pub async fn until_ready_reason(&self, thing: &str, reason: &str) -> Value {
        eventually(&format!("{thing} is {reason}"), async || {
            let parent = self.get("Thing", thing).await;
            let conditions = parent["status"]["conditions"].as_array().into_iter().flatten();
            let mut current = conditions.filter(|it| it["observedGeneration"] == parent["metadata"]["generation"]);
            let found = current.find(|it| it["type"] == "Ready" && it["reason"] == reason);
            found.cloned().ok_or(parent["status"].to_string())
        })
        .await
    }

    pub fn selector(&self) -> Value {
        json!({"matchLabels": {"test": self.name}})
    }

    /// Things with ConfigMaps, and `patch` laid over that spec.
    pub fn composite_object(&self, patch: Value) -> Value {
        let spec = json!({
            "generateSelector": true,
            "parentResource": {"apiVersion": TEST_API, "resource": "things", "labelSelector": self.selector()},
            "childResources": [rule("v1/configmaps", "InPlace")],
            "hooks": {"sync": self.hook.at("sync")},
        });
        self.ours(object(API_VERSION, "CompositeController", &self.name, json!({"spec": patched(spec, patch)})))
    }

    pub async fn composite(&self, patch: Value) {
        self.create(self.composite_object(patch)).await;
    }

    pub async fn decorator(&self, patch: Value) {
        let spec = json!({
            "resources": [self.target("things", json!({}))],
            "attachments": [rule("v1/configmaps", "InPlace")],
            "hooks": {"sync": self.hook.at("sync")},
        });
        self.create(self.ours(object(
            API_VERSION,
            "DecoratorController",
            &self.name,
            json!({"spec": patched(spec, patch)}),
        )))
        .await;
    }

    pub fn target(&self, resource: &str, patch: Value) -> Value {
        patched(patched(rule(resource, ""), json!({"updateStrategy": null, "labelSelector": self.selector()})), patch)
    }

    /// Creates the parent `p`.
    pub async fn thing(&self, spec: Value) -> Value {
        self.named_thing("p", spec).await
    }

    pub async fn named_thing(&self, name: &str, spec: Value) -> Value {
        self.create(self.ours(object(TEST_API, "Thing", name, json!({"spec": spec})))).await
    }

    /// Patches the spec of `p`.
    pub async fn edit(&self, spec: Value) -> Value {
        self.patch("Thing", "p", json!({"spec": spec})).await
    }

    /// `type reason: message` for the Events in the namespace and those about the controllers, after `flush_events`.
    /// So an Event that is missing here was not recorded.
    pub async fn events(&self) -> Vec<String> {
        self.flush_events().await;
        self.events_so_far().await
    }

    /// `events`, without waiting for the recorder. This is for polling, and cannot show that an Event never came.
    pub async fn events_so_far(&self) -> Vec<String> {
        let mut events = self.list_events("").await;
        events.extend(self.controller_events(&self.name).await);
        events
            .iter()
            .map(|it| format!("{} {}: {}", text(&it["type"]), text(&it["reason"]), text(&it["message"])))
            .collect()
    }

    /// Waits until the syncs that run or are due have ended, and all Events recorded until then are written.
    ///
    /// The recorder writes in the background and in order. So this creates a controller that cannot start, and waits
    /// for the Event that says so. It does not cover the Events about the parents of a controller with a
    /// `boathook/service-account`, which have a recorder of their own. Without a process there is nothing to wait
    /// for, but a kill loses the Events that were still queued: read them before it.
    pub async fn flush_events(&self) {
        if self.program.lock().as_mut().is_none_or(|program| program.exit_status().is_some()) {
            return;
        }
        self.until_idle().await;
        let barrier = format!("{}-barrier-{}", self.name, COUNTER.fetch_add(1, Ordering::Relaxed));
        let broken = self.composite_object(json!({"hooks": {"sync": {"webhook": {"url": null, "path": "/sync"}}}}));
        self.create(patched(broken, json!({"metadata": {"name": barrier}}))).await;
        until("the barrier Event is written", async || !self.controller_events(&barrier).await.is_empty()).await;
        self.delete("CompositeController", &barrier).await;
    }

    /// Controllers are cluster-scoped, so their Events are in `default`.
    async fn controller_events(&self, controller: &str) -> Vec<Value> {
        self.within("default").list_events(&format!("involvedObject.name={controller}")).await
    }

    /// Returns the first of `events_so_far` that has all these parts.
    pub async fn until_event(&self, parts: &[&str]) -> String {
        eventually(&format!("an Event has {parts:?}"), async || {
            let events = self.events_so_far().await;
            events
                .iter()
                .find(|event| parts.iter().all(|part| event.contains(part)))
                .cloned()
                .ok_or(format!("{events:#?}"))
        })
        .await
    }

    /// Fails if an Event that has `part` has been recorded.
    pub async fn assert_no_event(&self, part: &str) {
        assert!(self.program.lock().is_some(), "the process is gone, and so are the Events that it had queued");
        let events = self.events().await;
        assert!(!events.iter().any(|event| event.contains(part)), "an Event has {part:?}: {events:#?}");
    }

    /// Waits until the composite's `Ready` condition has this reason, and returns its message.
    pub async fn until_readiness(&self, reason: &str) -> String {
        let controller = self.until_has("CompositeController", &self.name, "/status/conditions/0/reason", reason).await;
        text(&controller["status"]["conditions"][0]["message"]).to_owned()
    }

    /// The ledgers of the parents in this namespace.
    pub async fn ledgers(&self) -> Vec<Value> {
        let all = self.within("kube-system").list("ControllerRevision").await;
        all.into_iter().filter(|it| it["parentPatch"]["parent"]["namespace"] == self.name).collect()
    }

    /// The writes since `mark`, without those of `p` and of revisions.
    pub fn child_writes(&self, mark: usize) -> Vec<String> {
        let writes = self.proxy.writes_since(mark).into_iter();
        writes.filter(|it| !it.contains("things/p") && !it.contains("controllerrevisions")).collect()
    }

    pub async fn until_call(&self, what: &str, is_it: impl Fn(&Call) -> bool) -> Arc<Call> {
        let find = async || {
            self.revive();
            self.hook.calls().into_iter().rfind(|call| is_it(call)).ok_or(String::new())
        };
        eventually(&format!("the hook is called with {what}"), find).await
    }

    pub async fn until_more_calls(&self, count: usize) {
        let wanted = self.hook.calls().len() + count;
        until(&format!("the hook is called {count} more times"), async || self.hook.calls().len() >= wanted).await;
    }

    /// Makes a parent sync, and returns that call. Syncs of one parent are serial, so all earlier ones are over.
    pub async fn poke(&self, kind: &str, parent: &str) -> Arc<Call> {
        let poke = COUNTER.fetch_add(1, Ordering::Relaxed).to_string();
        self.annotate(kind, parent, "poke", &*poke).await;
        let is_it =
            |call: &Call| name(call.parent()) == parent && call.parent()["metadata"]["annotations"]["poke"] == poke;
        for kind in self.witnesses {
            self.until_call("the poked parent", |call| is_it(call) && call.body["controller"]["kind"] == *kind).await;
        }
        self.until_call("the poked parent", |call| call.path != "/customize" && is_it(call)).await
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let requests = self.proxy.since(0).into_iter().filter(|it| it.is_from_a_sync() || it.is_write());
            let requests: Vec<_> = requests.map(|it| format!("{} {}", it.brief(), it.code)).collect();
            let status = self.program.lock().as_mut().and_then(Program::exit_status);
            let log = self.log();
            let lines: Vec<_> = log.lines().map(|line| &line[..line.floor_char_boundary(500)]).collect();
            eprintln!(
                "{}: exit status {status:?}, {} hook calls, {} requests",
                self.name,
                self.hook.calls().len(),
                requests.len()
            );
            eprintln!("last requests: {:?}", &requests[requests.len().saturating_sub(30)..]);
            eprintln!("last log lines:\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
        }
        // The process goes first, or it would recreate children and finalizers during the clean-up.
        self.kill();
        cleanup::remove_in_background(self.access.clone(), self.name.clone());
    }
}

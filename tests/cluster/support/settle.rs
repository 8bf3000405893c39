//! Waits until a controller has finished its work on a parent, without making it sync.
//!
//! A parent is *at rest* when the hook's last call shows the parent and its children as they are in the cluster, and
//! the controller's work queue is idle. A watch that lags only delays that. A controller that lost a wake-up never
//! gets there, or gets there with work left, which a forced sync then brings out. Both fail the test.
//!
//! All of this is read from the hook's calls, the proxy and the `workqueue_*` metrics, so it holds for Metacontroller.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use http::Method;
use serde_json::{Value, json};

use super::proxy::Request;
use super::{Call, World, eventually, name, patched, patience, text, uid};

const DECORATOR_ANNOTATION: &str = "metacontroller.k8s.io/decorator-controller";
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// The `resourceVersion` of some objects, by UID.
type Versions = BTreeMap<String, String>;

impl World {
    /// Waits until `p` is at rest, checks that forced syncs then write nothing, and returns the requests that they make.
    ///
    /// It starts no work. After a change that wakes no controller, such as new logic in the hook, use `resync`. After
    /// a change to an object that the hook has not been sent, such as a new orphan, first wait for its effect.
    pub async fn settle(&self) -> Vec<String> {
        self.settle_parent("Thing", "p").await
    }

    /// Makes `p` sync, and then lets it `settle`.
    pub async fn resync(&self) -> Vec<String> {
        self.poke("Thing", "p").await;
        self.settle().await
    }

    /// `settle`, for any parent.
    pub async fn settle_parent(&self, kind: &str, parent: &str) -> Vec<String> {
        eventually(&format!("{kind} {parent} is at rest"), async || {
            self.revive();
            let began = Instant::now();
            let at_rest = self.calls_at_rest(kind, parent).await?;
            let mark = self.proxy.mark();
            self.poke(kind, parent).await;
            self.poke(kind, parent).await;
            eventually("the forced syncs are over", async || self.check_idle_for(kind, parent).await).await;

            let requests = self.proxy.since(mark);
            let Some(first_write) = requests.iter().find(|request| request.is_write()) else {
                return Ok(requests.iter().filter(|request| request.is_from_a_sync()).map(Request::brief).collect());
            };
            let writes = self.proxy.writes_since(mark);
            match self.other_cause(&at_rest, began, first_write) {
                Some(cause) => Err(format!("{writes:?}, since {cause}")),
                None => panic!(
                    "{kind} {parent} was at rest, but a forced sync wrote {writes:?}. Either the controller lost a \
                     wake-up, or the test made a change that wakes no controller and must call `resync` or `poke`"
                ),
            }
        })
        .await
    }

    /// Waits until a parent is at rest, and forces no sync. While another controller is still at work on other
    /// parents, call this for those before `settle_parent`, which cannot tell whose write it sees.
    pub async fn until_at_rest(&self, kind: &str, parent: &str) {
        eventually(&format!("{kind} {parent} is at rest"), async || self.calls_at_rest(kind, parent).await).await;
    }

    /// Waits until no sync runs or is due, in any controller. Timers and pending retries do not count.
    pub async fn until_idle(&self) {
        eventually("no sync runs or is due", async || self.check_idle(|_| true).await).await;
    }

    /// The last call of each of the parent's controllers if the parent is at rest, or else what is still going on.
    async fn calls_at_rest(&self, kind: &str, parent: &str) -> Result<Vec<Arc<Call>>, String> {
        let calls = self.calls_about(kind, parent);
        let mut last_calls = Vec::new();
        if self.witnesses.is_empty() {
            last_calls.push(calls.last().ok_or("the hook has not been called")?.clone());
        }
        for witness in self.witnesses {
            let call = calls.iter().rfind(|call| call.body["controller"]["kind"] == *witness);
            last_calls.push(call.ok_or(format!("no {witness} has called the hook"))?.clone());
        }
        // The syncs that made these calls must be over before the cluster is read, or their writes could be missed.
        self.check_idle_for(kind, parent).await?;
        for call in &last_calls {
            self.check_up_to_date(call).await?;
        }
        self.check_idle_for(kind, parent).await?;
        Ok(last_calls)
    }

    /// The sync and finalize calls that the present process has made for a parent.
    fn calls_about(&self, kind: &str, parent: &str) -> Vec<Arc<Call>> {
        let started = self.program.lock().as_ref().expect("the world has no process").started;
        let mut calls = self.hook.calls();
        calls.retain(|call| call.at > started && call.path != "/customize");
        calls.retain(|call| call.parent()["kind"] == kind && name(call.parent()) == parent);
        calls
    }

    /// Fails unless the controller, the parent, the children and the related objects in `call` are as in the cluster.
    async fn check_up_to_date(&self, call: &Call) -> Result<(), String> {
        let controller = &call.body["controller"];
        if self.live(controller).await?["metadata"]["generation"] != controller["metadata"]["generation"] {
            return Err("the hook has not been sent the controller's latest spec".into());
        }
        let live_parent = self.live(call.parent()).await?;
        if parent_version(&live_parent, controller) != parent_version(call.parent(), controller) {
            return Err("the hook has not been sent the parent's latest version".into());
        }

        for (group, objects) in groups(call, "related") {
            self.check_group(group, objects, call, |_| false).await?;
        }
        let decorator = if controller["kind"] == "DecoratorController" { name(controller) } else { "" };
        let is_child = |object: &Value| {
            let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            owners.any(|owner| owner["controller"] == true && owner["uid"] == uid(call.parent()))
                && text(&object["metadata"]["annotations"][DECORATOR_ANNOTATION]) == decorator
        };
        for (group, objects) in groups(call, "children").chain(groups(call, "attachments")) {
            self.check_group(group, objects, call, is_child).await?;
        }
        Ok(())
    }

    /// Fails unless the objects that were sent under a key such as `ConfigMap.v1` are as in the cluster, and include
    /// every object there that `must_be_sent`.
    async fn check_group(
        &self,
        group: &str,
        sent: &Value,
        call: &Call,
        must_be_sent: impl Fn(&Value) -> bool,
    ) -> Result<(), String> {
        let (kind, api_version) = group.split_once('.').unwrap();
        if self.resource(kind).is_none() {
            self.discover(api_version).await;
        }
        // `settle_with` checks the children in other clusters, whose kinds this one may lack.
        if self.resource(kind).is_none() {
            return Ok(());
        }
        let local = sent.as_object().unwrap().iter().filter(|(key, _)| key.split('/').count() < 3);
        let sent = Vec::from_iter(local.map(|(_, object)| object));
        let namespaces = BTreeSet::from_iter(sent.iter().copied().chain([call.parent()]).map(namespace));
        let mut live = Vec::new();
        for namespace in namespaces {
            live.extend(self.list_metadata(kind, namespace).await?);
        }
        let sent = versions(sent);
        let live = versions(live.iter().filter(|object| sent.contains_key(uid(object)) || must_be_sent(object)));
        if live != sent {
            return Err(format!("the hook was last sent these versions of {group}: {sent:?}, but there are {live:?}"));
        }
        Ok(())
    }

    /// The cluster's present version of an object.
    async fn live(&self, object: &Value) -> Result<Value, String> {
        let path = self.within(namespace(object)).path(text(&object["kind"]), name(object));
        self.fetch(&path).await.map_err(|status| status.to_string())
    }

    /// The objects of a kind in a namespace, or in all if it is empty, with their metadata only.
    async fn list_metadata(&self, kind: &str, namespace: &str) -> Result<Vec<Value>, String> {
        let request = self.request(Method::GET, &self.within(namespace).collection(kind));
        let reply = request.header("accept", METADATA_ONLY).timeout(patience()).send().await;
        let reply = reply.and_then(reqwest::Response::error_for_status).map_err(|error| error.to_string())?;
        let list: Value = serde_json::from_slice(&reply.bytes().await.unwrap()).unwrap();
        Ok(list["items"].as_array().cloned().unwrap_or_default())
    }

    /// `check_idle` for the controllers that have synced a parent. Others may be busy with a hook that hangs.
    async fn check_idle_for(&self, kind: &str, parent: &str) -> Result<(), String> {
        let queue = |call: &Arc<Call>| {
            let controller = &call.body["controller"];
            format!("{}-{}", text(&controller["kind"]), name(controller))
        };
        let queues = BTreeSet::from_iter(self.calls_about(kind, parent).iter().map(queue));
        self.check_idle(|name| queues.contains(name)).await
    }

    /// Fails if a sync runs or is due in one of the work queues whose name `is_wanted`.
    async fn check_idle(&self, is_wanted: impl Fn(&str) -> bool) -> Result<(), String> {
        let page = self.scrape().await?;
        assert!(page.contains("process_"), "this is no page of metrics: {page}");

        let total = |metric: &str| -> f64 {
            let samples = page.lines().filter_map(|line| line.strip_prefix(metric)?.strip_prefix('{'));
            let queue = |sample: &str| sample.split_once("name=\"").unwrap().1.split('"').next().unwrap().to_owned();
            let wanted = samples.filter(|sample| is_wanted(&queue(sample)));
            wanted.map(|sample| sample.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
        };
        let due = total("workqueue_depth");
        // The first histogram counts a sync when it leaves the queue, and the second when it ends. The gauge of
        // unfinished work would not do, since client-go updates it only twice a second.
        let running = total("workqueue_queue_duration_seconds_count") - total("workqueue_work_duration_seconds_count");
        if due == 0.0 && running == 0.0 { Ok(()) } else { Err(format!("{running} syncs run and {due} are due")) }
    }

    /// Why a write that follows the calls `at_rest` is no proof of a lost wake-up, if there is such a reason.
    /// The check for rest `began` before the write.
    fn other_cause(&self, at_rest: &[Arc<Call>], began: Instant, write: &Request) -> Option<&'static str> {
        for last in at_rest {
            // No metric shows a retry that waits for its backoff.
            let has_failed = |request: &Request| {
                let is_failure = !matches!(request.code, 200..300 | 404);
                let is_of_a_sync = request.is_write() || request.is_from_a_sync();
                is_failure && is_of_a_sync && (last.at..write.at).contains(&request.at)
            };
            if self.proxy.since(0).iter().any(has_failed) {
                return Some("a failed request was due a retry");
            }
            let has_other_input = |call: &Arc<Call>| {
                (last.at..write.at).contains(&call.at)
                    && call.path != "/customize"
                    && uid(call.parent()) == uid(last.parent())
                    && uid(&call.body["controller"]) == uid(&last.body["controller"])
                    && input(call) != input(last)
            };
            if self.hook.calls().iter().any(has_other_input) {
                return Some("someone else changed the hook's input");
            }
            let is_about_another_parent =
                |call: &Arc<Call>| (began..write.at).contains(&call.at) && uid(call.parent()) != uid(last.parent());
            if self.hook.calls().iter().any(is_about_another_parent) {
                return Some("another parent was being synced");
            }
        }
        None
    }
}

fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

fn versions<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Versions {
    let version = |object: &Value| (uid(object).to_owned(), text(&object["metadata"]["resourceVersion"]).to_owned());
    objects.into_iter().map(version).collect()
}

/// The entries of `children`, `attachments` or `related` in a call: a key such as `ConfigMap.v1`, and its objects.
fn groups<'a>(call: &'a Call, field: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    call.body[field].as_object().into_iter().flatten()
}

fn ignores_status_changes(controller: &Value) -> bool {
    let targets = controller["spec"]["resources"].as_array().into_iter().flatten();
    targets.chain([&controller["spec"]["parentResource"]]).any(|rule| rule["ignoreStatusChanges"] == true)
}

/// What tells the versions of a parent apart, leaving out changes that the controller ignores.
///
/// The spec is no guide: during a rollout, the last call of a sync has the spec of an older revision.
fn parent_version(parent: &Value, controller: &Value) -> Value {
    if ignores_status_changes(controller) {
        patched(parent["metadata"].clone(), json!({"resourceVersion": null, "managedFields": null}))
    } else {
        parent["metadata"]["resourceVersion"].clone()
    }
}

/// The parts of a call that someone else may change while the test forces syncs, and that a poke leaves alone.
fn input(call: &Call) -> Value {
    let parent = call.parent();
    json!({
        "labels": parent["metadata"]["labels"],
        "finalizers": parent["metadata"]["finalizers"],
        "status": parent["status"],
        "children": call.body["children"],
        "attachments": call.body["attachments"],
        "related": call.body["related"],
    })
}

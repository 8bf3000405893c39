//! Kubernetes Events, written in the background so that no sync waits for them.
//!
//! As with client-go's recorder, a repeat raises the count of the earlier Event, and each object has a rate limit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tracing::{debug, warn};

use super::client::{Api, ApiError, Mode};
use crate::api::protocol::{EventKind, HookEvent};
use crate::api::status::shorten;
use crate::object::{Key, Object, Resource, fingerprint, time};
use crate::pace::{Bucket, backoff};

const QUEUE_CAPACITY: usize = 4096;
/// How many rate limits or series the writer keeps before it forgets them all.
const MOST_REMEMBERED: usize = 8192;
const TRIES: u32 = 4;

/// Queues Events for the task that writes them. An Event is dropped if the queue is full.
pub struct Recorder(mpsc::Sender<Job>);

enum Job {
    Record(Event),
    Flush(oneshot::Sender<()>),
}

struct Event {
    involved_object: Value,
    key: Key,
    /// The Events about one object share a rate limit if this is the same.
    rate_limit_key: &'static str,
    kind: EventKind,
    reason: String,
    message: String,
}

impl Recorder {
    pub fn start(api: Arc<Api>, limit: Bucket) -> Self {
        let (sender, mut jobs) = mpsc::channel(QUEUE_CAPACITY);
        let resource = Resource::events();
        let mut writer = Writer { api, resource, limit, limits: HashMap::new(), series: HashMap::new() };
        tokio::spawn(async move {
            while let Some(job) = jobs.recv().await {
                match job {
                    Job::Record(event) => writer.record(&event).await,
                    Job::Flush(done) => _ = done.send(()),
                }
            }
        });
        Self(sender)
    }

    /// Records one of Boathook's own Events. Each reason has its own rate limit, so that repeated errors cannot
    /// crowd out a different warning.
    pub fn record(&self, resource: &Resource, object: &Object, kind: EventKind, reason: &'static str, message: &str) {
        self.send(resource, object, reason, HookEvent { kind, reason: reason.into(), message: message.into() });
    }

    /// Records an Event from a hook's reply. A hook can make up any number of reasons, so they share one rate limit.
    pub fn relay(&self, resource: &Resource, object: &Object, event: &HookEvent) {
        self.send(resource, object, "", event.clone());
    }

    fn send(&self, resource: &Resource, object: &Object, rate_limit_key: &'static str, content: HookEvent) {
        let key = object.key().clone();
        let involved_object = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "name": key.name(),
            "namespace": key.namespace(),
            "uid": object.uid(),
        });
        let HookEvent { kind, reason, message } = content;
        let event = Event { involved_object, key, rate_limit_key, kind, reason, message: shorten(&message) };
        if self.0.try_send(Job::Record(event)).is_err() {
            debug!("dropped an Event: too many are waiting");
        }
    }

    /// Waits until the Events recorded so far are written.
    pub async fn flush(&self) {
        let (done, wait) = oneshot::channel();
        if self.0.send(Job::Flush(done)).await.is_ok() {
            _ = wait.await;
        }
    }
}

struct Writer {
    api: Arc<Api>,
    resource: Resource,
    /// A full bucket, from which each entry of `limits` starts.
    limit: Bucket,
    limits: HashMap<u64, Bucket>,
    /// The key and count of each Event that a repeat would be added to.
    series: HashMap<u64, (Key, u32)>,
}

impl Writer {
    async fn record(&mut self, event: &Event) {
        if self.limits.len().max(self.series.len()) >= MOST_REMEMBERED {
            self.limits.clear();
            self.series.clear();
        }
        let limit = self
            .limits
            .entry(fingerprint((&event.involved_object, event.rate_limit_key)))
            .or_insert_with(|| self.limit.clone());
        if !limit.try_take() {
            return;
        }
        for attempt in 1..=TRIES {
            match self.write(event).await {
                Err(error) if error.is_inconclusive() && attempt < TRIES => {
                    tokio::time::sleep(backoff(Duration::from_millis(100), attempt, Duration::MAX)).await;
                }
                Err(error) => return warn!(reason = event.reason, "cannot record an Event on {}: {error}", event.key),
                Ok(()) => return,
            }
        }
    }

    /// Raises the count of an earlier Event with the same content, or creates a new Event.
    async fn write(&mut self, event: &Event) -> Result<(), ApiError> {
        let series_key = fingerprint((&event.involved_object, event.kind, &event.reason, &event.message));
        let time = time::now();
        if let Some((key, count)) = self.series.get_mut(&series_key) {
            let patch = json!({"count": *count + 1, "lastTimestamp": time});
            match self.api.merge_patch(&self.resource, key, &patch).await {
                Ok(_) => {
                    *count += 1;
                    return Ok(());
                }
                // The Event has expired, so a new series starts.
                Err(error) if error.is_gone() => {}
                Err(error) => return Err(error),
            }
        }
        let namespace = Some(event.key.namespace()).filter(|name| !name.is_empty()).unwrap_or("default");
        let prefix = event.key.name();
        let name = format!("{}.{:x}", &prefix[..prefix.floor_char_boundary(200)], Timestamp::now().as_nanosecond());
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name},
            "involvedObject": event.involved_object,
            "type": format!("{:?}", event.kind),
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "metacontroller"},
            "reportingComponent": "metacontroller",
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        self.api.create(&self.resource, namespace, &body, Mode::Write).await?;
        self.series.insert(series_key, (Key::new(namespace, &name), 1));
        Ok(())
    }
}

//! The metrics of one hook. Connections are shared, so a task-local value says whose call is connecting.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use http::{Response, StatusCode};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use crate::metrics::{HookFamilies, Labels, Series};
use crate::net::ConnectEvent;

tokio::task_local! {
    static CALL: (Arc<Meters>, Instant);
}

pub struct Meters {
    families: &'static HookFamilies,
    labels: Labels,
    in_flight: Series<Gauge>,
    duration: Series<Histogram>,
    replies: Mutex<HashMap<StatusCode, Series<Counter>>>,
    /// By the label `event`.
    events: Mutex<HashMap<&'static str, Series<Histogram>>>,
}

impl Meters {
    pub fn new(families: &'static HookFamilies, url: &str, controller: &str, controller_kind: &str) -> Arc<Self> {
        let labels = [("url", url), ("controller_name", controller), ("controller_type", controller_kind)];
        let labels: Labels = labels.map(|(name, value)| (name, value.to_owned())).into();
        let successes = Series::new(&families.requests, &with(&labels, &[("code", "200"), POST]));
        Arc::new(Self {
            families,
            in_flight: Series::new(&families.in_flight, &labels),
            duration: Series::new(&families.duration, &with(&labels, &[POST])),
            replies: Mutex::new([(StatusCode::OK, successes)].into()),
            events: Mutex::default(),
            labels,
        })
    }

    /// Counts a call as in flight until the result is dropped.
    pub(super) fn begin(&self) -> InFlight<'_> {
        self.in_flight.inc();
        InFlight(&self.in_flight)
    }

    /// Counts a call that was answered.
    pub(super) fn record(&self, status: StatusCode, started: Instant) {
        self.duration.observe(started.elapsed().as_secs_f64());
        let new = || Series::new(&self.families.requests, &with(&self.labels, &[("code", status.as_str()), POST]));
        self.replies.lock().entry(status).or_insert_with(new).inc();
    }

    /// Measures an HTTP request, with the steps of its connection.
    pub(super) async fn measure<B, E>(
        self: &Arc<Self>,
        call: impl Future<Output = Result<Response<B>, E>>,
    ) -> Result<Response<B>, E> {
        let _in_flight = self.begin();
        let started = Instant::now();
        let reply = CALL.scope((self.clone(), started), call).await?;
        self.record(reply.status(), started);
        Ok(reply)
    }
}

pub(super) struct InFlight<'a>(&'a Gauge);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

const POST: (&str, &str) = ("method", "post");

fn with(labels: &Labels, more: &[(&'static str, &str)]) -> Labels {
    labels.iter().cloned().chain(more.iter().map(|(name, value)| (*name, (*value).to_owned()))).collect()
}

/// Records how far into the current call `event` happened.
pub(super) fn mark(event: ConnectEvent) {
    _ = CALL.try_with(|(meters, started)| {
        let (name, family) = match event {
            ConnectEvent::DnsStart => ("dns_start", &meters.families.dns),
            ConnectEvent::DnsDone => ("dns_done", &meters.families.dns),
            ConnectEvent::TlsStart => ("tls_handshake_start", &meters.families.tls),
            ConnectEvent::TlsDone => ("tls_handshake_done", &meters.families.tls),
        };
        let new = || Series::new(family, &with(&meters.labels, &[("event", name)]));
        meters.events.lock().entry(name).or_insert_with(new).observe(started.elapsed().as_secs_f64());
    });
}

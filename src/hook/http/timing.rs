//! The metrics of one hook. Connections are shared, so a task-local value says whose call is connecting.

use std::sync::Arc;
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use reqwest::dns::{Name, Resolve, Resolving};
use reqwest::{ClientBuilder, Response, StatusCode};
use tower::util::MapResponseLayer;

use crate::metrics::{Histograms, HookFamilies, Labels};

tokio::task_local! {
    static CALL: (Arc<Meters>, Instant);
}

pub struct Meters {
    families: &'static HookFamilies,
    labels: Labels,
    uses_tls: bool,
    successes: Counter,
    in_flight: Gauge,
    duration: Histogram,
}

impl Meters {
    pub fn new(families: &'static HookFamilies, url: &str, controller: &str, controller_kind: &str) -> Arc<Self> {
        let labels = [("url", url), ("controller_name", controller), ("controller_type", controller_kind)];
        let labels: Labels = labels.map(|(name, value)| (name, value.to_owned())).into();
        Arc::new(Self {
            families,
            uses_tls: url.starts_with("https"),
            successes: families.requests.get_or_create_owned(&with(&labels, &[("code", "200"), POST])),
            in_flight: families.in_flight.get_or_create_owned(&labels),
            duration: families.duration.get_or_create_owned(&with(&labels, &[POST])),
            labels,
        })
    }

    pub(super) async fn measure(
        self: &Arc<Self>,
        call: impl Future<Output = reqwest::Result<Response>>,
    ) -> reqwest::Result<Response> {
        struct InFlight<'a>(&'a Gauge);
        impl Drop for InFlight<'_> {
            fn drop(&mut self) {
                self.0.dec();
            }
        }
        self.in_flight.inc();
        let _in_flight = InFlight(&self.in_flight);
        let started = Instant::now();
        let reply = CALL.scope((self.clone(), started), call).await?;
        self.duration.observe(started.elapsed().as_secs_f64());
        match reply.status() {
            StatusCode::OK => self.successes.inc(),
            other => self.families.requests.get_or_create(&with(&self.labels, &[("code", other.as_str()), POST])).inc(),
        };
        Ok(reply)
    }
}

const POST: (&str, &str) = ("method", "post");

fn with(labels: &Labels, more: &[(&'static str, &str)]) -> Labels {
    labels.iter().cloned().chain(more.iter().map(|(name, value)| (*name, (*value).to_owned()))).collect()
}

/// Records how far into the current call `event` happened.
fn mark(event: &str, family: impl FnOnce(&Meters) -> Option<&Histograms>) {
    _ = CALL.try_with(|(meters, started)| {
        let labels = with(&meters.labels, &[("event", event)]);
        family(meters).map(|family| family.get_or_create(&labels).observe(started.elapsed().as_secs_f64()))
    });
}

pub(super) fn instrument(builder: ClientBuilder) -> ClientBuilder {
    builder.dns_resolver(TimedResolver).connector_layer(MapResponseLayer::new(|connection| {
        mark("tls_handshake_done", |meters| meters.uses_tls.then_some(&meters.families.tls));
        connection
    }))
}

struct TimedResolver;

impl Resolve for TimedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            mark("dns_start", |meters| Some(&meters.families.dns));
            let addresses = tokio::net::lookup_host((name.as_str().to_owned(), 0)).await;
            mark("dns_done", |meters| Some(&meters.families.dns));
            Ok(Box::new(addresses?) as _)
        })
    }
}

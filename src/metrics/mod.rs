//! Prometheus metrics, under the names that Metacontroller and its libraries use, so that dashboards and alerts keep
//! working.

mod bounds;
mod series;

use std::fmt;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::{Family, MetricConstructor};
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};
pub use series::Series;

pub type Labels = Vec<(&'static str, String)>;
pub type Histograms = Family<Labels, Histogram, Buckets>;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

const REQUEST_SECONDS: Buckets = Buckets(&[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0]);
const DNS_SECONDS: Buckets = Buckets(&[0.005, 0.01, 0.025, 0.05]);
const TLS_SECONDS: Buckets = Buckets(&[0.05, 0.1, 0.25, 0.5]);
const RECONCILE_SECONDS: Buckets = Buckets(&[
    0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.25, 1.5,
    1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0, 25.0, 30.0, 40.0, 50.0, 60.0,
]);
/// Go gets these by multiplying, hence the two that are not round.
const QUEUE_SECONDS: Buckets =
    Buckets(&[1e-8, 1e-7, 1e-6, 9.999999999999999e-6, 9.999999999999999e-5, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0, 1000.0]);

/// The upper bounds of a histogram's buckets.
#[derive(Clone, Copy)]
pub struct Buckets(&'static [f64]);

impl MetricConstructor<Histogram> for Buckets {
    fn new_metric(&self) -> Histogram {
        Histogram::new(self.0.iter().copied())
    }
}

pub struct Metrics {
    registry: Registry,
    pub sync: HookFamilies,
    pub finalize: HookFamilies,
    pub customize: HookFamilies,
    pub queue_adds: Family<Labels, Counter>,
    pub queue_retries: Family<Labels, Counter>,
    pub queue_wait: Histograms,
    pub queue_work: Histograms,
    queues: Arc<QueueCollector>,
    pub reconciles: Family<Labels, Counter>,
    pub reconcile_errors: Family<Labels, Counter>,
    pub reconcile_time: Histograms,
    pub api_requests: Family<Labels, Counter>,
    pub leader: Family<Labels, Gauge>,
    ready: Family<Labels, Gauge>,
    failing: Family<Labels, Gauge>,
    not_ready: Family<Labels, Gauge>,
    held_deletions: Family<Labels, Gauge>,
    pub writes: Family<Labels, Counter>,
    pub rollout_phase: Family<Labels, Gauge>,
    pub rollout_step: Family<Labels, Gauge>,
    pub rollout_parents: Family<Labels, Gauge>,
}

/// The metrics of one type of hook: sync, finalize or customize.
pub struct HookFamilies {
    pub requests: Family<Labels, Counter>,
    pub in_flight: Family<Labels, Gauge>,
    pub duration: Histograms,
    pub dns: Histograms,
    pub tls: Histograms,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn histogram(registry: &mut Registry, name: &str, help: &str, buckets: Buckets) -> Histograms {
    register(registry, name, help, Family::new_with_constructor(buckets))
}

impl HookFamilies {
    fn new(registry: &mut Registry, hook: &str) -> Self {
        let r = registry.sub_registry_with_prefix(format!("metacontroller_{hook}"));
        Self {
            requests: register(r, "requests", "Replies of the hook", Family::default()),
            in_flight: register(r, "in_flight_requests", "Calls that wait for the hook", Family::default()),
            duration: histogram(r, "request_duration_histogram_seconds", "Time to the hook's reply", REQUEST_SECONDS),
            dns: histogram(r, "dns_duration_histogram_seconds", "Time into a call at each DNS event", DNS_SECONDS),
            tls: histogram(r, "tls_duration_histogram_seconds", "Time into a call at each TLS event", TLS_SECONDS),
        }
    }
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::default();
        let queues = Arc::new(QueueCollector::default());
        registry.register_collector(Box::new(queues.clone()));
        registry.register_collector(Box::new(ProcessCollector));
        let build = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
        registry.register("boathook_build", "Present for as long as the process runs", build);
        let r = &mut registry;
        let reconcile = |suffix| format!("controller_runtime_reconcile{suffix}");
        let rollout = |suffix| format!("boathook_controller_rollout_{suffix}");
        Self {
            sync: HookFamilies::new(r, "sync"),
            finalize: HookFamilies::new(r, "finalize"),
            customize: HookFamilies::new(r, "customize"),
            queue_adds: register(r, "workqueue_adds", "Parents added to the queue", Family::default()),
            queue_retries: register(r, "workqueue_retries", "Syncs scheduled for later", Family::default()),
            queue_wait: histogram(r, "workqueue_queue_duration_seconds", "Time in the queue", QUEUE_SECONDS),
            queue_work: histogram(r, "workqueue_work_duration_seconds", "Time of a sync", QUEUE_SECONDS),
            reconciles: register(r, &reconcile(""), "Attempts to start a controller", Family::default()),
            reconcile_errors: register(r, &reconcile("_errors"), "Failed starts of a controller", Family::default()),
            reconcile_time: histogram(r, &reconcile("_time_seconds"), "Time to start a controller", RECONCILE_SECONDS),
            api_requests: register(r, "rest_client_requests", "Requests to the API server", Family::default()),
            leader: register(r, "leader_election_master_status", "1 on the leader, else 0", Family::default()),
            ready: register(r, "boathook_controller_ready", "1 while the controller runs, else 0", Family::default()),
            failing: register(r, "boathook_controller_failing_parents", "Parents that fail", Family::default()),
            not_ready: register(
                r,
                "boathook_controller_not_ready_parents",
                "Parents that are not ready",
                Family::default(),
            ),
            held_deletions: register(
                r,
                "boathook_controller_held_deletions",
                "Deletions that wait for approval",
                Family::default(),
            ),
            writes: register(r, "boathook_controller_writes", "Objects that syncs have written", Family::default()),
            rollout_phase: register(r, &rollout("phase"), "1 for the phase of the rollout, else 0", Family::default()),
            rollout_step: register(r, &rollout("step"), "The step of the rollout, from 1", Family::default()),
            rollout_parents: register(r, &rollout("parents"), "Parents in the rollout, by state", Family::default()),
            queues,
            registry,
        }
    }

    /// Reports a queue's gauges until the queue is dropped. It replaces an earlier queue with the same labels.
    pub fn watch_queue(&self, labels: Labels, queue: Weak<dyn Backlog>) {
        let mut queues = self.queues.0.lock();
        queues.retain(|(other, queue)| *other != labels && queue.strong_count() > 0);
        queues.push((labels, queue));
    }

    /// The page that `/metrics` serves.
    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.registry).map(|()| bounds::respelled(&page))
    }
}

/// The labels that every `boathook_controller_` series has.
pub fn controller_labels(name: &str, kind: &str) -> Labels {
    vec![("controller_name", name.into()), ("controller_type", kind.into())]
}

/// The gauges of one controller's status. Dropping this removes their series.
pub struct ControllerGauges {
    labels: Labels,
    /// The value of the label `reason`, which only the gauge `ready` has.
    reason: String,
}

impl ControllerGauges {
    pub fn new(name: &str, kind: &str) -> Self {
        Self { labels: controller_labels(name, kind), reason: String::new() }
    }

    pub fn set(&mut self, reason: &str, is_ready: bool, failing: u64) {
        if self.reason != reason {
            METRICS.ready.remove(&self.labels_with_reason());
            self.reason = reason.into();
        }
        METRICS.ready.get_or_create(&self.labels_with_reason()).set(is_ready.into());
        METRICS.failing.get_or_create(&self.labels).set(failing as i64);
    }

    /// Sets the counts that only some controllers have. For `None` there is no series.
    pub fn set_optional(&self, not_ready: Option<u64>, held_deletions: Option<u64>) {
        for (family, count) in [(&METRICS.not_ready, not_ready), (&METRICS.held_deletions, held_deletions)] {
            match count {
                Some(count) => _ = family.get_or_create(&self.labels).set(count as i64),
                None => _ = family.remove(&self.labels),
            }
        }
    }

    fn labels_with_reason(&self) -> Labels {
        let mut labels = self.labels.clone();
        labels.push(("reason", self.reason.clone()));
        labels
    }
}

impl Drop for ControllerGauges {
    fn drop(&mut self) {
        METRICS.ready.remove(&self.labels_with_reason());
        METRICS.failing.remove(&self.labels);
        self.set_optional(None, None);
    }
}

/// A work queue, as its gauges see it.
pub trait Backlog: Send + Sync {
    /// How many items are waiting, and for how long each running item has run.
    fn backlog(&self) -> (usize, Vec<Duration>);
}

/// Reads the gauges of the work queues at each scrape.
#[derive(Debug, Default)]
struct QueueCollector(Mutex<Vec<(Labels, Weak<dyn Backlog>)>>);

impl Collector for QueueCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let queues = self.0.lock();
        let samples = queues.iter().filter_map(|(labels, queue)| {
            let (depth, running) = queue.upgrade()?.backlog();
            let seconds = || running.iter().map(Duration::as_secs_f64);
            let unfinished = seconds().fold(0.0, |sum, seconds| sum + seconds);
            let longest = seconds().fold(0.0, f64::max);
            Some((labels, [depth as f64, unfinished, longest]))
        });
        let samples: Vec<_> = samples.collect();
        let gauges = [
            ("workqueue_depth", "Parents that wait for a sync."),
            ("workqueue_unfinished_work_seconds", "Time that the running syncs have taken so far."),
            ("workqueue_longest_running_processor_seconds", "Time that the oldest running sync has taken so far."),
        ];
        for (index, (name, help)) in gauges.into_iter().enumerate() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, values) in &samples {
                ConstGauge::new(values[index]).encode(family.encode_family(*labels)?)?;
            }
        }
        Ok(())
    }
}

/// Reads the process's CPU time, memory and file descriptors at each scrape.
#[derive(Debug)]
struct ProcessCollector;

impl Collector for ProcessCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let process = metrics_process::collector::collect();
        if let Some(seconds) = process.cpu_seconds_total {
            let metric = encoder.encode_descriptor("process_cpu_seconds", "CPU time.", None, MetricType::Counter)?;
            ConstCounter::new(seconds).encode(metric)?;
        }
        for (name, help, value) in [
            ("process_open_fds", "Open file descriptors.", process.open_fds),
            ("process_max_fds", "The limit on file descriptors.", process.max_fds),
            ("process_resident_memory_bytes", "Resident memory.", process.resident_memory_bytes),
            ("process_virtual_memory_bytes", "Virtual memory.", process.virtual_memory_bytes),
            ("process_virtual_memory_max_bytes", "The limit on virtual memory.", process.virtual_memory_max_bytes),
            ("process_start_time_seconds", "The start of the process, in Unix time.", process.start_time_seconds),
        ] {
            if let Some(value) = value {
                let metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
                ConstGauge::new(value as f64).encode(metric)?;
            }
        }
        Ok(())
    }
}

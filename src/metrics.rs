//! Prometheus metrics, under the names that Metacontroller and its libraries use.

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
use prometheus_client::registry::{Metric, Registry};

pub type Labels = Vec<(&'static str, String)>;
pub type Histograms = Family<Labels, Histogram, Buckets>;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

const REQUEST_SECONDS: Buckets = Buckets(&[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0]);
const QUEUE_SECONDS: Buckets = Buckets(&[1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0, 1000.0]);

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
    queues: Arc<Queues>,
    pub reconciles: Family<Labels, Counter>,
    pub reconcile_errors: Family<Labels, Counter>,
    pub reconcile_time: Histograms,
    pub api_requests: Family<Labels, Counter>,
    pub leader: Family<Labels, Gauge>,
    ready: Family<Labels, Gauge>,
    failing: Family<Labels, Gauge>,
}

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

fn timings(registry: &mut Registry, name: &str, help: &str, buckets: Buckets) -> Histograms {
    register(registry, name, help, Family::new_with_constructor(buckets))
}

impl HookFamilies {
    fn new(registry: &mut Registry, hook: &str) -> Self {
        let r = registry.sub_registry_with_prefix(format!("metacontroller_{hook}"));
        let (dns, tls) = (Buckets(&[0.005, 0.01, 0.025, 0.05]), Buckets(&[0.05, 0.1, 0.25, 0.5]));
        Self {
            requests: register(r, "requests", "Replies of the hook", Family::default()),
            in_flight: register(r, "in_flight_requests", "Calls that wait for the hook", Family::default()),
            duration: timings(r, "request_duration_histogram_seconds", "Time to the hook's reply", REQUEST_SECONDS),
            dns: timings(r, "dns_duration_histogram_seconds", "Time into a call at each DNS event", dns),
            tls: timings(r, "tls_duration_histogram_seconds", "Time into a call at each TLS event", tls),
        }
    }
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::default();
        let queues = Arc::new(Queues::default());
        registry.register_collector(Box::new(queues.clone()));
        registry.register_collector(Box::new(Process));
        let r = &mut registry;
        let reconcile = |suffix| format!("controller_runtime_reconcile{suffix}");
        Self {
            sync: HookFamilies::new(r, "sync"),
            finalize: HookFamilies::new(r, "finalize"),
            customize: HookFamilies::new(r, "customize"),
            queue_adds: register(r, "workqueue_adds", "Parents added to the queue", Family::default()),
            queue_retries: register(r, "workqueue_retries", "Syncs scheduled for later", Family::default()),
            queue_wait: timings(r, "workqueue_queue_duration_seconds", "Time in the queue", QUEUE_SECONDS),
            queue_work: timings(r, "workqueue_work_duration_seconds", "Time of a sync", QUEUE_SECONDS),
            reconciles: register(r, &reconcile(""), "Attempts to start a controller", Family::default()),
            reconcile_errors: register(r, &reconcile("_errors"), "Failed starts of a controller", Family::default()),
            reconcile_time: timings(r, &reconcile("_time_seconds"), "Time to start a controller", REQUEST_SECONDS),
            api_requests: register(r, "rest_client_requests", "Requests to the API server", Family::default()),
            leader: register(r, "leader_election_master_status", "1 on the leader, else 0", Family::default()),
            ready: register(r, "boathook_controller_ready", "1 while the controller runs, else 0", Family::default()),
            failing: register(r, "boathook_controller_failing_parents", "Parents that fail", Family::default()),
            queues,
            registry,
        }
    }

    /// Reports the queue for as long as it lives.
    pub fn watch_queue(&self, labels: Labels, queue: Weak<dyn Backlog>) {
        let mut queues = self.queues.0.lock();
        queues.retain(|(other, queue)| *other != labels && queue.strong_count() > 0);
        queues.push((labels, queue));
    }

    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.registry).map(|()| page)
    }
}

/// The series of one controller's status, which go when this is dropped.
pub struct ControllerGauges {
    /// The last is the reason, which only `ready` has.
    labels: Labels,
}

impl ControllerGauges {
    pub fn new(name: &str, kind: &str) -> Self {
        Self { labels: vec![("controller_name", name.into()), ("controller_type", kind.into()), ("reason", "".into())] }
    }

    pub fn set(&mut self, reason: &str, is_ready: bool, failing: u64) {
        if self.labels[2].1 != reason {
            METRICS.ready.remove(&self.labels);
            self.labels[2].1 = reason.into();
        }
        METRICS.ready.get_or_create(&self.labels).set(is_ready.into());
        METRICS.failing.get_or_create(&self.labels[..2].to_vec()).set(failing as i64);
    }
}

impl Drop for ControllerGauges {
    fn drop(&mut self) {
        METRICS.ready.remove(&self.labels);
        METRICS.failing.remove(&self.labels[..2].to_vec());
    }
}

pub trait Backlog: Send + Sync {
    /// How many items wait, and for how long each running one has run.
    fn backlog(&self) -> (usize, Vec<Duration>);
}

#[derive(Debug, Default)]
struct Queues(Mutex<Vec<(Labels, Weak<dyn Backlog>)>>);

impl Collector for Queues {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let queues = self.0.lock();
        let samples = queues.iter().filter_map(|(labels, queue)| {
            let (depth, running) = queue.upgrade()?.backlog();
            let seconds = || running.iter().map(Duration::as_secs_f64);
            Some((labels, [depth as f64, seconds().fold(0.0, |sum, it| sum + it), seconds().fold(0.0, f64::max)]))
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

#[derive(Debug)]
struct Process;

impl Collector for Process {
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
                ConstGauge::new(value as f64).encode(encoder.encode_descriptor(
                    name,
                    help,
                    None,
                    MetricType::Gauge,
                )?)?;
            }
        }
        Ok(())
    }
}

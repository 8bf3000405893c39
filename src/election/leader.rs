//! Leader election on a Lease, by client-go's rules, so that Metacontroller can be the other candidate.
//!
//! The holder renews the Lease every few seconds. Another candidate takes it once it has not changed for its
//! duration.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::cluster::{Api, Fence, Mode, RENEW_DEADLINE};
use crate::metrics::METRICS;
use crate::object::{Key, Resource};

pub const LEASE_DURATION: Duration = Duration::from_secs(15);
const RETRY_PERIOD: Duration = Duration::from_secs(2);
/// The limit on one attempt to renew. It leaves time for another attempt before the fence closes.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(4);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// Ends the identity of a Boathook process, which is known to stop writing at `RENEW_DEADLINE`.
const FENCED_SUFFIX: &str = "_boathook";
/// The takeover delay for a fenced holder. It is long enough for the holder's fence to close, and short enough to
/// replace the holder within `LEASE_DURATION` of a crash.
const FENCED_TAKEOVER_DELAY: Duration = RENEW_DEADLINE.saturating_add(RETRY_PERIOD);

/// Why the last request about our Lease failed, if it did.
pub type Trouble = Arc<Mutex<Option<String>>>;

pub fn resource() -> Resource {
    Resource::new("coordination.k8s.io/v1", "Lease", "leases", true)
}

/// A name for this process that no other has.
fn identity() -> String {
    format!("{}_{}{FENCED_SUFFIX}", gethostname::gethostname().to_string_lossy(), uuid::Uuid::new_v4())
}

/// The present as a `metav1.MicroTime`.
pub fn now() -> Value {
    format!("{:.6}", Timestamp::now()).into()
}

/// Runs one attempt to renew a Lease. If it hangs, its connection may be dead, so the next attempt opens another.
pub async fn attempt<T>(api: &Api, requests: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(ATTEMPT_TIMEOUT, requests).await.unwrap_or_else(|_| {
        api.reconnect();
        Err(anyhow!("no reply from the API server within {ATTEMPT_TIMEOUT:?}"))
    })
}

/// For how long a Lease must stay unchanged before another candidate may take it.
fn takeover_delay(holder: &str, seconds: Option<u64>) -> Duration {
    match holder {
        "" => Duration::ZERO,
        _ if holder.ends_with(FENCED_SUFFIX) => FENCED_TAKEOVER_DELAY,
        _ => seconds.map_or(LEASE_DURATION, Duration::from_secs),
    }
}

/// This process as a participant in the election.
pub struct Candidate {
    api: Arc<Api>,
    key: Key,
    identity: String,
    last_error: Trouble,
    /// The Lease's spec as it was last read.
    observed_spec: Value,
    /// When `observed_spec` last changed, by our own clock. The times in the Lease come from a clock that may be off.
    observed_at: Instant,
}

impl Candidate {
    pub fn new(api: &Api, key: Key, last_error: Trouble) -> Self {
        let api = Arc::new(api.with_own_connection());
        Self { api, key, last_error, identity: identity(), observed_spec: Value::Null, observed_at: Instant::now() }
    }

    /// Waits until this process is the leader, and returns the fence for its writes.
    pub async fn acquire(&mut self) -> Fence {
        self.set_leader_metric(false);
        info!(lock = %self.key, "Attempting to acquire leader lease...");
        loop {
            if let Some(renewed) = self.acquire_or_renew().await {
                self.set_leader_metric(true);
                info!(lock = %self.key, "Successfully acquired lease");
                return Fence::open(renewed);
            }
            sleep(RETRY_PERIOD.mul_f64(0.25 + fastrand::f64() / 4.0)).await;
        }
    }

    /// Keeps renewing the Lease, and returns when it is lost.
    pub async fn hold(&mut self, fence: &Fence) {
        let mut pause = RETRY_PERIOD;
        while fence.check().is_ok() {
            let renewal = async {
                sleep(pause).await;
                self.acquire_or_renew().await
            };
            pause = match timeout_at(fence.deadline(), renewal).await {
                Ok(Some(renewed)) => {
                    fence.extend(renewed);
                    RETRY_PERIOD.saturating_sub(renewed.elapsed())
                }
                _ => PAUSE_AFTER_FAILURE,
            };
        }
        self.set_leader_metric(false);
    }

    /// Gives up the Lease, so that a standby need not wait for it to expire.
    pub async fn release(self) -> Result<()> {
        let lease = self.api.get(&resource(), &self.key).await?.map(|lease| lease.tree()).transpose()?;
        if let Some(mut lease) = lease.filter(|lease| lease["spec"]["holderIdentity"] == self.identity) {
            lease["spec"]["holderIdentity"] = json!("");
            self.api.update(&resource(), &self.key, &lease, Mode::Write).await?;
        }
        Ok(())
    }

    /// Makes one attempt, and notes its error. If the Lease is ours afterwards, returns when the attempt began.
    async fn acquire_or_renew(&mut self) -> Option<Instant> {
        let started = Instant::now();
        let result = attempt(&self.api.clone(), self.try_acquire_or_renew()).await;
        *self.last_error.lock() = result.as_ref().err().map(|error| format!("{error:#}"));
        match result {
            Ok(is_ours) => is_ours.then_some(started),
            Err(error) => {
                warn!(lock = %self.key, "cannot claim the lease: {error:#}");
                None
            }
        }
    }

    /// Returns whether the Lease is ours afterwards.
    async fn try_acquire_or_renew(&mut self) -> Result<bool> {
        let resource = resource();
        let stored = self.api.get(&resource, &self.key).await?.map(|lease| lease.tree()).transpose()?;
        let mut lease = stored.clone().unwrap_or_else(|| json!({"metadata": {"name": self.key.name()}}));
        let spec = &mut lease["spec"];
        if *spec != self.observed_spec {
            self.observed_spec = spec.clone();
            self.observed_at = Instant::now();
        }
        let holder = spec["holderIdentity"].as_str().unwrap_or_default();
        if holder != self.identity {
            if self.observed_at.elapsed() < takeover_delay(holder, spec["leaseDurationSeconds"].as_u64()) {
                return Ok(false);
            }
            spec["leaseTransitions"] = spec["leaseTransitions"].as_u64().map_or(0, |count| count + 1).into();
            spec["holderIdentity"] = self.identity.as_str().into();
            spec["acquireTime"] = now();
        }
        spec["renewTime"] = now();
        spec["leaseDurationSeconds"] = LEASE_DURATION.as_secs().into();
        let reply = match stored {
            Some(_) => self.api.update(&resource, &self.key, &lease, Mode::Write).await,
            None => self.api.create(&resource, self.key.namespace(), &lease, Mode::Write).await,
        };
        match reply {
            Err(error) if error.is_conflict() => Ok(false),
            reply => Ok(reply.map(|_| true)?),
        }
    }

    fn set_leader_metric(&self, is_leader: bool) {
        METRICS.leader.get_or_create(&vec![("name", self.key.name().to_owned())]).set(is_leader.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fenced_holder_is_replaced_before_its_lease_has_run_out() {
        for (holder, seconds, expected) in [("", 15, 0), (&*identity(), 15, 12), ("host_1", 15, 15), ("host_1", 60, 60)]
        {
            assert_eq!(takeover_delay(holder, Some(seconds)).as_secs(), expected, "{holder}");
        }
        // A standby looks at least every half `RETRY_PERIOD`: once to see the last renewal, and once to take over.
        assert!(RENEW_DEADLINE < FENCED_TAKEOVER_DELAY && FENCED_TAKEOVER_DELAY + RETRY_PERIOD < LEASE_DURATION);
    }
}

//! Leader election on a Lease, by client-go's rules, so that Metacontroller can be the other candidate.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use crate::cluster::{Api, Fence, Mode, RENEW_DEADLINE};
use crate::metrics::METRICS;
use crate::object::{Key, Resource};

pub const DURATION: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);
/// Marks a holder that is known to stop at `RENEW_DEADLINE`.
const FENCED: &str = "_boathook";
/// After such a holder's fence has shut, and early enough to replace it within `DURATION` of a crash.
const FENCED_SILENCE: Duration = RENEW_DEADLINE.saturating_add(RETRY);

/// Why the last request about our Lease failed, if it did.
pub type Trouble = Arc<Mutex<Option<String>>>;

pub fn resource() -> Resource {
    Resource::new("coordination.k8s.io/v1", "Lease", "leases", true)
}

/// A name for this process that no other has.
fn identity() -> String {
    format!("{}_{}{FENCED}", gethostname::gethostname().to_string_lossy(), uuid::Uuid::new_v4())
}

pub fn now() -> Value {
    format!("{:.6}", Timestamp::now()).into()
}

/// For how long a Lease must stay as it is before it can be taken.
fn patience(holder: &str, seconds: Option<u64>) -> Duration {
    match holder {
        "" => Duration::ZERO,
        _ if holder.ends_with(FENCED) => FENCED_SILENCE,
        _ => seconds.map_or(DURATION, Duration::from_secs),
    }
}

pub struct Candidate {
    api: Arc<Api>,
    key: Key,
    identity: String,
    trouble: Trouble,
    /// The spec as last read, and since when it has been so. Only our own clock is trusted.
    seen: (Value, Instant),
}

impl Candidate {
    pub fn new(api: Arc<Api>, key: Key, trouble: Trouble) -> Self {
        Self { api, key, trouble, identity: identity(), seen: (Value::Null, Instant::now()) }
    }

    pub async fn acquire(&mut self) -> Fence {
        self.report(0);
        info!(lock = %self.key, "Attempting to acquire leader lease...");
        loop {
            if let Some(renewed) = self.claim(Instant::now() + RENEW_DEADLINE).await {
                self.report(1);
                info!(lock = %self.key, "Successfully acquired lease");
                return Fence::open(renewed);
            }
            sleep(RETRY.mul_f64(0.25 + fastrand::f64() / 4.0)).await;
        }
    }

    /// Renews the lease, and returns when it is lost.
    pub async fn hold(&mut self, fence: &Fence) {
        loop {
            sleep(RETRY).await;
            if fence.check().is_err() {
                return self.report(0);
            }
            self.claim(fence.deadline()).await.inspect(|renewed| fence.extend(*renewed));
        }
    }

    /// Lets a standby take over without waiting for the lease to run out.
    pub async fn release(self) -> Result<()> {
        let lease = self.api.get(&resource(), &self.key).await?.map(|lease| lease.tree()).transpose()?;
        if let Some(mut lease) = lease.filter(|lease| lease["spec"]["holderIdentity"] == self.identity) {
            lease["spec"]["holderIdentity"] = json!("");
            self.api.update(&resource(), &self.key, &lease, Mode::Write).await?;
        }
        Ok(())
    }

    /// If the lease is ours, the time from which it counts.
    async fn claim(&mut self, deadline: Instant) -> Option<Instant> {
        let started = Instant::now();
        let result = timeout_at(deadline, self.try_claim()).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        *self.trouble.lock() = result.as_ref().err().map(|error| format!("{error:#}"));
        let is_ours = result.inspect_err(|error| warn!(lock = %self.key, "cannot claim the lease: {error:#}"));
        is_ours.is_ok_and(|is_ours| is_ours).then_some(started)
    }

    async fn try_claim(&mut self) -> Result<bool> {
        let resource = resource();
        let stored = self.api.get(&resource, &self.key).await?.map(|lease| lease.tree()).transpose()?;
        let mut lease = stored.clone().unwrap_or_else(|| json!({"metadata": {"name": self.key.name()}}));
        let spec = &mut lease["spec"];
        if *spec != self.seen.0 {
            self.seen = (spec.clone(), Instant::now());
        }
        let holder = spec["holderIdentity"].as_str().unwrap_or_default();
        if holder != self.identity {
            if self.seen.1.elapsed() < patience(holder, spec["leaseDurationSeconds"].as_u64()) {
                return Ok(false);
            }
            spec["leaseTransitions"] = spec["leaseTransitions"].as_u64().map_or(0, |count| count + 1).into();
            spec["holderIdentity"] = self.identity.as_str().into();
            spec["acquireTime"] = now();
        }
        spec["renewTime"] = now();
        spec["leaseDurationSeconds"] = DURATION.as_secs().into();
        let reply = match stored {
            Some(_) => self.api.update(&resource, &self.key, &lease, Mode::Write).await,
            None => self.api.create(&resource, self.key.namespace(), &lease, Mode::Write).await,
        };
        match reply {
            Err(error) if error.is_conflict() => Ok(false),
            reply => Ok(reply.map(|_| true)?),
        }
    }

    fn report(&self, status: i64) {
        METRICS.leader.get_or_create(&vec![("name", self.key.name().to_owned())]).set(status);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fenced_holder_is_replaced_before_its_lease_has_run_out() {
        for (holder, seconds, expected) in [("", 15, 0), (&*identity(), 15, 12), ("host_1", 15, 15), ("host_1", 60, 60)]
        {
            assert_eq!(patience(holder, Some(seconds)).as_secs(), expected, "{holder}");
        }
        // A standby looks at least every half `RETRY`: once to see the last renewal, and once to take over.
        assert!(RENEW_DEADLINE < FENCED_SILENCE && FENCED_SILENCE + RETRY < DURATION);
    }
}

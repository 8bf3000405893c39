//! Bounds the requests that the process has in flight.
//!
//! The API server gives all ServiceAccounts one pool of seats, and queues what does not fit. Without a bound of our
//! own, writes that hang in an admission webhook would take every seat, from other clients and from our own Lease.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Requests that tend to hang together: the reads or the writes of one resource.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Flow {
    /// The fingerprint of the group and the kind. It is 0 for requests such as discovery.
    pub resource: u64,
    pub is_write: bool,
}

pub struct Seats {
    all: Arc<Semaphore>,
    /// One flow gets half of the seats at most, so that a resource that hangs leaves room for the rest.
    per_flow: usize,
    flows: Mutex<HashMap<Flow, Weak<Semaphore>>>,
}

/// The right to have one request in flight.
pub struct Seat {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Seats {
    pub fn new(count: usize) -> Arc<Self> {
        let count = count.min(Semaphore::MAX_PERMITS);
        Arc::new(Self { all: Semaphore::new(count).into(), per_flow: count.div_ceil(2), flows: Mutex::default() })
    }

    /// Waits for a seat. Those who wait are served in order.
    pub async fn take(&self, flow: Flow) -> Seat {
        let of_flow = self.share_of(flow).acquire_owned().await;
        Seat { _permits: [of_flow.ok(), self.all.clone().acquire_owned().await.ok()] }
    }

    fn share_of(&self, flow: Flow) -> Arc<Semaphore> {
        let mut flows = self.flows.lock();
        flows.get(&flow).and_then(Weak::upgrade).unwrap_or_else(|| {
            flows.retain(|_, share| share.strong_count() > 0);
            let share = Arc::new(Semaphore::new(self.per_flow));
            flows.insert(flow, Arc::downgrade(&share));
            share
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn one_flow_gets_half_and_all_flows_get_no_more_than_the_whole() {
        let seats = Seats::new(6);
        let take_all = |resource| {
            Vec::from_iter(std::iter::from_fn(|| seats.take(Flow { resource, is_write: true }).now_or_never()))
        };
        let [first, second, third] = [1, 2, 3].map(take_all);
        assert_eq!([first.len(), second.len(), third.len()], [3, 3, 0]);
        drop(first);
        assert_eq!(take_all(3).len(), 3);
    }
}

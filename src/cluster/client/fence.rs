//! Stops a process from writing once it may have lost its Lease.
//!
//! A process that was frozen can wake up after another has taken over. So each write first checks a deadline, which
//! only a timely renewal of the Lease extends.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// For how long after a renewal the holder may act. Other candidates wait longer than this before they take over.
pub const RENEW_DEADLINE: Duration = Duration::from_secs(10);

/// The deadline until which this process may write. A fence that has closed stays closed, since whatever was decided
/// before then is out of date.
#[derive(Clone)]
pub struct Fence(Arc<Mutex<Instant>>);

#[derive(Debug, thiserror::Error)]
#[error("this replica's lease has run out")]
pub struct Lapsed;

impl Fence {
    /// Opens a fence for a Lease that was just acquired. `renewed` is when the request was sent, since the server
    /// may have handled it at any time after that.
    pub fn open(renewed: Instant) -> Self {
        Self(Arc::new(Mutex::new(renewed + RENEW_DEADLINE)))
    }

    /// Moves the deadline after a renewal, unless the fence has closed.
    pub fn extend(&self, renewed: Instant) {
        let mut deadline = self.0.lock();
        if Instant::now() < *deadline {
            *deadline = renewed + RENEW_DEADLINE;
        }
    }

    pub fn deadline(&self) -> Instant {
        *self.0.lock()
    }

    pub fn check(&self) -> Result<(), Lapsed> {
        if Instant::now() < self.deadline() { Ok(()) } else { Err(Lapsed) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_renewal_that_comes_too_late_does_not_reopen_it() {
        let fence = Fence::open(Instant::now());
        for (seconds, is_open) in [(9, true), (9, true), (10, false), (0, false)] {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            fence.extend(Instant::now());
            assert_eq!(fence.check().is_ok(), is_open);
        }
    }
}

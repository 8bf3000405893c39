//! How long a sync waits for another cluster.
//!
//! A sync that a real change caused waits a second, and then goes on without the cluster. A retry follows, which
//! nothing waits for, and which therefore waits for as long as the cluster needs. So a slow cluster still gets its
//! writes, and holds up nothing else.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::sync::permits::SyncPermits;

/// After this long, a waiting sync gives its share of the controller's capacity to other parents.
const STEP: Duration = Duration::from_millis(100);
const PATIENCE_WHEN_AWAITED: Duration = Duration::from_secs(1);
/// Longer than an admission webhook may take, which is 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GaveUp {
    /// Something else must not wait any longer.
    ForOthers,
    /// The cluster has taken longer than any request should.
    Hung,
}

/// Waits for `work`, or drops it. `waiters` bounds the long waits for one cluster. Without `permits`, only
/// `LONGEST_WAIT` applies.
pub async fn wait<T>(
    work: impl Future<Output = T>,
    permits: Option<&SyncPermits>,
    waiters: Option<&Semaphore>,
) -> Result<T, GaveUp> {
    let started = Instant::now();
    let mut work = pin!(work);
    if let Ok(done) = timeout(STEP, &mut work).await {
        return Ok(done);
    }
    let _waiter = waiters.map(Semaphore::try_acquire).transpose().map_err(|_| GaveUp::ForOthers)?;
    permits.inspect(|permits| permits.release_all());
    loop {
        match timeout(STEP, &mut work).await {
            Ok(done) => return Ok(done),
            Err(_) if started.elapsed() >= LONGEST_WAIT => return Err(GaveUp::Hung),
            Err(_) if started.elapsed() >= PATIENCE_WHEN_AWAITED && permits.is_some_and(SyncPermits::is_awaited) => {
                return Err(GaveUp::ForOthers);
            }
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::time::sleep;

    use super::*;
    use crate::sync::permits::Workers;

    #[tokio::test(start_paused = true)]
    async fn a_sync_steps_aside_and_gives_up_only_if_it_must() {
        // How long the cluster takes, from when on something waits for the sync, and whether there is room to wait.
        for (takes, awaited_from, has_room, expected, ends_at, keeps_permits) in [
            (50, 0, true, Ok(()), 50, true),
            (950, 0, true, Ok(()), 950, false),
            (5_050, 0, true, Err(GaveUp::ForOthers), 1_000, false),
            (5_050, 60_000, true, Ok(()), 5_050, false),
            (5_050, 3_000, true, Err(GaveUp::ForOthers), 3_000, false),
            (50_000, 60_000, true, Err(GaveUp::Hung), 40_000, false),
            (950, 60_000, false, Err(GaveUp::ForOthers), 100, true),
        ] {
            let (workers, places) = (Workers::new(1), Arc::new(Semaphore::new(1)));
            let worker = workers.permits.clone().try_acquire_owned().unwrap();
            let place = places.clone().try_acquire_owned().unwrap();
            let started = Instant::now();
            let is_awaited = move || started.elapsed() >= Duration::from_millis(awaited_from);
            let permits = SyncPermits::new(&workers, worker, place, is_awaited);
            let waiters = Semaphore::new(has_room.into());

            let result = wait(sleep(Duration::from_millis(takes)), Some(&permits), Some(&waiters)).await;

            assert_eq!((result, started.elapsed().as_millis()), (expected, ends_at), "{takes} {awaited_from}");
            let free = (workers.permits.available_permits(), places.available_permits());
            assert_eq!(free, if keeps_permits { (0, 0) } else { (1, 1) }, "{takes} {awaited_from}");
        }
    }
}

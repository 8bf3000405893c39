//! How long a sync waits for another cluster.
//!
//! A sync that a real change caused waits a second, and then goes on without the cluster. A retry follows, which
//! waits for as long as the cluster needs, or until the next change comes. So a slow cluster still gets its writes, and
//! holds up nothing else.

use std::pin::pin;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use crate::sync::permits::SyncPermits;

/// After this long, a waiting sync gives its share of the controller's capacity to other parents.
const RELEASE_PERMITS_AFTER: Duration = Duration::from_millis(100);
/// How often a waiting sync checks whether to give up.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long a sync waits if a change caused it, or is queued behind it.
const PATIENCE_WHEN_AWAITED: Duration = Duration::from_secs(1);
/// Longer than an admission webhook may take, which is 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GaveUp {
    /// A change has come so soon after a retry began that this says nothing new about the cluster.
    Interrupted,
    /// Something else must not wait any longer.
    ForOthers,
    /// The cluster has taken longer than any request should.
    Hung,
}

/// Waits for `work`, or drops it. `waiters` bounds the long waits for one cluster. `was_slow` says that the last sync
/// gave up on it. Without `permits`, only `LONGEST_WAIT` applies.
pub async fn wait<T>(
    work: impl Future<Output = T>,
    permits: Option<&SyncPermits>,
    waiters: Option<&Semaphore>,
    was_slow: bool,
) -> Result<T, GaveUp> {
    let started = Instant::now();
    let mut work = pin!(work);
    // The next change ends the wait of a retry at once. This is `None` in any other sync.
    let retry = permits.filter(|permits| was_slow && !permits.is_awaited());
    let wait_with_permits = if was_slow { Duration::ZERO } else { RELEASE_PERMITS_AFTER };
    if let Ok(done) = timeout(wait_with_permits, &mut work).await {
        return Ok(done);
    }
    let _waiter = waiters.map(Semaphore::try_acquire).transpose().map_err(|_| GaveUp::ForOthers)?;
    permits.inspect(|permits| permits.release_all());
    let has_had_its_time = || started.elapsed() >= PATIENCE_WHEN_AWAITED;
    loop {
        tokio::select! {
            biased;
            done = &mut work => return Ok(done),
            Some(()) = OptionFuture::from(retry.map(SyncPermits::until_awaited)) => {
                return Err(if has_had_its_time() { GaveUp::ForOthers } else { GaveUp::Interrupted });
            }
            () = sleep(CHECK_INTERVAL) => {}
        }
        if started.elapsed() >= LONGEST_WAIT {
            return Err(GaveUp::Hung);
        }
        if has_had_its_time() && permits.is_some_and(SyncPermits::is_awaited) {
            return Err(GaveUp::ForOthers);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::Notify;

    use super::*;
    use crate::sync::permits::Workers;

    #[tokio::test(start_paused = true)]
    async fn a_sync_steps_aside_and_gives_up_only_if_it_must() {
        // How long the cluster takes, from when on something waits for the sync, whether the cluster was slow before,
        // and whether there is room to wait.
        for (takes, awaited_from, was_slow, has_room, expected, ends_at, keeps_permits) in [
            (50, 0, false, true, Ok(()), 50, true),
            (950, 0, false, true, Ok(()), 950, false),
            (5_050, 0, false, true, Err(GaveUp::ForOthers), 1_000, false),
            (5_050, 60_000, false, true, Ok(()), 5_050, false),
            (5_050, 3_000, false, true, Err(GaveUp::ForOthers), 3_000, false),
            (50_000, 60_000, false, true, Err(GaveUp::Hung), 40_000, false),
            (950, 60_000, false, false, Err(GaveUp::ForOthers), 100, true),
            (50, 0, true, true, Ok(()), 50, false),
            (5_050, 0, true, true, Err(GaveUp::ForOthers), 1_000, false),
            (5_050, 230, true, true, Err(GaveUp::Interrupted), 230, false),
            (5_050, 3_030, true, true, Err(GaveUp::ForOthers), 3_030, false),
        ] {
            let (workers, places) = (Workers::new(1), Arc::new(Semaphore::new(1)));
            let worker = workers.permits.clone().try_acquire_owned().unwrap();
            let place = places.clone().try_acquire_owned().unwrap();
            let (started, change_during_sync) = (Instant::now(), Arc::new(Notify::new()));
            let change_comes = started + Duration::from_millis(awaited_from);
            let permits = SyncPermits::new(
                &workers,
                worker,
                place,
                move || Instant::now() >= change_comes,
                change_during_sync.clone(),
            );
            tokio::spawn(async move {
                tokio::time::sleep_until(change_comes).await;
                change_during_sync.notify_waiters();
            });
            let waiters = Semaphore::new(has_room.into());

            let result = wait(sleep(Duration::from_millis(takes)), Some(&permits), Some(&waiters), was_slow).await;

            let case = format!("{takes} {awaited_from} {was_slow}");
            assert_eq!((result, started.elapsed().as_millis()), (expected, ends_at), "{case}");
            let free = (workers.permits.available_permits(), places.available_permits());
            assert_eq!(free, if keeps_permits { (0, 0) } else { (1, 1) }, "{case}");
        }
    }
}

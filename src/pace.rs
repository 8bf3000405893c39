//! Rate limits and backoff.

use std::time::Duration;

use tokio::time::Instant;

/// Exponential backoff: `first`, doubled `attempt` times, and at most `longest`.
pub fn backoff(first: Duration, attempt: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(attempt)).min(longest)
}

/// A token bucket that starts full.
#[derive(Clone, Debug)]
pub struct Bucket {
    per_second: f64,
    burst: f64,
    tokens: f64,
    refilled_at: Instant,
}

impl Bucket {
    pub fn new(per_second: f64, burst: u32) -> Self {
        Self { per_second, burst: burst.into(), tokens: burst.into(), refilled_at: Instant::now() }
    }

    /// Takes a token even if none is left, and returns how long to wait before using it.
    pub fn reserve(&mut self) -> Duration {
        self.refill();
        self.tokens -= 1.0;
        Duration::try_from_secs_f64(-self.tokens / self.per_second).unwrap_or_default()
    }

    /// Takes a token if one is left, and returns whether it did.
    pub fn try_take(&mut self) -> bool {
        self.refill();
        let is_available = self.tokens >= 1.0;
        if is_available {
            self.tokens -= 1.0;
        }
        is_available
    }

    /// How long it takes until `try_take` succeeds.
    pub fn time_until_token(&mut self) -> Duration {
        self.refill();
        Duration::try_from_secs_f64((1.0 - self.tokens) / self.per_second).unwrap_or_default()
    }

    fn refill(&mut self) {
        let now = Instant::now();
        self.tokens = (self.tokens + (now - self.refilled_at).as_secs_f64() * self.per_second).min(self.burst);
        self.refilled_at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_bucket_allows_its_burst_and_then_its_rate() {
        let mut bucket = Bucket::new(10.0, 2);
        assert_eq!([(); 4].map(|()| bucket.reserve().as_millis()), [0, 0, 100, 200]);
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!([(); 3].map(|()| bucket.try_take()), [true, true, false]);
    }
}

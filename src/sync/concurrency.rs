//! Bounds the requests that one sync has in flight.

use futures::{StreamExt, stream};

const CONCURRENT_REQUESTS: usize = 16;

/// Runs `requests` a few at a time, and returns their results in order.
pub async fn concurrently<F: Future>(requests: Vec<F>) -> Vec<F::Output> {
    stream::iter(requests).buffered(CONCURRENT_REQUESTS).collect().await
}

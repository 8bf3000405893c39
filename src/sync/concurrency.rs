//! Bounds the requests that one sync has in flight.

use futures::{StreamExt, stream};

const CONCURRENT_REQUESTS: usize = 16;
/// How many bytes of children may be in flight at once. They are held as trees, at up to a hundred times that size.
const CONCURRENT_BYTES: usize = 256 << 10;

/// Runs `requests` a few at a time, and returns their results in order.
pub async fn concurrently<F: Future>(requests: Vec<F>) -> Vec<F::Output> {
    stream::iter(requests).buffered(CONCURRENT_REQUESTS).collect().await
}

/// Like `concurrently`, for requests about children. The more bytes the `largest` has, the fewer run at a time.
pub async fn concurrently_by_size<F: Future>(requests: Vec<F>, largest: Option<usize>) -> Vec<F::Output> {
    let limit = CONCURRENT_BYTES / largest.unwrap_or_default().max(1);
    stream::iter(requests).buffered(limit.clamp(1, CONCURRENT_REQUESTS)).collect().await
}

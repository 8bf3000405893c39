//! Bounds the requests that one sync has in flight.

use std::collections::HashMap;

use futures::future::join_all;
use futures::{StreamExt, stream};

use crate::object::ClusterName;

const CONCURRENT_REQUESTS: usize = 16;
/// How many bytes of children may be in flight at once. They are held as trees, at up to a hundred times that size.
const CONCURRENT_BYTES: usize = 256 << 10;

/// Runs `requests` a few at a time, and returns their results in order.
pub async fn concurrently<F: Future>(requests: Vec<F>) -> Vec<F::Output> {
    stream::iter(requests).buffered(CONCURRENT_REQUESTS).collect().await
}

/// Like `concurrently`, for requests about children. The more bytes the `largest` has, the fewer run at a time.
async fn concurrently_by_size<F: Future>(requests: Vec<F>, largest: Option<usize>) -> Vec<F::Output> {
    let limit = CONCURRENT_BYTES / largest.unwrap_or_default().max(1);
    stream::iter(requests).buffered(limit.clamp(1, CONCURRENT_REQUESTS)).collect().await
}

/// Like `concurrently_by_size`, with each cluster's requests apart, so that a slow cluster holds up no other.
pub async fn concurrently_by_cluster<F: Future>(
    requests: Vec<(Option<&ClusterName>, F)>,
    largest: Option<usize>,
) -> Vec<F::Output> {
    let mut by_cluster = HashMap::<_, (Vec<_>, Vec<_>)>::new();
    for (position, (cluster, request)) in requests.into_iter().enumerate() {
        let (positions, requests) = by_cluster.entry(cluster).or_default();
        positions.push(position);
        requests.push(request);
    }
    let (positions, runs): (Vec<_>, Vec<_>) = by_cluster
        .into_values()
        .map(|(positions, requests)| (positions, concurrently_by_size(requests, largest)))
        .unzip();
    let mut results = Vec::from_iter(positions.into_iter().flatten().zip(join_all(runs).await.into_iter().flatten()));
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

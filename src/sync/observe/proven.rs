//! Finds the object that an entry of a ledger stands for, in this or another cluster.

use std::sync::Arc;

use crate::api::ledger::Place;
use crate::cluster::{Api, Subscription};
use crate::object::Object;
use crate::plan::ownership::ledger::Ledger;
use crate::sync::error::Result;

/// The child at `place`, or `None` if it is gone. That is confirmed by a GET, since the cache may lag.
pub async fn find_proven(
    api: &Api,
    ledger: &Ledger,
    cache: &Subscription,
    place: &Place,
) -> Result<Option<Arc<Object>>> {
    let is_proven = |object: &Arc<Object>| ledger.proves(&cache.resource, object);
    let key = place.key();
    Ok(match cache.get(&key)?.filter(|object| object.has_body() && is_proven(object)) {
        Some(cached) => Some(cached),
        None => cache.fetch(api, &key).await?.filter(is_proven),
    })
}

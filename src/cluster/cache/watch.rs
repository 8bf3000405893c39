//! One watch request: it feeds a store until the server ends it, or its connection turns out to be dead.

use std::ops::Range;
use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::store::Store;
use crate::cluster::client::list::{Page, Scope, decode};
use crate::cluster::client::{Api, ApiError};

/// After how long the server is asked to end a watch. It is random, so that watches do not all reconnect at once.
const WATCH_SECONDS: Range<u64> = 240..300;
/// The same over HTTP/1.1, which has no pings. There, only a watch that fails to end shows a dead connection.
const UNPINGED_WATCH_SECONDS: Range<u64> = 15..20;
/// How much longer than that a watch may be silent.
const GRACE: Duration = Duration::from_secs(5);

/// A watch that was down for longer is followed by a list. A watch does not tell when it has delivered what was
/// missed, so syncs would act on the old state meanwhile.
const LONGEST_GAP: Duration = Duration::from_secs(2);

/// One line of a watch's response.
#[derive(Deserialize)]
pub struct WatchEvent<'a> {
    pub r#type: &'a str,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

/// How a watch ended, if it was without an error.
#[derive(PartialEq)]
pub enum End {
    OnTime,
    /// As when the API server shuts down.
    Early,
}

/// Follows a watch from `version`, and keeps `version` up to date.
pub async fn follow(api: &Api, store: &Store, scope: &Scope, version: &mut String) -> Result<End, ApiError> {
    let seconds = fastrand::u64(if api.has_pings() { WATCH_SECONDS } else { UNPINGED_WATCH_SECONDS });
    let duration = Duration::from_secs(seconds);
    let parameters = [
        ("watch", "true"),
        ("allowWatchBookmarks", "true"),
        ("resourceVersion", version),
        ("timeoutSeconds", &seconds.to_string()),
    ];
    let path = scope.path(&store.resource, &parameters);
    let silence_limit = duration + GRACE;
    let dead_connection = |_| {
        api.reconnect();
        ApiError::plain(format!("the API server has sent nothing for {silence_limit:?}"))
    };

    let started = Instant::now();
    let mut body = timeout(silence_limit, api.watch(&path)).await.map_err(dead_connection)??.into_body();
    if store.interrupted_for() > LONGEST_GAP {
        return Err(ApiError::expired("the watch was down for too long"));
    }
    store.set_watching();
    let mut partial_line = Vec::new();
    while let Some(frame) = timeout(silence_limit, body.frame()).await.map_err(dead_connection)? {
        let Ok(data) = frame.map_err(ApiError::no_reply)?.into_data() else { continue };
        let mut rest = &data[..];
        while let Some(end) = memchr::memchr(b'\n', rest) {
            if partial_line.is_empty() {
                handle_event(store, &rest[..end], version)?;
            } else {
                partial_line.extend_from_slice(&rest[..end]);
                handle_event(store, &std::mem::take(&mut partial_line), version)?;
            }
            rest = &rest[end + 1..];
        }
        partial_line.extend_from_slice(rest);
    }
    store.drop_unwanted_bodies();
    Ok(if started.elapsed() < duration { End::Early } else { End::OnTime })
}

/// Applies one watch event to the store, and moves `version` to the event's resourceVersion.
fn handle_event(store: &Store, line: &[u8], version: &mut String) -> Result<(), ApiError> {
    let Ok(WatchEvent { r#type, object: raw }) = serde_json::from_slice(line) else {
        warn!(resource = store.resource.hook_key, "skipped a watch event that is not JSON");
        return Ok(());
    };
    if r#type == "ERROR" {
        return Err(serde_json::from_str(raw.get()).unwrap_or_else(ApiError::no_reply));
    }
    let Some(object) = decode(&store.resource, raw) else { return Ok(()) };
    let number = object.version();
    *version = match number {
        0 => serde_json::from_str::<Page>(raw.get()).map_err(ApiError::no_reply)?.metadata.resource_version,
        number => number.to_string(),
    };
    match r#type {
        "ADDED" | "MODIFIED" => store.add(object),
        "DELETED" => store.delete(&object),
        _ => {}
    }
    store.set_last_sync_version(number);
    // An emptied store needs a new list.
    store.check_capacity().map_err(|error| ApiError::expired(&error.message))
}

//! Runs controllers.
//!
//! ```text
//! watches ─▶ triggers ─▶ queue ─▶ observe ─▶ hook ─▶ compare ─▶ plan ─▶ execute
//! ```
//!
//! The `Manager` keeps one `Controller` per CompositeController and DecoratorController. Both
//! kinds go through the same pipeline, in `sync`.

mod breaker;
mod compare;
mod credentials;
mod execute;
mod hooks;
mod instance;
mod interests;
mod manager;
mod memory;
mod observe;
mod queue;
mod related;
mod rolling;
mod sync;
mod triggers;
mod turn;

use std::time::Duration;

use futures::{StreamExt, stream};
use url::Url;

pub use manager::Manager;

use crate::object::Shard;
use crate::object::selector::Selector;

/// The `tracing` target of the line that each write logs.
pub const ACTIONS: &str = "boathook::action";

/// How many requests one sync has in flight.
const CONCURRENT_REQUESTS: usize = 16;

pub struct Settings {
    /// Concurrent hook calls per controller.
    pub workers: usize,
    pub discovery_interval: Duration,
    /// Zero is never.
    pub resync_interval: Duration,
    /// Which controllers to run.
    pub selector: Selector,
    /// Which parents to sync.
    pub shard: Shard,
    /// The field manager, if children are written by server-side apply.
    pub server_side: Option<String>,
    pub largest_reply: usize,
    /// A local server that takes the place of every hook's.
    pub hook_server: Option<Url>,
}

/// The results, in order.
async fn concurrently<F: Future>(requests: Vec<F>) -> Vec<F::Output> {
    stream::iter(requests).buffered(CONCURRENT_REQUESTS).collect().await
}

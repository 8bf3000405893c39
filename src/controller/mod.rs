//! Runs controllers.
//!
//! ```text
//! watches ─▶ triggers ─▶ queue ─▶ observe ─▶ hook ─▶ mark ─▶ compare ─▶ plan ─▶ execute
//! ```
//!
//! The `Manager` keeps one `Controller` per CompositeController and DecoratorController. Both
//! kinds go through the same pipeline, in `sync`.

mod breaker;
mod compare;
mod credentials;
mod declaration;
mod execute;
mod hooks;
mod instance;
mod interests;
mod journal;
mod ledgers;
mod manager;
mod marking;
mod memory;
mod observe;
mod origin;
mod overview;
mod problem;
mod queue;
mod rehearsal;
mod related;
mod reporter;
mod rolling;
mod supervisor;
mod sync;
mod teardown;
mod triggers;
mod turn;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::RwLock;
use tracing::{Instrument, Span};
use url::Url;

pub use declaration::Declaration;
pub use journal::Journal;
pub use manager::Manager;
pub use overview::ParentName;
pub use rehearsal::Rehearsal;

use crate::object::selector::Selector;
use crate::object::{Namespaces, Shard};
use crate::plan::readiness::ReadyParents;

/// The `tracing` target of the line that each write logs.
pub const ACTIONS: &str = "boathook::action";

/// The `tracing` target of spans. It is outside `boathook`, so that they cost nothing unless they are exported.
pub const TRACES: &str = "traces";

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
    pub namespaces: Namespaces,
    /// The field manager, if children are written by server-side apply.
    pub server_side: Option<String>,
    pub largest_reply: usize,
    /// A local server that takes the place of every hook's.
    pub hook_server: Option<Url>,
    /// A sync ends when it comes to one of these hooks.
    pub withheld_hooks: &'static [&'static str],
    /// Where syncs are kept for the inspector.
    pub journal: Option<Arc<Journal>>,
    /// From all composites, since one's child may be another's parent.
    pub ready_parents: RwLock<ReadyParents>,
}

/// Runs `work` in `span`, which has the field `otel.status_description` for its error.
async fn traced<T>(span: Span, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    work.instrument(span.clone()).await.inspect_err(|error| {
        span.record("otel.status_description", format!("{error:#}"));
    })
}

/// The results, in order.
async fn concurrently<F: Future>(requests: Vec<F>) -> Vec<F::Output> {
    stream::iter(requests).buffered(CONCURRENT_REQUESTS).collect().await
}

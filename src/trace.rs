//! The `tracing` targets that commands select by, and spans that record their error.

use std::fmt::Display;

use tracing::{Instrument, Span};

/// The target of the line that each write logs.
pub const ACTIONS: &str = "boathook::action";

/// The target of spans. It is outside `boathook`, so that spans cost nothing unless they are exported.
pub const TRACES: &str = "traces";

/// Runs `work` in `span`, which must have the field `otel.status_description` for the error.
pub async fn traced<T, E: Display>(span: Span, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let result = work.instrument(span.clone()).await;
    if let Err(error) = &result {
        span.record("otel.status_description", format!("{error:#}"));
    }
    result
}

//! Brings the failure of a sync into the parent's `Ready` condition.

use std::sync::Arc;
use std::time::Duration;

use super::context::SyncContext;
use super::error::SyncError;
use super::observe::reader::Reader;
use super::report::SyncReport;
use super::state::SyncState;
use crate::object::Object;
use crate::plan::closing_plan;
use crate::plan::parent::ParentContext;
use crate::plan::ready_condition::SyncFailure;

/// While a parent keeps failing, the cause in its `Ready` condition changes at most this often.
const FAILURE_REPORT_INTERVAL: Duration = Duration::from_secs(5);

/// What has failed so far. A lost race, a pause and a stop are no failures.
pub fn so_far(reader: &Reader, state: &SyncState, report: &SyncReport) -> Option<SyncFailure> {
    let failures = report.errors.iter().filter(|it| matches!(it, SyncError::Failed(_) | SyncError::HookDown(_)));
    let causes = Vec::from_iter(failures.map(SyncError::to_string));
    let was_just_reported = state.failure_reported.is_some_and(|time| time.elapsed() < FAILURE_REPORT_INTERVAL);
    (!causes.is_empty()).then(|| SyncFailure {
        causes,
        was_just_reported,
        unavailable_clusters: reader.unavailable_clusters(),
    })
}

/// Writes the failure to the parent's status, for a sync that failed before its status was stored.
pub async fn write_to_status(
    context: &SyncContext<'_>,
    parent: &ParentContext<'_>,
    state: &SyncState,
    report: &mut SyncReport,
) {
    let Some(failure) = so_far(&context.reader, state, report) else { return };
    // This sync may have written the parent. If someone has edited it, the next sync is due already.
    let is_same_spec = |now: &Arc<Object>| (now.uid(), now.generation()) == (parent.uid(), parent.object.generation());
    let Some(now) = context.reader.cached_parent().ok().flatten().filter(is_same_spec) else { return };
    let parent = ParentContext::new(parent.spec, parent.kind, now);
    let plan = closing_plan::plan_after_failure(&parent, &failure, &context.environment());
    // If this write fails too, the first cause is still the one to report, and the retry repeats both.
    let errors = std::mem::take(&mut report.errors);
    _ = context.executor(&parent, state).execute(plan, report).await;
    report.errors = errors;
}

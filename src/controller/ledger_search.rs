//! Finds the ledgers that a controller already has when it starts, so that those of deleted parents are closed.
//!
//! Ledgers are watched only by controllers that use them, since the others need no rights to them.

use std::time::Duration;

use tokio::time::sleep;

use super::instance::Controller;
use super::queue::Cause;
use crate::api::ledger::{CONTROLLER_LABEL, NAMESPACE};
use crate::api::revision;
use crate::api::status::ControllerStatus;
use crate::cluster::{ApiError, Scope};
use crate::object::ParentId;
use crate::object::Query;
use crate::object::selector::Selector;
use crate::pace::backoff;
use crate::plan::ownership::ledger::Ledger;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

fn labelled_for(controller: &Controller) -> Query {
    Query { selector: Selector::default().and(CONTROLLER_LABEL, &controller.spec.label), ..Query::default() }
}

/// Starts to watch the ledgers if the spec or a labelled child shows that there may be some.
pub async fn resume_if_in_use(controller: &Controller) {
    let query = labelled_for(controller);
    let has_labelled_child = controller.targets.workload.children.iter().any(|it| !it.last_known(&query).is_empty());
    if controller.spec.reaches_outside() || has_labelled_child {
        queue_parents_that_are_gone(controller).await;
    }
}

/// Asks the server once whether there is a ledger that no child points to. Its parent and its children may all have
/// been deleted while no process was running.
pub async fn search_once(controller: &Controller) {
    // A controller without a status has most likely never run, so there is no hurry.
    if controller.origin.status() == ControllerStatus::default() {
        match controller.settings.resync_interval {
            Duration::ZERO => return,
            interval => sleep(interval).await,
        }
    }
    let mut attempt = 0;
    while controller.targets.bookkeeping.ledgers().is_none() {
        match has_ledgers(controller).await {
            Ok(false) => return,
            Ok(true) => break,
            Err(_) => sleep(backoff(FIRST_RETRY, attempt, LONGEST_RETRY)).await,
        }
        attempt += 1;
    }
    queue_parents_that_are_gone(controller).await;
}

/// Whether the server holds a ledger of this controller. Without the right to list ledgers, or without their CRD,
/// the controller cannot have written one.
async fn has_ledgers(controller: &Controller) -> Result<bool, ApiError> {
    let (api, resource) = (&controller.targets.bookkeeping.cluster.api, revision::resource());
    let label_selector = format!("{CONTROLLER_LABEL}={}", controller.spec.label);
    let scope = Scope { label_selector, metadata_only: true, ..Scope::within(NAMESPACE) };
    let search = async {
        Ok(api.may_list(&resource, NAMESPACE).await? && !api.list_where(&resource, &scope, |_| true).await?.is_empty())
    };
    search.await.or_else(|error: ApiError| if matches!(error.code, 403 | 404) { Ok(false) } else { Err(error) })
}

/// Starts the watch of ledgers, and queues the parents that have a ledger and are not in the cache.
async fn queue_parents_that_are_gone(controller: &Controller) {
    let stored = controller.targets.bookkeeping.watch_ledgers().await.last_known(&labelled_for(controller));
    for ledger in stored.into_iter().filter_map(|stored| Ledger::read(stored).ok()) {
        let key = ledger.parent().key();
        let Some(kind) = controller.spec.parent_kind(ledger.parent().group_kind()) else { continue };
        let cached = controller.targets.workload.parents[kind].get(&key).ok().flatten();
        if controller.settings.shard.has(&key) && cached.is_none_or(|parent| parent.uid() != ledger.parent_uid()) {
            controller.triggers.queue.add(ParentId { kind, key }, Cause::Timer);
        }
    }
}

//! Has a running controller follow a new split of the parents: it forgets those that have gone to another replica, and
//! starts on those that have come.

use std::future::pending;
use std::sync::Arc;

use super::instance::Controller;
use super::ledger_search;
use super::queue::Cause;
use crate::object::{Object, ParentId, Shard};

/// Never returns. It also looks for the ledgers of deleted parents, once for each split.
pub async fn follow(controller: &Controller) {
    let mut changes = controller.settings.share.changes();
    loop {
        let next = changes.borrow_and_update().synced.clone();
        if !Arc::ptr_eq(&next, &controller.triggers.own_parents.synced()) {
            change_to(controller, next).await;
        }
        let search = async {
            ledger_search::search_once(controller).await;
            pending().await
        };
        tokio::select! {
            _ = changes.changed() => {}
            () = search => {}
        }
    }
}

async fn change_to(controller: &Controller, next: Arc<Shard>) {
    let triggers = &controller.triggers;
    // All this must be known before the first sync of a parent that has come, as at the controller's start.
    ledger_search::watch_if_in_use(controller).await;
    _ = controller.refresh_rollout();
    let before = triggers.own_parents.synced();
    let has_come = |(id, _): &(ParentId, Arc<Object>)| !before.has(&id.key) || !controller.states.contains(id);
    if let Some(tracker) = &controller.rollout {
        tracker.note_existing_parents(controller.parents_in(next.clone()).filter(has_come));
    }

    triggers.own_parents.set_synced(next.clone());
    for (id, parent) in controller.parents().filter(has_come) {
        triggers.queue.add(id, Cause::of_first_sync(&parent));
    }
    // The sync of a parent that has gone only forgets its state.
    for id in controller.states.ids().into_iter().filter(|id| !next.has(&id.key)) {
        triggers.queue.add(id, Cause::Change);
    }
    ledger_search::queue_parents_with_records(controller);
    triggers.run_once_deleted.notify_one();
}

//! Reads a parent's ledger, the children that it lists, and the parent's orphan marker.

use std::sync::Arc;

use super::interests::{Interest, Reason};
use super::proven::find_proven;
use super::reader::Reader;
use crate::api::ledger::{PARENT_LABEL, Place};
use crate::cluster::Subscription;
use crate::object::selector::Selector;
use crate::object::{Object, Query, Resource};
use crate::plan::observed::Observed;
use crate::plan::ownership::ledger::Ledger;
use crate::plan::ownership::orphan_marker;
use crate::plan::parent::ParentContext;
use crate::sync::concurrency::concurrently;
use crate::sync::error::{Result, SyncError};
use crate::sync::state::OrphanMarker;

fn labelled_for(parent_uid: &str) -> Query {
    Query { selector: Selector::default().and(PARENT_LABEL, parent_uid), ..Query::default() }
}

/// Adds the parent's ledger, if it has one, and the local children that the ledger proves.
pub async fn add_listed_children(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    observed: &mut Observed,
) -> Result<()> {
    match reader.stored_ledger() {
        Ok(Some(stored)) => Box::pin(read(reader, parent, Ledger::read(stored)?, observed)).await,
        // Anyone can start the watch with a label, so its failure only stops the parents that may have a ledger.
        Err(error) if may_have_ledger(reader, parent) => Err(error),
        Ok(None) | Err(_) => Ok(()),
    }
}

fn may_have_ledger(reader: &Reader, parent: &ParentContext) -> bool {
    let query = labelled_for(parent.uid());
    let may_have_labelled = |cache: &Arc<Subscription>| !cache.select(&query).is_ok_and(|found| found.is_empty());
    parent.spec.reaches_outside() || reader.targets.workload.children.iter().any(may_have_labelled)
}

/// Entries whose object is gone are struck out. Each is confirmed by a GET, since the cache may lag. Entries that the
/// controller no longer watches are left alone.
async fn read(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    mut ledger: Ledger,
    observed: &mut Observed,
) -> Result<()> {
    if ledger.parent_uid() != parent.uid() {
        return Err(SyncError::conflict());
    }
    follow(reader, parent, &Observed::default());
    let mut lookups: Vec<(&Subscription, Place)> = Vec::new();
    let local_places = ledger.places().filter(|place| place.remote.is_none());
    for place in local_places.filter(|place| parent.spec.namespaces.check(&place.namespace).is_ok()) {
        let kind = parent.spec.child_kind(place.group_kind());
        if kind.is_some_and(|kind| kind.reaches(parent.key(), &place.key())) {
            let caches = reader.targets.workload.children.iter();
            let of_kind = caches.filter(|cache| cache.resource.group_kind() == place.group_kind());
            lookups.extend(of_kind.map(|cache| (&**cache, place.clone())));
        }
    }
    let found =
        concurrently(lookups.iter().map(|(cache, place)| find_proven(reader.api(), &ledger, cache, place)).collect())
            .await;

    for ((cache, place), child) in lookups.into_iter().zip(found) {
        let Some(child) = child? else {
            ledger.strike(place);
            continue;
        };
        ledger.enter(&cache.resource, &child);
        if let Some(group) = observed.children.iter_mut().find(|group| group.resource == cache.resource) {
            group.objects.insert(child.key().clone(), child.clone());
        }
    }
    observed.ledger = Some(Box::new(ledger));
    Ok(())
}

/// Has changes of listed children wake the parent: by the index label, and by name where someone has removed that.
pub fn follow(reader: &Reader, parent: &ParentContext, observed: &Observed) {
    let listed = observed.all_children().map(|(_, child)| child).filter(|child| child.controller().is_none());
    let unlabelled = listed.filter(|child| child.label(PARENT_LABEL) != Some(parent.uid()));
    let queries = unlabelled.map(|child| Query::named(child.key())).chain([labelled_for(parent.uid())]);
    reader.register(Reason::Listed, queries.map(Interest::in_children).collect());
}

/// An empty ledger for a parent that is about to get its first child without an owner reference.
pub async fn begin(reader: &Reader<'_>, parent: &ParentContext<'_>) -> Result<Ledger> {
    reader.targets.bookkeeping.watch_ledgers().await;
    if reader.stored_ledger()?.is_some() {
        // The watch has only now started, so the hook was not sent the children that this ledger lists.
        return Err(SyncError::conflict());
    }
    follow(reader, parent, &Observed::default());
    Ok(Ledger::empty(parent)?)
}

/// Whether any parent's ledger proves `object`.
pub async fn is_listed_anywhere(reader: &Reader<'_>, resource: &Resource, object: &Object) -> Result<bool> {
    let Some(parent_uid) = object.label(PARENT_LABEL) else { return Ok(false) };
    for stored in reader.targets.bookkeeping.watch_ledgers().await.select(&labelled_for(parent_uid))? {
        if Ledger::read(stored)?.proves_in_any_cluster(resource, object) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The parent's orphan marker. It is read once and remembered, until the parent is being deleted: only then can the
/// garbage collector strip its owner reference.
pub async fn orphan_marker(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    has_ledger: bool,
    known: &mut OrphanMarker,
) -> Result<Option<Arc<Object>>> {
    let matters = parent.has_teardown_finalizer() || (parent.is_terminating() && has_ledger);
    if !matters || !orphan_marker::may_exist(parent) {
        return Ok(None);
    }
    if parent.is_terminating() || matches!(known, OrphanMarker::Unknown) {
        let key = orphan_marker::key(parent);
        let reply = Box::pin(reader.targets.bookkeeping.cluster.api.get(&orphan_marker::resource(), &key)).await;
        let marker =
            reply.map_err(|error| SyncError::from(error).context(format!("cannot read ControllerRevision {key}")))?;
        *known = marker.map_or(OrphanMarker::Absent, |marker| OrphanMarker::Present(Arc::new(marker)));
    }
    Ok(match known {
        OrphanMarker::Present(marker) => Some(marker.clone()),
        OrphanMarker::Unknown | OrphanMarker::Absent => None,
    })
}

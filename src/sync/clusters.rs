//! The steps of the pipeline that pass on what a sync has learnt about other clusters.

use std::sync::Arc;

use super::observe::reader::Reader;
use super::report::SyncReport;
use crate::object::{ClusterName, Identity, Resource};
use crate::plan::observed::Observed;
use crate::plan::parent::{Lifecycle, ParentContext};

/// Adds the unavailable clusters that the reply names, or that have failed since the observation.
pub fn with_clusters_of_reply(reader: &Reader, observed: Arc<Observed>) -> Arc<Observed> {
    let unavailable_clusters = reader.unavailable_clusters();
    if unavailable_clusters.is_empty() {
        return observed;
    }
    Arc::new(Observed { unavailable_clusters, ..Observed::clone(&observed) })
}

/// Tells the ledger which cluster each available name stands for, so that this is stored with the first child there.
pub fn identify(reader: &Reader, observed: &mut Observed) {
    let Some((ledger, links)) = observed.ledger.as_mut().zip(reader.links()) else { return };
    for link in links.all() {
        if let Some(view) = link.view() {
            ledger.identify(&link.cluster, &view.session.identity);
        }
    }
}

/// Reports the unavailable clusters, and lets go of those that the parent no longer uses.
pub fn end_sync(reader: &Reader, parent: &ParentContext, report: &mut SyncReport) {
    if !parent.spec.reaches_other_clusters() {
        return;
    }
    if matches!(parent.lifecycle, Lifecycle::Paused | Lifecycle::Unselected | Lifecycle::Gone) && report.error.is_none()
    {
        return reader.targets.remotes.forget(reader.id);
    }
    let mut unavailable = reader.unavailable_clusters();
    report.unavailable_clusters = unavailable.names();
    unavailable.0.retain(|cluster, _| !is_secret_yet_to_come(parent, cluster, report));
    report.warnings.extend(unavailable.warnings());
    let retry_after = reader.targets.remotes.end_sync(reader.id);
    report.resync_after = report.resync_after.into_iter().chain(retry_after).min();
}

/// Whether the cluster's Secret is a child that this sync has only just created, or that waits for a sibling.
fn is_secret_yet_to_come(parent: &ParentContext, cluster: &ClusterName, report: &SyncReport) -> bool {
    let (secrets, key) = (Resource::secrets(), cluster.secret(parent.namespace()));
    let secret = Identity::new(&secrets, &key);
    let created = report.writes.iter().filter(|write| write.before.is_none() && !write.has_failed());
    let waiting = report.waits.iter().flatten().filter(|wait| !wait.is_deletion).map(|wait| &wait.child);
    created.map(|write| &write.action.object).chain(waiting).any(|child| child.identity() == secret)
}

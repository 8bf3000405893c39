//! Finds the volume claims that are bound only once a Pod uses them. A workload that waited for such a claim would
//! wait for ever.

use std::sync::Arc;

use serde_json::Value;

use super::interests::{Interest, Reason};
use super::reader::Reader;
use crate::api::controller::ResourceRule;
use crate::cluster::{CacheError, Subscription};
use crate::object::{Key, Object, Query, Resource};
use crate::plan::child::{Child, ChildState, Version};
use crate::plan::dependencies::Order;
use crate::sync::remote::Need;

/// Sets `Version::waits_for_consumer` for the pending claims that another child depends on. StorageClasses are watched
/// only once there is such a claim, so other controllers need no right to them.
pub async fn note_claims_that_wait_for_a_consumer(reader: &Reader<'_>, order: &Order, children: &mut [Child<'_>]) {
    let dependencies = order.all_dependencies();
    let mut claims = Vec::new();
    for (_, child) in children.iter_mut().enumerate().filter(|(position, _)| dependencies.contains(position)) {
        let versions = [Some(&mut child.latest), child.older.as_deref_mut()].into_iter().flatten();
        claims.extend(versions.filter_map(|version| Some((class_of_pending_claim(version)?, version))));
    }
    let interests =
        claims.iter().map(|(class, claim)| Interest::in_resource(&classes_beside(claim), Query::named(class)));
    reader.register(Reason::StorageClass, interests.collect());
    for (class, claim) in claims {
        // If the watch fails, `get` returns the same error.
        match Box::pin(synced_cache(reader, &classes_beside(claim))).await.map(|cache| cache.get(&class)) {
            Some(Ok(class)) => claim.waits_for_consumer = class.is_some_and(|class| binds_late(&class)),
            Some(Err(error)) => explain(claim, &error),
            None => {}
        }
    }
}

/// The resource of StorageClasses in the cluster of `claim`.
fn classes_beside(claim: &Version) -> Arc<Resource> {
    let resource = Resource::new("storage.k8s.io/v1", "StorageClass", "storageclasses", false);
    Arc::new(Resource { cluster: claim.desired.cluster().cloned(), ..resource })
}

/// `None` if the classes are in a cluster that is unavailable.
async fn synced_cache(reader: &Reader<'_>, classes: &Arc<Resource>) -> Option<Arc<Subscription>> {
    let Some(cluster) = &classes.cluster else {
        let cache = reader.targets.workload.related_cache(classes);
        _ = cache.wait_for_sync().await;
        return Some(cache);
    };
    let link = reader.links()?.get(cluster)?;
    let rule = ResourceRule { api_version: classes.api_version.clone(), resource: classes.plural.clone() };
    let need = Need { rule, namespace: String::new() };
    link.watch_for_reply(reader.access(), [need.clone()].into()).await;
    link.view()?.cache(&need)
}

/// The StorageClass of a claim that is up to date, and is not ready only because it is not bound.
fn class_of_pending_claim(version: &Version) -> Option<Key> {
    let kind = version.desired.managed_kind().filter(|kind| kind.ready_when.is_none())?;
    let ChildState::Observed(live, diff) = &version.state else { return None };
    if kind.resource.group_kind() != ("", "PersistentVolumeClaim") || !diff.is_up_to_date() || live.is_terminating() {
        return None;
    }
    let claim = live.tree().ok().filter(|claim| claim["status"]["phase"] == "Pending")?;
    let older_spelling = claim["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"].as_str();
    let name = older_spelling.or(claim["spec"]["storageClassName"].as_str()).filter(|name| !name.is_empty())?;
    Some(Key::new("", name))
}

fn binds_late(class: &Object) -> bool {
    class.tree().is_ok_and(|class: Value| class["volumeBindingMode"] == "WaitForFirstConsumer")
}

/// Adds to a claim's reason that its class could not be read. That fails no sync, since the claim may be bound anyway.
fn explain(claim: &mut Version, error: &CacheError) {
    if let Some(reason) = &mut claim.not_ready_reason {
        *reason += &format!(", and whether its class waits for a consumer is not known ({error})");
    }
}

//! Reads the children that a parent's ledger lists in other clusters.
//!
//! A cluster is read whole or not at all. If anything about it fails, it is unavailable: none of its children is
//! observed, and none is taken for gone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::join_all;

use super::interests::{Interest, Reason};
use super::proven::find_proven;
use super::reader::Reader;
use crate::api::ledger::{CONTROLLER_LABEL, Place};
use crate::cluster::{CacheError, Subscription};
use crate::object::selector::Selector;
use crate::object::{ClusterName, Object, ObjectGroup, Query, Resource};
use crate::plan::clusters::placement::Abandoned;
use crate::plan::observed::Observed;
use crate::plan::ownership::ledger::Ledger;
use crate::plan::parent::ParentContext;
use crate::sync::concurrency::concurrently;
use crate::sync::error::{Result, SyncError};
use crate::sync::remote::{Link, Need, View};
use crate::sync::target::StaleKeys;

/// What one cluster has.
#[derive(Default)]
struct Found {
    children: Vec<(Arc<Resource>, Arc<Object>)>,
    /// The entries that have no child any more.
    gone: Vec<Place>,
    /// The kinds that were looked for. A hook may index its request by kind, so each gets a group even if it is empty.
    resources: HashSet<Arc<Resource>>,
    kept_in_containers: Vec<ObjectGroup>,
}

/// Adds the remote children and the unavailable clusters to `observed`, which has the ledger if there is one.
pub async fn add_remote_children(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    stale_keys: &StaleKeys,
    observed: &mut Observed,
) {
    let abandoned = Abandoned::of(parent);
    let mut places = HashMap::<ClusterName, Vec<Place>>::new();
    if let Some(ledger) = &mut observed.ledger {
        for place in Vec::from_iter(ledger.places().cloned()) {
            match place.cluster().cloned() {
                Some(cluster) if abandoned.has(&cluster) => ledger.strike(place),
                // An entry whose rule has lost `anyCluster` is left alone.
                Some(cluster) if !Need::of_child(parent.spec, &place).is_empty() => {
                    places.entry(cluster).or_default().push(place)
                }
                _ => {}
            }
        }
    }
    let needs_of = |place| Need::of_entry(parent.spec, place);
    let needs = places.iter().map(|(cluster, places)| (cluster.clone(), places.iter().flat_map(needs_of).collect()));
    let is_still_wanted = |cluster: &ClusterName| parent.lifecycle.writes_children() && !abandoned.has(cluster);
    let links = reader.targets.remotes.begin(reader.id, needs.collect(), is_still_wanted);
    stale_keys.retain(|cluster| cluster.is_none_or(|cluster| places.contains_key(cluster)));

    let reads = links.iter().map(async |link| {
        let view = link.connect(reader.access(), parent).await?;
        let (ledger, places) = observed.ledger.as_deref().zip(places.get(&link.cluster))?;
        let found = ClusterReader { reader, link, view: &view, ledger, places }.read(stale_keys).await?;
        Some((link, view, found))
    });
    for (link, view, found) in join_all(reads).await.into_iter().flatten() {
        let Some(ledger) = &mut observed.ledger else { continue };
        ledger.identify(&link.cluster, &view.session.identity);
        found.gone.into_iter().for_each(|place| ledger.strike(place));
        found.children.iter().for_each(|(resource, child)| ledger.enter(resource, child));
        let mut resources = Vec::from_iter(found.resources);
        resources.sort_by(|a, b| a.hook_key.cmp(&b.hook_key));
        for resource in resources {
            let of_kind = found.children.iter().filter(|(other, _)| *other == resource);
            observed.children.push(ObjectGroup::new(&resource, of_kind.map(|(_, child)| child.clone())));
        }
        observed.kept_in_containers.extend(found.kept_in_containers);
    }
    observed.unavailable_clusters = reader.unavailable_clusters();
    follow_kept_objects(reader, observed);
}

/// Reads one cluster that has answered its probe.
struct ClusterReader<'a> {
    reader: &'a Reader<'a>,
    link: &'a Link,
    view: &'a View,
    ledger: &'a Ledger,
    places: &'a [Place],
}

impl ClusterReader<'_> {
    /// `None` if the cluster has turned out to be unavailable.
    async fn read(&self, stale_keys: &StaleKeys) -> Option<Found> {
        if let Err(cause) = self.check_identity().and_then(|()| self.check_caches()) {
            self.link.refuse(cause);
            return None;
        }
        let permits = self.reader.access().permits;
        let refresh = self.reader.refresh(stale_keys, Some(&self.link.cluster));
        self.link.read(permits, refresh).await?;
        self.link.read(permits, self.find_all()).await
    }

    fn caches_of(&self, place: &Place) -> Vec<Arc<Subscription>> {
        Need::of_child(self.reader.spec, place).iter().filter_map(|need| self.view.cache(need)).collect()
    }

    /// Fails if the Secret leads to another cluster than the one that the children were made in. A child with a recorded
    /// UID shows that it is the same cluster, whatever else has changed.
    fn check_identity(&self) -> Result<(), String> {
        let stored = self.ledger.stored_identity(&self.link.cluster);
        let has_its_child = |place: &Place| {
            let is_proven = |cache: &Arc<Subscription>| {
                cache.get(&place.key()).ok().flatten().is_some_and(|child| self.ledger.proves(&cache.resource, &child))
            };
            self.caches_of(place).iter().any(is_proven)
        };
        if stored.is_none_or(|stored| stored.is_same_cluster_as(&self.view.session.identity))
            || self.places.iter().any(has_its_child)
        {
            return Ok(());
        }
        let secret = self.link.cluster.secret(self.reader.id.key.namespace());
        Err(format!("the Secret {secret} now points to a different cluster than the one that has the children"))
    }

    fn check_caches(&self) -> Result<(), String> {
        let spec = self.reader.spec;
        let needs = self.places.iter().flat_map(|place| Need::of_entry(spec, place));
        let mut caches = needs.filter_map(|need| self.view.cache(&need));
        caches.try_for_each(|cache| match cache.check_readable() {
            Err(error @ CacheError::WatchFailed { .. }) => Err(error.to_string()),
            _ => Ok(()),
        })
    }

    async fn find_all(&self) -> Result<Found> {
        let mut found = Found::default();
        let results = concurrently(self.places.iter().map(|place| self.find(place)).collect()).await;
        for (place, versions) in self.places.iter().zip(results) {
            let versions = versions?;
            found.resources.extend(versions.iter().map(|(resource, _)| resource.clone()));
            if versions.iter().all(|(_, child)| child.is_none()) {
                found.gone.push(place.clone());
            }
            found.children.extend(versions.into_iter().filter_map(|(resource, child)| Some((resource, child?))));
        }
        found.kept_in_containers = self.kept_in_containers()?;
        Ok(found)
    }

    /// The child at `place` in each version that the cluster serves. There is none if its kind has been uninstalled.
    async fn find(&self, place: &Place) -> Result<Vec<(Arc<Resource>, Option<Arc<Object>>)>> {
        let session = &self.view.session;
        let mut versions = Vec::new();
        for cache in self.caches_of(place) {
            versions.push((cache.resource.clone(), find_proven(&session.api, self.ledger, &cache, place).await?));
        }
        if versions.is_empty() && !session.discovery.is_uninstalled(&place.api_group, |it| it.kind == place.kind).await
        {
            return Err(SyncError::failed(format!(
                "it serves {} in no version that the controller declares",
                place.kind
            )));
        }
        Ok(versions)
    }

    /// The kept objects in each child that is a Namespace or a CRD, also those that were let go.
    fn kept_in_containers(&self) -> Result<Vec<ObjectGroup>> {
        let query =
            Query { selector: Selector::default().and(CONTROLLER_LABEL, &self.reader.spec.label), ..Query::default() };
        let needs = self.places.iter().flat_map(|place| Need::of_contents(self.reader.spec, place));
        let mut groups = Vec::new();
        for cache in needs.filter_map(|need| self.view.cache(&need)) {
            let kept = cache.select(&query)?.into_iter().filter(|object| object.is_kept());
            groups.push(ObjectGroup::new(&cache.resource, kept));
        }
        groups.retain(|group| !group.objects.is_empty());
        Ok(groups)
    }
}

/// Has the parent synced when one of the kept objects in its remote containers goes, so that the container can.
fn follow_kept_objects(reader: &Reader, observed: &Observed) {
    let remote =
        observed.kept_in_containers.iter().filter(|group| group.resource.is_remote()).flat_map(ObjectGroup::iter);
    let interests = remote.map(|(resource, object)| Interest::in_resource(resource, Query::named(object.key())));
    reader.register(Reason::RemoteContent, interests.collect());
}

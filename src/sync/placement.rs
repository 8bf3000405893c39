//! The part of the call stage that finds each remote child's resource in its cluster, and starts the watches for it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;

use super::observe::reader::Reader;
use super::remote::{Need, View};
use crate::api::protocol::{Child, ChildHead};
use crate::object::{ClusterName, Resource, built_in};
use crate::plan::clusters::placement::{Abandoned, candidate_rules, cluster_of, not_allowed};
use crate::plan::desired::Desired;
use crate::plan::ownership::ledger::MOST_ENTRIES;
use crate::plan::parent::ParentContext;
use crate::plan::spec::ChildKind;

/// Each connection costs a socket, and a process has only so many.
const MOST_CLUSTERS: usize = 1000;

/// The resource of each child that is in another cluster, by its position in the reply. It fails on a child that may
/// not be there.
pub async fn remote_resources(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    children: &[Child],
) -> Result<HashMap<usize, Arc<Resource>>> {
    let list_name = parent.spec.children_key();
    let mut by_cluster = BTreeMap::<ClusterName, Vec<usize>>::new();
    for (position, child) in children.iter().enumerate() {
        if let Some(cluster) = cluster_of(parent, child).with_context(|| format!("{list_name}[{position}]"))? {
            by_cluster.entry(cluster).or_default().push(position);
        }
    }
    let mut resources = HashMap::new();
    if by_cluster.is_empty() {
        return Ok(resources);
    }
    let count: usize = by_cluster.values().map(Vec::len).sum();
    ensure!(
        count <= MOST_ENTRIES,
        "over {MOST_ENTRIES} children are in other clusters. Split them among several parents"
    );
    ensure!(
        by_cluster.len() <= MOST_CLUSTERS,
        "it names over {MOST_CLUSTERS} clusters. Split them among several parents"
    );

    let abandoned = Abandoned::of(parent);
    let views = by_cluster.iter().map(async |(cluster, positions)| {
        if abandoned.has(cluster) || !parent.lifecycle.writes_children() {
            return None;
        }
        discover(reader, parent, cluster, positions.iter().map(|position| &children[*position].head).collect()).await
    });
    for ((cluster, positions), view) in by_cluster.iter().zip(Box::pin(join_all(views)).await) {
        for &position in positions {
            let resource = resource_of(parent, &children[position].head, cluster, view.as_deref());
            resources.insert(position, resource.with_context(|| format!("{list_name}[{position}]"))?);
        }
    }
    Ok(resources)
}

/// Connects to a cluster, and looks up the rules that `children` may be of. `None` if the cluster is unavailable.
async fn discover(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    cluster: &ClusterName,
    children: Vec<&ChildHead>,
) -> Option<Arc<View>> {
    let link = reader.targets.remotes.link(reader.id, cluster);
    link.note_use_in_reply();
    let view = link.connect(reader.access(), parent).await?;
    let rules: HashSet<_> =
        children.into_iter().flat_map(|child| candidate_rules(parent.spec, child)).map(ChildKind::rule).collect();
    let lookups = async {
        for rule in &rules {
            view.discover(rule).await?;
        }
        Ok(())
    };
    link.read(reader.access().permits, lookups).await?;
    Some(view)
}

/// The child's resource as its cluster serves it. If the cluster is unavailable or lacks the kind, this is a stand-in,
/// with which the child can be named and depended on, but is never written.
fn resource_of(
    parent: &ParentContext,
    child: &ChildHead,
    cluster: &ClusterName,
    view: Option<&View>,
) -> Result<Arc<Resource>> {
    let served = |kind: &ChildKind| view?.resource(&kind.rule());
    let candidates = || candidate_rules(parent.spec, child);
    if let Some(resource) = candidates().filter_map(served).find(|resource| resource.kind == child.kind) {
        return Ok(resource);
    }
    let conventional = built_in::plural_of(&child.kind);
    let unserved = candidates().filter(|kind| served(kind).is_none()).map(|kind| &kind.resource);
    let likeliest = unserved.min_by_key(|resource| strsim::levenshtein(&resource.plural, &conventional));
    let likeliest = likeliest.with_context(|| not_allowed(&child.api_version, &child.kind))?;
    if likeliest.kind == child.kind {
        return Ok(Arc::new(likeliest.in_cluster(cluster)));
    }
    let has_namespace = child.metadata.namespace.as_deref().is_some_and(|namespace| !namespace.is_empty());
    let is_namespaced = has_namespace || !parent.namespace().is_empty();
    Ok(Arc::new(Resource::new(&child.api_version, &child.kind, &likeliest.plural, is_namespaced).in_cluster(cluster)))
}

/// Starts the watches for the remote ones among `children`, and marks those whose kind their cluster lacks.
pub async fn watch_remote_children(reader: &Reader<'_>, children: &mut [Desired]) {
    let Some(links) = reader.links() else { return };
    let mut needs = HashMap::<_, HashSet<_>>::new();
    for child in children.iter() {
        if let Some((cluster, kind)) = child.cluster().zip(child.kind.as_ref()) {
            needs
                .entry(cluster)
                .or_default()
                .insert(Need { rule: kind.rule(), namespace: child.key().namespace().into() });
        }
    }
    let needs = needs.into_iter().filter_map(|(cluster, needs)| Some((links.get(cluster)?, needs)));
    Box::pin(join_all(needs.map(async |(link, needs)| link.watch_for_reply(reader.access(), needs).await))).await;

    for child in children {
        let view = child.cluster().and_then(|cluster| links.get(cluster)?.view());
        if view.zip(child.kind.as_ref()).is_some_and(|(view, kind)| view.resource(&kind.rule()).is_none()) {
            child.await_definition();
        }
    }
}

//! Lists a parent's children in other clusters for `boathook status`, with the kubeconfigs that the caller may read.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::join_all;

use super::tree::Details;
use crate::api::controller::ResourceRule;
use crate::api::ledger::PARENT_LABEL;
use crate::cluster::Scope;
use crate::cluster::remote::Connections;
use crate::object::{ClusterName, Object};
use crate::plan::ownership::ledger::Ledger;
use crate::plan::spec::{ChildKind, ResolvedSpec};
use crate::sync::remote::Need;

/// Adds the remote children in `ledger`. A cluster that cannot be read becomes a blocker.
pub async fn add(details: &mut Details, connections: &Connections, spec: &ResolvedSpec, ledger: &Ledger) {
    let mut needs = BTreeMap::<_, HashSet<_>>::new();
    for place in ledger.places() {
        if let Some(cluster) = place.cluster() {
            needs.entry(cluster).or_default().extend(Need::of_child(spec, place));
        }
    }
    let lists = needs.iter().map(|(cluster, needs)| list(connections, spec, ledger, cluster, needs));
    for children in join_all(lists).await {
        match children {
            Ok(children) => details.children.extend(children),
            Err(error) => details.blockers.push(format!("{error:#}")),
        }
    }
}

async fn list(
    connections: &Connections,
    spec: &ResolvedSpec,
    ledger: &Ledger,
    cluster: &ClusterName,
    needs: &HashSet<Need>,
) -> Result<Vec<(Arc<ChildKind>, Arc<Object>)>> {
    let (_connection, session) = connections.open_for_command(cluster, &ledger.parent().key()).await?;
    let mut children = Vec::new();
    for Need { rule: ResourceRule { api_version, resource: plural }, namespace } in needs {
        let failed = || format!("cannot list {plural} in cluster {cluster}");
        let served = session.discovery.by_plural_if_served(api_version, plural).await.with_context(failed)?;
        let Some(kind) = served.and_then(|resource| spec.remote_kind(&resource.in_cluster(cluster).into())) else {
            continue;
        };
        let scope = Scope {
            label_selector: format!("{PARENT_LABEL}={}", ledger.parent_uid()),
            // A Secret's values are not read unless a filter needs them.
            metadata_only: kind.resource.is_secret() && kind.ready_when.is_none(),
            ..Scope::within(namespace)
        };
        let listed =
            session.api.list_where(&kind.resource, &scope, |object| ledger.proves(&kind.resource, object)).await;
        children.extend(listed.with_context(failed)?.into_iter().map(|child| (kind.clone(), Arc::new(child))));
    }
    children.sort_by(|(a, first), (b, second)| (&a.resource.kind, first.key()).cmp(&(&b.resource.kind, second.key())));
    Ok(children)
}

//! Builds the record of each desired child.

use super::comparison::Comparison;
use super::{server_side, three_way};
use crate::api::controller::Method;
use crate::merge;
use crate::object::fingerprint;
use crate::plan::action::Role;
use crate::plan::child::{Child, ChildState, Diff, Version, judge_readiness};
use crate::plan::desired::Desired;
use crate::plan::observed::Observed;
use crate::plan::parent::ParentContext;
use crate::plan::readiness::ReadyParents;
use crate::plan::response::Response;
use crate::plan::rollout::older::assign_revisions;
use crate::plan::spec::ApplyStrategy;
use crate::plan::{body, recreate};
use crate::sync::concurrency::concurrently_by_size;
use crate::sync::error::{Result, SyncError};
use crate::sync::observe::holders;
use crate::sync::observe::reader::Reader;
use crate::sync::state::{Match, SyncState};

/// One record for each child in the latest reply, in its order. There are none if this sync writes no children.
pub async fn diff<'a>(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    observed: &'a Observed,
    response: &'a Response,
    ready_parents: &ReadyParents,
    state: &mut SyncState,
) -> Result<Vec<Child<'a>>> {
    if !parent.lifecycle.writes_children() {
        return Ok(Vec::new());
    }
    let latest = Vec::from_iter(&response.latest.children);
    let versions = compare_all(reader, parent, observed, latest, state).await?;
    let mut children = Vec::from_iter(versions.into_iter().map(|version| Child::new(version.desired, version.state)));

    if let Some(revisions) = &observed.revisions {
        let (positions, older): (Vec<_>, _) =
            assign_revisions(parent, revisions, response, &mut children).into_iter().unzip();
        let versions = Box::pin(compare_all(reader, parent, observed, older, state)).await?;
        for (position, version) in positions.into_iter().zip(versions) {
            children[position].older = Some(Box::new(version));
        }
    }
    judge_readiness(parent, response, ready_parents, &mut children);
    holders::await_free_names(reader, &children)?;
    Ok(children)
}

async fn compare_all<'a>(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    observed: &Observed,
    desired: Vec<&'a Desired>,
    state: &mut SyncState,
) -> Result<Vec<Version<'a>>> {
    let mut versions = Vec::with_capacity(desired.len());
    let mut comparisons = Vec::new();
    for child in desired {
        let Some((kind, live)) = child.kind.as_ref().zip(child.find_in(&observed.children)) else {
            versions.push(Version::new(child, holders::state_of_unobserved(reader, parent, observed, child)?));
            continue;
        };
        let last_match = state.matches.get(live);
        if kind.method != Method::OnDelete && last_match.is_none_or(|last| last.desired != child.fingerprint) {
            let destination = reader.targets.destination(Role::Child, &child.object, &state.stale_keys);
            comparisons.push((
                versions.len(),
                Comparison { parent, desired: child, kind, live, destination },
                last_match,
            ));
        }
        versions.push(Version::new(child, ChildState::Observed(live.clone(), Diff::UpToDate)));
    }
    if comparisons.is_empty() {
        return Ok(versions);
    }

    let runs = comparisons.iter().map(|(_, comparison, last_match)| compare(reader, comparison, *last_match));
    let largest = comparisons.iter().map(|(_, comparison, _)| comparison.desired.raw.get().len()).max();
    let results = Box::pin(concurrently_by_size(runs.collect(), largest)).await;
    let mut matches = Vec::new();
    let mut interruption = None;
    for ((position, comparison, _), result) in comparisons.iter().zip(results) {
        let diff = match result {
            Ok(Compared::Matches(new_match)) => {
                matches.push(new_match);
                continue;
            }
            Ok(Compared::Differs(diff)) => diff,
            Err(SyncError::Failed(failure)) => Diff::Unknown(failure),
            Err(error) => {
                interruption = Some(error);
                continue;
            }
        };
        versions[*position].state = ChildState::Observed(comparison.live.clone(), diff);
    }
    state.matches.extend(matches);
    interruption.map_or(Ok(versions), Err)
}

enum Compared {
    Matches(Match),
    Differs(Diff),
}

/// `last_match` is for this live child, and for a reply whose bytes were different.
async fn compare(reader: &Reader<'_>, comparison: &Comparison<'_>, last_match: Option<Match>) -> Result<Compared> {
    let Comparison { parent, desired, live, .. } = *comparison;
    let stamped = body::stamped(parent, desired)?;
    let cleaned = Some(fingerprint(merge::clean(stamped.clone())));
    let change = match &parent.spec.apply_strategy {
        _ if last_match.is_some_and(|last| last.cleaned_desired == cleaned) => None,
        ApplyStrategy::ThreeWayMerge => {
            let schema = reader.targets.workload.cluster.openapi.schema(&desired.object.resource).await?;
            three_way::change(comparison, stamped, schema).await?
        }
        ApplyStrategy::ServerSide { field_manager } => server_side::change(comparison, field_manager).await?,
    };
    Ok(match change {
        Some(change) => Compared::Differs(recreate::unless_kept(desired, live, change)),
        None => Compared::Matches(Match::new(live, desired.fingerprint, cleaned)?),
    })
}

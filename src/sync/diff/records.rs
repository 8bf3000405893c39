//! Builds the record of each desired child.

use serde_json::Value;

use super::comparison::Comparison;
use super::{not_updated, server_side, three_way};
use crate::api::controller::Method;
use crate::merge::create_only::CreateOnly;
use crate::merge::{self, Path};
use crate::object::fingerprint;
use crate::plan::action::Role;
use crate::plan::child::{Child, ChildState, Diff, Unreachable, Version, judge_readiness};
use crate::plan::clusters::placement::Abandoned;
use crate::plan::completed::has_succeeded;
use crate::plan::desired::Desired;
use crate::plan::observed::Observed;
use crate::plan::parent::ParentContext;
use crate::plan::readiness::ReadyParents;
use crate::plan::response::Response;
use crate::plan::rollout::older::assign_revisions;
use crate::plan::spec::ApplyStrategy;
use crate::plan::{body, recreate};
use crate::sync::concurrency::concurrently_by_cluster;
use crate::sync::error::{Result, SyncError};
use crate::sync::observe::reader::Reader;
use crate::sync::observe::{holders, storage_classes};
use crate::sync::redactor::Redactor;
use crate::sync::state::{Match, SyncState};

/// One record for each child in the latest reply, in its order. There are none if this sync writes no children.
pub async fn diff<'a>(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    observed: &'a Observed,
    response: &'a Response,
    ready_parents: &ReadyParents,
    redactor: &Redactor,
    state: &mut SyncState,
) -> Result<Vec<Child<'a>>> {
    if !parent.lifecycle.writes_children() {
        return Ok(Vec::new());
    }
    let latest = Vec::from_iter(&response.latest.children);
    let versions = compare_all(reader, parent, observed, latest, redactor, state).await?;
    let mut children = Vec::from_iter(versions.into_iter().map(|version| Child::new(version.desired, version.state)));

    if let Some(revisions) = &observed.revisions {
        let (positions, older): (Vec<_>, _) =
            assign_revisions(parent, revisions, response, &mut children).into_iter().unzip();
        let versions = Box::pin(compare_all(reader, parent, observed, older, redactor, state)).await?;
        for (position, version) in positions.into_iter().zip(versions) {
            children[position].older = Some(Box::new(version));
        }
    }
    judge_readiness(parent, response, ready_parents, &mut children);
    storage_classes::note_claims_that_wait_for_a_consumer(reader, &response.order, &mut children).await;
    holders::await_free_names(reader, &children)?;
    Ok(children)
}

async fn compare_all<'a>(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    observed: &Observed,
    desired: Vec<&'a Desired>,
    redactor: &Redactor,
    state: &mut SyncState,
) -> Result<Vec<Version<'a>>> {
    let mut versions = Vec::with_capacity(desired.len());
    let mut comparisons = Vec::new();
    let abandoned = Abandoned::of(parent);
    for child in desired {
        if let Some(state) = state_without_comparing(parent, observed, &abandoned, child) {
            versions.push(Version::new(child, state));
            continue;
        }
        let Some((kind, live)) = child.kind.as_ref().zip(child.find_in(&observed.children)) else {
            versions.push(Version::new(child, holders::state_of_unobserved(reader, parent, observed, child)?));
            continue;
        };
        let last_match = state.matches.get(live);
        let is_explicitly_left_alone = kind.method == Method::OnDelete && kind.has_method;
        if !is_explicitly_left_alone && last_match.is_none_or(|last| last.desired != child.fingerprint) {
            let Ok(destination) = reader.destination(Role::Child, &child.object, &state.stale_keys) else {
                versions.push(Version::new(child, ChildState::Unreachable(Unreachable::ClusterUnavailable)));
                continue;
            };
            comparisons.push((
                versions.len(),
                Comparison { parent, desired: child, kind, live, destination },
                last_match,
            ));
        }
        let diff = diff_without_write(state.matches.not_updated(live));
        versions.push(Version::new(child, ChildState::Observed(live.clone(), diff)));
    }
    if comparisons.is_empty() {
        return Ok(versions);
    }

    let runs = comparisons.iter().map(|(_, comparison, last_match)| {
        let resource = &comparison.desired.object.resource;
        let run = compare(reader, comparison, *last_match, state.matches.not_updated(comparison.live));
        (resource.cluster.as_ref(), reader.wait_for(resource, Box::pin(run)))
    });
    let largest = comparisons.iter().map(|(_, comparison, _)| comparison.desired.raw.get().len()).max();
    let results = Box::pin(concurrently_by_cluster(runs.collect(), largest)).await;
    let mut matches = Vec::new();
    let mut interruption = None;
    for ((position, comparison, _), result) in comparisons.iter().zip(results) {
        state.server_warnings.note(&comparison.destination, comparison.desired.fingerprint, redactor);
        let diff = match result {
            Ok(Compared::NeedsNoWrite { new_match, not_updated }) => {
                let diff = diff_without_write(&not_updated);
                matches.push(new_match);
                state.matches.set_not_updated(comparison.live, not_updated);
                diff
            }
            Ok(Compared::Differs(diff)) => diff,
            // No write depends on this comparison, and the next sync makes it again.
            Err(_) if comparison.kind.method == Method::OnDelete => continue,
            Err(SyncError::Failed(failure)) => Diff::Unknown(failure),
            Err(SyncError::Postponed(_)) => {
                versions[*position].state = ChildState::Unreachable(Unreachable::ClusterUnavailable);
                continue;
            }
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

/// The state of a child that is not written whatever the cluster has under its name.
fn state_without_comparing(
    parent: &ParentContext,
    observed: &Observed,
    abandoned: &Abandoned,
    child: &Desired,
) -> Option<ChildState> {
    if child.awaited_definition.is_some() {
        return Some(ChildState::KindNotInstalled);
    }
    let is_completed = child.annotations.runs_once()
        && (observed.completed.has(parent, &child.object.resource, child.key())
            || child.find_in(&observed.children).is_some_and(|live| has_succeeded(live)));
    match child.cluster() {
        _ if is_completed => Some(ChildState::Completed),
        Some(cluster) if abandoned.has(cluster) => Some(ChildState::Unreachable(Unreachable::ClusterAbandoned)),
        Some(cluster) if observed.unavailable_clusters.has(cluster) => {
            Some(ChildState::Unreachable(Unreachable::ClusterUnavailable))
        }
        _ => None,
    }
}

fn diff_without_write(not_updated: &[Path]) -> Diff {
    if not_updated.is_empty() { Diff::UpToDate } else { Diff::NotUpdated(not_updated.to_vec()) }
}

/// The part of a desired child that can make it differ from a live one.
fn comparable(stamped: &Value) -> Value {
    let mut cleaned = merge::clean(stamped.clone());
    CreateOnly::of(stamped).remove_from(&mut cleaned);
    cleaned
}

enum Compared {
    NeedsNoWrite {
        new_match: Match,
        /// Where the reply has changed, if the child's kind has no update method.
        not_updated: Vec<Path>,
    },
    Differs(Diff),
}

/// `last_match` is for this live child, and for a reply whose bytes were different. `not_updated` is from the last
/// comparison of this child.
async fn compare(
    reader: &Reader<'_>,
    comparison: &Comparison<'_>,
    last_match: Option<Match>,
    not_updated: &[Path],
) -> Result<Compared> {
    let Comparison { parent, desired, kind, live, .. } = *comparison;
    let stamped = body::stamped(parent, desired)?;
    let cleaned = Some(fingerprint(comparable(&stamped)));
    let needs_no_write = |not_updated| {
        Ok(Compared::NeedsNoWrite { new_match: Match::new(live, desired.fingerprint, cleaned)?, not_updated })
    };
    if last_match.is_some_and(|last| last.cleaned_desired == cleaned) {
        return needs_no_write(not_updated.to_vec());
    }
    if kind.method == Method::OnDelete {
        return needs_no_write(not_updated::paths(comparison, stamped, not_updated).await?);
    }
    let change = match &parent.spec.apply_strategy {
        ApplyStrategy::ThreeWayMerge => {
            let schema = reader.schema(&desired.object.resource).await?;
            three_way::change(comparison, stamped, schema).await?
        }
        ApplyStrategy::ServerSide { field_manager } => server_side::change(comparison, field_manager).await?,
    };
    match change {
        Some(change) => Ok(Compared::Differs(recreate::unless_kept(desired, live, change))),
        None => needs_no_write(Vec::new()),
    }
}

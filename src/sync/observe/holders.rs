//! Looks at *holders*: objects that have the name of a desired child, and are not observed children.

use std::collections::HashMap;
use std::sync::Arc;

use super::interests::{Interest, Reason};
use super::ledger;
use super::reader::Reader;
use crate::api::annotations::ADOPTED_BY_LABEL;
use crate::cluster::{CacheError, Subscription};
use crate::object::{Object, ObjectGroup, Query};
use crate::plan::child::{Child, ChildState, Unreachable};
use crate::plan::desired::Desired;
use crate::plan::observed::Observed;
use crate::plan::ownership::claims::{Claim, claim_child, ownership_key};
use crate::plan::ownership::takeover;
use crate::plan::parent::ParentContext;
use crate::sync::error::{Result, SyncError};

fn cache_of(reader: &Reader, child: &Desired) -> Option<Arc<Subscription>> {
    reader.child_cache(&child.kind.as_ref()?.resource, child.key().namespace())
}

/// Whether `boathook adopt` has labelled some object without a controller for this parent.
pub fn is_any_labelled_for_adoption(reader: &Reader, parent: &ParentContext) -> bool {
    let has_one = |cache: &Subscription| cache.has_labelled_orphan(ADOPTED_BY_LABEL, parent.uid(), |_| true);
    parent.lifecycle.writes_children()
        && reader.targets.workload.children.iter().any(|cache| has_one(cache).unwrap_or_default())
}

/// The holders that the parent may take over, each read afresh from the server.
pub async fn free_holders(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    observed: &Observed,
    desired: &[Desired],
) -> Result<Vec<ObjectGroup>> {
    let mut by_resource = HashMap::<_, Vec<_>>::new();
    for child in desired.iter().filter(|child| child.find_in(&observed.children).is_none()) {
        let Some(cache) = cache_of(reader, child) else { continue };
        // `state_of_unobserved` reports a remote cache that cannot be read.
        let holder =
            cache.get(child.key()).or_else(|error| if child.cluster().is_some() { Ok(None) } else { Err(error) })?;
        let Some(holder) = holder else { continue };
        if !takeover::is_allowed(parent, child, &holder)
            || ledger::is_listed_anywhere(reader, &cache.resource, &holder).await?
        {
            continue;
        }
        let fetch = async { Ok(cache.fetch(&*reader.api_for(&cache.resource)?, child.key()).await?) };
        match reader.wait_for(&cache.resource, fetch).await {
            Ok(Some(whole))
                if takeover::is_allowed(parent, child, &whole) && ownership_key(&whole) == ownership_key(&holder) =>
            {
                by_resource.entry(cache.resource.clone()).or_default().push(whole);
            }
            Ok(_) => return Err(SyncError::conflict()),
            Err(SyncError::Postponed(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(by_resource.into_iter().map(|(resource, holders)| ObjectGroup::new(&resource, holders)).collect())
}

/// The state of a desired child that is not among the observed ones.
pub fn state_of_unobserved(
    reader: &Reader,
    parent: &ParentContext,
    observed: &Observed,
    child: &Desired,
) -> Result<ChildState> {
    let Some(cache) = cache_of(reader, child) else {
        // Without a cache, a remote child may exist for all that is known.
        let unreachable = ChildState::Unreachable(Unreachable::ClusterUnavailable);
        return Ok(if child.cluster().is_some() { unreachable } else { ChildState::Missing });
    };
    let holder = match cache.get(child.key()) {
        Ok(Some(holder)) => holder,
        Ok(None) => return Ok(ChildState::Missing),
        Err(error @ CacheError::WatchFailed { .. }) if child.cluster().is_some() => {
            return Ok(ChildState::Unreachable(Unreachable::Unlisted(anyhow::Error::from(error).into())));
        }
        Err(error) => return Err(error.into()),
    };
    let is_claimed = parent.can_own_child(&cache.resource, child.key())
        && claim_child(parent, &holder, observed.selector.as_ref()) != Claim::Ignore;
    let is_listed = child.is_managed && observed.ledger.as_ref().is_some_and(|it| it.proves(&cache.resource, &holder));
    if is_claimed || is_listed {
        // The holder would be a child, so it came after the observation, and the hook has not seen it.
        return Err(SyncError::conflict());
    }
    Ok(ChildState::Taken(holder))
}

/// Has the parent synced again when a holder of a managed child's name goes, or changes its owner.
pub fn await_free_names(reader: &Reader, children: &[Child]) -> Result<()> {
    let taken = children.iter().filter_map(|Child { latest, .. }| match &latest.state {
        ChildState::Taken(holder) if latest.desired.is_managed => Some((cache_of(reader, latest.desired)?, holder)),
        _ => None,
    });
    let taken: Vec<(Arc<Subscription>, &Arc<Object>)> = taken.collect();
    let interests =
        taken.iter().map(|(cache, holder)| Interest::in_resource(&cache.resource, Query::named(holder.key())));
    reader.register(Reason::Conflict, interests.collect());
    // A change between reading a holder and registering for it has woken nobody.
    for (cache, holder) in taken {
        if cache.get(holder.key())?.as_deref().map(ownership_key) != Some(ownership_key(holder)) {
            return Err(SyncError::conflict());
        }
    }
    Ok(())
}

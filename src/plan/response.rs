//! What the hook replied in one sync, checked whole before anything is written.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use serde_json::value::RawValue;

use super::annotations::unknown_key_message;
use super::dependencies::{self, Order, UnknownSibling};
use super::desired::Desired;
use super::observed::Observed;
use super::output::{RolloutProgress, abridged};
use super::ownership::claims::is_removable;
use super::parent::{ParentContext, UID_LABEL};
use super::{body, siblings};
use crate::api::annotations::RESERVED;
use crate::api::protocol::{Child, MetadataPatch};
use crate::hook::protocol::SyncResponse;
use crate::object::{Key, ObjectRef, Resource, fingerprint};

pub struct Response {
    /// The reply for the parent as it is now.
    pub latest: Reply,
    /// During a rolling update, the reply for the parent as each older ControllerRevision remembers it.
    pub older: BTreeMap<Key, Reply>,
    /// How the latest children depend on each other.
    pub order: Order,
}

/// One reply, with its children identified.
#[derive(Default)]
pub struct Reply {
    pub children: Vec<Desired>,
    pub status: Option<Box<RawValue>>,
    pub labels: MetadataPatch,
    pub annotations: MetadataPatch,
    pub resync_after: Option<Duration>,
    pub is_finalized: bool,
    pub events: Option<Box<RawValue>>,
    is_null: bool,
    /// A child was left out, since its kind is not installed.
    lacks_a_kind: bool,
}

impl Reply {
    /// `resource_of` gives the resource of a child, or `None` to leave the child out.
    pub fn new(
        parent: &ParentContext,
        decoded: SyncResponse,
        resource_of: impl Fn(&Child) -> Option<Arc<Resource>>,
    ) -> Result<Self> {
        Self::by_position(parent, decoded, |_, child| resource_of(child))
    }

    /// As `new`, where `resource_of` is also given the child's position in the reply.
    pub(crate) fn by_position(
        parent: &ParentContext,
        decoded: SyncResponse,
        resource_of: impl Fn(usize, &Child) -> Option<Arc<Resource>>,
    ) -> Result<Self> {
        let SyncResponse { children, status, labels, mut annotations, resync_after, finalized, events, is_null } =
            decoded;
        // A decorator's target may be the child of another controller.
        annotations.retain(|key, _| !RESERVED.contains(&&**key));
        let list_name = parent.spec.children_key();
        let count = children.len();
        let mut desired = Vec::with_capacity(count);
        for (index, child) in children.into_iter().enumerate() {
            if let Some(resource) = resource_of(index, &child) {
                desired.push(Desired::new(parent, child, &resource).with_context(|| format!("{list_name}[{index}]"))?);
            }
        }
        let lacks_a_kind = desired.len() < count;
        let mut children = without_duplicates(desired);
        dependencies::drop_inherited(parent, &mut children);
        let is_finalized = finalized && parent.lifecycle.is_finalizing();
        Ok(Self { children, status, labels, annotations, resync_after, is_finalized, events, is_null, lacks_a_kind })
    }

    /// Names the `boathook/` annotations in the reply that mean nothing to Boathook, if there are any.
    pub fn unknown_annotations(&self) -> Option<String> {
        let of_children = self.children.iter().flat_map(|child| {
            child.annotations.iter().filter_map(move |(key, _)| Some(format!("{child}: {}", unknown_key_message(key)?)))
        });
        let set_on_target = self.annotations.iter().filter(|(_, value)| value.is_some());
        let messages = Vec::from_iter(of_children.chain(set_on_target.filter_map(|(key, _)| unknown_key_message(key))));
        (!messages.is_empty()).then(|| abridged(messages.into_iter()))
    }
}

/// Of several children with one identity, the last wins and takes the place of the first.
fn without_duplicates(children: Vec<Desired>) -> Vec<Desired> {
    let mut first_positions = HashMap::with_capacity(children.len());
    let position_of = |child| {
        let next = first_positions.len();
        *first_positions.entry(Desired::identity(child)).or_insert(next)
    };
    let positions: Vec<_> = children.iter().map(position_of).collect();
    if first_positions.len() == children.len() {
        return children;
    }
    BTreeMap::from_iter(positions.into_iter().zip(children)).into_values().collect()
}

impl Response {
    /// Makes the checks that depend on the parent and its children. `check_contents` makes the rest.
    pub fn new(
        parent: &ParentContext,
        observed: &Observed,
        latest: Reply,
        older: BTreeMap<Key, Reply>,
    ) -> Result<Self> {
        let mut response = Self { latest, older, order: Order::default() };
        if parent.lifecycle.writes_children() {
            response.check_labels(parent, observed)?;
            siblings::check_replaces(parent, &response.latest.children)?;
            // A deletion must not wait for a sibling whose whole kind is gone.
            let is_a_kind_gone = response.latest.lacks_a_kind || !parent.spec.uninstalled.is_empty();
            let unknown = if is_a_kind_gone { UnknownSibling::Ignore } else { UnknownSibling::Refuse };
            response.order = Order::new(parent, &response.latest.children, unknown)?;
        }
        Ok(response)
    }

    /// The children of every revision.
    pub fn all_children(&self) -> impl Iterator<Item = &Desired> {
        [&self.latest].into_iter().chain(self.older.values()).flat_map(|reply| &reply.children)
    }

    /// A child that misses the selector would be released as soon as it is created.
    fn check_labels(&self, parent: &ParentContext, observed: &Observed) -> Result<()> {
        let Some(selector) = &observed.selector else { return Ok(()) };
        let generated = |key: &str| (parent.spec.generates_selector && key == UID_LABEL).then(|| parent.uid());
        for child in self.all_children() {
            let label = |key: &str| child.labels.get(key).and_then(Option::as_deref).or_else(|| generated(key));
            ensure!(selector.matches(label), "the labels of {child} do not match the parent's selector");
        }
        Ok(())
    }

    /// Refuses a body of `null` if it would cost a child. A handler that forgets to return sends that.
    pub fn check_null(&self, parent: &ParentContext, observed: &Observed) -> Result<()> {
        if self.latest.is_null
            && parent.lifecycle.writes_children()
            && let Some((resource, child)) = observed.all_children().find(|(_, child)| is_removable(parent, child))
        {
            let list_name = parent.spec.children_key();
            bail!(
                "the reply is null, which would remove {}. Make the hook return its reply, or \
                 {{\"{list_name}\": []}} if it wants none",
                ObjectRef::new(resource, child.key())
            );
        }
        Ok(())
    }

    /// Parses the status and each child, to find now what would otherwise fail between two writes.
    pub fn check_contents(&self, parent: &ParentContext) -> Result<()> {
        let writes_children = parent.lifecycle.writes_children();
        if let Some(raw) = &self.latest.status {
            let status: Value = serde_json::from_str(raw.get()).context("invalid status")?;
            let adds_a_condition = parent.spec.reports_readiness || (parent.spec.rolls() && writes_children);
            let has_room = matches!(status["conditions"], Value::Null | Value::Array(_));
            ensure!(has_room || !adds_a_condition, "status.conditions is not a list");
        }
        if writes_children {
            for child in self.all_children() {
                body::stamped(parent, child)?;
            }
        }
        Ok(())
    }

    /// Equal for two syncs in which the checks of the contents have the same result, so that a settled sync can skip them.
    pub fn contents_fingerprint(&self, parent: &ParentContext) -> u64 {
        let children = self.all_children().map(|child| child.fingerprint).fold(0, u64::wrapping_add);
        let status = self.latest.status.as_deref().map(RawValue::get);
        fingerprint((children, status, &self.latest.annotations, parent.lifecycle.writes_children()))
    }

    /// The latest reply, and those for the older revisions that still have a child.
    fn replies_in_use<'a>(&'a self, rollout: Option<&'a RolloutProgress>) -> impl Iterator<Item = &'a Reply> {
        let older = rollout.into_iter().flat_map(|rollout| &rollout.older_in_use);
        [&self.latest].into_iter().chain(older.filter_map(|revision| self.older.get(revision)))
    }

    pub fn is_finalized(&self, rollout: Option<&RolloutProgress>) -> bool {
        self.replies_in_use(rollout).all(|reply| reply.is_finalized)
    }

    pub fn resync_after(&self, rollout: Option<&RolloutProgress>) -> Option<Duration> {
        self.replies_in_use(rollout).filter_map(|reply| reply.resync_after).min()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::fixtures::*;

    #[test]
    fn the_last_of_one_identity_wins_in_the_place_of_the_first() {
        let spec = composite(json!({}));
        let parent = parent(&spec, json!({}));
        let again = patched(pod("a"), json!({"metadata": {"namespace": "ns"}, "spec": "last"}));
        let desired = desire(&parent, &[pod("a"), pod("b"), again]).unwrap();
        let specs: Vec<_> = desired.iter().map(|child| body::stamped(&parent, child).unwrap()["spec"].take()).collect();
        assert_eq!(specs, [json!("last"), json!(null)]);
    }

    #[test]
    fn a_name_that_is_no_path_segment_is_refused() {
        let spec = composite(json!({}));
        for name in ["", "..", "a/status", "a%2F"] {
            let error = desire(&parent(&spec, json!({})), &[pod("fine"), pod(name)]).unwrap_err();
            assert_eq!(error.to_string(), "children[1]", "{name}");
        }
    }
}

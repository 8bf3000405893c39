//! The names of the deletion guard's records, and the actions that write them.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::counter::Reservation;
use crate::api::deletions::{self, Counter, FORMAT, Hold, HoldCause, HoldList, RECORD_LABEL, TRIPS_LABEL};
use crate::api::ledger::{CONTROLLER_LABEL, NAMESPACE, Place};
use crate::api::revision::name_digest;
use crate::api::{API_VERSION, revision};
use crate::merge::{Packed, Path};
use crate::object::{Key, Object, ObjectRef, Resource};
use crate::plan::action::{Action, Phase, Role, Verb};
use crate::plan::change::{Change, Write};
use crate::plan::output::Plan;
use crate::plan::parent::{Lifecycle, ParentContext};
use crate::plan::patch::Patch;
use crate::plan::spec::ResolvedSpec;

/// The values of `RECORD_LABEL`.
pub const HOLD_LIST: &str = "holds";
const COUNTER: &str = "counter";
/// A hold list is one object, and etcd limits its size. Further holds are listed once these have ended.
const MOST_LISTED: usize = 2000;

/// The name of a parent's hold list. It does not depend on the parent's UID, so that the list of a deleted parent is
/// found by its name.
pub fn hold_list_key(spec: &ResolvedSpec, resource: &Resource, parent: &Key) -> Key {
    let controller = spec.kind.qualified_name(&spec.name);
    let digest = name_digest(&[&controller, resource.group(), &resource.kind, parent.as_str()]);
    Key::new(NAMESPACE, &format!("boathook-holds-{digest}"))
}

pub fn counter_key(spec: &ResolvedSpec) -> Key {
    Key::new(NAMESPACE, &format!("boathook-deletions-{}", name_digest(&[&spec.kind.qualified_name(&spec.name)])))
}

/// The action that creates, updates or deletes the parent's `stored` hold list, unless that has `holds` already.
pub fn save_holds(parent: &ParentContext, stored: Option<&Arc<Object>>, holds: &[Hold]) -> Result<Option<Action>> {
    let resource = Arc::new(revision::resource());
    if holds.is_empty() {
        return Ok(stored.map(|stored| Action::delete(Phase::Guard, Role::DeletionRecord, &resource, stored)));
    }
    let list = HoldList {
        format: FORMAT,
        controller: parent.spec.kind.qualified_name(&parent.spec.name),
        parent: Place::new(&parent.kind.resource, parent.key()),
        parent_uid: parent.uid().to_owned(),
        total: holds.len() as u64,
        holds: holds.iter().take(MOST_LISTED).cloned().collect(),
    };
    let trips_limit = holds.iter().any(|hold| hold.cause == HoldCause::DeletionLimit);
    let key = hold_list_key(parent.spec, &parent.kind.resource, parent.key());
    let mut body = record(parent.spec, &key, HOLD_LIST, json!(list));
    if trips_limit {
        body["metadata"]["labels"][TRIPS_LABEL] = parent.spec.label.as_str().into();
    }
    let Some(stored) = stored else { return Ok(Some(creation(key, &body))) };
    if deletions::read::<HoldList>(stored)? == list && stored.label(TRIPS_LABEL).is_some() == trips_limit {
        return Ok(None);
    }
    body["metadata"]["resourceVersion"] = stored.tree()?["metadata"]["resourceVersion"].take();
    let write = Write::Exact(Packed::new(&body));
    let change = Arc::new(Change { paths: vec![Path::parse("parentPatch")], write, recreates: false });
    let verb = Verb::Update { live: stored.clone(), change };
    Ok(Some(Action::new(Phase::Guard, Role::DeletionRecord, ObjectRef { resource, key }, verb)))
}

/// The plan that deletes the hold list of a parent whose deletions are no longer guarded: it is gone, it is being
/// deleted, or the controller has let it go.
pub fn end_holds(parent: &ParentContext, stored: &Arc<Object>) -> Plan {
    let mut plan = Plan::default();
    let is_guarded = parent.lifecycle.writes_children() && !parent.is_terminating();
    if !is_guarded && parent.lifecycle != Lifecycle::Paused {
        plan.add(save_holds(parent, Some(stored), &[]));
    }
    plan
}

/// The action that enters deletions in the controller's counter. `counted` is the `stored` counter with them added.
///
/// Both a creation and a patch fail if another sync has used up the limit meanwhile, in whatever replica.
pub fn count(spec: &ResolvedSpec, stored: Option<&Arc<Object>>, reservation: Reservation, counted: &Counter) -> Action {
    let Some(stored) = stored else {
        let key = counter_key(spec);
        let body = record(spec, &key, COUNTER, json!(counted));
        return creation(key, &body);
    };
    let patch = Patch::CountDeletions(reservation);
    Action::patch(Phase::Guard, Role::DeletionRecord, &Arc::new(revision::resource()), stored, patch)
}

fn record(spec: &ResolvedSpec, key: &Key, record_kind: &str, contents: Value) -> Value {
    let labels = json!({CONTROLLER_LABEL: spec.label, RECORD_LABEL: record_kind});
    let metadata = json!({"name": key.name(), "namespace": key.namespace(), "labels": labels});
    json!({"apiVersion": API_VERSION, "kind": revision::KIND, "metadata": metadata, "parentPatch": contents})
}

fn creation(key: Key, body: &Value) -> Action {
    let object = ObjectRef { resource: Arc::new(revision::resource()), key };
    Action::new(Phase::Guard, Role::DeletionRecord, object, Verb::Create(Write::Exact(Packed::new(body))))
}

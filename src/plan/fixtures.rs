//! Values for the planner's tests.

use std::sync::Arc;

use serde_json::{Value, json};

use super::action::{Action, Verb};
use super::change::{Change, Write};
use super::child::Diff;
use super::desired::Desired;
use super::observed::Observed;
use super::output::Plan;
use super::ownership::ledger::Ledger;
use super::parent::{ParentContext, UID_LABEL};
use super::patch::{Patch, Patched};
use super::response::{Reply, Response};
use super::spec::ResolvedSpec;
use crate::api::annotations::{DELETION_POLICY, DEPENDS_ON};
use crate::api::controller::{ControllerKind, Spec};
use crate::api::webhook::Decoding;
use crate::hook::protocol::SyncResponse;
use crate::merge::Packed;
use crate::object::{Object, ObjectGroup, Resource};

pub const PARENT_UID: &str = "11111111-2222-3333-4444-555555555555";

pub fn patched(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

pub fn object(tree: Value) -> Arc<Object> {
    Arc::new(Object::from_tree(&tree).unwrap())
}

/// A controller of Things that have Pods, with `patch` laid over its spec. It may also declare Secrets and
/// Namespaces.
pub fn composite(patch: Value) -> ResolvedSpec {
    let spec = json!({
        "generateSelector": true,
        "parentResource": {"apiVersion": "example.com/v1", "resource": "things"},
        "childResources": [{"apiVersion": "v1", "resource": "pods"}],
        "hooks": {},
    });
    let spec = Spec::parse(ControllerKind::Composite, &patched(spec, patch)).unwrap();
    let resources = spec.rules().into_iter().map(|rule| {
        let kind = match &*rule.resource {
            "pods" => "Pod",
            "secrets" => "Secret",
            "namespaces" => "Namespace",
            _ => "Thing",
        };
        (rule.clone(), Arc::new(Resource::new(&rule.api_version, kind, &rule.resource, kind != "Namespace")))
    });
    ResolvedSpec::new("test", &spec, &resources.collect()).unwrap()
}

/// As `composite`, with `patch` laid over the rule for Pods.
pub fn composite_with_rule(patch: Value) -> ResolvedSpec {
    composite(json!({"childResources": [patched(json!({"apiVersion": "v1", "resource": "pods"}), patch)]}))
}

/// The parent `ns/p`, with `patch` laid over it.
pub fn parent(spec: &ResolvedSpec, patch: Value) -> ParentContext<'_> {
    let parent = object(patched(json!({"metadata": {"name": "p", "namespace": "ns", "uid": PARENT_UID}}), patch));
    ParentContext::new(spec, &spec.parents[0], parent)
}

pub fn pod(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}})
}

pub fn annotated(tree: Value, key: &str, value: &str) -> Value {
    patched(tree, json!({"metadata": {"annotations": {key: value}}}))
}

pub fn depending(name: &str, list: &str) -> Value {
    annotated(pod(name), DEPENDS_ON, list)
}

pub fn kept(tree: Value) -> Value {
    annotated(tree, DELETION_POLICY, "Orphan")
}

pub fn terminating(tree: Value) -> Value {
    patched(tree, json!({"metadata": {"deletionTimestamp": "now"}}))
}

/// With the parent's owner reference and generated label.
pub fn owned(parent: &ParentContext, tree: Value) -> Value {
    patched(
        tree,
        json!({"metadata": {"ownerReferences": [parent.owner_reference()], "labels": {UID_LABEL: parent.uid()}}}),
    )
}

/// As stored: with a UID, and in the namespace `ns` unless it names another or is a Namespace.
pub fn live(tree: Value) -> Arc<Object> {
    let namespace = (tree["kind"] != "Namespace").then_some("ns");
    let defaults = json!({"metadata": {"namespace": namespace, "uid": tree["metadata"]["name"]}});
    object(patched(patched(json!({}), defaults), tree))
}

/// An observation of these children. Those without an owner reference are in a ledger, which is not stored.
pub fn observed(parent: &ParentContext, children: impl IntoIterator<Item = Arc<Object>>) -> Observed {
    let children = Vec::from_iter(children);
    let mut ledger = Ledger::empty(parent).unwrap();
    let mut groups = Vec::new();
    for kind in &parent.spec.children {
        let of_kind = children.iter().filter(|child| child.tree().unwrap()["kind"] == kind.resource.kind);
        for child in of_kind.clone().filter(|child| child.controller().is_none()) {
            ledger.enter(&kind.resource, child);
        }
        groups.push(ObjectGroup::new(&kind.resource, of_kind.cloned()));
    }
    let selector = parent.child_selector().unwrap();
    Observed { selector, children: groups, ledger: Some(Box::new(ledger)), ..Observed::default() }
}

pub fn reply(parent: &ParentContext, children: &[Value]) -> anyhow::Result<Reply> {
    let body = json!({"children": children}).to_string();
    let decoded = SyncResponse::decode(ControllerKind::Composite, body.as_bytes(), Decoding::Loose)?;
    Reply::new(parent, decoded, |child| Some(parent.spec.declared("v1", &child.head.kind)?.resource.clone()))
}

pub fn desire(parent: &ParentContext, children: &[Value]) -> anyhow::Result<Vec<Desired>> {
    Ok(reply(parent, children)?.children)
}

pub fn response(parent: &ParentContext, children: &[Value]) -> Response {
    Response::new(parent, &Observed::default(), reply(parent, children).unwrap(), Default::default()).unwrap()
}

pub fn differs(recreates: bool) -> Diff {
    Diff::Differs(Arc::new(Change { paths: Vec::new(), write: Write::Exact(Packed::new(&json!({}))), recreates }))
}

/// The plan's actions as the log shows them, in the order of their phases.
pub fn lines(plan: &Plan) -> Vec<String> {
    let mut actions = Vec::from_iter(&plan.actions);
    actions.sort_by_key(|action| action.phase);
    actions.into_iter().map(Action::to_string).collect()
}

/// The object that a patch leaves.
pub fn after_patch(action: &Action) -> Arc<Object> {
    let Verb::Patch { live, patch } = &action.verb else { panic!("{action} is no patch") };
    object(patch_result(patch, live, live))
}

pub fn patch_result(patch: &Patch, observed: &Object, current: &Object) -> Value {
    match patch.apply(observed, current).unwrap() {
        Patched::Body(fields) => json!(fields),
        Patched::Needless | Patched::Conflict => panic!("the patch of {} changes nothing", current.key()),
    }
}

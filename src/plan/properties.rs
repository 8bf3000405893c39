//! Properties of all the plans together, on seeded random clusters and replies.
//!
//! A map of objects stands in for the API server. The hook returns `spec.children` of the parent that it is sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::action::{Action, Operation, Role, Verb};
use super::applied::{AppliedWrite, Effect};
use super::change::{Change, Write};
use super::child::{Child, ChildState, Diff, Version, judge_readiness};
use super::closing_plan::{self, Executed};
use super::desired::Desired;
use super::environment::Environment;
use super::fixtures::*;
use super::observed::{Observed, Stray};
use super::output::Plan;
use super::ownership::claims::{Claim, claim_child};
use super::ownership::ledger::{Ledger, ledger_key};
use super::ownership::{adoption, marks};
use super::parent::{ParentContext, UID_LABEL};
use super::recreate::Recreation;
use super::response::Response;
use super::rollout::older::assign_revisions;
use super::rollout::revision::{Revision, Revisions};
use super::spec::ResolvedSpec;
use super::{main_plan, recreate};
use crate::api::controller::Method;
use crate::api::ledger::{CLAIM_LABEL, PARENT_LABEL};
use crate::api::revision;
use crate::merge::Packed;
use crate::object::{DECORATOR_ANNOTATION, Key, Object, ObjectGroup};

const SEEDS: u64 = 200;
const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
/// A rollout takes two syncs per child, and so does a chain of dependencies.
const MOST_SYNCS: usize = 40;

struct Cluster<'a> {
    spec: &'a ResolvedSpec,
    /// By kind and key.
    objects: BTreeMap<(String, Key), Arc<Object>>,
    /// How many objects have been created. It gives each its UID.
    created: usize,
}

/// What one sync did.
struct Synced {
    /// The writes of all its plans.
    writes: Vec<AppliedWrite>,
    main_plan_was_empty: bool,
    /// The main plan left nothing for later: no wait, no recreation and no rollout.
    was_complete: bool,
}

impl<'a> Cluster<'a> {
    fn store(&mut self, kind: &str, mut tree: Value) -> Arc<Object> {
        if tree["metadata"]["uid"].is_null() {
            self.created += 1;
            tree =
                patched(tree, json!({"metadata": {"uid": self.created.to_string()}, "status": {"phase": "Succeeded"}}));
        }
        let stored = object(tree);
        self.objects.insert((kind.into(), stored.key().clone()), stored.clone());
        stored
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = Arc<Object>> {
        self.objects.iter().filter(move |((other, _), _)| other == kind).map(|(_, object)| object.clone())
    }

    fn parent(&self) -> ParentContext<'a> {
        ParentContext::new(self.spec, &self.spec.parents[0], self.of_kind("Thing").next().unwrap())
    }

    fn observe(&self, parent: &ParentContext) -> Observed {
        let resource = &self.spec.children[0].resource;
        let key = ledger_key(self.spec, &parent.kind.resource, parent.key());
        let mut ledger = match self.objects.get(&(revision::KIND.into(), key)) {
            Some(stored) => Ledger::read(stored.clone()).unwrap(),
            None => Ledger::empty(parent).unwrap(),
        };
        let mut observed = Observed { selector: parent.child_selector().unwrap(), ..Observed::default() };
        let listed = Vec::from_iter(self.of_kind("Pod").filter(|pod| ledger.proves(resource, pod)));
        ledger = ledger.emptied();
        for pod in &listed {
            ledger.enter(resource, pod);
        }
        let mut children = listed;
        for object in self.of_kind("Pod") {
            match claim_child(parent, &object, observed.selector.as_ref()) {
                Claim::Observe => children.push(object),
                Claim::Transfer(transfer) => {
                    observed.strays.push(Stray { role: Role::Child, resource: resource.clone(), object, transfer })
                }
                Claim::Ignore => {}
            }
        }
        if self.spec.rolls() {
            let owned = self.of_kind(revision::KIND).filter(|revision| revision.is_controlled_by(&parent.object));
            let stored = ObjectGroup::new(&Arc::new(revision::resource()), owned);
            observed.revisions = Some(Revisions::new(parent, Revision::current(parent).unwrap(), stored).unwrap());
        }
        Observed { children: vec![ObjectGroup::new(resource, children)], ledger: Some(Box::new(ledger)), ..observed }
    }

    /// Compares only `spec`.
    fn compare(&self, observed: &Observed, desired: &Desired) -> ChildState {
        let Some(live) = desired.find_in(&observed.children) else {
            let holder = self.objects.get(&("Pod".into(), desired.key().clone()));
            return holder.cloned().map_or(ChildState::Missing, ChildState::Taken);
        };
        let kind = &self.spec.children[0];
        let wanted = serde_json::from_str::<Value>(desired.raw.get()).unwrap()["spec"].take();
        let tree = live.tree().unwrap();
        if kind.method == Method::OnDelete || tree["spec"] == wanted {
            return ChildState::Observed(live.clone(), Diff::UpToDate);
        }
        let write = Write::Exact(Packed::new(&patched(tree, json!({"spec": wanted}))));
        let change =
            Change { paths: Vec::new(), write, recreates: Recreation::of(kind, live, true) == Recreation::Always };
        ChildState::Observed(live.clone(), recreate::unless_kept(desired, live, change))
    }

    fn execute(&mut self, plan: Plan) -> Vec<AppliedWrite> {
        assert_eq!(plan.failures, []);
        let mut actions = plan.actions;
        actions.sort_by_key(|action| action.phase);
        actions.into_iter().map(|action| self.execute_one(action)).collect()
    }

    fn execute_one(&mut self, action: Action) -> AppliedWrite {
        let kind = action.object.resource.kind.clone();
        let before = self.objects.remove(&(kind.clone(), action.object.key.clone()));
        assert_eq!(before.is_some(), action.live().is_some(), "{action}");
        let after = match (&action.verb, &before) {
            (Verb::Create(write), _) => Some(write.body().tree()),
            (Verb::Update { change, .. }, _) => Some(change.write.body().tree()),
            (Verb::Patch { live, patch }, Some(current)) => Some(patch_result(patch, live, current)),
            _ => None,
        };
        // The server drops nulls.
        let after = after.map(|tree| self.store(&kind, patched(json!({}), tree)));
        AppliedWrite { action, before, after, effect: Effect::Written }
    }

    /// The plans of `sync::pipeline`, in its order.
    fn sync(&mut self) -> Synced {
        let parent = &self.parent();
        let environment = &Environment::default();
        let mut writes = self.execute(adoption::plan(parent, &self.observe(parent)).unwrap());
        let observed = self.observe(parent);

        let hook = |parent_tree: Value| reply(parent, parent_tree["spec"]["children"].as_array().unwrap()).unwrap();
        let older = observed.revisions.iter().flat_map(|revisions| &revisions.older);
        let older = older.map(|revision| (revision.key.clone(), hook(revision.patch.clone()))).collect();
        let response = Response::new(parent, &observed, hook(parent.object.tree().unwrap()), older).unwrap();

        let response = marks::assign_ownership(parent, &observed, &[], response).unwrap();
        let marked = self.execute(marks::plan(parent, &observed, &[], &response).unwrap());
        let observed = observed.after(&marked).unwrap();
        writes.extend(marked);

        let desired = response.latest.children.iter();
        let mut children = Vec::from_iter(desired.map(|desired| Child::new(desired, self.compare(&observed, desired))));
        if let Some(revisions) = &observed.revisions {
            for (position, desired) in assign_revisions(parent, revisions, &response, &mut children) {
                children[position].older = Some(Box::new(Version::new(desired, self.compare(&observed, desired))));
            }
        }
        judge_readiness(parent, &response, &environment.ready_parents, &mut children);

        let plan = main_plan::plan(parent, &observed, &response, &children, environment);
        let rollout = plan.rollout.clone();
        let main_plan_was_empty = plan.actions.is_empty();
        let was_complete = plan.waits.is_empty()
            && plan.actions.iter().all(|action| action.operation() != Operation::Recreate)
            && rollout.as_ref().is_none_or(|rollout| rollout.older_in_use.is_empty());
        let applied = self.execute(plan);
        let executed = Executed {
            rollout: rollout.as_ref(),
            waits: &[],
            holds: &[],
            writes: &applied,
            failure: None,
            unavailable_clusters: &observed.unavailable_clusters,
        };
        let closing = closing_plan::plan(parent, &observed, &response, &children, executed, environment);
        writes.extend(applied);
        writes.extend(self.execute(closing));
        Synced { writes, main_plan_was_empty, was_complete }
    }
}

/// An object that exists before the first sync, and whether the parent must leave it alone.
fn random_object(rng: &mut Rng, parent: &ParentContext, name: &str) -> (Value, bool) {
    let base = patched(pod(name), json!({"metadata": {"namespace": "ns"}, "spec": rng.u8(..2)}));
    let with_metadata = |metadata: Value| patched(base.clone(), json!({"metadata": metadata}));
    let selected = json!({UID_LABEL: PARENT_UID});
    match rng.u8(..9) {
        0 => (owned(parent, base), false),
        1 => (kept(owned(parent, base)), false),
        2 => (with_metadata(json!({"labels": selected})), false),
        3 => (terminating(owned(parent, base)), true),
        4 => (
            with_metadata(json!({"labels": selected, "ownerReferences": [{"uid": "other", "controller": true}]})),
            true,
        ),
        5 => (kept(with_metadata(json!({"labels": selected}))), true),
        6 => (
            with_metadata(json!({"labels": {UID_LABEL: PARENT_UID, PARENT_LABEL: PARENT_UID, CLAIM_LABEL: "guess"}})),
            true,
        ),
        7 => {
            let attachment = with_metadata(json!({"ownerReferences": [parent.owner_reference()]}));
            (annotated(attachment, DECORATOR_ANNOTATION, "decorator"), true)
        }
        _ => (base, true),
    }
}

/// Some of the names. Each child may be kept, and may depend on an earlier one.
fn random_reply(rng: &mut Rng) -> Vec<Value> {
    let mut children: Vec<Value> = Vec::new();
    for name in NAMES {
        let mut child = patched(pod(name), json!({"spec": rng.u8(..2)}));
        if let Some(earlier) = rng.choice(&children).filter(|_| rng.u8(..4) == 0) {
            child = patched(child, depending(name, &format!("Pod/{}", earlier["metadata"]["name"].as_str().unwrap())));
        }
        match rng.u8(..6) {
            0 | 1 => {}
            2 => children.push(kept(child)),
            _ => children.push(child),
        }
    }
    children
}

/// Fails unless a deletion is of a child that the reply dropped, or that it wants in another form and may recreate.
fn assert_deletion_is_wanted(spec: &ResolvedSpec, reply: &[Value], write: &AppliedWrite, seed: u64) {
    let deleted = write.before.as_ref().unwrap();
    let wanted = reply.iter().find(|child| child["metadata"]["name"] == deleted.key().name());
    assert!(!deleted.is_kept(), "seed {seed}: {} is of a kept child", write.action);
    assert_eq!(deleted.controller().map(|owner| owner.uid), Some(PARENT_UID), "seed {seed}: {}", write.action);
    if let Some(wanted) = wanted {
        assert!(
            matches!(spec.children[0].method, Method::Recreate | Method::RollingRecreate),
            "seed {seed}: {}",
            write.action
        );
        assert_ne!(deleted.tree().unwrap()["spec"], wanted["spec"], "seed {seed}: {}", write.action);
    }
}

#[test]
fn plans_delete_only_what_the_reply_drops_or_replaces_and_then_come_to_rest() {
    let mut deletions = 0;
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let method = rng.choice(["OnDelete", "InPlace", "Recreate", "RollingInPlace", "RollingRecreate"]);
        let rule = json!({"apiVersion": "v1", "resource": "pods", "updateStrategy": {"method": method}});
        let spec = composite(json!({"childResources": [rule], "readyCondition": rng.bool()}));
        let mut cluster = Cluster { spec: &spec, objects: BTreeMap::new(), created: 0 };
        cluster.store("Thing", parent(&spec, json!({})).object.tree().unwrap());
        let mut strangers = Vec::new();
        for name in NAMES {
            let (tree, is_stranger) = random_object(rng, &cluster.parent(), name);
            if rng.bool() {
                let stored = cluster.store("Pod", tree);
                strangers.extend(is_stranger.then(|| stored.uid().to_owned()));
            }
        }

        for _ in 0..3 {
            let reply = random_reply(rng);
            cluster
                .store("Thing", patched(cluster.parent().object.tree().unwrap(), json!({"spec": {"children": reply}})));
            let mut must_be_empty = false;
            let has_settled = (0..MOST_SYNCS).any(|_| {
                let synced = cluster.sync();
                assert!(
                    synced.main_plan_was_empty || !must_be_empty,
                    "seed {seed}: a complete plan was followed by another"
                );
                must_be_empty = synced.was_complete;
                for write in synced.writes.iter().filter(|write| write.action.role == Role::Child) {
                    let is_stranger =
                        write.before.as_ref().is_some_and(|it| strangers.iter().any(|uid| uid == it.uid()));
                    assert!(!is_stranger, "seed {seed}: {} is of a stranger", write.action);
                    if write.action.deletes_a_child() {
                        assert_deletion_is_wanted(&spec, &reply, write, seed);
                        deletions += 1;
                    }
                }
                synced.writes.is_empty()
            });
            assert!(has_settled, "seed {seed}: the syncs do not end");
        }
    }
    assert!(deletions > SEEDS, "only {deletions} deletions were checked");
}

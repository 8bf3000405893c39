use std::sync::Arc;

use serde_json::{Value, json};

use super::placement::cluster_of;
use super::{Unavailability, UnavailableClusters};
use crate::api::annotations::CLUSTER;
use crate::api::controller::ControllerKind;
use crate::api::ledger::PARENT_LABEL;
use crate::api::webhook::Decoding;
use crate::hook::protocol::SyncResponse;
use crate::object::{ClusterName, Identity, Key, ObjectGroup, Resource};
use crate::plan::action::Precondition;
use crate::plan::child::{Child, ChildState, Diff, Unreachable};
use crate::plan::environment::Environment;
use crate::plan::fixtures::*;
use crate::plan::observed::Observed;
use crate::plan::output::Plan;
use crate::plan::parent::ParentContext;
use crate::plan::response::{Reply, Response};
use crate::plan::siblings::Siblings;
use crate::plan::spec::ResolvedSpec;
use crate::plan::{main_plan, teardown};

fn spec() -> ResolvedSpec {
    let pods =
        json!({"apiVersion": "v1", "resource": "pods", "anyCluster": true, "updateStrategy": {"method": "Recreate"}});
    composite(json!({"childResources": [pods, {"apiVersion": "v1", "resource": "secrets"}]}))
}

fn cluster(name: &str) -> ClusterName {
    ClusterName::parse(name, &Key::new("ns", "p")).unwrap()
}

fn at(cluster: &str, child: Value) -> Value {
    annotated(child, CLUSTER, cluster)
}

fn secret(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
}

fn resource_of(parent: &ParentContext, kind: &str, cluster: Option<ClusterName>) -> Arc<Resource> {
    Arc::new(Resource { cluster, ..Resource::clone(&parent.spec.declared("v1", kind).unwrap().resource) })
}

fn decode(children: &[Value]) -> SyncResponse {
    let body = json!({"children": children}).to_string();
    SyncResponse::decode(ControllerKind::Composite, body.as_bytes(), Decoding::Loose).unwrap()
}

fn reply_with(parent: &ParentContext, children: &[Value]) -> Reply {
    let place = |child: &_| cluster_of(parent, child).unwrap();
    Reply::new(parent, decode(children), |child| Some(resource_of(parent, &child.head.kind, place(child)))).unwrap()
}

/// An observation of `children`, each in the cluster that its annotation names, while the clusters in `down` are not.
fn observed_in_clusters(parent: &ParentContext, children: &[Value], down: &[&str]) -> Observed {
    let unavailability = Unavailability { cause: "down".into(), has_children: true, is_passing: false };
    let down = UnavailableClusters(down.iter().map(|name| (cluster(name), unavailability.clone())).collect());
    let mut observed = Observed { unavailable_clusters: down, ..observed(parent, []) };
    for child in children {
        let cluster = child["metadata"]["annotations"][CLUSTER].as_str().map(cluster);
        let resource = resource_of(parent, child["kind"].as_str().unwrap(), cluster);
        let child = live(if resource.is_remote() { child.clone() } else { owned(parent, child.clone()) });
        if resource.is_remote() {
            observed.ledger.as_mut().unwrap().enter(&resource, &child);
        }
        observed.children.push(ObjectGroup::new(&resource, [child]));
    }
    observed
}

/// The main plan. A wanted child that has a `spec` must be recreated, and the others are up to date.
fn plan(live: &[Value], wanted: &[Value], down: &[&str]) -> Plan {
    let spec = spec();
    let parent = parent(&spec, json!({}));
    let observed = observed_in_clusters(&parent, live, down);
    let response = Response::new(&parent, &observed, reply_with(&parent, wanted), Default::default()).unwrap();
    let children = response.latest.children.iter().zip(wanted).map(|(desired, tree)| {
        let found =
            observed.all_children().find(|(resource, it)| Identity::new(resource, it.key()) == desired.identity());
        let state = match found {
            _ if desired.cluster().is_some_and(|cluster| observed.unavailable_clusters.has(cluster)) => {
                ChildState::Unreachable(Unreachable::ClusterUnavailable)
            }
            Some((_, live)) if tree.get("spec").is_some() => ChildState::Observed(live.clone(), differs(true)),
            Some((_, live)) => ChildState::Observed(live.clone(), Diff::UpToDate),
            None => ChildState::Missing,
        };
        let not_ready_reason = (!state.is_up_to_date()).then(|| "it is not there".to_owned());
        let mut child = Child::new(desired, state);
        child.latest.not_ready_reason = not_ready_reason;
        child
    });
    main_plan::plan(&parent, &observed, &response, &Vec::from_iter(children), &Environment::default())
}

/// The actions on children, in order.
fn child_lines(plan: &Plan) -> Vec<String> {
    lines(plan).into_iter().filter(|line| line.contains(" Pod ") || line.contains(" Secret ")).collect()
}

#[test]
fn a_child_is_in_another_cluster_only_if_its_rule_allows_that() {
    let spec = spec();
    let remote_parent = at("east", json!({"metadata": {"labels": {PARENT_LABEL: "grandparent"}}}));
    for (parent_patch, child, expected) in [
        (json!({}), pod("a"), Ok(None)),
        (json!({}), at("east", pod("a")), Ok(Some("east"))),
        (json!({}), at("", pod("a")), Err("such as east")),
        (json!({}), at("other/east", pod("a")), Err("its own namespace")),
        (json!({}), at("east", secret("a")), Err("anyCluster: true")),
        (at("east", json!({})), at("east", secret("a")), Err("anyCluster: true")),
        (remote_parent.clone(), at("east", secret("a")), Ok(None)),
        (remote_parent, at("west", secret("a")), Err("anyCluster: true")),
    ] {
        let found = cluster_of(&parent(&spec, parent_patch), &decode(std::slice::from_ref(&child)).children[0]);
        match (found, expected) {
            (Ok(found), Ok(expected)) => assert_eq!(found, expected.map(cluster), "{child}"),
            (Err(error), Err(part)) => assert!(format!("{error:#}").contains(part), "{child}: {error:#}"),
            (found, _) => panic!("{child}: {found:?}"),
        }
    }
}

#[test]
fn an_entry_names_a_sibling_in_the_same_cluster_first() {
    let spec = spec();
    let parent = parent(&spec, json!({}));
    let children =
        [pod("db"), at("east", pod("db")), at("west", pod("db")), at("east", pod("app")), pod("only-here"), pod("app")];
    let desired = reply_with(&parent, &children).children;
    let siblings = Siblings::of_desired(&parent, &desired);
    let (remote_db, remote_app, local_app) = (1, 3, 5);
    for (from, entry, expected) in [
        (local_app, "Pod/db", Some(0)),
        (local_app, "Pod/db@east", Some(1)),
        (local_app, "Pod/ns/db@west", Some(2)),
        (local_app, "Pod/db@north", None),
        (local_app, "Pod/only-here@east", None),
        (remote_app, "Pod/db", Some(1)),
        (remote_app, "Pod/db@west", Some(2)),
        (remote_app, "Pod/db@", Some(0)),
        (remote_app, "Pod/only-here", Some(4)),
        (remote_db, "Pod/db", Some(0)),
    ] {
        assert_eq!(siblings.find(entry, &desired[from].object).unwrap(), expected, "{entry} from child {from}");
    }
}

#[test]
fn while_a_cluster_is_unavailable_only_deletions_stop() {
    let live = [pod("old"), at("west", pod("old")), at("west", kept(pod("data"))), pod("edited")];
    let wanted = [at("west", pod("new")), patched(pod("edited"), json!({"spec": {}}))];

    let usual = child_lines(&plan(&live, &wanted, &[]));
    for line in ["delete Pod ns/old", "delete Pod ns/old@west", "let go of Pod ns/data@west", "recreate Pod ns/edited"]
    {
        assert!(usual.iter().any(|found| found.starts_with(line)), "no {line} in {usual:?}");
    }
    assert_eq!(child_lines(&plan(&live, &wanted, &["east"])), ["create Pod ns/new@west"]);
}

#[test]
fn a_child_that_changes_its_cluster_goes_only_after_its_creation() {
    let moved = plan(&[at("east", pod("a"))], &[at("west", pod("a"))], &[]);
    assert_eq!(child_lines(&moved), ["create Pod ns/a@west", "delete Pod ns/a@east"]);
    let deletion = moved.actions.iter().find(|action| action.deletes_a_child()).unwrap();
    assert!(matches!(deletion.precondition, Some(Precondition::NothingFailed)));

    let waiting = plan(&[at("east", pod("a"))], &[at("west", depending("a", "Pod/db")), pod("db")], &[]);
    assert_eq!(child_lines(&waiting), ["create Pod ns/db"]);
}

#[test]
fn a_kubeconfig_secret_outlasts_the_children_that_it_leads_to() {
    let (access, other, remote) = (secret("east-kubeconfig"), secret("west-kubeconfig"), at("east", pod("a")));
    for (live, wanted, expected) in [
        (vec![access.clone(), remote.clone()], vec![remote.clone()], &[][..]),
        (vec![access.clone(), remote.clone()], vec![], &["delete Pod ns/a@east"]),
        (vec![access.clone(), terminating(remote.clone())], vec![], &[]),
        (vec![access], vec![], &["delete Secret ns/east-kubeconfig"]),
        (vec![other, remote.clone()], vec![remote], &["delete Secret ns/west-kubeconfig"]),
    ] {
        assert_eq!(child_lines(&plan(&live, &wanted, &[])), expected, "{}", json!(live));
    }
}

#[test]
fn a_teardown_takes_remote_children_first_and_waits_for_their_clusters() {
    let spec = spec();
    let parent = parent(&spec, terminating(json!({"metadata": {"finalizers": [spec.teardown_finalizer]}})));
    let remote = || at("east", pod("a"));
    // (live children, unavailable clusters) and (actions, whether the finalizer goes once they are executed)
    for (children, down, actions, ends) in [
        (vec![remote()], &[][..], &["delete Pod ns/a@east"][..], true),
        (vec![remote(), pod("machine"), secret("east-kubeconfig")], &[], &["delete Pod ns/a@east"], false),
        (vec![terminating(remote()), pod("machine")], &[], &[], false),
        (vec![remote(), depending("dns", "Pod/a@east")], &[], &["delete Pod ns/dns"], false),
        (vec![remote(), pod("machine")], &["west"], &[], false),
        (vec![], &["west"], &[], false),
    ] {
        let observed = observed_in_clusters(&parent, &children, down);
        let plan = teardown::plan(&parent, &observed);
        let closing = teardown::closing_plan(&parent, &observed, &plan.waits, false, &Environment::default()).unwrap();

        assert_eq!(lines(&plan), actions, "{}", json!(children));
        assert_eq!(
            lines(&closing).iter().any(|line| line.starts_with("remove finalizer")),
            ends,
            "{}",
            json!(children)
        );
    }
}

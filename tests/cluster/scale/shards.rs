//! Many parents, in one process and split among replicas.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use nix::sys::signal::{SIGCONT, SIGSTOP, SIGTERM};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tokio_util::sync::CancellationToken;

use crate::drop_in::process::exit_code;
use crate::support::program::{BOATHOOK, Program, spare_port};
use crate::support::proxy::{Proxy, Request};
use crate::support::*;

const PARENTS: usize = 60;

/// Each replica has its own proxy, which shows what it writes.
pub struct Replica {
    pub program: Program,
    pub proxy: Proxy,
    profile_port: u16,
}

pub async fn join(world: &World) -> Replica {
    join_with(world, &[]).await
}

pub async fn join_with(world: &World, more_flags: &[&str]) -> Replica {
    let proxy = Proxy::start(world.as_account()).await;
    let profile_port = spare_port();
    let profile_flag = format!("--pprof-address=127.0.0.1:{profile_port}");
    let flags = [&["--sharding", "--leader-election-namespace", &world.name, &profile_flag], more_flags].concat();
    Replica { program: world.launch(BOATHOOK.as_ref(), proxy.url(), &flags), proxy, profile_port }
}

pub async fn until_split(replicas: &[&Replica]) {
    let line = format!("Working as one of {} shards", replicas.len());
    let agrees = |replica: &&Replica| {
        let log = replica.program.log();
        log.lines().rfind(|it| it.contains("Working as")).is_some_and(|it| it.contains(&line))
    };
    until(&line, async || replicas.iter().all(agrees)).await;
}

async fn with_parents() -> World {
    let world = World::new().await;
    world.composite(json!({})).await;
    world.hook.answer(|call| json!({"children": [config_map(name(call.parent()), json!({"round": call.spec()["round"].to_string()}))]}));
    join_all(names().iter().map(|name| world.named_thing(name, json!({"round": 0})))).await;
    world
}

fn names() -> Vec<String> {
    (0..PARENTS).map(|number| format!("p{number}")).collect()
}

async fn edit_all(world: &World, round: u32) {
    join_all(names().iter().map(|name| world.patch("Thing", name, json!({"spec": {"round": round}})))).await;
}

async fn until_all_at(world: &World, round: u32) {
    let is_there = |child: &&Value| text(&child["data"]["round"]) == round.to_string();
    until("every child is updated", async || world.list("ConfigMap").await.iter().filter(is_there).count() == PARENTS)
        .await;
}

/// The parents whose ConfigMap `replica` has updated since `mark`.
fn served_since(replica: &Replica, mark: usize) -> BTreeSet<String> {
    let writes = replica.proxy.writes_since(mark).into_iter();
    writes.filter_map(|write| Some(write.strip_prefix("PUT configmaps/")?.to_owned())).collect()
}

/// Edits every parent, and returns how many each replica served. None may be served by two.
async fn shares(world: &World, replicas: &[&Replica], round: u32) -> Vec<usize> {
    until_split(replicas).await;
    until_all_at(world, round - 1).await;
    let marks = Vec::from_iter(replicas.iter().map(|replica| replica.proxy.mark()));
    edit_all(world, round).await;
    until_all_at(world, round).await;
    let shares = Vec::from_iter(replicas.iter().zip(marks).map(|(replica, mark)| served_since(replica, mark).len()));
    assert!(shares.iter().sum::<usize>() == PARENTS && !shares.contains(&0), "{shares:?}");
    shares
}

#[tokio::test]
async fn each_parent_has_one_owner_as_replicas_join_leave_and_die() {
    let world = with_parents().await;
    let (mut first, second) = (join(&world).await, join(&world).await);
    shares(&world, &[&first, &second], 1).await;
    let third = join(&world).await;
    shares(&world, &[&first, &second, &third], 2).await;

    signal(first.program.id(), SIGTERM);
    assert_eq!(exit_code(&mut first.program).await, Some(0));
    assert_eq!(world.list("Lease").await.len(), 2);
    shares(&world, &[&second, &third], 3).await;

    drop(second);
    assert_eq!(shares(&world, &[&third], 4).await, [PARENTS]);
    assert_eq!(world.list("Lease").await.len(), 1);
}

#[tokio::test]
async fn a_newcomer_waits_until_the_old_owner_has_finished_its_writes() {
    let world = with_parents().await;
    let first = join(&world).await;
    until_all_at(&world, 0).await;
    let gate = CancellationToken::new();
    let held = gate.clone();
    first.proxy.inject(move |request| if request.is_write() { Fault::Hold(held.clone()) } else { Fault::None });
    let mark = first.proxy.mark();
    edit_all(&world, 1).await;
    until("a write is held", async || !first.proxy.writes_since(mark).is_empty()).await;

    let second = join(&world).await;
    until("the newcomer has waited long", async || second.proxy.mark() > 60).await;
    assert!(second.proxy.since(0).iter().all(|request| request.path == "/api" || request.path.contains("/leases")));
    gate.cancel();
    shares(&world, &[&first, &second], 2).await;
}

fn lists_children(request: &Request) -> bool {
    request.is_list() && request.path.ends_with("/configmaps") && !request.is_version_check()
}

#[tokio::test]
async fn the_parents_that_stay_are_synced_while_others_change_hands() {
    let world = with_parents().await;
    let first = join(&world).await;
    until_all_at(&world, 0).await;
    let before_join = first.proxy.mark();
    let mut second = join(&world).await;
    shares(&world, &[&first, &second], 1).await;
    let staying = served_since(&first, before_join);
    assert!(!first.proxy.since(before_join).iter().any(lists_children));

    // The lists that the first replica needs before it takes the other's parents do not return.
    let lists = first.proxy.hold(lists_children);
    signal(second.program.id(), SIGTERM);
    assert_eq!(exit_code(&mut second.program).await, Some(0));
    until("the first replica has begun to take over", async || lists.has_arrived()).await;
    let mark = first.proxy.mark();
    edit_all(&world, 2).await;
    until("its own parents are synced", async || served_since(&first, mark).len() >= staying.len()).await;
    assert_eq!(served_since(&first, mark), staying);

    lists.release();
    until_all_at(&world, 2).await;
    assert_eq!(first.program.log().matches("Started controller").count(), 1);
}

#[tokio::test]
async fn a_parent_that_changes_hands_is_synced_from_what_its_last_owner_wrote() {
    let world = with_parents().await;
    let (first, mut second) = (join(&world).await, join(&world).await);
    shares(&world, &[&first, &second], 1).await;
    let moving = served_since(&second, 0).pop_first().unwrap();
    let child_of = |call: &Call| call.body["children"]["ConfigMap.v1"][name(call.parent())]["data"]["round"].clone();

    first.proxy.freeze_watches(&["configmaps"]);
    world.patch("Thing", &moving, json!({"spec": {"round": 2}})).await;
    world.until_call("the updated child", |call| name(call.parent()) == moving && child_of(call) == "2").await;
    signal(second.program.id(), SIGTERM);
    assert_eq!(exit_code(&mut second.program).await, Some(0));
    let (calls, mark) = (world.hook.calls().len(), first.proxy.mark());
    world.poke("Thing", &moving).await;
    let later_calls = world.hook.calls().split_off(calls);
    assert!(later_calls.iter().filter(|call| name(call.parent()) == moving).all(|call| child_of(call) == "2"));
    assert_eq!(served_since(&first, mark), BTreeSet::new());
}

#[tokio::test]
async fn a_replica_keeps_the_bodies_of_its_own_ownerless_children_only() {
    const CHILD_BYTES: usize = 100_000;
    let world = with_parents().await;
    world.hook.answer(|call| {
        let data = json!({"round": call.spec()["round"].to_string()});
        // The last-applied record doubles it.
        let child = config_map(name(call.parent()), patched(data, json!({"text": "x".repeat(CHILD_BYTES / 2)})));
        json!({"children": [kept(child)]})
    });
    let first = join(&world).await;
    until_all_at(&world, 0).await;
    let second = join(&world).await;
    let shares = shares(&world, &[&first, &second], 1).await;
    for (replica, share) in [first, second].iter().zip(shares) {
        let bytes = heap::cache_bytes(replica.profile_port, "ConfigMap.v1").await;
        let others = PARENTS - share;
        assert!((share * CHILD_BYTES..(share + others / 2) * CHILD_BYTES).contains(&bytes), "{bytes} for {share}");
    }
}

#[tokio::test]
async fn a_frozen_replica_does_nothing_on_waking_until_it_has_joined_again() {
    let world = with_parents().await;
    let (frozen, other) = (join(&world).await, join(&world).await);
    shares(&world, &[&frozen, &other], 1).await;
    until("all statuses are written", async || {
        world.list("Thing").await.iter().all(|it| it["status"]["observedGeneration"] == 2)
    })
    .await;

    // It is frozen within a hook call, whose answer would delete the child.
    let (process, is_first) = (frozen.program.id(), Arc::new(std::sync::Once::new()));
    let own = frozen
        .proxy
        .writes_since(0)
        .into_iter()
        .rev()
        .find_map(|it| Some(it.strip_prefix("PUT configmaps/")?.to_owned()));
    world
        .patch("CompositeController", &world.name, json!({"spec": {"hooks": {"sync": {"webhook": {"timeout": "1h"}}}}}))
        .await;
    let has_restarted =
        |call: &Call| call.body["controller"]["spec"]["hooks"]["sync"]["webhook"]["timeout"].is_string();
    let own = own.unwrap();
    world.until_call("the new timeout", |call| name(call.parent()) == own && has_restarted(call)).await;
    let trap = is_first.clone();
    world.hook.answer(move |call| {
        let mut children = vec![config_map(name(call.parent()), json!({"round": call.spec()["round"].to_string()}))];
        if call.spec()["trap"] == true {
            trap.call_once(|| {
                signal(process, SIGSTOP);
                waitpid(Pid::from_raw(process as i32), Some(WaitPidFlag::WUNTRACED)).unwrap();
                children.clear();
            });
        }
        json!({"children": children})
    });
    let child = world.get("ConfigMap", &own).await;
    world.patch("Thing", &own, json!({"spec": {"trap": true}})).await;
    until("it is frozen", async || is_first.is_completed()).await;
    assert_eq!(shares(&world, &[&other], 2).await, [PARENTS]);

    let (mark, splits) = (frozen.proxy.mark(), frozen.program.log().matches("Working as").count());
    signal(process, SIGCONT);
    until("it has joined again", async || frozen.program.log().matches("Working as").count() > splits).await;
    assert!(frozen.program.log().contains("lease has run out"));
    let stale: Vec<_> = frozen.proxy.writes_since(mark).into_iter().filter(|it| it.contains("configmaps")).collect();
    assert_eq!(stale, NOTHING);
    shares(&world, &[&frozen, &other], 3).await;
    assert_eq!(uid(&world.get("ConfigMap", &own).await), uid(&child));
}

#[tokio::test]
async fn a_change_overtakes_the_backlog_of_a_start() {
    let world = with_parents().await;
    world.start_program(BOATHOOK.as_ref(), &[]);
    until("all statuses are written", async || world.list("Thing").await.iter().all(|it| it["status"].is_object()))
        .await;
    // A call that the process has sent could reach the hook after the kill.
    for name in names() {
        world
            .until_call("the written status", |call| {
                call.parent()["metadata"]["name"] == name && call.parent()["status"].is_object()
            })
            .await;
    }
    world.until_idle().await;
    world.kill();
    // The last in the order of the backlog.
    world.patch("Thing", "p9", json!({"spec": {"round": 1}})).await;
    let earlier = world.hook.calls().len();
    world.start_program(BOATHOOK.as_ref(), &["--workers=1"]);
    world.until_has("ConfigMap", "p9", "/data/round", "1").await;
    assert_eq!(name(world.hook.calls()[earlier].parent()), "p9");
}

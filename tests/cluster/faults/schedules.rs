//! Each run with faults must end as the one without does, delete nothing that stays desired, and go quiet.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;

use super::scenario::{self, Change, State};
use crate::support::proxy::Request;
use crate::support::*;

const AT_ONCE: usize = 4;
/// So many schedules share one sequence of changes, and so one run without faults.
const SCHEDULES_PER_SEQUENCE: u64 = 10;
/// Without an end to the faults, backoff would grow beyond any patience.
const FAULTS_PER_SCHEDULE: u32 = 40;

type Counts = Arc<Mutex<BTreeMap<String, u32>>>;

/// The state after the parent's creation and after each change, and the number of writes.
async fn without_faults(server: &Server, changes: &[Change], composed: bool) -> (Vec<State>, usize) {
    let world = scenario::set_up(server, composed).await;
    scenario::start(&world);
    scenario::create_parent(&world, scenario::first_spec(composed)).await;
    let mut states = vec![scenario::settled_state(&world).await];
    for change in changes {
        scenario::make(&world, change).await;
        states.push(scenario::settled_state(&world).await);
    }
    scenario::delete_parent(&world).await;
    let writes = world.proxy.since(0).iter().filter(|request| request.is_write()).count();
    scenario::clean_up(world).await;
    (states, writes)
}

fn is_composed(seed: u64) -> bool {
    (seed / SCHEDULES_PER_SEQUENCE) % 2 == 1
}

fn random_fault(rng: &mut Rng, request: &Request) -> Option<(&'static str, Fault)> {
    let roll = rng.u8(..100);
    Some(match roll {
        // A failure of the first contact costs five seconds, and shows nothing.
        _ if request.path == "/api" => return None,
        0..15 if request.is_watch() => ("410", Fault::Refuse(410)),
        15..45 if request.is_watch() => {
            ("slow watch", Fault::Trickle(Duration::from_millis(rng.u64(5..80)), rng.usize(5..30)))
        }
        45..60 if request.is_watch() => ("cut watch", Fault::Trickle(Duration::ZERO, rng.usize(..4))),
        60..68 if request.is_write() => ("409", Fault::Refuse(409)),
        68..80 if request.is_write() => ("lost reply", Fault::LoseReply),
        80..85 => ("429", Fault::Refuse(429)),
        85..90 => ("500", Fault::Refuse(500)),
        _ => return None,
    })
}

async fn with_faults(server: &Server, seed: u64, changes: &[Change], states: &[State], counts: &Counts) {
    let (world, mut rng) = (scenario::set_up(server, is_composed(seed)).await, Rng::with_seed(seed));
    let (mut dice, mut left, counted) = (rng.fork(), FAULTS_PER_SCHEDULE, counts.clone());
    world.proxy.inject(move |request| match random_fault(&mut dice, request).filter(|_| left > 0) {
        Some((name, fault)) => {
            left -= 1;
            *counted.lock().entry(name.into()).or_default() += 1;
            fault
        }
        None => Fault::None,
    });
    scenario::start(&world);
    scenario::create_parent(&world, scenario::first_spec(is_composed(seed))).await;
    for (change, before) in changes.iter().zip(states) {
        // Often the next change comes while the last is still under way.
        if rng.bool() {
            scenario::until_state(&world, before).await;
        }
        match rng.u8(..8) {
            0 => scenario::start(&world),
            1..4 => world.proxy.cut_watches(),
            _ => {}
        }
        scenario::make(&world, change).await;
    }
    let last = states.last().unwrap();
    scenario::until_state(&world, last).await;
    world.proxy.heal();
    scenario::assert_safe_and_quiet(&world, last, changes).await;
    *counts.lock().entry("requests".into()).or_default() += world.proxy.mark() as u32;
    scenario::clean_up(world).await;
}

/// The first few inputs whose runs panicked. Each of them has waited long.
async fn failures<T: Copy>(inputs: impl Iterator<Item = T>, run: impl AsyncFn(T)) -> Vec<T> {
    let runs = inputs.map(async |input| AssertUnwindSafe(run(input)).catch_unwind().await.err().map(|_| input));
    stream::iter(runs).buffer_unordered(AT_ONCE).filter_map(async |failed| failed).take(3).collect().await
}

#[tokio::test]
async fn seeded_fault_schedules_end_like_the_run_without_faults() {
    let seeds = std::env::var("BOATHOOK_TEST_SCHEDULES").unwrap_or_else(|_| "0..20".into());
    let (first, end) = seeds.split_once("..").expect("BOATHOOK_TEST_SCHEDULES is a range, such as 0..1000");
    let (seeds, server) = (first.parse::<u64>().unwrap()..end.parse().unwrap(), server::shared());
    let references: BTreeMap<_, _> =
        seeds.clone().map(|seed| (seed / SCHEDULES_PER_SEQUENCE, tokio::sync::OnceCell::new())).collect();
    let counts = Counts::default();
    let failed = failures(seeds.clone(), async |seed| {
        let sequence = seed / SCHEDULES_PER_SEQUENCE;
        let changes = scenario::changes(sequence);
        let (states, _) =
            references[&sequence].get_or_init(|| without_faults(server, &changes, is_composed(seed))).await;
        with_faults(server, seed, &changes, states, &counts).await;
    });
    let failed = failed.await;
    println!("schedules {seeds:?}: {} failed; {:?}", failed.len(), counts.lock());
    assert_eq!(failed, [0; 0], "these seeds failed");
}

#[tokio::test]
async fn a_kill_after_any_write_loses_nothing() {
    kill_after_each_write(false, &[]).await;
}

#[tokio::test]
async fn a_kill_after_any_write_loses_no_child_that_has_no_owner() {
    kill_after_each_write(true, &["ConfigMap kept", "ConfigMap kept-volume"]).await;
}

async fn kill_after_each_write(composed: bool, survivors: &[&str]) {
    let changes = [Change::Spec(json!({"extras": ["y"], "value": 1, "template": {"v": 2}}))];
    let (states, writes) = without_faults(server::shared(), &changes, composed).await;
    let failed = failures(1..=writes, async |fatal| {
        let world = scenario::set_up(server::shared(), composed).await;
        scenario::start(&world);
        let (process, mut count) = (world.program.lock().as_ref().unwrap().id(), 0);
        world.proxy.inject(move |request| {
            count += usize::from(request.is_write());
            if request.is_write() && count == fatal { Fault::Kill(process) } else { Fault::None }
        });
        scenario::create_parent(&world, scenario::first_spec(composed)).await;
        scenario::until_state(&world, &states[0]).await;
        scenario::make(&world, &changes[0]).await;
        scenario::until_state(&world, &states[1]).await;
        scenario::assert_safe_and_quiet(&world, &states[1], &changes).await;
        scenario::delete_parent(&world).await;
        eventually("only what is kept is left", async || {
            world.revive();
            let left = Vec::from_iter(scenario::state(&world).await.into_keys());
            (left == survivors).then_some(()).ok_or(format!("{left:?}"))
        })
        .await;
        scenario::clean_up(world).await;
    });
    println!("killed after each of {writes} writes");
    assert_eq!(failed.await, [0; 0], "a kill after these writes went wrong");
}

#[tokio::test]
async fn the_api_server_may_restart_and_crds_may_go_and_come_back() {
    let mut server = Server::start().await;
    let changes =
        [0, 1].map(|value| Change::Spec(json!({"extras": ["y", "z"], "value": value, "template": {"v": value + 5}})));
    let (states, _) = without_faults(&server, &changes, false).await;
    let world = scenario::set_up(&server, false).await;
    world.start_program(program::BOATHOOK.as_ref(), &["--discovery-interval=1s"]);
    scenario::create_parent(&world, scenario::first_spec(false)).await;
    scenario::make(&world, &changes[0]).await;
    server.sandbox.restart_api_server().await.unwrap();
    scenario::until_state(&world, &states[1]).await;

    for kind in ["Gadget", "Thing"] {
        let definition = definition(kind, json!({}));
        world.delete("CustomResourceDefinition", name(&definition)).await;
        world.until_gone("CustomResourceDefinition", name(&definition)).await;
        world.until_event(&["CreateError", text(&definition["spec"]["names"]["plural"])]).await;
        world.define(definition).await;
        if kind == "Gadget" {
            scenario::until_state(&world, &states[1]).await;
        }
    }
    scenario::create_parent(&world, scenario::first_spec(false)).await;
    for change in &changes {
        scenario::make(&world, change).await;
    }
    scenario::until_state(&world, &states[2]).await;
    scenario::assert_safe_and_quiet(&world, &states[2], &changes).await;
}

//! Seeded fault schedules for parents that change hands while they are in the middle of long work.
//!
//! Each parent has a chain of dependencies that is long enough for syncs to run ahead, and children that roll two at a
//! time. In each stage a replica joins or leaves, and both replicas meet random faults.

use std::collections::HashMap;

use fastrand::Rng;
use nix::sys::signal::SIGTERM;

use super::injection::{Counts, assert_seeds_pass, random_faults};
use crate::drop_in::process::exit_code;
use crate::scale::shards::{Replica, join_with};
use crate::support::*;

const PARENTS: [&str; 3] = ["a", "b", "c"];
const LINKS: usize = 14;
const GADGETS: usize = 4;
const FAULTS_PER_STAGE: u32 = 6;

fn link_name(parent: &str, number: usize) -> String {
    format!("{parent}-{number:02}")
}

fn children(call: &Call) -> Value {
    let (parent, value) = (name(call.parent()), &call.spec()["value"]);
    let link = |number| config_map(&link_name(parent, number), json!({"value": value}));
    let later = (1..LINKS).map(|number| after(link(number), &format!("ConfigMap/{}", link_name(parent, number - 1))));
    let gadgets = (0..GADGETS).map(|number| gadget(&link_name(parent, number), json!({"value": value})));
    [link(0)].into_iter().chain(later).chain(gadgets).collect()
}

fn version_of(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

struct Schedule<'a> {
    world: World,
    replicas: Vec<Replica>,
    strategy: &'static str,
    rng: Rng,
    counts: &'a Counts,
}

impl Schedule<'_> {
    /// Has a second replica join, or one of two leave. Each replica gets new faults for the change of hands.
    async fn disturb(&mut self) {
        let joins = self.replicas.len() == 1;
        if joins {
            self.replicas.push(join_with(&self.world, &[self.strategy]).await);
        }
        for replica in &self.replicas {
            let mut faults = random_faults(self.rng.fork(), FAULTS_PER_STAGE, self.counts);
            // A Lease that is not deleted takes 11 s to time out. Other tests cover that.
            replica
                .proxy
                .inject(move |request| if request.path.contains("/leases") { Fault::None } else { faults(request) });
        }
        if !joins {
            let mut leaver = self.replicas.remove(self.rng.usize(..2));
            until("the replica has started", async || leaver.program.log().contains("Working as")).await;
            signal(leaver.program.id(), SIGTERM);
            assert_eq!(exit_code(&mut leaver.program).await, Some(0));
        }
        self.counts.add(if joins { "join" } else { "leave" }, 1);
    }

    /// Waits until every child has `value`, checks that the links got it in order, and returns all UIDs.
    async fn until_all_have(&self, value: &str) -> Vec<String> {
        let (links, gadgets) = eventually("every child has the value", async || {
            let (links, gadgets) = (self.world.list("ConfigMap").await, self.world.list("Gadget").await);
            let links = Vec::from_iter(links.into_iter().filter(|link| link["data"]["value"] == value));
            let gadgets = Vec::from_iter(gadgets.into_iter().filter(|gadget| gadget["spec"]["value"] == value));
            let found = (links.len(), gadgets.len());
            let is_complete = found == (PARENTS.len() * LINKS, PARENTS.len() * GADGETS);
            if is_complete { Ok((links, gadgets)) } else { Err(format!("{found:?}")) }
        })
        .await;
        for chain in links.chunks(LINKS) {
            assert!(chain.iter().map(version_of).is_sorted(), "{:?}", Vec::from_iter(chain.iter().map(version_of)));
        }
        links.iter().chain(&gadgets).map(|child| uid(child).to_owned()).collect()
    }

    /// Whichever replica calls the hook, it must never be sent an older state of a child than it was before.
    fn assert_the_hook_never_saw_a_child_go_back(&self) {
        let mut newest = HashMap::new();
        for call in self.world.hook.calls() {
            for child in call.children() {
                let version = version_of(child);
                let before = newest.insert(uid(child).to_owned(), version);
                assert!(before.is_none_or(|before| before <= version), "{} went back", name(child));
            }
        }
    }
}

async fn run(seed: u64, counts: &Counts) {
    let world = World::on(server::for_faults()).await;
    let strategy = STRATEGIES[seed as usize % STRATEGIES.len()];
    println!("seed {seed} runs as {}: {strategy}", world.name);
    let gadgets = rule_with("gadgets", "RollingInPlace", json!({"updateStrategy": {"maxUnavailable": 2}}));
    world.composite(json!({"childResources": [rule("v1/configmaps", "InPlace"), gadgets]})).await;
    world.answer_children(children);
    let replicas = vec![join_with(&world, &[strategy]).await];
    let mut schedule = Schedule { world, replicas, strategy, rng: Rng::with_seed(seed), counts };

    if schedule.rng.bool() {
        schedule.disturb().await;
    }
    for parent in PARENTS {
        schedule.world.named_thing(parent, json!({"value": "1"})).await;
    }
    schedule.disturb().await;
    let uids = schedule.until_all_have("1").await;

    for parent in PARENTS {
        schedule.world.patch("Thing", parent, json!({"spec": {"value": "2"}})).await;
    }
    schedule.disturb().await;
    assert_eq!(schedule.until_all_have("2").await, uids);

    for parent in PARENTS {
        schedule.world.delete("Thing", parent).await;
    }
    schedule.disturb().await;
    for parent in PARENTS {
        schedule.world.until_gone("Thing", parent).await;
    }
    schedule.assert_the_hook_never_saw_a_child_go_back();
}

#[tokio::test]
async fn seeded_fault_schedules_keep_order_while_parents_change_hands() {
    assert_seeds_pass(run).await;
}

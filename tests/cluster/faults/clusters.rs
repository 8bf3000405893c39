//! Seeded fault schedules for children in another cluster.
//!
//! One parent goes through the same stages in each schedule. Each stage has random faults on the way to both clusters,
//! and may begin with a restart, lost watches or an outage of the remote cluster. Exactly the children that the hook
//! dropped must be deleted, and none may be made twice or left behind.

use fastrand::Rng;

use super::injection::{Counts, assert_seeds_pass, random_faults};
use crate::support::remote::{Remote, anywhere, at};
use crate::support::*;

const FAULTS_PER_STAGE: u32 = 4;

struct Schedule<'a> {
    world: World,
    east: Remote,
    setup: Setup,
    rng: Rng,
    counts: &'a Counts,
}

/// The hook is careless: it wants `mirror` only while it sees `app`, and never reads `unavailableClusters`.
fn children(call: &Call, kubeconfig_secret: &Value) -> Value {
    let spec = call.spec();
    let in_east = |name| at("east", config_map(name, json!({"v": spec["v"]})));
    let mut children = vec![kubeconfig_secret.clone(), kept(in_east("data")), after(in_east("app"), "ConfigMap/data")];
    children.push(if spec["moved"] == true { in_east("mover") } else { config_map("mover", json!({})) });
    children.extend((spec["dropped"] != true).then(|| in_east("extra")));
    children.extend(call.children().any(|child| name(child) == "app").then(|| config_map("mirror", json!({}))));
    children.into()
}

impl<'a> Schedule<'a> {
    async fn start(seed: u64, counts: &'a Counts) -> Self {
        let world = World::on(server::for_faults()).await;
        let east = Remote::new(&world, "east", server::remote()).await;
        let setup = Setup::ALL[seed as usize % Setup::ALL.len()];
        println!("seed {seed} runs as {}: {setup:?}", world.name);
        setup.declare(&world, json!([anywhere("v1/configmaps"), rule("v1/secrets", "InPlace")]), json!({})).await;
        let secret = east.secret();
        world.answer_children(move |call| children(call, &secret));
        setup.start(&world);
        Self { world, east, setup, rng: Rng::with_seed(seed), counts }
    }

    /// Runs one stage: makes `change` under new faults, perhaps while the remote cluster is down.
    async fn disturbed(&mut self, change: impl AsyncFnOnce(&World)) {
        let Self { world, east, setup, rng, counts } = self;
        world.proxy.inject(random_faults(rng.fork(), FAULTS_PER_STAGE, counts));
        let remote_faults = random_faults(rng.fork(), FAULTS_PER_STAGE, counts);
        if rng.u8(..3) == 0 {
            counts.add("restart", 1);
            setup.start(world);
        }
        if rng.bool() {
            counts.add("outage", 1);
            east.go_down();
            let mark = east.proxy.mark();
            change(world).await;
            let is_probed = async || east.proxy.since(mark).iter().any(|request| request.path == "/livez");
            until("the outage is noticed", is_probed).await;
            east.proxy.inject(remote_faults);
        } else {
            east.proxy.inject(remote_faults);
            change(world).await;
            if rng.bool() {
                counts.add("remote watches cut", 1);
                east.proxy.cut_watches();
            }
        }
    }

    async fn edit(&mut self, spec: Value) {
        self.disturbed(async |world| _ = world.edit(spec).await).await;
    }
}

async fn run(seed: u64, counts: &Counts) {
    let mut schedule = Schedule::start(seed, counts).await;
    schedule.disturbed(async |world| _ = world.thing(json!({"v": "1"})).await).await;
    let mirror = schedule.world.until_exists("ConfigMap", "mirror").await;
    schedule.east.until_exists("ConfigMap", "extra").await;
    let app = schedule.east.get("ConfigMap", "app").await;

    schedule.edit(json!({"v": "2", "moved": true})).await;
    schedule.world.until_gone("ConfigMap", "mover").await;
    schedule.east.get("ConfigMap", "mover").await;

    schedule.edit(json!({"v": "3", "dropped": true})).await;
    schedule.east.until_gone("ConfigMap", "extra").await;
    assert_eq!(uid(&schedule.east.until_has("ConfigMap", "app", "/data/v", "3").await), uid(&app));

    let Schedule { world, east, .. } = &schedule;
    world.proxy.heal();
    east.proxy.heal();
    east.until_has("ConfigMap", "mover", "/data/v", "3").await;
    until("syncs cost nothing", async || world.settle_with(&[east]).await.is_empty()).await;
    assert_eq!(uid(&world.get("ConfigMap", "mirror").await), uid(&mirror));
    assert_eq!(east.deletions(), ["DELETE configmaps/extra"]);

    schedule.disturbed(async |world| world.delete("Thing", "p").await).await;
    let Schedule { world, east, .. } = &schedule;
    world.until_gone("Secret", "east-kubeconfig").await;
    let left = east.list("ConfigMap").await;
    assert_eq!(Vec::from_iter(left.iter().map(name).filter(|name| *name != "kube-root-ca.crt")), ["data"]);
    world.until_gone("Thing", "p").await;
}

#[tokio::test]
async fn seeded_fault_schedules_that_cut_the_remote_cluster_delete_only_what_was_dropped() {
    assert_seeds_pass(run).await;
}

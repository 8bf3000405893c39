//! How long Boathook takes to get over a hook that was down, parents that hang, and connections that die.

use std::time::{Duration, Instant};

use boathook::sandbox::process::Scratch;
use futures::{StreamExt, stream};
use tokio::time::sleep;

use crate::Bench;
use crate::rig::{CONCURRENCY, wait};
use crate::support::relay::Relay;
use crate::support::*;

const OUTAGE: Duration = Duration::from_secs(60);
const TRIGGERS: u32 = 12;
const HANGING: usize = 25;
/// An edit each second for so long, which is more than the hanging parents need to time out once each.
const EDITS: usize = 75;

async fn create_parents(world: &World, prefix: &str, count: usize) {
    let create = async |number| drop(world.named_thing(&format!("{prefix}{number}"), json!({})).await);
    stream::iter(0..count).for_each_concurrent(CONCURRENCY, create).await;
}

async fn seconds_to_sync(world: &World, child: &str) -> f64 {
    let started = Instant::now();
    world.assert_syncs(child).await;
    started.elapsed().as_secs_f64()
}

impl Bench {
    pub async fn recovery(&mut self) {
        let server = Server::without_controllers().await;
        self.hanging_parents(&server).await;
        self.dead_connections(&server).await;
        self.outage(&server).await;
    }

    async fn outage(&mut self, server: &Server) {
        let (world, count) = (World::on(server).await, self.scaled(1000));
        world.composite(json!({})).await;
        create_parents(&world, "p", count).await;
        world.start(&[]);
        wait("all have settled", || world.hook.calls().len() >= count * 2).await;

        world.hook.answer(|_| Reply::text(503, ""));
        let before = world.hook.calls().len();
        for round in 0..TRIGGERS {
            world.annotate("CompositeController", &world.name, "boathook/sync-requested", round.to_string()).await;
            sleep(OUTAGE / TRIGGERS).await;
        }
        world.hook.answer(Call::mirror);
        let (after, returned) = (world.hook.calls().len(), Instant::now());
        wait("all are synced", || world.hook.calls().len() >= after + count).await;
        self.note("outage: calls while the hook is down", self.boathook.name, (after - before) as f64);
        self.note("outage: s until all are synced", self.boathook.name, returned.elapsed().as_secs_f64());
    }

    async fn hanging_parents(&mut self, server: &Server) {
        let world = World::on(server).await;
        world.composite(json!({})).await;
        world.thing(json!({})).await;
        world.hook.answer(|call| if name(call.parent()) == "p" { call.mirror().into() } else { Reply::Hang });
        world.start(&[]);
        world.assert_syncs("first").await;
        create_parents(&world, "hanging", HANGING).await;
        let first = seconds_to_sync(&world, "second").await;
        let mut slowest = 0.0_f64;
        for edit in 0..EDITS {
            slowest = slowest.max(seconds_to_sync(&world, &format!("edit-{edit}")).await);
            sleep(Duration::from_secs(1)).await;
        }
        self.note("hanging: s for an edit before the first timeout", self.boathook.name, first);
        self.note("hanging: s for the slowest edit after it", self.boathook.name, slowest);
    }

    async fn dead_connections(&mut self, server: &Server) {
        for protocol in ["HTTP/2", "HTTP/1.1"] {
            let (world, dir) = (World::on(server).await, Scratch::new().unwrap());
            world.composite(json!({})).await;
            world.thing(json!({})).await;
            let relay = Relay::start(if protocol == "HTTP/2" { &world.access.url } else { world.proxy.url() }).await;
            world.start_without_proxy(dir.path(), &relay.url, &[]);
            world.assert_syncs("first").await;
            world.settle().await;
            relay.drop_open_connections();
            let seconds = seconds_to_sync(&world, "second").await;
            self.note(&format!("dead connections, {protocol}: s for an edit"), self.boathook.name, seconds);
        }
    }
}

//! Seeded fault schedules for the deletion guard, and for the children that real applications have.
//!
//! One parent goes through the same stages in each schedule. Between two stages, Boathook may be restarted or lose its
//! watches. Exactly the deletions that were allowed must happen, and the migration must run once.

use fastrand::Rng;

use super::injection::{Counts, assert_seeds_pass, random_faults};
use crate::applications::claims::{claim_and_consumer, storage_class};
use crate::applications::in_place_or_recreate::immutable;
use crate::applications::replaces::{gadget_rule, successor};
use crate::applications::run_once::{COMPLETED, creations, once};
use crate::deletions::common::{CRD, PrivateKind};
use crate::support::*;

/// Each stage has faults of its own, so that the last ones get some too.
const FAULTS_PER_STAGE: u32 = 6;
/// The stages make two deletions that count. So one more would fit, but the faulty release asks for more than one.
const LIMIT: u32 = 3;

struct Schedule<'a> {
    world: World,
    setup: Setup,
    optional: PrivateKind,
    rng: Rng,
    counts: &'a Counts,
}

fn children(call: &Call, optional: &PrivateKind) -> Value {
    let spec = call.spec();
    if spec["release"] == "faulty" {
        return json!([]);
    }
    let password = secret("db", json!({"password": fastrand::u64(..).to_string()}));
    let mut children = vec![
        once(pod("migrate", "psql")),
        after(immutable("settings", json!({"v": spec["settings"]})), "Pod/migrate"),
        if spec["renamed"] == true { successor("new", "old") } else { gadget("old", json!({})) },
        optional.object("extra"),
    ];
    children.extend(claim_and_consumer(text(&call.parent()["metadata"]["namespace"])));
    if spec["retired"] != true {
        children.push(annotated(password, json!({"boathook/create-only": "/data/password"})));
    }
    children.into()
}

impl<'a> Schedule<'a> {
    async fn start(seed: u64, counts: &'a Counts) -> Self {
        let world = World::on(server::for_faults()).await;
        let setup = Setup::ALL[seed as usize % Setup::ALL.len()];
        println!("seed {seed} runs as {}: {setup:?}", world.name);
        let optional = PrivateKind::new(&world);
        let exempt = json!({"deletionLimitExempt": true});
        let rules = json!([
            rule_with("v1/secrets", "InPlace", json!({"confirmDeletion": true})),
            rule_with("v1/pods", "Recreate", exempt),
            rule("v1/configmaps", "InPlaceOrRecreate"),
            rule("v1/persistentvolumeclaims", "OnDelete"),
            gadget_rule(),
            rule_with(&optional.resource(), "InPlace", json!({"optional": true})),
        ]);
        setup.declare(&world, rules, json!({"deletionLimit": {"count": LIMIT, "period": "1h"}})).await;
        let kind = optional.clone();
        world.answer_children(move |call| children(call, &kind));
        world.create(storage_class(&world.name, "WaitForFirstConsumer")).await;
        setup.start(&world);
        Self { world, setup, optional, rng: Rng::with_seed(seed), counts }
    }

    /// Begins a stage, with new faults.
    fn disturb(&mut self) -> &World {
        self.world.proxy.inject(random_faults(self.rng.fork(), FAULTS_PER_STAGE, self.counts));
        match self.rng.u8(..6) {
            0 | 1 => self.setup.start(&self.world),
            2 | 3 => self.world.proxy.cut_watches(),
            _ => {}
        }
        &self.world
    }

    async fn migrate(&mut self) {
        let is_down_meanwhile = self.rng.bool();
        let world = self.disturb();
        world.thing(json!({"settings": "1"})).await;
        world.until_exists("Pod", "migrate").await;
        if is_down_meanwhile {
            world.kill();
        }
        world.patch_status("Pod", "migrate", json!({"phase": "Succeeded"})).await;
        world.delete("Pod", "migrate").await;
        if is_down_meanwhile {
            self.setup.start(&self.world);
        }
        self.world.until_gone("Pod", "migrate").await;
        for (kind, name) in [("ConfigMap", "settings"), ("ConfigMap", "consumer"), ("Secret", "db"), ("Gadget", "old")]
        {
            self.world.until_exists(kind, name).await;
        }
    }

    async fn recreate_and_rename(&mut self) {
        let world = self.disturb();
        world.edit(json!({"settings": "2", "renamed": true})).await;
        world.until_has("ConfigMap", "settings", "/data/v", "2").await;
        world.until_exists("Gadget", "new").await;

        let world = self.disturb();
        world.poke("Thing", "p").await;
        assert!(world.find("Gadget", "old").await.is_some(), "the old child went before its successor was ready");
        world.patch_status("Gadget", "new", json!({"up": true})).await;
        world.until_gone("Gadget", "old").await;
    }

    async fn install_the_optional_kind(&mut self) {
        self.disturb();
        self.world.define(self.optional.crd()).await;
        self.world.until_exists(&self.optional.kind, "extra").await;
    }

    async fn release_a_faulty_hook_and_mend_it(&mut self) {
        let world = self.disturb();
        world.edit(json!({"release": "faulty"})).await;
        world.until_held(&["consumer", "data", "db", "extra", "new", "settings"]).await;
        let world = self.disturb();
        world.poke("Thing", "p").await;
        world.edit(json!({"release": null})).await;
        world.until_held(&[]).await;
    }

    /// The parent gets a new UID, as in a restore, and its children stay.
    async fn restore_and_adopt(&mut self) {
        let world = self.disturb();
        let old = world.get("Thing", "p").await;
        world.delete_with("Thing", "p", "Orphan").await;
        world.until_gone("Thing", "p").await;
        let restored = annotated(
            object(TEST_API, "Thing", "p", json!({"spec": old["spec"]})),
            json!({"boathook/completed": old.pointer(COMPLETED)}),
        );
        let parent = world.create(world.ours(restored)).await;

        let world = self.disturb();
        world.boathook(&format!("adopt thing/p --controller {}", world.name)).await.ok();
        for (kind, name) in [("Secret", "db"), ("ConfigMap", "settings"), ("Gadget", "new")] {
            world.until_has(kind, name, "/metadata/ownerReferences/0/uid", uid(&parent)).await;
        }
    }

    async fn retire_the_secret(&mut self) {
        let world = self.disturb();
        world.edit(json!({"retired": true})).await;
        world.until_held(&["db"]).await;
        let world = self.disturb();
        world.boathook(&format!("approve {} --yes", world.name)).await.ok();
        world.until_gone("Secret", "db").await;
        world.until_held(&[]).await;
    }

    /// Only deletions that the server made count. During the orphaning deletion, a controller whose cache lags may ask
    /// for others, and their preconditions must make them fail.
    fn assert_deleted(&self, expected: &[&str]) {
        let mut requests = self.world.proxy.since(0);
        requests
            .retain(|it| it.method == "DELETE" && (200..300).contains(&it.code) && !it.path.contains("/kube-system/"));
        let mut deleted = Vec::from_iter(requests.iter().map(|request| request.brief().replace("DELETE ", "")));
        deleted.sort();
        assert_eq!(deleted, expected);
    }
}

async fn run(seed: u64, counts: &Counts) {
    let mut schedule = Schedule::start(seed, counts).await;
    schedule.migrate().await;
    let password = schedule.world.get("Secret", "db").await["data"].take();
    schedule.recreate_and_rename().await;
    let settings = schedule.world.get("ConfigMap", "settings").await;
    // This comes before the new kind, whose objects the garbage collector would not yet know to orphan.
    schedule.restore_and_adopt().await;
    schedule.install_the_optional_kind().await;
    schedule.release_a_faulty_hook_and_mend_it().await;
    schedule.assert_deleted(&["configmaps/settings", "gadgets/old"]);
    assert_eq!(schedule.world.get("Secret", "db").await["data"], password);
    schedule.retire_the_secret().await;

    let world = &schedule.world;
    world.proxy.heal();
    until("syncs cost nothing", async || world.settle().await.is_empty()).await;
    schedule.assert_deleted(&["configmaps/settings", "gadgets/old", "secrets/db"]);
    assert_eq!(uid(&world.get("ConfigMap", "settings").await), uid(&settings));
    assert_eq!(creations(world, "pods"), 1);

    // Later runs would have to list and discover these.
    world.kill();
    world.delete(CRD, &schedule.optional.crd_name()).await;
    world.delete("StorageClass", &world.name).await;
}

#[tokio::test]
async fn seeded_fault_schedules_delete_only_what_the_guard_allows() {
    assert_seeds_pass(run).await;
}

//! Seeded fault schedules for rollouts of web hooks and scripts.
//!
//! Each schedule has a faulty release, which must touch only the first step's parents, and then a good one, which must
//! reach all and send none back. Each stage has random faults, and may have a kill or lose its watches.

use fastrand::Rng;

use super::injection::{Counts, assert_seeds_pass, random_faults};
use crate::hook_rollouts::common::*;
use crate::support::*;

const FAULTS_PER_STAGE: u32 = 6;
const PARENTS: usize = 6;

fn disturb(fleet: &Fleet, rng: &mut Rng, counts: &Counts) {
    let mut faults = random_faults(rng.fork(), FAULTS_PER_STAGE, counts);
    let (program, counts) = (fleet.program.clone(), counts.clone());
    let mut writes_until_kill = rng.i32(1..25);
    fleet.proxy.inject(move |request| {
        writes_until_kill -= i32::from(request.is_write());
        if !request.is_write() || writes_until_kill != 0 {
            return faults(request);
        }
        counts.add("kill", 1);
        program.lock().as_ref().map_or(Fault::None, |it| Fault::Kill(it.id()))
    });
    if rng.bool() {
        fleet.proxy.cut_watches();
    }
}

async fn run(seed: u64, counts: &Counts) {
    let mut rng = Rng::with_seed(seed);
    let variant = Variant::number(seed as usize);
    let steps = json!([early_step(), {"percent": 50}, {"pause": true}]);
    let spec = json!({"hookRollout": {"steps": steps, "timeout": "2s", "onFailure": "Revert"}});
    let fleet = Fleet::declare(World::on(server::for_faults()).await, variant, PARENTS, spec).await;
    println!("seed {seed} runs as {}: {variant:?}", fleet.name);
    disturb(&fleet, &mut rng, counts);
    fleet.restart();
    fleet.until_started().await;

    disturb(&fleet, &mut rng, counts);
    fleet.assert_contained(rng.choice(["failing", "unready", "empty"]).unwrap()).await;

    disturb(&fleet, &mut rng, counts);
    fleet.edit_controller(json!({"hookRollout": {"timeout": "30m"}})).await;
    let before = fleet.list("Gadget").await;
    fleet.release("v2").await;
    fleet.until_phase("Paused").await;
    assert_eq!(fleet.parents_with("v2").await.len(), PARENTS / 2);

    disturb(&fleet, &mut rng, counts);
    fleet.promote_by_annotation().await;
    fleet.until_phase("Complete").await;
    fleet.until_all_have("v2").await;
    fleet.until_records(&["state", "version"]).await;
    fleet.assert_none_went_back("v1", "v2");
    for (before, after) in before.iter().zip(fleet.list("Gadget").await) {
        let generation = |child: &Value| child["metadata"]["generation"].as_i64().unwrap();
        assert_eq!((uid(&after), generation(&after)), (uid(before), generation(before) + 1), "{}", name(before));
    }
}

#[tokio::test]
async fn seeded_fault_schedules_contain_a_faulty_release_and_complete_a_good_one() {
    assert_seeds_pass(run).await;
}

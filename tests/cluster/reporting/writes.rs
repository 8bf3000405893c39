//! How writes are counted and named.

use crate::support::*;

#[tokio::test]
async fn writes_are_counted_by_verb_and_kind() {
    let rules = [rule("v1/configmaps", "InPlace"), rule("gadgets", "Recreate")];
    let world = World::with_composite(json!({"childResources": rules})).await;
    let until_counts = async |kind: &str, counts: [u32; 3]| {
        for (verb, count) in ["create", "update", "delete"].into_iter().zip(counts) {
            let labels = format!(",verb=\"{verb}\",kind=\"{kind}\"");
            world.until_metric("boathook_controller_writes_total", &labels, count).await;
        }
    };
    until_counts("ConfigMap", [0, 0, 0]).await;
    let changing = |v: &str| [config_map("a", json!({"v": v})), gadget("g", json!({"v": v}))];
    let [a, g] = changing("1");
    world.thing(json!({"children": [a, g, config_map("b", json!({}))]})).await;
    world.settle().await;
    world.edit(json!({"children": changing("2")})).await;
    world.settle().await;
    until_counts("ConfigMap", [2, 1, 1]).await;
    until_counts("Gadget", [2, 0, 1]).await;
}

#[tokio::test]
async fn a_change_of_memory_names_no_field_that_the_server_fills_in() {
    let children = |memory: &str| {
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let db = workload("StatefulSet", "db", json!({"resources": {"limits": {"cpu": 0.5, "memory": memory}}}));
        patched(db, json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]}}))
    };
    for (method, verb, deletions) in [("InPlace", "update", 1), ("Recreate", "recreate", 2)] {
        let rules = [rule("apps/v1/statefulsets", method), rule("v1/configmaps", "InPlace")];
        let world = World::with_composite(json!({"childResources": rules})).await;
        world.thing(json!({"children": [children("1Gi"), config_map("dropped", json!({}))]})).await;
        world.settle().await;
        world.kill();
        world.edit(json!({"children": [children("2Gi")]})).await;

        let diff = world.boathook(&format!("diff thing/p --controller {}", world.name)).await;
        let title =
            format!("{verb} StatefulSet {}/db (spec.template.spec.containers[0].resources.limits.memory)", world.name);
        let of_db = diff.stdout.split_once(&title).expect(&diff.stdout).1.split("\n# ").next().unwrap();
        let changed = of_db.lines().filter(|line| line.starts_with("+ ") || line.starts_with("- "));
        assert_eq!(Vec::from_iter(changed.map(|line| line.replace(' ', ""))), ["-memory:1Gi", "+memory:2Gi"]);
        assert_contains(&diff.stderr, &[&format!("Deletions: {deletions}.")]);
        world.start(&[]);
        until("the log names the same field", async || world.log().contains(&title)).await;
    }
}

//! Volume claims whose class waits for the first consumer.

use crate::deletions::common::for_each_case;
use crate::operating::privilege::{confine, denials};
use crate::support::*;

pub fn storage_class(name: &str, mode: &str) -> Value {
    object(
        "storage.k8s.io/v1",
        "StorageClass",
        name,
        json!({"provisioner": "example.com/none", "volumeBindingMode": mode}),
    )
}

/// A claim of this class, and the ConfigMap `consumer` that depends on it.
pub fn claim_and_consumer(class: &str) -> [Value; 2] {
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = object("v1", "PersistentVolumeClaim", "data", json!({"spec": spec}));
    [claim, after(config_map("consumer", json!({})), "PersistentVolumeClaim/data")]
}

fn rules() -> Value {
    json!([rule("v1/persistentvolumeclaims", "OnDelete"), rule("v1/configmaps", "InPlace")])
}

#[tokio::test]
async fn a_pending_claim_blocks_its_dependents_unless_its_class_waits_for_them() {
    for_each_case(Setup::ALL, async |setup| {
        let world = setup.world(rules(), json!({})).await;
        world.create(storage_class(&world.name, "Immediate")).await;
        world.thing(json!({"children": claim_and_consumer(&world.name)})).await;
        world.until_exists("PersistentVolumeClaim", "data").await;
        assert_eq!(world.settle().await, NOTHING);
        assert_eq!(world.find("ConfigMap", "consumer").await, None);

        world.delete("StorageClass", &world.name).await;
        world.create(storage_class(&world.name, "WaitForFirstConsumer")).await;
        world.until_exists("ConfigMap", "consumer").await;
        assert_eq!(world.settle().await, NOTHING);
        if let Some(message) = setup.until_ready_reason(&world, "ChildrenNotReady").await {
            assert_eq!(message, format!("PersistentVolumeClaim {}/data: its phase is Pending", world.name));
        }
    })
    .await;
}

#[tokio::test]
async fn the_printed_rights_are_enough_and_without_them_the_reason_says_so() {
    for_each_case([true, false], async |has_the_right| {
        let mut world = World::new().await;
        Setup::PLAIN.declare(&world, rules(), json!({})).await;
        confine(&mut world, "--uses depends-on").await;
        if !has_the_right {
            world
                .proxy
                .inject(|it| if it.path.ends_with("/storageclasses") { Fault::Refuse(403) } else { Fault::None });
        }
        Setup::PLAIN.start(&world);
        world.create(storage_class(&world.name, "WaitForFirstConsumer")).await;
        world.thing(json!({"children": claim_and_consumer(&world.name)})).await;
        if has_the_right {
            world.until_exists("ConfigMap", "consumer").await;
            assert_eq!(denials(&world), NOTHING);
        } else {
            until("the reason names the cause", async || {
                let ready = world.until_ready_reason("p", "ChildrenNotReady").await;
                text(&ready["message"]).contains("cannot watch storageclasses")
            })
            .await;
        }
    })
    .await;
}

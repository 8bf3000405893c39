//! The two shortened forms of the last-applied annotation, for children that are too large for the whole answer.
//!
//! The fixture holds the children without their `data`, which is generated here.

use super::fixtures::Release;
use super::snapshot::{Scenario, Snapshot};
use crate::support::*;

const FILE: &str = "shortened-last-applied.json";
/// A ConfigMap with one long string, which the annotation holds as a hash.
const LONG_STRING: &str = "long-string";
/// A ConfigMap with many short strings, which the annotation holds as empty ones beside a hash of the whole answer.
const MANY_STRINGS: &str = "many-strings";

/// The data that the fixtures were captured with. It must stay as it is.
fn generated_data(child: &str) -> Value {
    let mut data = json!({"optional": "value"});
    if child == LONG_STRING {
        data["long"] = "x".repeat(300_000).into();
    } else {
        // The annotation escapes `<` as six bytes, so 180 keys are enough to pass its limit of 256 KiB.
        for number in 0..180 {
            data[format!("k{number}")] = "<".repeat(250).into();
        }
    }
    data
}

fn answer(call: &Call) -> Value {
    let child = |name| {
        let data = generated_data(name);
        let drops_key = call.spec()["dropOptional"] == true;
        config_map(name, if drops_key { patched(data, json!({"optional": null})) } else { data })
    };
    json!({"children": [child(LONG_STRING), child(MANY_STRINGS)]})
}

fn assert_has_both_forms(snapshot: &Snapshot) {
    let last_applied = |child_name| {
        let child = snapshot.children.iter().find(|child| name(child) == child_name).unwrap();
        serde_json::from_str::<Value>(text(&child["metadata"]["annotations"][RECORD])).unwrap()
    };
    assert!(text(&last_applied(LONG_STRING)["data"]["long"]).starts_with("sha256:"));
    assert!(text(&last_applied(MANY_STRINGS)["boathook/digest"]).starts_with("sha256:"));
}

pub async fn capture(release: &Release) {
    let mut scenario = Scenario::new().await;
    scenario.create_controller(scenario.world.composite_object(json!({}))).await;
    scenario.world.hook.answer(answer);
    scenario.world.start(&[]);
    scenario.world.thing(json!({"dropOptional": false})).await;
    scenario.until_syncs_write_nothing().await;

    let mut snapshot = Snapshot::take(&scenario).await;
    assert_has_both_forms(&snapshot);
    for child in &mut snapshot.children {
        let data = child.as_object_mut().unwrap().remove("data").unwrap();
        assert!(data == generated_data(name(child)), "{} has other data than the hook's", name(child));
    }
    release.write(FILE, &snapshot);
}

#[tokio::test]
async fn shortened_annotations_cause_no_write_and_still_say_which_fields_are_the_hooks() {
    for release in Release::all() {
        let mut snapshot: Snapshot = release.read(FILE);
        assert_has_both_forms(&snapshot);
        for child in &mut snapshot.children {
            child["data"] = generated_data(name(child));
        }
        let scenario = snapshot.restore().await;
        let world = &scenario.world;
        for child in [LONG_STRING, MANY_STRINGS] {
            world.patch("ConfigMap", child, json!({"data": {"foreign": "set by someone else"}})).await;
        }
        world.hook.answer(answer);
        scenario.start_and_assert_nothing_changes().await;

        world.edit(json!({"dropOptional": true})).await;
        for child in [LONG_STRING, MANY_STRINGS] {
            let updated = world.until_has("ConfigMap", child, "/data/optional", Value::Null).await;
            assert_eq!(updated["data"]["foreign"], "set by someone else");
        }
    }
}

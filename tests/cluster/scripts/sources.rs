//! Where a script's code comes from, and what an edit or a mistake in it does.

use super::common::{OBEDIENT, script, synced_by};
use crate::operating::privilege::{confine, denials};
use crate::support::*;

const CC: &str = "CompositeController";
const MAIN: &str = r#"import { text } from "./text.js";
export const sync = () => ({ children: [{ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "a" }, data: { text } }] });"#;

fn from_config_map(world: &World) -> Value {
    let reference = json!({"name": "code", "namespace": world.name, "key": "main.js"});
    json!({"hooks": {"sync": script(json!({"configMapRef": reference, "timeout": "30s"}))}})
}

async fn until_invalid(world: &World, cause: &str) {
    eventually(cause, async || {
        let message = world.until_readiness("InvalidSpec").await;
        if message.contains(cause) { Ok(()) } else { Err(message) }
    })
    .await;
}

#[tokio::test]
async fn an_edit_of_the_config_map_takes_effect_with_only_the_printed_rights() {
    let mut world = World::new().await;
    world.composite(from_config_map(&world)).await;
    confine(&mut world, "").await;
    world.start(&[]);
    world.thing(json!({})).await;
    assert_contains(&world.until_readiness("WaitingForResource").await, &["/code, which has a script, does not exist"]);

    world.create(config_map("code", json!({"main.js": MAIN, "text.js": "export const text = 'one'"}))).await;
    world.until_has("ConfigMap", "a", "/data/text", "one").await;
    let set_text = async |source: &str| world.patch("ConfigMap", "code", json!({"data": {"text.js": source}})).await;
    set_text("export const text = 'two'").await;
    world.until_has("ConfigMap", "a", "/data/text", "two").await;
    set_text("\nexport const text = ;").await;
    until_invalid(&world, "hooks.sync.script: text.js:2:").await;
    set_text("export const text = 'three'").await;
    world.until_has("ConfigMap", "a", "/data/text", "three").await;
    world.until_readiness("Running").await;

    world.patch("ConfigMap", "code", json!({"data": {"main.js": null}})).await;
    until_invalid(&world, r#"has no key "main.js". Its keys are ["text.js"]"#).await;
    world.patch("ConfigMap", "code", json!({"data": {"main.js": MAIN}})).await;
    world.until_readiness("Running").await;
    world.delete("ConfigMap", "code").await;
    world.until_readiness("WaitingForResource").await;
    assert_eq!(world.deletions(), NOTHING);
    assert_eq!(denials(&world), NOTHING);
}

#[tokio::test]
async fn a_script_that_cannot_be_loaded_is_an_invalid_spec_until_it_is_edited() {
    let world = World::with_composite(synced_by(OBEDIENT)).await;
    world.thing(json!({"text": "a"})).await;
    world.until_exists("ConfigMap", "p").await;
    let set_sync = async |hook: Value| world.patch(CC, &world.name, json!({"spec": {"hooks": {"sync": hook}}})).await;
    let reference = json!({"name": "p", "namespace": world.name});
    for (hook, cause) in [
        (json!({"script": {"source": "\n\nexport function sync( {"}}), "hooks.sync.script: script.source:3:"),
        (json!({"script": {"source": "function sync() {}"}}), "exports no function sync"),
        (json!({"script": {"source": "import 'node:fs'"}}), "cannot import \"node:fs\""),
        (json!({"script": {"source": "throw new Error('at the top')"}}), "Error: at the top"),
        (json!({"script": {"source": "for (;;) {}", "timeout": "50ms"}}), "did not finish within 50ms"),
        (json!({"script": {"source": OBEDIENT, "timeout": "5"}}), "timeout: invalid duration"),
        (json!({"script": {"timeout": "30s", "configMapRef": reference}}), "exactly one of source and configMapRef"),
        (json!({"script": {"configMapRef": null}, "webhook": {"url": "http://hook.invalid"}}), "not both"),
    ] {
        set_sync(hook).await;
        until_invalid(&world, cause).await;
    }
    set_sync(script(json!({"source": OBEDIENT.replace("spec.text", "'edited'")}))).await;
    world.until_has("ConfigMap", "p", "/data/text", "edited").await;
    assert_eq!(world.deletions(), NOTHING);
}

#[tokio::test]
async fn a_confined_controller_reads_its_script_with_its_own_rights() {
    let world = World::new().await;
    world.create(config_map("code", json!({"main.js": MAIN}))).await;
    let account = json!({"boathook/service-account": format!("{}:default", world.name)});
    world.create(annotated(world.composite_object(from_config_map(&world)), account)).await;
    world.start(&[]);
    assert_contains(&world.until_readiness("Forbidden").await, &["configmaps \"code\" is forbidden"]);
}

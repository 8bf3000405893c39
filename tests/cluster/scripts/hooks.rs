//! What a script is sent, and what becomes of its reply or its error.

use super::common::{OBEDIENT, script, synced_by};
use crate::support::*;

const ALL_THREE: &str = r#"
const parentOf = (request) => request.parent ?? request.object;
const reply = (request, list, rest) => ({ [request.parent ? "children" : "attachments"]: list, ...rest });
const map = (name, data) => ({ apiVersion: "v1", kind: "ConfigMap", metadata: { name }, data });
export const customize = ({ parent: { metadata: { namespace } } }) => ({
  relatedResources: [{ apiVersion: "v1", resource: "secrets", namespace, names: ["source"] }],
});
export async function sync(request) {
  const related = await Promise.resolve(Object.keys(request.related["Secret.v1"]).join());
  return reply(request, [map("a", { related, hook: JSON.stringify(request.controller.spec.hooks.sync) })]);
}
export const finalize = (request) => reply(request, [map("last", {})], { finalized: parentOf(request).spec.mayGo });
"#;

#[tokio::test]
async fn scripts_customize_sync_and_finalize_in_both_kinds_of_controller() {
    for setup in Setup::ALL {
        let hook = patched(script(json!({"source": ALL_THREE, "timeout": "30s"})), json!({"version": "v2"}));
        let hooks = json!({"sync": hook, "finalize": hook, "customize": hook});
        let world = setup.world(json!([rule("v1/configmaps", "InPlace")]), json!({"hooks": hooks})).await;
        world.create(secret("source", json!({"k": "v"}))).await;
        world.thing(json!({"mayGo": false})).await;
        let expected = json!({"related": format!("{}/source", world.name), "hook": r#"{"version":"v2"}"#});
        world.until_has("ConfigMap", "a", "/data", expected).await;

        world.delete("Thing", "p").await;
        world.until_exists("ConfigMap", "last").await;
        world.until_gone("ConfigMap", "a").await;
        world.edit(json!({"mayGo": true})).await;
        world.until_gone("Thing", "p").await;
        assert!(world.hook.calls().is_empty());
    }
}

#[tokio::test]
async fn a_slip_fails_the_sync_and_deletes_nothing() {
    for setup in [Setup::ALL[0], Setup::ALL[2]] {
        let world = setup.world(json!([rule("v1/configmaps", "InPlace")]), synced_by(OBEDIENT)).await;
        world.thing(json!({"text": "kept"})).await;
        world.until_exists("ConfigMap", "p").await;
        for (code, cause) in [
            ("undefined", "sync returned nothing"),
            ("({status: {}})", "sync returned no `"),
            ("({[list]: (async () => [map])()})", "is a promise: await it"),
            ("({[list]: [], stauts: {}})", "invalid reply: unknown key \"stauts\""),
            ("({[list]: [map].map(child => { child })})", "[0]: invalid type: null"),
        ] {
            world.edit(json!({"code": code})).await;
            world.until_event(&["SyncError", cause]).await;
        }
        world.edit(json!({"code": null, "fails": "no such plan"})).await;
        world.until_event(&["SyncError", "sync hook: script.source:6:", "Error: no such plan"]).await;
        assert_eq!(world.deletions(), NOTHING);

        world.edit(json!({"fails": null, "code": "({[list]: []})"})).await;
        world.until_gone("ConfigMap", "p").await;
    }
}

#[tokio::test]
async fn a_controller_without_kinds_of_children_need_not_return_any() {
    let source = "export const sync = () => ({labels: {seen: 'yes'}})";
    let world = Setup::ALL[2].world(json!([]), synced_by(source)).await;
    world.thing(json!({})).await;
    world.until_has("Thing", "p", "/metadata/labels/seen", "yes").await;
}

#[tokio::test]
async fn errors_and_the_console_show_no_secret() {
    let world = World::new().await;
    let source = r#"import { base64Decode, randomToken } from "boathook";
    export function sync({ parent: { spec }, children }) {
      const stored = children["Secret.v1"].s?.data.password;
      const secret = { apiVersion: "v1", kind: "Secret", metadata: { name: "s" }, stringData: { password: "hunter2-long" } };
      console.log("logged", secret.stringData, stored);
      if (spec.step == 1) throw new Error(`cannot log in with ${base64Decode(stored)} or ${randomToken()}`);
      if (spec.step == 2) throw { ...secret, stringData: { password: "hunter3" } };
      if (spec.step == 3) JSON.parse(base64Decode(stored));
      return { children: [secret] };
    }"#;
    world.composite(patched(synced_by(source), json!({"childResources": [rule("v1/secrets", "InPlace")]}))).await;
    let inspector = world.start_inspected(&["--zap-log-level=debug"]);
    world.thing(json!({})).await;
    world.until_exists("Secret", "s").await;
    world.edit(json!({"step": 1})).await;
    world.until_event(&["script.source:6:", "cannot log in with *** or ***"]).await;
    world.edit(json!({"step": 2})).await;
    world.until_event(&["the message is withheld"]).await;
    world.edit(json!({"step": 3})).await;
    world.until_event(&["script.source:8:", "SyntaxError: unexpected token"]).await;

    let get =
        async |path: &str| http_client().get(format!("{inspector}{path}")).send().await.unwrap().text().await.unwrap();
    let mut shown = String::new();
    for sync in serde_json::from_str::<Vec<Value>>(&get("/api/syncs").await).unwrap() {
        shown += &get(&format!("/api/syncs/{}", sync["number"])).await;
    }
    assert_contains(&shown, &[r#"logged {\"password\":\"***\"} undefined"#, r#"logged {\"password\":\"***\"} ***"#]);
    let published = world.events().await.join("\n") + &world.log();
    assert!(!published.contains("logged"), "{published}");
    for text in [shown, published] {
        assert!(!text.contains("hunter") && !text.contains("aHVudGVy"), "{text}");
    }
}

#[tokio::test]
async fn calls_are_counted_like_those_of_a_web_hook_and_a_settled_parent_costs_no_request() {
    let world = World::with_composite(synced_by(OBEDIENT)).await;
    world.thing(json!({"fails": "at first"})).await;
    world.until_event(&["at first"]).await;
    world.edit(json!({"fails": null, "text": "a"})).await;
    world.until_has("Thing", "p", "/status/observedGeneration", 2).await;
    world.until_idle().await;
    let calls = async |code: &str| {
        let page = world.scrape().await.unwrap();
        let is_it =
            |line: &&str| line.starts_with("metacontroller_sync_requests_total{url=\"script\"") && line.contains(code);
        page.lines().find(is_it).unwrap().rsplit(' ').next().unwrap().parse::<u32>().unwrap()
    };
    assert!(calls("code=\"500\"").await > 0);

    let before = calls("code=\"200\"").await;
    let mark = world.proxy.since(0).len();
    world.annotate("CompositeController", &world.name, "boathook/sync-requested", "now").await;
    until("the script is called again", async || calls("code=\"200\"").await > before).await;
    world.until_idle().await;
    assert_eq!(
        Vec::from_iter(world.proxy.since(mark).iter().filter(|it| it.is_from_a_sync()).map(|it| it.brief())),
        NOTHING
    );
}

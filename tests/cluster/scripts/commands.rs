//! Scripts and schemas under `dev`, `render`, `test`, `diff`, `init` and `serve`.

use std::fs;

use boathook::sandbox::process::Scratch;

use super::common::{GREETING, OBEDIENT, readme_controller, script, serve_script, synced_by};
use crate::support::command::{boathook, kubectl};
use crate::support::dev::{Dev, folder_of, rewrite, run_in};
use crate::support::*;

#[tokio::test]
async fn dev_runs_the_readmes_file_and_follows_its_edits() {
    let folder = folder_of(&[("greeting.yaml", &readme_controller()), ("unrelated.yaml", "kind: [")]);
    let file = folder.path().join("greeting.yaml");
    let mut dev = Dev::start(&file, &[]).await;
    let kubeconfig = dev.kubeconfig().await;
    let client = dev.client().await;
    kubectl(Some(&kubeconfig), "apply -f -", GREETING).await.ok();
    client.until_has("ConfigMap", "world", "/data/text", "Hello").await;

    rewrite(&file, "const page", "console.log('saw', spec); const page");
    dev.until_printed("stderr", r#"console: saw {"message":"Hello","replicas":1}  [default/world]"#).await;
    rewrite(&file, "replicas: integer", "copies: integer");
    dev.until_printed("stderr", r#"console: saw {"copies":1,"message":"Hello"}"#).await;
    rewrite(&file, "minimum=0", "minimun=0");
    dev.until_printed("stderr", "greeting.yaml:13: parentResource.schema.spec.copies: there is no marker").await;
}

#[tokio::test]
async fn a_new_script_folder_is_tested_run_edited_and_deployed() {
    let folder = Scratch::new().unwrap();
    let dir = folder.path();
    run_in(dir, "init . --lang script --kind Memo --group scripts.example.org", "").await.ok();
    for line in ["test .", "test controller.yaml", "test . -k ."] {
        assert_eq!(run_in(dir, line, "").await.ok(), "ok      ./tests/new-memo.yaml\n");
    }
    let mut dev = Dev::start(dir, &[]).await;
    let client = dev.client().await;
    client.until_has("ConfigMap", "first", "/data/text", "Hello").await;
    fs::write(dir.join("loud.js"), "export const loud = (text) => text.toUpperCase();").unwrap();
    rewrite(&dir.join("hook.js"), "parent.spec.text }", "loud(parent.spec.text) }");
    rewrite(&dir.join("hook.js"), "// A Boathook", "import { loud } from './loud.js';\n// A Boathook");
    client.until_has("ConfigMap", "first", "/data/text", "HELLO").await;

    // What the kustomization deploys takes the place of what `dev` applied.
    let kubeconfig = dev.kubeconfig().await;
    kubectl(Some(&kubeconfig), &format!("apply -k {}", dir.display()), "").await.ok();
    assert_eq!(
        client.within("memos").list("ConfigMap").await.iter().filter(|it| name(it).starts_with("hook")).count(),
        1
    );
    run_in(dir, "test . -k .", "").await.fails_with("cases failed");
    rewrite(&dir.join("kustomization.yaml"), "[hook.js]", "[hook.js, loud.js]");
    assert_contains(&run_in(dir, "render -k . -f sample.yaml", "").await.ok(), &["text: HELLO"]);
}

#[tokio::test]
async fn render_takes_one_file_and_names_a_users_mistakes() {
    let controller = readme_controller();
    let with_parent = format!("{controller}---\n{GREETING}");
    let folder = folder_of(&[("one.yaml", &with_parent), ("alone.yaml", &controller), ("hook.js", "")]);
    for (line, input) in [("render one.yaml", ""), ("render alone.yaml -f -", GREETING), ("render -f -", &with_parent)]
    {
        assert_contains(&run_in(folder.path(), line, input).await.ok(), &["text: Hello", "replicas: 1", "length: 5"]);
    }
    let source = controller.split_once("        source:").unwrap().0;
    let from_files = format!("{source}        configMapRef: {{name: a, namespace: b, key: main.js}}\n---\n{GREETING}");
    for (text, cause) in [
        (with_parent.replace("{message: Hello}", "{mesage: Hello}"), "-:26: spec.mesage is not a known field"),
        (with_parent.replace("required=true", "required"), "-:12: parentResource.schema.spec.message: the marker"),
        (with_parent.replace("export function", "function"), "exports no function sync"),
        (with_parent.replace("spec.message.length", "spec.text.length"), "script.source:3:"),
        (from_files, "the files lack ConfigMap b/a: add it, or put main.js beside this file"),
    ] {
        run_in(folder.path(), "render -f -", &text).await.fails_with(cause);
    }
    run_in(folder.path(), "render hook.js", "").await.fails_with("hook.js is no manifest");
    run_in(folder.path(), "render missing.yaml -f one.yaml", "").await.fails_with("there is no missing.yaml");
}

#[tokio::test]
async fn diff_runs_the_clusters_script_or_the_one_in_a_file() {
    let world = World::new().await;
    world.create(config_map("code", json!({"hook.js": OBEDIENT}))).await;
    let reference = json!({"configMapRef": {"name": "code", "namespace": world.name}, "timeout": "30s"});
    world.composite(json!({"hooks": {"sync": script(reference.clone())}})).await;
    world.start(&[]);
    world.thing(json!({"text": "live"})).await;
    world.until_has("Thing", "p", "/status/observedGeneration", 1).await;
    world.boathook(&format!("diff thing/p --controller {}", world.name)).await.ok();

    let edited = OBEDIENT.replace("spec.text", "(console.log('trying'), 'edited')");
    let by_reference = world.composite_object(json!({"hooks": {"sync": script(reference)}})).to_string();
    let inline = world.composite_object(synced_by(&edited)).to_string();
    let folder =
        folder_of(&[("split/controller.yaml", &by_reference), ("split/hook.js", &edited), ("one.yaml", &inline)]);
    for path in ["split", "split/controller.yaml", "one.yaml"] {
        let (output, writes) =
            world.boathook_writing(&format!("diff --all -f {}/{path}", folder.path().display())).await;
        assert_eq!((output.code, writes), (1, Vec::new()), "{output:?}");
        assert_contains(&output.stdout, &["-  text: live", "+  text: edited"]);
        assert_contains(&output.stderr, &["console: trying"]);
    }
}

#[tokio::test]
async fn a_served_script_takes_over_from_the_inline_one_with_no_write() {
    let world = World::with_composite(synced_by(OBEDIENT)).await;
    world.thing(json!({"text": "a"})).await;
    world.until_has("Thing", "p", "/status/observedGeneration", 1).await;
    let controller = world.composite_object(synced_by(OBEDIENT)).to_string();
    let folder = folder_of(&[("hook.js", OBEDIENT), ("controller.yaml", &controller)]);
    for file in ["hook.js", "controller.yaml"] {
        let (server, url) = serve_script(&folder.path().join(file)).await;
        let mark = world.proxy.since(0).len();
        let hook = json!({"script": null, "webhook": {"url": format!("{url}/sync")}});
        let edited = world.patch("CompositeController", &world.name, json!({"spec": {"hooks": {"sync": hook}}})).await;
        let generation = edited["metadata"]["generation"].clone();
        world.until_has("CompositeController", &world.name, "/status/observedGeneration", generation).await;

        world.edit(json!({"code": format!("console.log('from {file}'), {{}}")})).await;
        world.until_event(&["SyncError", "500 Internal Server Error: sync returned no `children`"]).await;
        until("the server logs", async || server.log().contains(&format!("console: from {file}"))).await;
        world.edit(json!({"code": null})).await;
        assert_eq!(
            Vec::from_iter(world.child_writes(mark).into_iter().filter(|it| it.contains("configmaps"))),
            NOTHING
        );
        let elsewhere = http_client().post(format!("{url}/finalize")).body("{}").send().await.unwrap();
        assert_eq!(
            (elsewhere.status().as_u16(), &*elsewhere.text().await.unwrap()),
            (404, "this server has only /sync")
        );
    }
    fs::write(folder.path().join("hook.js"), "export function sync( {").unwrap();
    boathook(&format!("serve --script {}/hook.js", folder.path().display()), "").await.fails_with("hook.js:1:");
}

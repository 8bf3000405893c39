//! Cases with `steps`.

use std::fs;

use crate::support::command::Output;
use crate::support::dev::{folder_of, run_in};
use crate::support::hook::Hook;
use crate::support::*;

const CONTROLLER: &str = "apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata: {name: app}
spec:
  generateSelector: true
  readyCondition: true
  parentResource: {apiVersion: test.example.com/v1, resource: things}
  childResources:
    - {apiVersion: batch/v1, resource: jobs, updateStrategy: {method: OnDelete}}
    - {apiVersion: apps/v1, resource: deployments, updateStrategy: {method: InPlace}}
  hooks:
    sync: {webhook: {url: http://hook/sync}}
    finalize: {webhook: {url: http://hook/finalize}}
    customize: {webhook: {url: http://hook/customize}}
";
const PARENT: &str =
    "parent: {apiVersion: test.example.com/v1, kind: Thing, metadata: {name: p, namespace: shop}, spec: {image: a}}\n";
const JOB: &str = "apiVersion: batch/v1, kind: Job, metadata: {name: migrate}";
const SETTINGS: &str = "apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop}";

/// Runs a case with these steps, on a hook that wants a Job and then a Deployment. Returns the case's new text too.
async fn test(controller: &str, steps: &str, flags: &str) -> (Output, String) {
    let hook = Hook::start(None).await;
    hook.answer(|call| match &*call.path {
        "/customize" => json!({"relatedResources": [{"apiVersion": "v1", "resource": "configmaps"}]}).into(),
        "/finalize" => json!({"finalized": call.children().count() == 0}).into(),
        _ if call.spec()["image"] == "" => Reply::problem(json!({"detail": "the image is empty"})),
        _ => {
            let args = call.body["related"]["ConfigMap.v1"]["settings"]["data"].get("arg").map(|arg| [arg]);
            let app = workload("Deployment", "app", json!({"image": call.spec()["image"], "args": args}));
            json!({"children": [job("migrate", "psql"), after(app, "Job/migrate")]}).into()
        }
    });
    let folder = folder_of(&[("controller.yaml", controller), ("tests/case.yaml", &format!("{PARENT}{steps}"))]);
    let output = run_in(folder.path(), &format!("test . --hook-url {} {flags}", hook.url("")), "").await;
    (output, fs::read_to_string(folder.path().join("tests/case.yaml")).unwrap().replace(PARENT, ""))
}

#[tokio::test]
async fn steps_follow_a_parent_through_its_whole_life() {
    let steps = format!(
        r#"expect: [create Job shop/migrate]
steps:
  - children: [{{{JOB}, status: {{conditions: [{{type: Failed, status: "True"}}]}}}}]
    expect:
      - action: set status of Thing shop/p
        status:
          observedGeneration: 1
          conditions: [{{type: Ready, status: "False", reason: ChildrenNotReady, observedGeneration: 1}}]
      - {{waiting: Deployment shop/app, for: Job shop/migrate}}
  - delete: [{{{JOB}}}]
    expect: [create Job shop/migrate]
  - ready: true
    expect: [create Deployment shop/app]
  - expect: []
  - objects: [{{{SETTINGS}, data: {{arg: first}}}}]
    expect: [update Deployment shop/app]
  - objects: [{{{SETTINGS}, data: {{unused: x}}}}]
    expect: []
  - parent: {{spec: {{image: ""}}}}
    expectError: the image is empty
  - parent: {{spec: {{image: b}}}}
    expect: [update Deployment shop/app]
  - delete: [{{apiVersion: test.example.com/v1, kind: Thing, metadata: {{name: p}}}}]
    expect: [delete Deployment shop/app, delete Job shop/migrate]
"#
    );
    let (output, _) = test(CONTROLLER, &steps, "").await;
    assert_eq!((output.code, &*output.stderr), (0, ""), "{}", output.stdout);
}

#[tokio::test]
async fn an_update_fills_in_each_step_in_the_form_that_it_has() {
    let steps = "steps:\n  - ready: true # the Job\n    expect: [outdated]\n  - ready: true\n";
    let (failure, unchanged) = test(CONTROLLER, steps, "").await;
    assert_contains(&failure.stdout, &["case.yaml:3: step 1", "-- outdated", "+- create Deployment shop/app"]);
    assert_eq!((failure.code, &*unchanged), (1, steps));

    let (_, updated) = test(CONTROLLER, steps, "--update").await;
    let start = "steps:\n  - ready: true # the Job\n    expect:\n    - create Deployment shop/app\n  - ready: true\n";
    assert!(updated.starts_with(start), "{updated}");
    assert_contains(&updated, &["    - action: set status of Thing shop/p", "reason: ChildrenReady"]);
    assert_contains(&test(CONTROLLER, &updated, "").await.0.ok(), &["ok  "]);
}

#[tokio::test]
async fn a_step_that_cannot_be_made_says_why() {
    let filtered = CONTROLLER.replace("resource: jobs,", "resource: jobs, readyWhen: '@.status.failed',");
    for (controller, step, cause) in [
        (CONTROLLER, format!("children: [{{{JOB}, status: {{suceeded: 1}}}}]"), "did you mean succeeded?"),
        (CONTROLLER, format!("children: [{{{JOB}, status: {{activ: null}}}}]"), "did you mean active?"),
        (
            CONTROLLER,
            format!("children: [{{{}}}]", JOB.replace("migrate", "other")),
            "children are: [Job shop/migrate]",
        ),
        (CONTROLLER, format!("delete: [{{{SETTINGS}}}]"), "ConfigMap settings does not exist at this step"),
        (CONTROLLER, "parent: {metadata: {name: other}}".into(), "metadata.name must stay \"p\""),
        (&filtered, "ready: true".into(), "Give its status under `children`"),
    ] {
        let (output, _) = test(controller, &format!("steps:\n- {step}\n"), "--update").await;
        assert_contains(&output.stdout, &["FAILED", "case.yaml:3: ", cause]);
    }
}

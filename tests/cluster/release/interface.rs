//! What scripts, manifests and dashboards rely on: commands, flags, exit codes, CRD fields, metrics, HTTP routes
//! and the keys of `-o json`.
//!
//! The same functions describe a release when it is captured and the program under test today. Whatever the
//! release's description has must be in today's, which may have more.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use nix::sys::signal::SIGTERM;

use super::fixtures::Release;
use super::http::{free_address, get};
use crate::support::command::{Output, command, run};
use crate::support::hook::Hook;
use crate::support::program::under_test;
use crate::support::serve::Authority;
use crate::support::*;

/// Facts by their subject, such as flags by command, or label names by metric.
type Facts = BTreeMap<String, BTreeSet<String>>;

const FLAGS: &str = "commands-and-flags.json";
const EXIT_CODES: &str = "exit-codes.json";
const CRD_FIELDS: &str = "crd-fields.json";
const METRICS: &str = "metrics.json";
const ROUTES: &str = "http-routes.json";
const JSON_KEYS: &str = "json-output-keys.json";

pub async fn capture(release: &Release) {
    release.write(FLAGS, &commands_and_flags().await);
    release.write(EXIT_CODES, &exit_codes().await);
    release.write(CRD_FIELDS, &crd_fields().await);
    release.write(METRICS, &metrics().await);
    release.write(ROUTES, &routes().await);
    release.write(JSON_KEYS, &json_keys().await);
}

fn assert_nothing_is_lost(file: &str, today: &Facts) {
    for release in Release::all() {
        let stored: Facts = release.read(file);
        assert!(!stored.is_empty());
        let mut lost = Vec::new();
        for (subject, facts) in &stored {
            match today.get(subject) {
                Some(todays) => lost.extend(facts.difference(todays).map(|fact| format!("{subject}: {fact}"))),
                None => lost.push(subject.clone()),
            }
        }
        assert!(lost.is_empty(), "the release has these, and the program under test does not: {lost:#?}");
    }
}

#[tokio::test]
async fn every_command_and_flag_is_still_there() {
    assert_nothing_is_lost(FLAGS, &commands_and_flags().await);
}

#[tokio::test]
async fn every_exit_code_is_still_the_same() {
    assert_nothing_is_lost(EXIT_CODES, &exit_codes().await);
}

#[tokio::test]
async fn every_crd_field_is_still_there() {
    assert_nothing_is_lost(CRD_FIELDS, &crd_fields().await);
}

#[tokio::test]
async fn every_metric_and_label_is_still_there() {
    assert_nothing_is_lost(METRICS, &metrics().await);
}

#[tokio::test]
async fn every_route_still_answers_the_same() {
    assert_nothing_is_lost(ROUTES, &routes().await);
}

#[tokio::test]
async fn every_key_of_the_json_output_is_still_there() {
    assert_nothing_is_lost(JSON_KEYS, &json_keys().await);
}

/// Runs the program under test with no cluster.
async fn run_offline(line: &str, input: &str) -> Output {
    run(&mut command(under_test(), line, None), input).await
}

/// Runs the program under test as an administrator of the world's namespace.
async fn run_in_cluster(world: &World, line: &str) -> Output {
    run(&mut command(under_test(), &format!("{line} -n {}", world.name), Some(&world.kubeconfig)), "").await
}

/// For each command in the help: its flags, and the values that the help lists for them.
async fn commands_and_flags() -> Facts {
    let help = run_offline("-h", "").await.ok();
    let mut facts = Facts::from([("boathook".to_owned(), flags_in(&help))]);
    for entry in help_entries(&help, "Commands:") {
        let command = entry.split(' ').next().unwrap();
        // `help` takes no `-h`, and has no flags.
        let flags = match command {
            "help" => BTreeSet::new(),
            _ => flags_in(&run_offline(&format!("{command} -h"), "").await.ok()),
        };
        facts.insert(format!("boathook {command}"), flags);
    }
    facts
}

/// The entries under one heading of a help text, each joined into one line.
fn help_entries(help: &str, heading: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    for line in help.lines().skip_while(|line| *line != heading).skip(1).take_while(|line| !line.is_empty()) {
        // An entry is indented by two spaces, or by six if it has no short flag. Its description is indented further.
        match entries.last_mut() {
            Some(entry) if line.starts_with("       ") => *entry += &format!(" {}", line.trim()),
            _ => entries.push(line.trim().to_owned()),
        }
    }
    entries
}

/// Such as `-o`, `--output`, `--output VALUE` if it takes a value, and `--output=json`.
fn flags_in(help: &str) -> BTreeSet<String> {
    let mut flags = BTreeSet::new();
    for entry in help_entries(help, "Arguments:") {
        flags.extend(possible_values(&entry).map(|value| format!("argument {value}")));
    }
    // Flags may be grouped under headings of any name.
    let entries = help.lines().filter(|line| line.ends_with(':')).flat_map(|heading| help_entries(help, heading));
    for entry in entries.filter(|entry| entry.starts_with('-')) {
        let mut words = entry.split([' ', ',', '[']).filter(|word| !word.is_empty()).peekable();
        let mut flag = "";
        while let Some(spelling) = words.next_if(|word| word.starts_with('-')) {
            flags.insert(spelling.to_owned());
            flag = spelling;
        }
        if words.next().is_some_and(|word| word.starts_with(['<', '='])) {
            flags.insert(format!("{flag} VALUE"));
        }
        flags.extend(possible_values(&entry).map(|value| format!("{flag}={value}")));
    }
    flags
}

fn possible_values(entry: &str) -> impl Iterator<Item = &str> {
    let list = entry.split_once("[possible values: ").and_then(|(_, rest)| rest.split(']').next());
    list.into_iter().flat_map(|list| list.split(", "))
}

/// The exit code of each command in the situations that a script tells apart.
async fn exit_codes() -> Facts {
    let mut facts = Facts::new();
    let mut note = |situation: &str, code: i32| facts.insert(situation.to_owned(), [code.to_string()].into());

    for line in [
        "--help",
        "--version",
        "--no-such-flag",
        "--workers=0",
        "no-such-command",
        "--kubeconfig=no-such-file --metrics-address=0 --health-probe-bind-address=0",
        "completions bash",
        "crds",
        "dev no-such-folder --once",
        "rbac --service-account a:b",
        "rbac --service-account a:b -f no-such-file",
        "render examples/hello --print request",
        "render no-such-folder",
        "serve",
        "status --no-such-flag",
        "test no-such-folder",
    ] {
        note(line, run_offline(line, "").await.code);
    }

    let folder = tempfile::tempdir().unwrap();
    let init = format!("init {} --lang python", folder.path().join("new").display());
    note("init, in a new folder", run_offline(&init, "").await.code);
    note("init, over existing files", run_offline(&init, "").await.code);

    let world = World::new().await;
    let folder = tempfile::tempdir().unwrap();
    let parent = world.ours(object(TEST_API, "Thing", "p", json!({"spec": {}})));
    fs::create_dir(folder.path().join("tests")).unwrap();
    fs::write(folder.path().join("controller.json"), world.composite_object(json!({})).to_string()).unwrap();
    fs::write(folder.path().join("tests/case.json"), json!({"parent": parent, "expect": []}).to_string()).unwrap();
    let test = format!("test {} --hook-url {}", folder.path().display(), world.hook.url(""));
    note("test, with a case that fails", run_offline(&test, "").await.code);
    note("test --update", run_offline(&format!("{test} --update"), "").await.code);
    note("test, with a case that passes", run_offline(&test, "").await.code);

    world.composite(json!({})).await;
    world.thing(json!({"children": [config_map("a", json!({}))]})).await;
    let diff = format!("diff thing/p --controller {}", world.name);
    note("diff, with changes", run_in_cluster(&world, &diff).await.code);
    world.start(&[]);
    world.until_has("Thing", "p", "/status/seen", 1).await;
    note("diff, with no change", run_in_cluster(&world, &diff).await.code);
    note("diff, of a missing parent", run_in_cluster(&world, "diff thing/missing").await.code);
    note("status, of a parent", run_in_cluster(&world, "status thing/p").await.code);
    note("status, of a missing parent", run_in_cluster(&world, "status thing/missing").await.code);
    let release = format!("release {}", world.name);
    note("release, of a controller that exists", run_in_cluster(&world, &release).await.code);

    let mut program = world.program.lock().take().unwrap();
    signal(program.id(), SIGTERM);
    let status = eventually("the process ends", async || program.exit_status().ok_or(String::new())).await;
    note("the controller process, after SIGTERM", status.code().expect("the signal killed the process"));
    facts
}

/// For each version of each CRD: its names, its subresources, and its fields with their types and enum values.
async fn crd_fields() -> Facts {
    let definitions: Vec<Value> = serde_saphyr::from_multiple(&run_offline("crds", "").await.ok()).unwrap();
    let mut facts = Facts::new();
    for definition in &definitions {
        let spec = &definition["spec"];
        for version in items(&spec["versions"]).filter(|version| version["served"] == true) {
            let fields = facts.entry(format!("{}/{}", name(definition), text(&version["name"]))).or_default();
            fields.insert(format!("kind {}", text(&spec["names"]["kind"])));
            fields.insert(format!("scope {}", text(&spec["scope"])));
            fields.extend(items(&spec["names"]["shortNames"]).map(|short| format!("short name {}", text(short))));
            fields.extend(keys(&version["subresources"]).iter().map(|key| format!("subresource {key}")));
            add_schema_fields(&version["schema"]["openAPIV3Schema"], "", fields);
        }
    }
    facts
}

fn add_schema_fields(schema: &Value, path: &str, fields: &mut BTreeSet<String>) {
    if !path.is_empty() {
        fields.insert(format!("{path} is {}", schema["type"].as_str().unwrap_or("untyped")));
    }
    fields.extend(items(&schema["enum"]).map(|value| format!("{path} may be {value}")));
    for field in keys(&schema["properties"]) {
        add_schema_fields(&schema["properties"][field], &format!("{path}.{field}"), fields);
    }
    for (keyword, suffix) in [("items", "[]"), ("additionalProperties", ".*")] {
        if schema[keyword].is_object() {
            add_schema_fields(&schema[keyword], &format!("{path}{suffix}"), fields);
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The label names of each series, after a leader has called all three hooks by host name and over TLS.
/// A series only appears once there is something to count.
async fn metrics() -> Facts {
    let world = World::new().await;
    let authority = Authority::generate();
    let tls_hook = Hook::start(Some(authority.server(false))).await;
    for hook in [&world.hook, &tls_hook] {
        // Only a call that opens a connection has DNS and TLS timings.
        let headers = vec![("connection", "close".to_owned())];
        hook.answer(move |call| Reply::Http(200, headers.clone(), call.mirror().to_string().into()));
    }
    let mut by_name = json!({});
    let mut over_tls = json!({});
    for hook in ["sync", "finalize", "customize"] {
        by_name[hook] = json!({"webhook": {"url": world.hook.url(hook).replace("127.0.0.1", "localhost")}});
        over_tls[hook] = json!({"webhook": {"url": tls_hook.url(hook), "caBundle": {"inline": authority.pem()}}});
    }
    world.composite(json!({"hooks": by_name})).await;
    world.decorator(json!({"resources": [world.target("gadgets", json!({}))], "hooks": over_tls})).await;

    let address = free_address();
    world.start(&["--metrics-address", &address, "--leader-election", "--leader-election-namespace", &world.name]);
    for (kind, hook) in [("Thing", &world.hook), ("Gadget", &tls_hook)] {
        let spec = json!({"related": [], "reply": {"finalized": true}});
        world.create(world.ours(object(TEST_API, kind, "p", json!({"spec": spec})))).await;
        until("the sync hook is called", async || hook.calls().iter().any(|call| call.path == "/sync")).await;
        world.delete(kind, "p").await;
        world.until_gone(kind, "p").await;
    }
    world.until_readiness("Running").await;

    let mut facts = Facts::new();
    for line in get(&address, "/metrics").await.body.lines().filter(|line| !line.starts_with('#')) {
        // A line is `name{label="value",label="value"} 1`, or `name 1`. No value here has a comma.
        let (series, rest) = line.split_once(['{', ' ']).unwrap();
        let labels = rest.split(',').filter_map(|pair| Some(pair.split_once('=')?.0.to_owned()));
        facts.entry(series.to_owned()).or_default().extend(labels);
    }
    facts
}

/// The status codes of the probes and of the metrics page.
async fn routes() -> Facts {
    let world = World::new().await;
    let metrics = free_address();
    let probes = free_address();
    let flags = ["--metrics-address", &metrics, "--health-probe-bind-address", &probes];
    world.composite(json!({})).await;
    world.start(&flags);
    world.until_readiness("Running").await;

    let mut facts = Facts::new();
    for (address, path) in [(&metrics, "/metrics"), (&probes, "/healthz"), (&probes, "/readyz")] {
        facts.insert(format!("GET {path}"), [get(address, path).await.status.to_string()].into());
    }
    world.proxy.inject(|_| Fault::Refuse(403));
    until("/readyz fails", async || get(&probes, "/readyz").await.status != 200).await;
    for path in ["/healthz", "/readyz"] {
        let status = get(&probes, path).await.status;
        facts.insert(format!("GET {path}, while the API server refuses"), [status.to_string()].into());
    }
    facts
}

/// The keys that each command prints with `-o json`, with the types of their values.
async fn json_keys() -> Facts {
    let mut facts = Facts::new();
    let mut note = |line: &str, output: &Value| add_json_keys(output, "", facts.entry(line.to_owned()).or_default());

    // This parent has a child, a warning and a blocker, so that no list in its status is empty.
    let world = World::with_composite(json!({})).await;
    let events = json!([{"type": "Warning", "reason": "Odd", "message": "a warning"}]);
    world.thing(json!({"children": [config_map("a", json!({}))], "reply": {"events": events}})).await;
    world.until_exists("ConfigMap", "a").await;
    world.until_event(&["Odd"]).await;
    world.until_readiness("Running").await;
    world.annotate("Thing", "p", "boathook/paused", "true").await;
    note("status KIND/NAME", &run_in_cluster(&world, "status thing/p -o json").await.json());
    // The other rows are the controllers of other tests.
    let rows = run_in_cluster(&world, "status -o json").await.json();
    note("status", &items(&rows).filter(|row| row["name"] == world.name).cloned().collect());

    note("rbac", &run_offline("rbac --service-account a:b -o json", "").await.json());

    // The plan of this parent has an update, a creation, a wait, an Event and a status.
    let children = [
        config_map("changed", json!({"key": "new"})),
        config_map("created", json!({"key": "new"})),
        after(config_map("waiting", json!({"key": "new"})), "ConfigMap/created"),
    ];
    let spec = json!({"children": children, "reply": {"events": events}});
    let parent = world.ours(object(TEST_API, "Thing", "p", json!({"spec": spec})));
    let observed = config_map("changed", json!({"key": "old"}));
    let files = format!("{}\n---\n{parent}\n---\n{observed}\n", world.composite_object(json!({})));
    for part in ["children", "plan", "request"] {
        let line = format!("render -f - --hook-url {} --print {part} -o json", world.hook.url(""));
        note(&format!("render --print {part}"), &run_offline(&line, &files).await.json());
    }
    facts
}

fn add_json_keys(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    let type_name = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    if !path.is_empty() {
        found.insert(format!("{path} is {type_name}"));
    }
    // What is inside a Kubernetes object depends on the input, and is no part of the command's format.
    if !path.is_empty() && value["metadata"].is_object() {
        found.extend(keys(value).iter().map(|key| format!("{path}.{key} is present")));
        return;
    }
    for item in items(value) {
        add_json_keys(item, &format!("{path}[]"), found);
    }
    for key in keys(value) {
        add_json_keys(&value[key], &format!("{path}.{key}"), found);
    }
}

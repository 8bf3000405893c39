//! The engine without a runner. `tests/cluster/scripts` covers the process around it.

use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use super::program::Program;
use super::wire::{Job, Outcome, Task};
use super::{engine, library};

/// Long enough for a loaded machine. Only the tests of the timeout wait for one.
const PATIENT: Duration = Duration::from_secs(60);

fn run(program: Program, timeout: Duration) -> (Outcome, String) {
    let job = Job { function: "sync".into(), task: Task::Call, timeout, keeps_console: true };
    let request = json!({
        "controller": {"spec": {"childResources": [{}]}},
        "parent": {"big": 9_007_199_254_740_993_u64},
        "children": {"Pod.v1": {"a": {"n": 1}, "b": {"n": 2}}},
    });
    engine::run(&Rc::new(program), &job, request.to_string().as_bytes())
}

/// A module whose `sync` has this body, on line 3, and can use the whole library.
fn with_body(body: &str) -> Program {
    let imports = library::FUNCTIONS.join(", ");
    Program::inline(&format!(
        "import {{{imports}}} from 'boathook';\nexport async function sync(request) {{\n{body}\n}}"
    ))
}

fn failure_of(program: Program) -> String {
    let (outcome, reply) = run(program, PATIENT);
    let failure = outcome.failure.unwrap_or_else(|| panic!("it replied {reply}"));
    format!("{}: {}", failure.place().unwrap_or_default(), failure.message)
}

fn value_of(expression: &str) -> Value {
    let (outcome, reply) = run(with_body(&format!("return {{children: [], status: {expression}}}")), PATIENT);
    assert_eq!(outcome.failure, None, "{expression}");
    serde_json::from_str::<Value>(&reply).unwrap()["status"].take()
}

#[test]
fn a_slip_that_would_lose_children_or_fields_fails_the_call() {
    for (body, expected) in [
        ("", "sync returned nothing"),
        ("return null", "sync returned null"),
        ("return []", "sync returned array"),
        ("return JSON.stringify({children: []})", "sync returned string"),
        ("return {}", "sync returned no `children`"),
        ("return {children: undefined}", "sync returned no `children`"),
        ("return {children: null}", "sync returned no `children`"),
        ("return new (class { get children() { return [] } })", "sync returned no `children`"),
        ("return {children: [], toJSON: () => 1}", "whose JSON is no object"),
        ("return {children: (async () => [])()}", r#""children" is a promise: await it"#),
        ("return {children: [{data: Promise.resolve({})}]}", r#""data" is a promise"#),
        ("return {children: [{data: () => ({})}]}", r#""data" is a function"#),
        ("return {children: [{data: new Map([['a', 'b']])}]}", r#""data" is a Map"#),
        ("return {children: [{}].values()}", r#""children" is a Map, a Set or an iterator"#),
        ("return {children: [{replicas: request.missing * 2}]}", r#""replicas" is NaN"#),
        ("return {children: [{id: request.parent.big}]}", r#""id" is an integer above 2^53"#),
        ("const a = {}; a.a = a; return {children: [a]}", "circular"),
        ("await new Promise(() => {})", "a promise that nothing will ever resolve"),
        (
            "[1].forEach(async () => { await 0; null.name }); return {children: []}",
            "nothing awaits was rejected with TypeError",
        ),
        (
            "const all = Array.from({length: 40}, () => Promise.reject(1)); all.slice(0, 39).forEach(it => it.catch(() => {})); return {children: []}",
            "nothing awaits was rejected",
        ),
        ("queueMicrotask(() => { throw new Error('late') }); return {children: []}", "late"),
    ] {
        let failure = failure_of(with_body(body));
        assert!(failure.contains(expected), "{body}: {failure}");
    }
}

#[test]
fn promises_are_run_to_their_end_and_a_handled_rejection_is_no_failure() {
    let body = "const children = [];
        [1, 2].forEach(async n => { await 0; await 0; await 0; await 0; children.push(n) });
        const rejected = Promise.reject(new Error('handled'));
        await 0;
        await rejected.catch(() => {});
        return {children}";
    assert_eq!(run(with_body(body), PATIENT).1, r#"{"children":[1,2]}"#);
}

#[test]
fn values_are_written_as_kubernetes_needs_them() {
    for (expression, expected) in [
        ("{a: undefined, b: null, c: 6 / 2, d: 0.5}", json!({"b": null, "c": 3, "d": 0.5})),
        (
            "[2 ** 53 - 1, 2n ** 62n + 1n, 1e30]",
            json!([9_007_199_254_740_991_u64, 4_611_686_018_427_387_905_u64, 1e30]),
        ),
        ("String(request.parent.big)", json!("9007199254740992")),
        ("new Date(0)", json!("1970-01-01T00:00:00.000Z")),
    ] {
        assert_eq!(value_of(expression), expected, "{expression}");
    }
}

#[test]
fn objects_that_are_parsed_late_behave_like_any_others() {
    for (statements, expected) in [
        ("return pods", json!({"a": {"n": 1}, "b": {"n": 2}})),
        ("return [{...pods}.b, Object.entries(pods)[0], pods.a === pods.a]", json!([{"n": 2}, ["a", {"n": 1}], true])),
        ("pods.a.n = 5; pods.b = 6; return pods", json!({"a": {"n": 5}, "b": 6})),
        ("delete pods.a; return ['a' in pods, 'b' in pods]", json!([false, true])),
        ("return Object.freeze(pods).a", json!({"n": 1})),
        ("return request.controller.spec", json!({"childResources": [{}]})),
    ] {
        assert_eq!(
            value_of(&format!("(pods => {{ {statements} }})(request.children['Pod.v1'])")),
            expected,
            "{statements}"
        );
    }
}

#[test]
fn a_failure_names_its_file_and_line() {
    let with_helper = |helper: &str, main: &str| {
        let modules = [("main.js".into(), main.into()), ("helper.js".into(), helper.into())].into();
        Program::new("main.js", modules)
    };
    let calls_helper = "import {help} from './helper.js'; export const sync = () => help()";
    for (program, start, end) in [
        (with_body("throw new Error('no such plan')"), "script.source:3:", "Error: no such plan"),
        (with_body("\nJSON.parse('{')"), "script.source:4:", ")"),
        (with_body("throw {code: 7}"), ": ", r#"{"code":7}"#),
        (with_helper("\u{feff}\r\nexport function help() {\r\nnull.a }", calls_helper), "helper.js:3:", "of null"),
        (with_helper("\n\nexport function help( {", calls_helper), "helper.js:3:", ""),
        (with_helper("", "export const Sync = () => {}"), ": main.js exports no function sync", ""),
        (with_helper("", "export const sync = 1"), ": main.js exports no function sync", ""),
        (with_helper("", "import 'node:fs'"), ": Error: main.js cannot import", r#"only "boathook", "./helper.js""#),
        (with_helper("", "import '../helper.js'"), ": Error: main.js cannot import", ""),
    ] {
        let failure = failure_of(program);
        assert!(failure.starts_with(start) && failure.ends_with(end), "{failure}");
    }
}

#[test]
fn there_is_no_way_out_and_nothing_carries_over() {
    let globals = ["fetch", "require", "process", "setTimeout", "setInterval", "std", "os", "print", "XMLHttpRequest"];
    assert_eq!(value_of(&format!("{globals:?}.filter(name => name in globalThis)")), json!([]));
    let counts = "[globalThis.calls = (globalThis.calls ?? 0) + 1, Object.prototype.seen = [].seen ? 2 : 1]";
    assert_eq!([value_of(counts), value_of(counts)], [json!([1, 1]), json!([1, 1])]);
}

#[test]
fn an_endless_loop_ends_even_if_the_script_catches_everything() {
    for body in [
        "for (;;) {}",
        "for (;;) try { for (;;) {} } catch {}",
        "(async () => { for (;;) {} })().catch(() => {}); return {children: []}",
        "/(a+)+$/.test('a'.repeat(60) + 'b')",
        "return {children: [], toJSON() { for (;;) {} }}",
    ] {
        let failure = run(with_body(body), Duration::from_millis(20)).0.failure.expect(body);
        assert!(failure.message.starts_with("it did not finish within 20ms"), "{body}: {failure:?}");
    }
}

#[test]
fn the_stack_and_the_memory_are_limited() {
    assert!(failure_of(with_body("const f = () => f() + 1; f()")).contains("Maximum call stack size exceeded"));
    let failure = failure_of(with_body("const all = []; for (;;) all.push(new ArrayBuffer(1 << 20))"));
    assert!(failure.ends_with("it needs more than its 64 MiB of memory"), "{failure}");
}

#[test]
fn the_library_does_what_its_declarations_say() {
    for (expression, expected) in [
        ("[base64Encode('ü😀'), base64Decode('w7zw\\nn5iA')]", json!(["w7zwn5iA", "ü😀"])),
        ("sha256('abc')", json!("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")),
        ("[parseYaml('a: [1, no, 0644]'), parseYaml('')]", json!([{"a": [1, false, 420]}, null])),
        ("parseAllYaml('---\\na: 1\\n---\\n---\\nb: 2')", json!([{"a": 1}, {"b": 2}])),
        ("toYaml({b: 1, a: undefined, A: 'x'})", json!("A: x\nb: 1\n")),
        (
            "parseYaml(toYaml(['no', '0644', '1e3', '', 'a: b', 'x\\ny\\n']))",
            json!(["no", "0644", "1e3", "", "a: b", "x\ny\n"]),
        ),
        ("[/^[A-Za-z0-9]{32}$/.test(randomToken()), randomToken(1024).length]", json!([true, 1024])),
        ("randomToken() === randomToken()", json!(false)),
    ] {
        assert_eq!(value_of(expression), expected, "{expression}");
    }
    let declarations = include_str!("../../../hooks/script/boathook.d.ts");
    let declared =
        declarations.lines().filter_map(|line| line.trim().strip_prefix("export function ")?.split('(').next());
    assert_eq!(Vec::from_iter(declared), library::FUNCTIONS);
}

#[test]
fn the_library_refuses_a_wrong_argument_without_quoting_it() {
    for (body, expected) in [
        ("base64Encode(request.missing)", "base64Encode: it takes a string, and was given undefined"),
        ("sha256({hunter2: 1})", "sha256: it takes a string, and was given object"),
        ("base64Decode('hunter2!')", "base64Decode: the text is not base64"),
        ("base64Decode('/w==')", "base64Decode: the data is not UTF-8"),
        ("parseYaml('a: *hunter2')", "parseYaml: invalid YAML at line 1"),
        ("parseYaml('a: 1\\n---\\nb: 2')", "use parseAllYaml"),
        ("parseYaml('a'.repeat(4 << 20))", "at most 3 MiB"),
        ("toYaml({a: new Set()})", r#""a" is a Map, a Set"#),
        ("randomToken(0)", "from 1 to 1024"),
    ] {
        let failure = failure_of(with_body(body));
        assert!(failure.starts_with("script.source:3:") && failure.contains(expected), "{body}: {failure}");
        assert!(!failure.contains("hunter2"), "{failure}");
    }
}

#[test]
fn the_console_is_bounded_and_shows_no_new_token() {
    let body = "const token = randomToken(), loop = {};
        loop.loop = loop;
        console.log('a', 1, {b: [token]}, undefined, new Error('c'), loop);
        console.error('x'.repeat(1 << 20));
        for (let n = 0; n < 300; n++) console.debug(n);
        throw new Error(`${token} ${base64Encode(token)}`)";
    let Outcome { console, failure } = run(with_body(body), PATIENT).0;
    assert_eq!(console[0], r#"a 1 {"b":["***"]} undefined Error: c [object that cannot be printed]"#);
    assert_eq!(console[199..], ["198", "(102 more left out: a call can log 200 lines and 64 KiB)"]);
    assert_eq!(failure.unwrap().message, "Error: *** ***");
}

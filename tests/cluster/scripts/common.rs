//! Controllers whose hooks are scripts.

use crate::support::dev::in_repository;
use crate::support::program::Program;
use crate::support::*;

/// Gives each parent a ConfigMap of its name, with `spec.text` in it. It first runs `spec.code`, so that a test can
/// make one parent misbehave.
pub const OBEDIENT: &str = r#"import * as boathook from "boathook";
export async function sync(request) {
  const { metadata, spec } = request.parent ?? request.object;
  const list = request.parent ? "children" : "attachments";
  const map = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: metadata.name }, data: { text: spec.text } };
  if (spec.fails) throw new Error(spec.fails);
  return spec.code ? eval(spec.code) : { [list]: [map] };
}"#;

/// A hook to lay over a world's own, which is a web hook.
pub fn script(script: Value) -> Value {
    json!({"webhook": null, "script": script})
}

/// The part of a spec that makes `source` the sync hook.
pub fn synced_by(source: &str) -> Value {
    json!({"hooks": {"sync": script(json!({"source": source, "timeout": "30s"}))}})
}

/// The controller that the README shows.
pub fn readme_controller() -> String {
    let readme = std::fs::read_to_string(in_repository("README.md")).unwrap();
    readme.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap().to_owned()
}

pub const GREETING: &str =
    "{apiVersion: example.com/v1, kind: Greeting, metadata: {name: world}, spec: {message: Hello}}";

/// Starts `boathook serve --script`, and returns it with its URL.
pub async fn serve_script(file: &std::path::Path) -> (Program, String) {
    Program::serve(&["--timeout=30s", "--script", file.to_str().unwrap()]).await
}

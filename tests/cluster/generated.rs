//! Files that are generated from the Rust types. `BOATHOOK_TEST_UPDATE=1` rewrites them.

use crate::support::dev::in_repository;
use crate::support::program::BOATHOOK;

fn assert_current(file: &str, content: &str) {
    if std::env::var_os("BOATHOOK_TEST_UPDATE").is_some() {
        std::fs::write(in_repository(file), content).unwrap();
    }
    assert!(std::fs::read_to_string(in_repository(file)).unwrap() == content, "{file} is out of date");
}

fn output(argument: &str) -> String {
    String::from_utf8(std::process::Command::new(BOATHOOK).arg(argument).output().unwrap().stdout).unwrap()
}

#[test]
fn the_manifests_are_what_crds_prints() {
    assert_current("manifests/crds.yaml", &output("crds"));
}

#[test]
fn the_protocol_schemas_are_current() {
    for (name, schema) in boathook::api::protocol::schemas() {
        let mut schema = schema.to_value();
        schema.sort_all_objects();
        assert_current(&format!("hooks/schemas/{name}.json"), &format!("{schema:#}\n"));
    }
}

#[test]
fn every_flag_is_documented() {
    let (help, page) = (output("--help"), std::fs::read_to_string(in_repository("docs/flags.md")).unwrap());
    let flags: Vec<_> =
        help.lines().filter_map(|line| line.strip_prefix("      --")?.split([' ', '[']).next()).collect();
    let missing: Vec<_> = flags.iter().filter(|flag| !page.contains(&format!("`--{flag}`"))).collect();
    assert!(flags.len() > 20 && missing.is_empty(), "{missing:?}");
}

//! Captures the fixtures of a release, by running its binary against the API server:
//!
//! ```sh
//! BOATHOOK_TEST_PROGRAM=/path/to/boathook BOATHOOK_TEST_RELEASE=NAME cargo test --test cluster release::capture
//! ```
//!
//! Without `BOATHOOK_TEST_RELEASE` the fixtures go to a temporary folder. So every run of the tests shows that
//! capturing still works, long before the next release needs it.

use std::fs;

use super::fixtures::Release;
use super::{cases, crash, interface, last_applied, leases, rollout, teardown};

#[tokio::test]
async fn every_fixture_can_be_captured_from_the_program_under_test() {
    let temporary = tempfile::tempdir().unwrap();
    let captured = match std::env::var("BOATHOOK_TEST_RELEASE") {
        Ok(name) => Release::create(&name),
        Err(_) => Release { folder: temporary.path().to_owned() },
    };
    teardown::capture(&captured).await;
    crash::capture(&captured).await;
    rollout::capture(&captured).await;
    last_applied::capture(&captured).await;
    leases::capture(&captured).await;
    cases::capture(&captured).await;
    interface::capture(&captured).await;

    for release in Release::all() {
        for entry in fs::read_dir(&release.folder).unwrap() {
            let file = entry.unwrap().file_name();
            assert!(captured.folder.join(&file).exists(), "{file:?} is no longer captured");
        }
    }
}

//! The stored hashes that depend on a UID, a namespace or a controller's name.
//!
//! A restored parent has a new UID and namespace, so these hashes must be computed again. The formulas share no code
//! with Boathook's, and `Snapshot::restore` checks each against the value that the release really stored.

use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::support::*;

pub const LEDGER_PREFIX: &str = "boathook-ledger-";
pub const ORPHAN_MARKER_PREFIX: &str = "boathook-canary-";

/// The name of a ledger, an orphan marker or a rollout's revision. All three are ControllerRevisions.
pub fn revision_name(revision: &Value, controller: &Value, parent: &Value) -> String {
    let controller = format!("{}/{}", text(&controller["kind"]), name(controller));
    if name(revision).starts_with(LEDGER_PREFIX) {
        let namespace = text(&parent["metadata"]["namespace"]);
        let input = format!("{controller} {TEST_GROUP} Thing {namespace}/{}", name(parent));
        format!("{LEDGER_PREFIX}{}", &sha256(&input)[..40])
    } else if name(revision).starts_with(ORPHAN_MARKER_PREFIX) {
        let input = format!("{controller} {}", uid(parent));
        format!("{ORPHAN_MARKER_PREFIX}{}", &sha256(&input)[..40])
    } else {
        let mut patch = revision["parentPatch"].clone();
        patch.sort_all_objects();
        format!("things.{TEST_GROUP}-{}", hex::encode(Sha1::digest(format!("{}{patch}", uid(parent)))))
    }
}

/// The value of the label `boathook/controller`, which is also the teardown finalizer without its `boathook/`.
/// Kubernetes allows 63 characters for both, so a longer value is cut and ends in a hash.
pub fn controller_label(controller: &Value) -> String {
    let label = format!("{}-{}", text(&controller["kind"]).to_lowercase(), name(controller));
    if label.len() <= 63 { label } else { format!("{}-{}", &label[..50], &sha256(&label)[..12]) }
}

/// The `boathook/digest` in a child's last-applied annotation. Only the shortest form of the annotation has it.
pub fn stored_answer_digest(child: &Value) -> Option<String> {
    let last_applied: Value = serde_json::from_str(child["metadata"]["annotations"][RECORD].as_str()?).unwrap();
    last_applied["boathook/digest"].as_str().map(String::from)
}

/// The `boathook/digest` of a ConfigMap that holds just what the hook sent. The answer is hashed with the labels
/// that Boathook adds, and without `apiVersion` and namespace. The JSON is Go's: keys are sorted, and `<` is escaped.
pub fn answer_digest(child: &Value) -> String {
    let metadata = json!({"name": name(child), "labels": child["metadata"]["labels"]});
    let mut answer = json!({"kind": "ConfigMap", "metadata": metadata, "data": child["data"]});
    answer.sort_all_objects();
    format!("sha256:{}", sha256(&answer.to_string().replace('<', "\\u003c")))
}

fn sha256(input: &str) -> String {
    hex::encode(Sha256::digest(input))
}

//! The `Ready` condition that a composite with `readyCondition` keeps on each parent.
//!
//! Its message is the only stored account of which children are not ready, so `boathook status` reads it back.

use serde_json::{Value, json};

use super::child::{IN_ABANDONED_CLUSTER, KIND_NOT_INSTALLED, MISSING, NAME_TAKEN, OUTDATED};
use super::clusters::UnavailableClusters;
use super::output::abridged;
use super::parent::ParentContext;
use crate::api::status::shorten;
use crate::object::{Key, Object};

pub const READY: &str = "Ready";
pub const SYNC_FAILED: &str = "SyncFailed";
pub const DELETION_HELD: &str = "DeletionHeld";
pub(crate) const CLUSTER_UNAVAILABLE: &str = "ClusterUnavailable";
/// What `abridged` puts between two entries.
const SEPARATOR: &str = "; ";

/// Why a sync failed.
pub struct SyncFailure {
    pub causes: Vec<String>,
    /// A failure was written to the status a moment ago. A new message would make the parent due at once, so causes
    /// that differ each time, as with a request ID, would defeat the backoff.
    pub was_just_reported: bool,
    /// The hook may have failed because the children of these clusters were missing.
    pub(crate) unavailable_clusters: UnavailableClusters,
}

/// A child that a message names as not ready.
#[derive(Debug, PartialEq)]
pub struct NamedChild {
    pub kind: String,
    pub key: Key,
    pub reason: String,
    pub is_missing: bool,
}

impl NamedChild {
    /// Whether the child falls short of the hook's reply. Any other reason is about its own status, which is better
    /// read from the child.
    pub fn is_about_the_reply(&self) -> bool {
        [MISSING, OUTDATED, NAME_TAKEN, KIND_NOT_INSTALLED, IN_ABANDONED_CLUSTER].contains(&&*self.reason)
            || self.reason.starts_with("cannot ")
    }
}

/// The `Ready` condition in a status.
pub fn find(status: &Value) -> Option<&Value> {
    status["conditions"].as_array()?.iter().find(|condition| condition["type"] == READY)
}

/// The condition after a sync that did all it could. `not_ready` has what the parent waits for, in words.
pub fn after_success(parent: &ParentContext, not_ready: Vec<String>) -> Value {
    let (status, reason) = if parent.is_terminating() {
        ("False", "Terminating")
    } else if not_ready.is_empty() {
        ("True", "ChildrenReady")
    } else {
        ("False", "ChildrenNotReady")
    };
    condition(parent, status, reason, abridged(not_ready.into_iter()))
}

/// The condition after a sync that has held a deletion. `not_ready` names the held children first.
pub fn while_held(parent: &ParentContext, not_ready: Vec<String>) -> Value {
    condition(parent, "False", DELETION_HELD, abridged(not_ready.into_iter()))
}

/// The condition after a sync that had to do without a cluster. `not_ready` names the clusters first.
pub(crate) fn while_unavailable(parent: &ParentContext, not_ready: Vec<String>) -> Value {
    condition(parent, "False", CLUSTER_UNAVAILABLE, abridged(not_ready.into_iter()))
}

/// The condition after a sync that failed. `not_ready` has what the parent waits for beside that.
pub fn after_failure(parent: &ParentContext, failure: &SyncFailure, not_ready: Vec<String>) -> Value {
    let status = parent.object.status();
    let says_so_already = find(&status)
        .filter(|stored| stored["reason"] == SYNC_FAILED && is_about_present_spec(stored, &status, &parent.object));
    let causes = Vec::from_iter(failure.causes.iter().map(|cause| shorten(cause)));
    let gives_another_cause = |stored: &str| causes.first().is_some_and(|cause| !stored.starts_with(cause));
    let message = match says_so_already.and_then(|stored| stored["message"].as_str()) {
        // Only a change of cause is held back, to keep the backoff. Under the same cause, the children stay current.
        Some(stored) if failure.was_just_reported && gives_another_cause(stored) => stored.to_owned(),
        _ => abridged([&causes[..], &not_ready].concat().into_iter()),
    };
    condition(parent, "False", SYNC_FAILED, message)
}

/// Whether the parent's status shows that a sync of its present generation has succeeded.
pub fn has_been_synced(parent: &Object) -> bool {
    let status = parent.status();
    find(&status).is_some_and(|it| it["reason"] != SYNC_FAILED && is_about_present_spec(it, &status, parent))
}

/// A schema may prune either `observedGeneration`, and some built-in kinds have no generation.
fn is_about_present_spec(condition: &Value, status: &Value, parent: &Object) -> bool {
    let seen = condition["observedGeneration"].as_i64().or(status["observedGeneration"].as_i64());
    seen.unwrap_or_default() == parent.generation()
}

fn condition(parent: &ParentContext, status: &str, reason: &str, message: String) -> Value {
    json!({
        "type": READY,
        "status": status,
        "reason": reason,
        "message": message,
        "observedGeneration": parent.object.generation(),
    })
}

/// One entry of a message. A reason may quote a nested parent's message, whose entries must not pass for this one's.
pub fn entry(child: impl std::fmt::Display, reason: &str) -> String {
    format!("{child}: {}", reason.replace(SEPARATOR, ", "))
}

/// The children in the message of a `Ready` condition or of a failed sync. Each entry is `KIND KEY: REASON`, or
/// `cannot VERB KIND KEY: CAUSE`.
pub fn named_children(message: &str) -> Vec<NamedChild> {
    let read = |entry: &str| {
        let (subject, cause) = entry.split_once(": ")?;
        let (kind, key, reason, is_missing) = match Vec::from_iter(subject.split(' '))[..] {
            [kind, key] => (kind, key, cause.to_owned(), cause == MISSING),
            ["cannot", verb, kind, key] => (kind, key, format!("cannot {verb} it: {cause}"), verb == "create"),
            _ => return None,
        };
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        let is_kind = kind.starts_with(char::is_uppercase);
        is_kind.then(|| NamedChild { kind: kind.into(), key: Key::new(namespace, name), reason, is_missing })
    };
    message.split(SEPARATOR).filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fixtures::*;

    fn status(reason: &str, seen: Value) -> Value {
        json!({"conditions": [{"type": READY, "reason": reason, "message": "old", "observedGeneration": seen}]})
    }

    #[test]
    fn a_generation_counts_as_synced_only_if_the_status_shows_it() {
        let pruned = |seen: i64| patched(status("ChildrenReady", Value::Null), json!({"observedGeneration": seen}));
        for (generation, status, expected) in [
            (2, status("ChildrenReady", json!(2)), true),
            (2, status("ChildrenNotReady", json!(2)), true),
            (2, status("ChildrenReady", json!(1)), false),
            (2, status(SYNC_FAILED, json!(2)), false),
            (2, pruned(2), true),
            (2, pruned(1), false),
            (2, status("ChildrenReady", Value::Null), false),
            (0, status("ChildrenReady", Value::Null), true),
            (1, Value::Null, false),
        ] {
            let parent = object(json!({"metadata": {"name": "p", "generation": generation}, "status": status}));
            assert_eq!(has_been_synced(&parent), expected, "{status}");
        }
    }

    #[test]
    fn a_new_cause_waits_if_a_failure_of_this_generation_was_just_reported() {
        let spec = composite(json!({}));
        for (seen, was_just_reported, cause, expected) in [
            (2, true, "new", "old"),
            (2, true, "old", "old; more"),
            (2, false, "new", "new; more"),
            (1, true, "new", "new; more"),
        ] {
            let parent =
                parent(&spec, json!({"metadata": {"generation": 2}, "status": status(SYNC_FAILED, json!(seen))}));
            let failure =
                SyncFailure { causes: vec![cause.into()], was_just_reported, unavailable_clusters: Default::default() };
            assert_eq!(after_failure(&parent, &failure, vec!["more".into()])["message"], expected);
        }
    }

    #[test]
    fn the_children_in_a_message_are_read_back() {
        let entries = [
            "cannot update StatefulSet ns/db: it is invalid: spec: Forbidden".to_owned(),
            "cannot create Namespace n: denied".to_owned(),
            "sync hook: it answered 500".to_owned(),
            entry("Gadget ns/g", &format!("Ready is False: Pod ns/a: x; Pod ns/b: {MISSING}")),
            entry("Job ns/j", MISSING),
            entry("Pod ns/left-out", MISSING),
        ];
        let found = named_children(&abridged(entries.into_iter()));
        let found = Vec::from_iter(found.iter().map(|it| (&*it.kind, it.key.as_str(), it.is_missing)));
        let expected = [
            ("StatefulSet", "ns/db", false),
            ("Namespace", "n", true),
            ("Gadget", "ns/g", false),
            ("Job", "ns/j", true),
        ];
        assert_eq!(found, expected);
    }
}

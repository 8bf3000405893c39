//! What the API server has warned about in a parent's syncs, such as an unknown field or a deprecated kind.
//!
//! The server warns only in reply to a request, and a settled sync sends none. So a warning is remembered for as long
//! as the hook asks for the same thing.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;

use super::redactor::Redactor;
use super::target::Destination;
use crate::api::status::shorten;
use crate::object::ObjectRef;
use crate::plan::output::{Warning, WarningReason};

const MOST_REMEMBERED: usize = 30;
/// A warning that a thousand Pods cause is reported once, with a few of them.
const OBJECTS_PER_TEXT: usize = 3;
const UNKNOWN_FIELD: &str = "unknown field \"";
/// Boathook adds this field itself, as Metacontroller does, and a CRD need not have it.
const ABOUT_OUR_OWN_FIELD: &str = "unknown field \"status.observedGeneration\"";

#[derive(Default)]
pub struct ServerWarnings(Mutex<Vec<Entry>>);

struct Entry {
    object: ObjectRef,
    /// The fingerprint of what the hook asked for, as in `Action::fingerprint`.
    fingerprint: u64,
    text: String,
    /// The server sent it in this sync.
    is_new: bool,
}

impl ServerWarnings {
    /// Takes the warnings that `destination` has gathered while writing the desired state with this `fingerprint`.
    pub fn note(&self, destination: &Destination, fingerprint: u64, redactor: &Redactor) {
        let object = destination.object;
        for text in destination.warnings.take().into_iter().filter(|text| text != ABOUT_OUR_OWN_FIELD) {
            // A warning from an admission webhook is free text, and may quote the object.
            let text = match object.resource.is_secret() && !text.starts_with(UNKNOWN_FIELD) {
                true => "the server's warning is withheld, since it may quote the Secret".to_owned(),
                false => shorten(&redactor.redact(&text)),
            };
            let mut entries = self.0.lock();
            entries.retain(|entry| entry.object != *object || entry.text != text);
            let alike = entries.iter().filter(|entry| entry.text == text).count();
            if alike < OBJECTS_PER_TEXT && entries.len() < MOST_REMEMBERED {
                entries.push(Entry { object: object.clone(), fingerprint, text, is_new: true });
            }
        }
    }

    /// Returns the warnings of this sync, and the earlier ones whose fingerprint is in `still_desired`. The rest are
    /// forgotten.
    pub fn current(&mut self, still_desired: impl Iterator<Item = u64>) -> Vec<Warning> {
        let entries = self.0.get_mut();
        if entries.is_empty() {
            return Vec::new();
        }
        let still_desired: HashSet<_> = still_desired.collect();
        entries.retain_mut(|entry| std::mem::take(&mut entry.is_new) || still_desired.contains(&entry.fingerprint));
        let mut objects_by_text = BTreeMap::<_, Vec<_>>::new();
        for Entry { object, text, .. } in entries.iter() {
            objects_by_text.entry(text).or_default().push(object.to_string());
        }
        let warning = |(text, mut objects): (&String, Vec<String>)| {
            objects.sort();
            let others = if objects.len() > 1 { " and others" } else { "" };
            Warning { reason: WarningReason::ServerWarning, message: format!("{}{others}: {text}", objects[0]) }
        };
        objects_by_text.into_iter().map(warning).collect()
    }
}

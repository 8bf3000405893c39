//! The latest syncs, for the inspector.

use std::cmp::Reverse;
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::transcript::Transcript;
use crate::controller::SyncObserver;
use crate::object::fingerprint;
use crate::plan::spec::ResolvedSpec;
use crate::sync::report::SyncReport;

const MOST_SYNCS_PER_HISTORY: usize = 250;
const MOST_BYTES_PER_HISTORY: usize = 32 << 20;

pub struct Journal(Mutex<State>);

impl Default for Journal {
    /// The numbers start from the time, so that a link to a sync of an earlier process leads to no other sync.
    fn default() -> Self {
        Self(Mutex::new(State { last_number: Timestamp::now().as_microsecond().unsigned_abs(), ..State::default() }))
    }
}

/// Syncs that did nothing have a history of their own, so that resyncs do not push out the others.
#[derive(Default)]
struct State {
    last_number: u64,
    eventful: History,
    quiet: History,
    last_edit: Option<Edit>,
}

/// An edit of the files that `boathook dev` runs.
struct Edit {
    files: String,
    /// The fingerprints of the parents that the hook has answered for since.
    synced: HashSet<u64>,
}

#[derive(Default)]
struct History {
    entries: VecDeque<Entry>,
    bytes: usize,
}

struct Entry {
    number: u64,
    bytes: usize,
    transcript: Arc<Transcript>,
}

impl SyncObserver for Journal {
    fn sync_finished(&self, spec: &ResolvedSpec, trigger: String, report: SyncReport) {
        let mut transcript = Transcript { trigger, ..Transcript::new(spec, report) };
        let bytes = transcript.size();
        let state = &mut *self.0.lock();
        let parent = fingerprint((spec.kind, &spec.name, transcript.parent.uid()));
        if let Some(Edit { files, synced }) = state.last_edit.as_mut().filter(|edit| !edit.synced.contains(&parent)) {
            transcript.trigger += &format!(", after an edit of {files}");
            // While an edited hook is starting, a sync shows nothing of the edit yet.
            if transcript.calls.iter().any(|call| call.reply.is_some()) {
                synced.insert(parent);
            }
        }
        state.last_number += 1;
        let history = if transcript.is_eventful() { &mut state.eventful } else { &mut state.quiet };
        history.push(Entry { number: state.last_number, bytes, transcript: Arc::new(transcript) });
    }
}

impl Journal {
    /// Names `files` in the trigger of each parent's next sync.
    pub fn note_edit(&self, files: String) {
        self.0.lock().last_edit = Some(Edit { files, synced: HashSet::new() });
    }

    /// The syncs with their numbers, the latest first.
    pub fn syncs(&self) -> Vec<(u64, Arc<Transcript>)> {
        let state = self.0.lock();
        let entries = state.eventful.entries.iter().chain(&state.quiet.entries);
        let mut syncs = Vec::from_iter(entries.map(|entry| (entry.number, entry.transcript.clone())));
        syncs.sort_by_key(|(number, _)| Reverse(*number));
        syncs
    }
}

impl History {
    /// Drops the oldest entries until the limits are met. The newest stays, however large it is.
    fn push(&mut self, entry: Entry) {
        self.bytes += entry.bytes;
        self.entries.push_back(entry);
        while self.entries.len() > MOST_SYNCS_PER_HISTORY
            || (self.bytes > MOST_BYTES_PER_HISTORY && self.entries.len() > 1)
        {
            self.bytes -= self.entries.pop_front().map_or(0, |oldest| oldest.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::fixtures::*;
    use crate::sync::error::SyncError;

    #[test]
    fn history_is_bounded_and_quiet_syncs_push_out_no_failure() {
        for (bytes, kept) in [(10, MOST_SYNCS_PER_HISTORY), (1 << 20, 31)] {
            let spec = composite(json!({}));
            let parent = parent(&spec, json!({"spec": "x".repeat(bytes)}));
            let journal = Journal::default();
            let mut failed = SyncReport::new(&parent);
            failed.error = Some(SyncError::failed("why".into()));
            journal.sync_finished(&spec, String::new(), failed);
            for _ in 0..1000 {
                journal.sync_finished(&spec, String::new(), SyncReport::new(&parent));
            }
            let syncs = journal.syncs();
            assert_eq!((syncs.len(), syncs[0].0 - syncs[kept].0), (kept + 1, 1000));
        }
    }
}

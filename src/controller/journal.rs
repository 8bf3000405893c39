//! The latest syncs, for the inspector.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::transcript::Transcript;

const MOST_SYNCS_PER_SHELF: usize = 250;
const MOST_BYTES_PER_SHELF: usize = 32 << 20;

#[derive(Default)]
pub struct Journal(Mutex<State>);

#[derive(Default)]
struct State {
    last_number: u64,
    /// Syncs that did nothing have their own, so that resyncs do not push out the others.
    shelves: [Shelf; 2],
}

#[derive(Default)]
struct Shelf {
    /// Each with its number and size.
    syncs: VecDeque<(u64, usize, Arc<Transcript>)>,
    bytes: usize,
}

impl Journal {
    pub fn add(&self, transcript: Transcript) {
        let (size, state) = (transcript.size(), &mut *self.0.lock());
        state.last_number += 1;
        let shelf = &mut state.shelves[usize::from(transcript.is_eventful())];
        shelf.bytes += size;
        shelf.syncs.push_back((state.last_number, size, Arc::new(transcript)));
        while shelf.syncs.len() > MOST_SYNCS_PER_SHELF || (shelf.bytes > MOST_BYTES_PER_SHELF && shelf.syncs.len() > 1)
        {
            shelf.bytes -= shelf.syncs.pop_front().map_or(0, |(_, size, _)| size);
        }
    }

    /// With their numbers, the latest first.
    pub fn syncs(&self) -> Vec<(u64, Arc<Transcript>)> {
        let state = self.0.lock();
        let all = state.shelves.iter().flat_map(|shelf| &shelf.syncs);
        let mut all: Vec<_> = all.map(|(number, _, transcript)| (*number, transcript.clone())).collect();
        all.sort_by_key(|(number, _)| std::cmp::Reverse(*number));
        all
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::controller::ControllerKind;
    use crate::object::Object;

    #[test]
    fn history_is_bounded_and_quiet_syncs_push_out_no_failure() {
        for (bytes, kept) in [(10, MOST_SYNCS_PER_SHELF), (1 << 20, 31)] {
            let parent = Arc::new(Object::from_tree(&json!({"metadata": {}, "spec": "x".repeat(bytes)})).unwrap());
            let kind = ControllerKind::Composite;
            let sync = || Transcript::new((kind, "c".into()), kind.resource().into(), parent.clone());
            let journal = Journal::default();
            journal.add(Transcript { error: Some("why".into()), ..sync() });
            (0..1000).for_each(|_| journal.add(sync()));
            let syncs = journal.syncs();
            assert_eq!((syncs.len(), syncs[0].0, syncs[kept].0), (kept + 1, 1001, 1));
        }
    }
}

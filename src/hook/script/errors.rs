//! Turns JavaScript's exceptions and rejected promises into a `Failure`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use rquickjs::{Ctx, Error, Exception, Runtime, Value};

use super::console;
use super::wire::Failure;
use crate::object::fingerprint;

/// A longer message is left out and not cut, since a Secret's value that is cut in two could not be masked.
const LONGEST_MESSAGE_BYTES: usize = 64 << 10;
const LONGEST_FRAME_BYTES: usize = 500;
const MOST_FRAMES: usize = 10;
/// The limit on the reasons of rejections that are kept. They are in memory that QuickJS's limit does not cover.
const MOST_REASONS: usize = 16;

pub fn failure_of_error(ctx: &Ctx, error: Error) -> Failure {
    match error {
        Error::Exception => failure_of_thrown(ctx.catch()),
        Error::WouldBlock => Failure::new("it awaits a promise that nothing will ever resolve"),
        other => Failure::new(other.to_string()),
    }
}

fn failure_of_thrown(thrown: Value) -> Failure {
    if thrown.is_null() {
        return Failure::new("null, which QuickJS throws when the memory limit leaves no room for an error");
    }
    let stack = thrown.as_exception().and_then(Exception::stack).unwrap_or_default();
    // `<input>` is the text that `JSON.parse` or `eval` was given.
    let is_in_script = |frame: &&str| !frame.ends_with("(native)") && !frame.contains("<input>");
    let frames = stack.lines().map(str::trim).filter(|frame| (1..LONGEST_FRAME_BYTES).contains(&frame.len()));
    let message = Some(console::text_of(&thrown)).filter(|text| text.len() <= LONGEST_MESSAGE_BYTES);
    Failure {
        message: message.unwrap_or_else(|| format!("an error of over {} KiB", LONGEST_MESSAGE_BYTES >> 10)),
        stack: frames.filter(is_in_script).take(MOST_FRAMES).map(String::from).collect(),
    }
}

/// The promises that were rejected and have no handler so far, by their addresses.
#[derive(Clone, Default)]
pub struct UnhandledRejections(Rc<RefCell<HashMap<u64, Rejections>>>);

struct Rejections {
    /// An address is used again once its promise is freed.
    count: usize,
    first_reason: Option<Failure>,
}

impl UnhandledRejections {
    pub fn track(runtime: &Runtime) -> Self {
        let rejections = Self::default();
        let tracked = rejections.clone();
        runtime.set_host_promise_rejection_tracker(Some(Box::new(move |_, promise, reason, is_handled| {
            if is_handled { tracked.remove(&promise) } else { tracked.add(&promise, reason) }
        })));
        rejections
    }

    fn add(&self, promise: &Value, reason: Value) {
        let has_room = self.0.borrow().len() < MOST_REASONS;
        // This can run the script's own `toString`, so the map must not be borrowed meanwhile.
        let first_reason = has_room.then(|| failure_of_thrown(reason));
        self.0.borrow_mut().entry(fingerprint(promise)).or_insert(Rejections { count: 0, first_reason }).count += 1;
    }

    fn remove(&self, promise: &Value) {
        if let Entry::Occupied(mut entry) = self.0.borrow_mut().entry(fingerprint(promise)) {
            entry.get_mut().count -= 1;
            if entry.get().count == 0 {
                entry.remove();
            }
        }
    }

    /// The failure of the call, if a promise is still without a handler.
    pub fn failure(&self) -> Option<Failure> {
        const MESSAGE: &str = "a promise that nothing awaits was rejected";
        let by_address = self.0.borrow();
        let reasons = by_address.values().filter_map(|rejections| rejections.first_reason.as_ref());
        match reasons.min_by_key(|reason| (&reason.stack, &reason.message)) {
            Some(Failure { message, stack }) => {
                Some(Failure { message: format!("{MESSAGE} with {message}"), stack: stack.clone() })
            }
            None if by_address.is_empty() => None,
            None => Some(Failure::new(MESSAGE)),
        }
    }
}

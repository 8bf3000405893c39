//! What Boathook and a runner send each other. Both are the same program, so the format needs no version.
//!
//! A message is a fixed number of parts. It starts with the length of each part, and the parts follow.
//!
//! | Message | Parts |
//! |---|---|
//! | Greeting, when a runner starts | one empty part |
//! | Call | a `Job`; a `Program`, or nothing if it is that of the last call; the request |
//! | Result | an `Outcome`; the reply |

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The size of each length at the start of a message.
pub const LENGTH_BYTES: usize = size_of::<u64>();

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// The name of the exported function.
    pub function: String,
    pub task: Task,
    pub timeout: Duration,
    /// Whether anybody will read what the script logs.
    pub keeps_console: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    /// Load the modules, and see that the function is exported.
    Check,
    Call,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// What the script logged. It may hold a Secret's values.
    pub console: Vec<String>,
    pub failure: Option<Failure>,
}

/// Why a call has no reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// It may hold a Secret's values.
    pub message: String,
    /// The script's calls that were under way, innermost first, each as in `at sync (hook.js:3:9)`.
    pub stack: Vec<String>,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), stack: Vec::new() }
    }

    pub fn timeout(limit: Duration) -> Self {
        Self::new(format!("it did not finish within {limit:?}. Look for an endless loop, or raise its timeout"))
    }

    /// The `file:line:column` of the innermost call.
    pub fn place(&self) -> Option<&str> {
        self.stack.first()?.trim_end_matches(')').rsplit(['(', ' ']).next()
    }
}

pub fn encode(parts: &[&[u8]]) -> Vec<u8> {
    let mut message = Vec::with_capacity(parts.iter().map(|part| LENGTH_BYTES + part.len()).sum());
    for part in parts {
        message.extend((part.len() as u64).to_le_bytes());
    }
    for part in parts {
        message.extend_from_slice(part);
    }
    message
}

pub fn lengths<const PARTS: usize>(header: [[u8; LENGTH_BYTES]; PARTS]) -> [usize; PARTS] {
    header.map(|bytes| u64::from_le_bytes(bytes) as usize)
}

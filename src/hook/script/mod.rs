//! Script hooks: JavaScript modules that QuickJS runs.
//!
//! ```text
//! Script ─▶ pool ─▶ pipe ─▶ runner ─▶ engine ─▶ the user's function
//! └── this process ──┘      └── a child process ──────────────────┘
//! ```
//!
//! A *runner* is a child process of Boathook's own program. It runs one call at a time, each in a new QuickJS runtime.
//! A thread would not do: QuickJS looks at the clock only every 10,000 steps, and one step, such as sorting a long
//! list, can take any time. A process can be killed on time, and its crash ends nothing else.

mod console;
mod engine;
mod errors;
mod globals;
mod hook;
mod imports;
mod library;
mod pool;
mod program;
mod reply;
mod request;
pub mod runner;
#[cfg(test)]
mod tests;
mod wire;

pub use hook::{Script, ScriptHook};
pub use program::Program;

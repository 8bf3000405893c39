//! Hooks: what they are sent, what they reply, and how they are reached.
//!
//! A sync knows a hook only as the trait `Hook`: request bytes in, reply bytes out. `protocol` builds and reads
//! those bytes. `http` carries them to a web hook, and `script` to a JavaScript function.

pub mod http;
mod memory;
mod meters;
pub mod protocol;
pub mod script;
mod seam;

pub use memory::Reservation;
pub use meters::Meters;
pub use seam::{
    CachedReply, Call, Dialect, Hook, HookError, HookName, Hooks, Refusal, Reply, UnloadedHook, WithheldHook,
    is_sensitive_reply,
};

//! Builds the bytes of a hook's request, and reads the bytes of its reply. The types are in `api::protocol`.

mod decode;
pub mod events;
mod request;
mod response;
mod text;

pub use decode::decode_rules;
pub use request::{SyncRequest, controller_for_hooks};
pub use response::SyncResponse;

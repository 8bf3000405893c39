//! Views for people: of past syncs, and of a parent's tree. None of them changes what a sync does.
//!
//! | Model | Built from | Shown by |
//! |---|---|---|
//! | `Transcript`, the account of one sync | a `SyncReport` | `outline` for `render` and `test`, `diff`, `case`, and the inspector through `journal` |
//! | `tree::Node`, a parent with its descendants | `api_source` or `cache_source` | `boathook status`, and the inspector |

mod api_source;
mod cache_source;
pub mod case;
mod dev_state;
pub mod diff;
mod inspector;
mod journal;
mod mask;
pub mod outline;
mod overview;
mod remote_children;
mod sync_view;
mod transcript;
pub mod tree;

pub use api_source::ApiSource;
pub use dev_state::HookState;
pub use inspector::Inspector;
pub use mask::Mask;
pub use transcript::{RecordedWrite, Transcript};

//! One sync of one parent.
//!
//! ```text
//! observe ─▶ call ─▶ diff ─▶ plan ─▶ execute
//! reads      hook    dry     pure    the only
//! caches             runs            writer
//! ```
//!
//! Start with `pipeline`, which shows the whole of it. Each stage is a function from the values of the earlier stages
//! to a new value. The decisions are in `crate::plan`.

pub mod abandoned_run;
pub mod call;
pub mod caller;
mod clusters;
mod concurrency;
pub mod context;
mod diff;
pub mod error;
mod execute;
mod failure;
pub mod generated_names;
mod merged_update;
pub mod observe;
pub mod permits;
pub mod pipeline;
mod placement;
pub mod redactor;
pub mod remote;
mod replacement;
pub mod report;
mod server_warnings;
pub mod state;
pub mod target;
pub mod validate;

//! Kubernetes objects as raw JSON with a small parsed header, and ways to name and select them.

mod fields;
mod key;
mod query;
mod raw;
mod resource;
pub mod selector;
mod shard;
pub mod yaml;

use std::hash::{DefaultHasher, Hash, Hasher};

pub use fields::Fields;
pub use key::Key;
pub use query::Query;
pub use raw::{DECORATOR_ANNOTATION, Object, Owner};
pub use resource::{Resource, group_of, version_path};
pub use shard::Shard;

/// A hash for telling values apart within one process. It is never stored.
pub fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

//! The name of a parent within its controller.

use super::Key;

/// What the queue carries. A sync reads everything else afresh.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ParentId {
    /// The index into `ResolvedSpec::parents`.
    pub kind: usize,
    pub key: Key,
}

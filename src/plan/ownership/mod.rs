//! Whose each child is. A child belongs to its parent by an owner reference, or by an entry in the parent's ledger.
//!
//! Ownership is settled before children are compared and written, in two small plans: `adoption` before the hook is
//! called, and `marks` after it has replied.

pub mod adoption;
pub mod announce;
pub mod claims;
pub mod ledger;
pub mod marks;
pub mod orphan_marker;
pub mod takeover;
pub mod transitions;

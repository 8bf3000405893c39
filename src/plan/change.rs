//! A difference between a live object and its desired form, with the request that would remove it.

use crate::merge::{Packed, PackedMerge, Path};

pub struct Change {
    /// Where the object differs.
    pub paths: Vec<Path>,
    pub write: Write,
    /// The change is made by deleting the child and creating it again.
    pub recreates: bool,
}

/// The body of a create or an update, in the form that the apply strategy sends.
pub enum Write {
    /// A body to POST or PUT as it is.
    Exact(Packed),
    /// The result of a three-way merge, to PUT.
    Merged {
        body: Packed,
        /// Offers other bodies if the server refuses this one.
        merge: Box<PackedMerge>,
        /// The merge's first result, if a dry run refused it and `body` is one of the others.
        refused: Option<Packed>,
    },
    /// A body for server-side apply.
    Applied {
        body: Packed,
        field_manager: String,
        /// The child still has a last-applied record from the other strategy, which is removed first.
        has_last_applied: bool,
    },
}

impl Write {
    pub fn body(&self) -> &Packed {
        let (Self::Exact(body) | Self::Merged { body, .. } | Self::Applied { body, .. }) = self;
        body
    }

    pub fn body_mut(&mut self) -> &mut Packed {
        let (Self::Exact(body) | Self::Merged { body, .. } | Self::Applied { body, .. }) = self;
        body
    }
}

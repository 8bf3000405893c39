//! `boathook/deletion-approved`: the annotation by which a person lets one held deletion go ahead.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::api::annotations::DELETION_APPROVED;
use crate::object::Object;

/// The value of the annotation on `child`, if it has one.
pub fn value(child: &Object) -> Option<String> {
    // A quick search spares most children from being parsed.
    static NAME: LazyLock<Finder> = LazyLock::new(|| Finder::new(DELETION_APPROVED));
    NAME.find(child.body().ok()?.get().as_bytes())?;
    child.annotations().ok()?.remove(DELETION_APPROVED)
}

/// Whether the deletion of `child` is approved. The value must be its UID, so an annotation that was copied to another
/// object, or restored from a backup, approves nothing.
pub fn is_given(child: &Object) -> bool {
    value(child).is_some_and(|uid| uid == child.uid())
}

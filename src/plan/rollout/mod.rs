//! Rolling updates. Each version of a parent is stored as a ControllerRevision that *claims* the children which are
//! still at that version. The hook is called once per revision, and one child per sync moves to the latest.

pub mod gate;
pub mod guard;
pub mod older;
pub mod revision;
mod step;

//! The roles and bindings that Boathook needs to run a controller.

mod needs;
mod rules;

pub use needs::{PolicyRules, RbacOptions};
pub use rules::{RBAC, Target};

//! The roles and bindings that Boathook needs to run a controller.

mod needs;
mod rules;

pub use needs::RbacOptions;
pub use rules::{PolicyRules, RBAC, Target};

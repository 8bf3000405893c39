//! What planning would otherwise take from a clock, a random source and other controllers.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use uuid::Uuid;

use super::readiness::ReadyParents;

#[derive(Default)]
pub struct Environment {
    pub now: Timestamp,
    /// A random value that is new in each sync. The claims in a ledger are derived from it.
    pub nonce: Uuid,
    pub ready_parents: Arc<ReadyParents>,
}

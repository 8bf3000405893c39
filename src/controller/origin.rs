//! The object that a controller comes from, and that its Events are about.

use std::ops::Deref;
use std::sync::Arc;

use tracing::{info, warn};

use super::declaration::Declaration;
use super::start_error::StartError;
use crate::api::annotations::Annotations;
use crate::api::protocol::EventKind;
use crate::api::rollout_records::StoredVersion;
use crate::cluster::Cluster;

#[derive(Clone)]
pub struct Origin {
    /// With Boathook's own rights, whatever account the controller is confined to.
    pub cluster: Arc<Cluster>,
    /// Where ledgers and orphan markers are written. It is `cluster`, except in a dry run.
    pub bookkeeping: Arc<Cluster>,
    pub declaration: Declaration,
    /// Whether the controller is in the cluster. One that is only in a file gets no Events.
    pub is_stored: bool,
    pub rollouts: Rollouts,
}

/// What becomes of the controller's `hookRollout`, if it has one.
#[derive(Clone)]
pub enum Rollouts {
    /// The declared hooks serve every parent. It suits a controller from the user's files.
    Ignored,
    /// Each parent is served by the version that the cluster has recorded for it, and none is moved.
    Followed,
    /// Declared hooks that differ from the recorded ones are rolled out.
    Driven {
        /// The version that served all parents when this process last ran the controller. If the cluster has no record
        /// yet, the first rollout starts from it. So one edit can both add `hookRollout` and change the hooks.
        earlier: Option<Arc<StoredVersion>>,
    },
}

impl Deref for Origin {
    type Target = Declaration;

    fn deref(&self) -> &Declaration {
        &self.declaration
    }
}

impl Origin {
    /// The cluster with the rights of the controller's `boathook/service-account`, or else with Boathook's own.
    pub fn confined_cluster(&self) -> Result<Arc<Cluster>, StartError> {
        match Annotations::of(&self.object).and_then(|it| it.account()).map_err(StartError::invalid)? {
            Some(account) => self.cluster.as_account(&account).map_err(StartError::invalid),
            None => Ok(self.cluster.clone()),
        }
    }

    /// Records an Event on the controller.
    pub fn record(&self, kind: EventKind, reason: &'static str, message: &str) {
        if self.is_stored {
            self.cluster.events.record(&self.kind.resource(), &self.object, kind, reason, message);
        }
    }

    /// Logs a message, and records it as an Event.
    pub fn report(&self, kind: EventKind, reason: &'static str, message: &str) {
        match kind {
            EventKind::Normal => info!(controller = self.name(), reason, "{message}"),
            EventKind::Warning => warn!(controller = self.name(), reason, "{message}"),
        }
        self.record(kind, reason, message);
    }

    pub fn warn(&self, reason: &'static str, message: &str) {
        self.report(EventKind::Warning, reason, message);
    }

    /// Logs and records a step in the controller's life, such as `Started`.
    pub fn announce(&self, reason: &'static str) {
        let message = format!("{reason} controller: {}", self.name());
        info!(kind = self.kind.name(), "{message}");
        self.record(EventKind::Normal, reason, &message);
    }
}

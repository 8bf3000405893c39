//! Keeps the values of a sync's Secrets out of the messages that come from the hook and from the API server.

use std::sync::{Arc, OnceLock};

use super::error::SyncError;
use super::report::SyncReport;
use crate::object::secret_values::SecretValues;
use crate::object::{Object, ObjectGroup};
use crate::plan::observed::Observed;
use crate::plan::output::Failure;
use crate::plan::response::Response;

/// A reply can be tens of megabytes of Secrets, and many syncs can fail at once.
const MEMORY_FOR_VALUES: usize = 8 << 20;

/// Masks Secret values in messages. The Secrets are parsed at the first message, so a sync without one pays nothing.
pub struct Redactor {
    /// The parent, if it is a Secret.
    parent: Option<Arc<Object>>,
    observed: Option<Arc<Observed>>,
    response: Option<Arc<Response>>,
    values: OnceLock<SecretValues>,
}

impl Redactor {
    /// For the Secrets that the sync has observed or been told to write so far.
    pub fn new(report: &SyncReport) -> Self {
        Self {
            parent: report.resource.is_secret().then(|| report.parent.clone()),
            observed: report.observed.clone(),
            response: report.response.clone(),
            values: OnceLock::new(),
        }
    }

    pub fn redact(&self, message: &str) -> String {
        self.values.get_or_init(|| self.read_values()).mask(message).into_owned()
    }

    pub fn redact_error(&self, error: SyncError) -> SyncError {
        match error {
            SyncError::Failed(failure) => {
                SyncError::Failed(Failure { message: self.redact(&failure.message), ..failure })
            }
            other => other,
        }
    }

    fn read_values(&self) -> SecretValues {
        let groups = self.observed.iter().flat_map(|observed| observed.children.iter().chain(&observed.related));
        let observed = groups.filter(|group| group.resource.is_secret()).flat_map(ObjectGroup::iter);
        let stored = observed.map(|(_, secret)| secret).chain(&self.parent).filter_map(|secret| secret.tree().ok());
        let children = self.response.iter().flat_map(|response| response.all_children());
        let desired = children.filter(|child| child.object.resource.is_secret());
        let mut values = SecretValues::within(MEMORY_FOR_VALUES);
        for secret in stored.chain(desired.filter_map(|child| serde_json::from_str(child.raw.get()).ok())) {
            values.add(&secret);
        }
        values
    }
}

//! What happened in one sync. Events, metrics, the hot-loop detector and the inspector are views of it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use k8s_openapi::jiff::Timestamp;

use super::error::SyncError;
use crate::api::deletions::Hold;
use crate::api::protocol::HookEvent;
use crate::hook::{HookName, Reservation};
use crate::object::{ClusterName, Object, ObjectRef, Resource};
use crate::plan::action::Operation;
use crate::plan::applied::AppliedWrite;
use crate::plan::observed::Observed;
use crate::plan::output::{SettledStatus, Wait, Warning};
use crate::plan::parent::{Lifecycle, ParentContext};
use crate::plan::response::Response;

/// A sync fills it in as it goes, so a sync that ends early leaves the later parts empty.
pub struct SyncReport {
    pub resource: Arc<Resource>,
    /// The parent as the sync found it.
    pub parent: Arc<Object>,
    pub lifecycle: Lifecycle,
    pub started: Timestamp,
    pub observed: Option<Arc<Observed>>,
    /// What the sync read beside `observed`: selected namespaces, and holders of names. Some have no body.
    pub also_read: Vec<(Arc<Resource>, Arc<Object>)>,
    /// The managed children in the reply whose names other objects have.
    pub name_conflicts: Vec<ObjectRef>,
    /// `None` unless someone will read the calls, since their bodies can be large.
    pub calls: Option<Vec<HookCall>>,
    pub response: Option<Arc<Response>>,
    /// The memory of `response` and of all that is made from it. It is given back with the report.
    pub(super) memory: Reservation,
    /// The Events that the hook asked for.
    pub events: Vec<HookEvent>,
    /// `None` if the sync did not get as far as planning its children.
    pub waits: Option<Vec<Wait>>,
    pub holds: Vec<Hold>,
    /// As in the closing plan.
    pub not_ready_reason: Option<String>,
    pub unavailable_clusters: Vec<ClusterName>,
    pub resync_after: Option<Duration>,
    pub settled_status: Option<SettledStatus>,
    pub writes: Vec<AppliedWrite>,
    pub warnings: Vec<Warning>,
    /// While the sync runs, the errors that did not end it. Afterwards, they are all in `error`.
    pub(super) errors: Vec<SyncError>,
    pub error: Option<SyncError>,
}

pub struct HookCall {
    pub hook: HookName,
    pub request: Bytes,
    /// `None` if no reply came.
    pub reply: Option<HookReply>,
    /// What a script logged. It may hold a Secret's values.
    pub console: Vec<String>,
    pub duration: Duration,
}

pub struct HookReply {
    pub body: Bytes,
    /// The hook answered with an error code.
    pub is_error: bool,
    /// The body could not be decoded, and so cannot be masked, and it may hold a Secret's values.
    pub is_sensitive: bool,
}

impl HookCall {
    /// The body of an error reply, unless `message` has all of it. It may hold a Secret's values.
    pub fn error_reply_unless_quoted_in(&self, message: &str) -> Option<Cow<'_, str>> {
        let body = String::from_utf8_lossy(&self.reply.as_ref().filter(|reply| reply.is_error)?.body);
        let is_quoted = body.trim().is_empty() || message.ends_with(&format!("{:?}", body.trim()));
        let problem = serde_json::from_str::<HashMap<String, String>>(&body).unwrap_or_default();
        let is_only_detail = problem.len() == 1 && problem.get("detail").is_some_and(|it| message.ends_with(it));
        (!is_quoted && !is_only_detail).then_some(body)
    }
}

impl SyncReport {
    pub fn new(parent: &ParentContext) -> Self {
        Self {
            resource: parent.kind.resource.clone(),
            parent: parent.object.clone(),
            lifecycle: parent.lifecycle,
            started: Timestamp::now(),
            observed: None,
            also_read: Vec::new(),
            name_conflicts: Vec::new(),
            calls: None,
            response: None,
            memory: Reservation::default(),
            events: Vec::new(),
            waits: None,
            holds: Vec::new(),
            not_ready_reason: None,
            unavailable_clusters: Vec::new(),
            resync_after: None,
            settled_status: None,
            writes: Vec::new(),
            warnings: Vec::new(),
            errors: Vec::new(),
            error: None,
        }
    }

    /// The attempts to write the parent's status.
    pub fn status_writes(&self) -> impl Iterator<Item = &AppliedWrite> {
        self.writes.iter().filter(|write| write.action.operation() == Operation::SetStatus)
    }

    /// Also keeps the request and the reply of each hook call.
    pub fn with_calls(self) -> Self {
        Self { calls: Some(Vec::new()), ..self }
    }
}

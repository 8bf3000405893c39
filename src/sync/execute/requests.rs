//! Turns one action into requests, and repeats them after a conflict where that is safe.

use std::sync::Arc;
use std::time::Duration;

use super::update;
use crate::cluster::{ApiError, Mode};
use crate::object::{Object, ObjectRef};
use crate::plan::action::{Action, Role, Verb};
use crate::plan::applied::Effect;
use crate::plan::body;
use crate::plan::change::Write;
use crate::plan::deletion::approval;
use crate::plan::output::Warning;
use crate::plan::ownership::claims::ownership_key;
use crate::plan::parent::ParentContext;
use crate::plan::patch::{Patch, Patched};
use crate::sync::error::{Result, SyncError};
use crate::sync::replacement;
use crate::sync::target::Destination;

/// The wait before each attempt at a patch. A deletion gets as many attempts, without waiting.
const WAITS: [Duration; 4] = [Duration::ZERO, Duration::ZERO, Duration::from_millis(50), Duration::from_millis(250)];

/// What came of an action that did not fail.
pub struct Sent {
    /// The version that was written over, if that may not be the one in the action.
    pub before: Option<Arc<Object>>,
    pub after: Option<Arc<Object>>,
    pub effect: Effect,
    pub warning: Option<Warning>,
}

impl Sent {
    fn written(after: Option<Arc<Object>>) -> Self {
        Self { before: None, after, effect: Effect::Written, warning: None }
    }

    fn needless(current: Option<Arc<Object>>) -> Self {
        Self { effect: Effect::Needless, ..Self::written(current) }
    }
}

pub async fn send(parent: &ParentContext<'_>, destination: &Destination<'_>, action: &Action) -> Result<Sent> {
    // Revisions and ledgers may be in kube-system, whatever `--namespace` says. That flag does not apply to other
    // clusters.
    if matches!(action.role, Role::Parent | Role::Child | Role::UnmanagedChild) && !action.object.resource.is_remote() {
        parent.spec.namespaces.check(action.object.key.namespace())?;
    }
    match &action.verb {
        // Another parent's sync may have created the counter. In `diff`, no server would say so.
        Verb::Create(_) if action.role == Role::DeletionRecord && destination.cached()?.is_some() => {
            Err(SyncError::conflict())
        }
        Verb::Create(write) => match create(destination, write).await {
            Ok(created) => Ok(Sent::written(Some(destination.learn(created)))),
            Err(error) => failed_creation(parent, destination, action.role, error),
        },
        Verb::Update { live, change } => {
            let (updated, warning) = update::update(destination, live, &change.write).await?;
            Ok(Sent { warning, ..Sent::written(Some(updated)) })
        }
        Verb::Recreate { live, replacement, .. } => {
            if let Some(desired) = replacement {
                replacement::check(destination, live, body::whole(parent, desired)?).await?;
            }
            delete(destination, live, "Background").await
        }
        Verb::Delete { live, propagation } => delete(destination, live, propagation).await,
        Verb::Patch { live, patch } => send_patch(destination, live, patch).await,
    }
}

async fn create(destination: &Destination<'_>, write: &Write) -> Result<Object, ApiError> {
    let ObjectRef { resource, key } = destination.object;
    let Write::Applied { body, field_manager, .. } = write else {
        return destination.api.create(resource, key.namespace(), write.body(), Mode::Write).await;
    };
    // An apply that creates ignores this version. An object that exists has another, so it is not overwritten.
    let body = body.edited(|body| body["metadata"]["resourceVersion"] = "1".into());
    destination.api.apply(resource, key, &body, field_manager, Mode::Write).await
}

fn failed_creation(parent: &ParentContext, destination: &Destination, role: Role, error: ApiError) -> Result<Sent> {
    // Without a cache, a conflict is the only way to learn that the object exists.
    let exists_already = error.is_conflict() && !destination.is_watched();
    // A deleted parent must be finalized even if it can get no revision: because its namespace is going too, or
    // because `--cascade=orphan` has left the revision without an owner.
    let is_too_late = role == Role::Revision
        && parent.is_terminating()
        && (error.is_namespace_terminating() || error.is_already_exists());
    if exists_already || is_too_late {
        return Ok(Sent::needless(None));
    }
    // What is not found is the namespace, and not the object.
    Err(if error.is_gone() { error.into() } else { destination.failure(error) })
}

async fn delete(destination: &Destination<'_>, observed: &Arc<Object>, propagation: &str) -> Result<Sent> {
    let mut live = observed.clone();
    for _ in WAITS {
        match destination.api.delete_with(&destination.object.resource, &live, propagation).await {
            Ok(None) => {
                destination.mark_deleted(&live);
                return Ok(Sent::written(None));
            }
            Ok(Some(lingering)) => return Ok(Sent::written(Some(destination.learn(lingering)))),
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(destination.failure(error)),
        }
        // A new status is no reason to keep the object, but a new owner or label may be, or a withdrawn approval.
        let is_the_same = |now: &Arc<Object>| {
            ownership_key(now) == ownership_key(&live)
                && now.labels().eq(live.labels())
                && approval::is_given(now) == approval::is_given(&live)
        };
        live = destination.fetch().await?.filter(is_the_same).ok_or_else(SyncError::conflict)?;
    }
    Err(SyncError::conflict())
}

async fn send_patch(destination: &Destination<'_>, observed: &Object, patch: &Patch) -> Result<Sent> {
    let ObjectRef { resource, key } = destination.object;
    let mut cached = destination.cached().ok().flatten().filter(|object| object.has_body());
    for wait in WAITS {
        let current = match cached.take() {
            Some(cached) => Some(cached),
            None => {
                tokio::time::sleep(wait).await;
                destination.fetch().await?
            }
        };
        let Some(current) = current.filter(|current| current.uid() == observed.uid()) else {
            // Later actions are safe only once these patches are stored, so a missing object is a conflict.
            return if matches!(patch, Patch::AddFinalizer(_) | Patch::CountDeletions(_)) {
                Err(SyncError::conflict())
            } else {
                Ok(Sent::needless(None))
            };
        };
        let reply = match (patch.apply(observed, &current)?, patch) {
            (Patched::Needless, _) => return Ok(Sent::needless(Some(current.clone()))),
            (Patched::Conflict, _) => return Err(SyncError::conflict()),
            (Patched::Body(body), Patch::Status { .. }) => {
                destination.api.update_status(resource, key, &body, Mode::Write).await
            }
            (Patched::Body(body), _) => destination.api.update(resource, key, &body, Mode::Write).await,
        };
        let patched = match reply {
            Err(error) if error.is_conflict() || error.is_gone() => continue,
            reply => destination.learn(reply.map_err(|error| destination.failure(error))?),
        };
        // If removing a finalizer lets the object go, the server's reply is the object as it was before.
        if matches!(patch, Patch::RemoveFinalizer(_)) && current.is_terminating() {
            destination.mark_stale();
        }
        return Ok(Sent { before: Some(current), ..Sent::written(Some(patched)) });
    }
    Err(SyncError::conflict())
}

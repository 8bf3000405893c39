//! Compares a child by a dry run of server-side apply.

use serde_json::Value;

use super::comparison::Comparison;
use crate::api::ledger::CLAIM_LABEL;
use crate::cluster::Mode;
use crate::merge::create_only::CreateOnly;
use crate::merge::{self, Packed, Path, last_applied, managers};
use crate::object::ObjectRef;
use crate::plan::body;
use crate::plan::change::{Change, Write};
use crate::plan::recreate::{Recreation, would_come_back_the_same};
use crate::sync::error::Result;

/// `None` if the child needs no write.
pub async fn change(comparison: &Comparison<'_>, field_manager: &str) -> Result<Option<Change>> {
    let Comparison { desired, kind, destination, .. } = comparison;
    let ObjectRef { resource, key } = &desired.object;
    let live = comparison.live_tree().await?;
    let has_last_applied = last_applied::text(&live).is_some();
    let our_fields = managers::applied_by(&live, field_manager);
    let recreation = Recreation::of(kind, comparison.live, has_last_applied || our_fields.is_some());
    let always_recreates = recreation == Recreation::Always;
    let has_our_fields = |other: &Value| managers::applied_by(other, field_manager) == our_fields;

    let mut body = body_for_live(comparison, &live, field_manager)?;
    // A hook need not repeat the `generateName` once it gives the name, and that must not recreate the child.
    if always_recreates && body["metadata"]["generateName"].is_null() && live["metadata"]["generateName"].is_string() {
        body["metadata"]["generateName"] = live["metadata"]["generateName"].clone();
    }
    let (paths, recreates) = match destination.api.apply(resource, key, &body, field_manager, Mode::DryRun).await {
        Ok(reply) => {
            let applied = reply.tree()?;
            let paths = merge::differences(&live, &applied);
            // An apply that changes no value may still be needed, to become the manager of the fields.
            if paths.is_empty() && (always_recreates || (!has_last_applied && has_our_fields(&applied))) {
                return Ok(None);
            }
            // The dry run was made on a newer version than ours, so the difference may be someone else's edit.
            if always_recreates && reply.version() > comparison.live.version() && comparison.live.version() > 0 {
                return Err(destination.conflict());
            }
            (paths, always_recreates)
        }
        // A field that cannot be updated is what `Recreate` is for.
        Err(error) if error.code == 422 && always_recreates => (Path::unmet(&body, &live), true),
        Err(error) if error.is_refusal() && recreation == Recreation::IfRefused => {
            comparison.check_replacement(&error).await?;
            (Path::unmet(&body, &live), true)
        }
        Err(error) => return Err(destination.failure(error)),
    };
    if recreates
        && let Some(fresh) = comparison.scratch_copy().await?
        && has_our_fields(&fresh)
        && would_come_back_the_same(&live, Some(&fresh), &paths)
    {
        return Ok(None);
    }
    let write = Write::Applied { body: Packed::new(&body), field_manager: field_manager.into(), has_last_applied };
    Ok(Some(Change { paths, write, recreates }))
}

/// The desired child, with what ties an apply to this live child. `live_tree` is that child in the hook's version.
pub fn body_for_live(comparison: &Comparison, live_tree: &Value, field_manager: &str) -> Result<Value> {
    let Comparison { parent, desired, live, .. } = comparison;
    let mut body = body::whole(parent, desired)?;
    leave_create_only_fields(&mut body, live_tree, field_manager);
    let metadata = &mut body["metadata"];
    // With the UID, an apply neither creates the child nor touches a successor.
    metadata["uid"] = live.uid().into();
    if let Some(claim) = live.label(CLAIM_LABEL) {
        metadata["labels"][CLAIM_LABEL] = claim.into();
    }
    // The run-once finalizer and the owner reference's version are patched in place. A difference in them must not
    // recreate or roll the child.
    let finalizer = &parent.spec.run_once_finalizer;
    body::set_finalizer(metadata, finalizer, live.has_finalizer(finalizer));
    if live.is_controlled_by(&parent.object) {
        let owners = metadata.get_mut("ownerReferences").and_then(Value::as_array_mut);
        for owner in owners.into_iter().flatten().filter(|owner| owner["uid"] == parent.uid()) {
            owner["apiVersion"] = live.controller_api_version().into();
        }
    }
    Ok(body)
}

/// Makes `body` leave each create-only field as it is.
///
/// An apply removes a field that only we manage if the body lacks it, and may replace a list whole. So the body
/// repeats the live value there. Any other field is left out, or we would take it back from an autoscaler.
fn leave_create_only_fields(body: &mut Value, live: &Value, field_manager: &str) {
    for field in CreateOnly::of(body).fields() {
        let is_ours = field.path_in(live).is_some_and(|path| managers::of(live, &path).contains(field_manager));
        if is_ours || field.is_in_a_list() {
            field.keep_live_value(body, live);
        } else {
            field.remove_from(body);
        }
    }
}

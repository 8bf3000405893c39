//! Compares a child by a dry run of server-side apply.

use serde_json::Value;

use super::comparison::Comparison;
use crate::api::ledger::CLAIM_LABEL;
use crate::cluster::Mode;
use crate::merge::{self, Packed, Path, last_applied, managers};
use crate::object::ObjectRef;
use crate::plan::body;
use crate::plan::change::{Change, Write};
use crate::plan::recreate::{self, would_come_back_the_same};
use crate::sync::error::Result;

/// `None` if the child needs no write.
pub async fn change(comparison: &Comparison<'_>, field_manager: &str) -> Result<Option<Change>> {
    let Comparison { desired, kind, destination, .. } = comparison;
    let ObjectRef { resource, key } = &desired.object;
    let live = comparison.live_tree().await?;
    let has_last_applied = last_applied::text(&live).is_some();
    let our_fields = managers::applied_by(&live, field_manager);
    let recreates = recreate::recreates(kind, has_last_applied || our_fields.is_some());
    let has_our_fields = |other: &Value| managers::applied_by(other, field_manager) == our_fields;

    let mut body = body_for_live(comparison)?;
    // A hook need not repeat the `generateName` once it gives the name, and that must not recreate the child.
    if recreates && body["metadata"]["generateName"].is_null() && live["metadata"]["generateName"].is_string() {
        body["metadata"]["generateName"] = live["metadata"]["generateName"].clone();
    }
    let paths = match destination.api.apply(resource, key, &body, field_manager, Mode::DryRun).await {
        Ok(reply) => {
            let reply = reply.tree()?;
            let paths = merge::differences(&live, &reply);
            // An apply that changes no value may still be needed, to become the manager of the fields.
            if paths.is_empty() && (recreates || (!has_last_applied && has_our_fields(&reply))) {
                return Ok(None);
            }
            paths
        }
        // A field that cannot be updated is what `Recreate` is for.
        Err(error) if error.code == 422 && recreates => Path::unmet(&body, &live),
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

/// The desired child, with what ties an apply to this live child.
pub fn body_for_live(Comparison { parent, desired, live, .. }: &Comparison) -> Result<Value> {
    let mut body = body::whole(parent, desired)?;
    let metadata = &mut body["metadata"];
    // With the UID, an apply neither creates the child nor touches a successor.
    metadata["uid"] = live.uid().into();
    if let Some(claim) = live.label(CLAIM_LABEL) {
        metadata["labels"][CLAIM_LABEL] = claim.into();
    }
    // The owner reference's version is patched in place. A difference in it must not recreate or roll the child.
    if live.is_controlled_by(&parent.object) {
        let owners = metadata.get_mut("ownerReferences").and_then(Value::as_array_mut);
        for owner in owners.into_iter().flatten().filter(|owner| owner["uid"] == parent.uid()) {
            owner["apiVersion"] = live.controller_api_version().into();
        }
    }
    Ok(body)
}

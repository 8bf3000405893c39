//! Turns a child in a reply into the body of a request.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::change::Write;
use super::desired::{Desired, Ownership};
use super::parent::{ParentContext, UID_LABEL};
use super::spec::ApplyStrategy;
use crate::api::annotations::{ADOPTED_BY_LABEL, LIFECYCLE_PREFIX};
use crate::api::ledger;
use crate::merge::{self, Packed, last_applied};
use crate::object::DECORATOR_ANNOTATION;

/// The hook's object as the last-applied record holds it: with its namespace, and with the label or annotation
/// by which the controller finds it.
pub fn stamped(parent: &ParentContext, desired: &Desired) -> Result<Value> {
    let mut object: Value = serde_json::from_str(desired.raw.get()).with_context(|| format!("invalid {desired}"))?;
    let Some(metadata) = object["metadata"].as_object_mut() else { bail!("metadata of {desired} is no object") };
    if !matches!(metadata.get("ownerReferences"), None | Some(Value::Null | Value::Array(_))) {
        bail!("metadata.ownerReferences of {desired} is not a list");
    }
    if metadata.get("namespace").and_then(Value::as_str).is_none_or(str::is_empty) {
        match parent.namespace() {
            "" => metadata.remove("namespace"),
            namespace => metadata.insert("namespace".into(), namespace.into()),
        };
    }
    // A hook that returns the child it was sent also returns what only Boathook sets.
    metadata.retain(|name, value| match (&**name, value) {
        // The garbage collector of another cluster would not find the owner, and would delete the child.
        ("ownerReferences", _) if desired.cluster().is_some() => false,
        ("ownerReferences", Value::Array(owners)) if desired.ownership() != Ownership::OwnerReference => {
            owners.retain(|owner| owner["uid"] != parent.uid());
            !owners.is_empty()
        }
        ("labels", Value::Object(labels)) => {
            let was_empty = labels.is_empty();
            labels.retain(|key, _| !ledger::LABELS.contains(&&**key) && key != ADOPTED_BY_LABEL);
            was_empty || !labels.is_empty()
        }
        ("annotations", Value::Object(annotations)) => {
            annotations.retain(|key, _| key != last_applied::ANNOTATION && !key.starts_with(LIFECYCLE_PREFIX));
            true
        }
        _ => true,
    });
    let metadata = &mut object["metadata"];
    set_finalizer(metadata, &parent.spec.run_once_finalizer, false);
    for (key, value) in desired.annotations.iter() {
        metadata["annotations"][key] = value.into();
    }
    if !parent.spec.is_composite() {
        metadata["annotations"][DECORATOR_ANNOTATION] = parent.spec.name.as_str().into();
    } else if parent.spec.generates_selector && metadata["labels"][UID_LABEL].is_null() {
        metadata["labels"][UID_LABEL] = parent.uid().into();
    }
    Ok(object)
}

/// The child as kubectl would take it: with no owner, no record, and a namespace only if its kind has one.
pub fn manifest(parent: &ParentContext, desired: &Desired) -> Result<Value> {
    let mut object = stamped(parent, desired)?;
    if !desired.object.resource.namespaced
        && let Some(metadata) = object["metadata"].as_object_mut()
    {
        metadata.remove("namespace");
    }
    Ok(object)
}

/// The whole child with its ownership. It is the body of a creation, and of every server-side apply.
pub fn whole(parent: &ParentContext, desired: &Desired) -> Result<Value> {
    let mut body = stamped(parent, desired)?;
    match parent.spec.apply_strategy {
        ApplyStrategy::ThreeWayMerge => body = merge::creation(&body),
        ApplyStrategy::ServerSide { .. } => {
            merge::strip_server_fields(&mut body);
            merge::normalize_numbers(&mut body);
            // A create-only key of a Secret is later repeated under `data`, so that is where we must manage it.
            if let Some(fields) = body.as_object_mut().filter(|_| desired.annotations.create_only().is_some()) {
                merge::fold_string_data(fields);
            }
        }
    }
    let metadata = &mut body["metadata"];
    metadata["namespace"] = desired.key().namespace().into();
    metadata["name"] = desired.key().name().into();
    if desired.annotations.runs_once() {
        set_finalizer(metadata, &parent.spec.run_once_finalizer, true);
    }
    match desired.ownership() {
        Ownership::OwnerReference => match &mut metadata["ownerReferences"] {
            Value::Array(owners) if owners.iter().any(|owner| owner["uid"] == parent.uid()) => {}
            Value::Array(owners) => owners.push(parent.owner_reference()),
            absent => *absent = json!([parent.owner_reference()]),
        },
        Ownership::Ledger => {
            for (key, value) in index_labels(parent) {
                metadata["labels"][key] = value.into();
            }
        }
        Ownership::None => {}
    }
    Ok(body)
}

/// Adds a finalizer to the `metadata` of a body, or removes it.
pub fn set_finalizer(metadata: &mut Value, name: &str, is_wanted: bool) {
    let mut names = metadata.get("finalizers").and_then(Value::as_array).cloned().unwrap_or_default();
    if names.iter().any(|other| other == name) == is_wanted {
        return;
    }
    if is_wanted {
        names.push(name.into());
    } else {
        names.retain(|other| other != name);
    }
    if !names.is_empty() {
        metadata["finalizers"] = names.into();
    } else if let Some(fields) = metadata.as_object_mut() {
        fields.remove("finalizers");
    }
}

/// The request that creates the child.
pub fn creation(parent: &ParentContext, desired: &Desired) -> Result<Write> {
    let body = Packed::new(&whole(parent, desired)?);
    Ok(match &parent.spec.apply_strategy {
        ApplyStrategy::ThreeWayMerge => Write::Exact(body),
        ApplyStrategy::ServerSide { field_manager } => {
            Write::Applied { body, field_manager: field_manager.clone(), has_last_applied: false }
        }
    })
}

/// The labels on a ledger and on each child in it. They only help Boathook find these objects: copying them onto
/// another object does not make it a child.
pub fn index_labels<'a>(parent: &'a ParentContext) -> [(&'static str, &'a str); 2] {
    [(ledger::PARENT_LABEL, parent.uid()), (ledger::CONTROLLER_LABEL, &parent.spec.label)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fixtures::*;

    #[test]
    fn the_last_applied_record_has_the_stamps_and_no_owner() {
        let spec = composite(json!({}));
        let parent = parent(&spec, json!({}));
        let mut child = pod("a");
        child["metadata"]["annotations"] = json!({last_applied::ANNOTATION: "echoed"});
        let body = whole(&parent, &desire(&parent, &[child]).unwrap()[0]).unwrap();
        let metadata = json!({"annotations": {}, "labels": {UID_LABEL: PARENT_UID}, "name": "a", "namespace": "ns"});
        let expected = format!(r#"{{"apiVersion":"v1","kind":"Pod","metadata":{metadata}}}"#);
        assert_eq!(last_applied::text(&body), Some(&*expected));
        assert_eq!(body["metadata"]["ownerReferences"], json!([parent.owner_reference()]));
    }
}

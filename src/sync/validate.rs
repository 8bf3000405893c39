//! Checks a reply against the schemas of its children and of the parent's status.

use std::fmt;

use anyhow::Result;
use serde_json::{Value, json};

use super::error::SyncError;
use super::observe::reader::Reader;
use crate::api::annotations::CREATE_ONLY;
use crate::merge::create_only::CreateOnly;
use crate::object::ObjectRef;
use crate::plan::output::abridged;
use crate::plan::parent::ParentContext;
use crate::plan::response::Reply;
use crate::schema::{Fault, Violation, violations};

/// A value may come from another writer or from a default, so no field counts as missing. Built-in kinds take values
/// that their `enum` lacks, such as the empty string.
const FAULTS: &[Fault] = &[Fault::UnknownField, Fault::UndescribedField, Fault::WrongType];
/// No more children are checked after so many findings.
const MOST_FINDINGS: usize = 100;

pub struct Finding {
    /// A child, or the parent for its status.
    pub object: ObjectRef,
    pub violation: Violation,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.object, self.violation)
    }
}

/// The unknown fields and wrong types in `reply`, also in children that this sync would not write yet.
/// The children in an unavailable cluster are left out, since only that cluster has their schemas.
pub async fn findings(reader: &Reader<'_>, parent: &ParentContext<'_>, reply: &Reply) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let children = if parent.lifecycle.writes_children() { &reply.children[..] } else { &[] };
    for child in children.iter().filter(|child| child.awaited_definition.is_none()) {
        if findings.len() >= MOST_FINDINGS {
            break;
        }
        let resource = &child.object.resource;
        let schema = match reader.wait_for(resource, reader.schema(resource)).await {
            Err(SyncError::Postponed(_)) => continue,
            schema => schema?,
        };
        let tree = serde_json::from_str(child.raw.get())?;
        let mut found = violations(&tree, &schema, FAULTS);
        // A misspelt pointer would leave the real field unprotected.
        for field in CreateOnly::of(&tree).fields() {
            let unknown = violations(&field.minimal_object(), &schema, &[Fault::UnknownField]).into_iter();
            found.extend(unknown.map(|mut violation| {
                violation.path = format!("{} in {CREATE_ONLY}", violation.path);
                violation
            }));
        }
        findings.extend(found.into_iter().map(|violation| Finding { object: child.object.clone(), violation }));
    }
    if let Some(status) = reply.status.as_ref().filter(|status| status.get() != "{}") {
        let object = ObjectRef::new(&parent.kind.resource, parent.key());
        let schema = reader.schema(&object.resource).await?;
        let found = violations(&json!({"status": serde_json::from_str::<Value>(status.get())?}), &schema, FAULTS);
        findings.extend(found.into_iter().map(|violation| Finding { object: object.clone(), violation }));
    }
    Ok(findings)
}

/// The findings in `reply` as one message, for the error of `fieldValidation: Strict`. `None` if there are none.
pub(super) async fn findings_message(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    reply: &Reply,
) -> Result<Option<String>> {
    let findings = findings(reader, parent, reply).await?;
    // The CRD may have gained the field a moment ago, so the retry must not trust the cached schema.
    for finding in findings.iter().filter(|finding| !finding.object.resource.is_built_in()) {
        reader.expire_schema(&finding.object.resource);
    }
    Ok((!findings.is_empty()).then(|| abridged(findings.iter().map(Finding::to_string))))
}

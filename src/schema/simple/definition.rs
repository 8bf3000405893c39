//! The CRD of a composite's parents.

use serde_json::{Map, Value, json};

use super::error::SchemaError;
use super::fields::Builder;
use crate::api::controller::{CompositeSpec, ResourceRule, Spec};
use crate::api::crds::{self, age_column, ready_column};
use crate::api::parent_schema::{ParentSchema, ParentScope, PrinterColumn};
use crate::object::{Resource, is_dns_label, is_dns_name};

type Result<T> = std::result::Result<T, SchemaError>;

/// The CRD that the controller's `parentResource.schema` stands for, if it has one. It is written as the API server
/// would store it, so that the two can be compared.
pub fn definition(spec: &Spec) -> Option<Result<Value>> {
    let Spec::Composite(spec) = spec else { return None };
    Some(build(spec, spec.parent_resource.schema.as_ref()?))
}

fn build(controller: &CompositeSpec, schema: &ParentSchema) -> Result<Value> {
    let rule = &controller.parent_resource.rule;
    let version = check_names(rule, &schema.kind)?;
    let mut builder = Builder::new(&schema.types);
    let spec = builder.root("spec", schema.spec.as_ref().unwrap_or(&Map::new()))?;
    let status = status(&mut builder, schema.status.as_ref())?;
    builder.check_unused_types()?;
    let is_namespaced = schema.scope != Some(ParentScope::Cluster);
    let resource = Resource::new(&rule.api_version, &schema.kind, &rule.resource, is_namespaced);
    let root = json!({"type": "object", "properties": {"spec": spec, "status": status}});
    let mut definition = crds::definition(&resource, version, root);
    definition["spec"]["versions"][0]["additionalPrinterColumns"] =
        columns(&schema.additional_printer_columns, controller.ready_condition);
    Ok(definition)
}

/// Checks the names that the CRD is made of, and returns the version.
fn check_names<'a>(rule: &'a ResourceRule, kind: &str) -> Result<&'a str> {
    let is_name = |text: &str| is_dns_label(text) && text.starts_with(|it: char| it.is_ascii_lowercase());
    let (group, version) = rule.api_version.split_once('/').unwrap_or_default();
    if !(group.contains('.') && is_dns_name(group) && is_name(version)) {
        let cause = "with a schema, it needs a domain of your own and a version, as in example.com/v1";
        return Err(SchemaError::in_spec("parentResource.apiVersion", cause));
    }
    if !is_name(&rule.resource) {
        return Err(SchemaError::in_spec("parentResource.resource", "give the plural in lower case, as in webapps"));
    }
    if kind.is_empty() || !is_name(&format!("{}list", kind.to_ascii_lowercase())) {
        return Err(SchemaError::new("kind", "a kind has up to 59 letters and digits, as in WebApp"));
    }
    Ok(version)
}

/// The schema of the status, with the two fields that Boathook writes.
fn status(builder: &mut Builder, fields: Option<&Map<String, Value>>) -> Result<Value> {
    let mut status = match fields {
        Some(fields) => builder.root("status", fields)?,
        None => json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
    };
    if let Some(name) = status["required"][0].as_str() {
        let cause =
            "the marker required cannot be on a field of the status, which Boathook also writes when the hook fails";
        return Err(SchemaError::new(&format!("status.{name}"), cause));
    }
    let string = json!({"type": "string"});
    let integer = json!({"type": "integer"});
    let condition = json!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "properties": {
            "type": string,
            "status": string,
            "reason": string,
            "message": string,
            "lastTransitionTime": string,
            "observedGeneration": integer,
        },
    });
    status["properties"]["conditions"] = json!({"type": "array", "items": condition});
    status["properties"]["observedGeneration"] = integer;
    Ok(status)
}

fn columns(given: &[PrinterColumn], has_ready_condition: bool) -> Value {
    match given {
        [] if has_ready_condition => {
            json!([ready_column("Ready", "status"), ready_column("Message", "message"), age_column()])
        }
        [] => json!([age_column()]),
        given => json!(given),
    }
}

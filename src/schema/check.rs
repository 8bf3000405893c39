//! Finds where a value does not fit its schema. No value is quoted, since it may be secret.

use std::fmt::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::model::{KindSchema, SchemaCursor};
use super::suggestion::suggestion;

/// The search ends after so many, since a reply can have a million fields.
const MOST_VIOLATIONS: usize = 20;
const LONGEST_PATH: usize = 300;

#[derive(Debug)]
pub struct Violation {
    /// As the API server spells it, such as `spec.ports[1].name`.
    pub path: String,
    pub fault: Fault,
    /// The fault in words that follow the path.
    description: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The schema lists other fields here.
    UnknownField,
    /// As `UnknownField`, with the value null. In a file that is a slip. In a reply it is common and harmless, since
    /// generated clients write a null for each field that is not set.
    UnknownNullField,
    /// The schema has an object here, and lists no field at all. The server drops whatever is in it.
    UndescribedField,
    WrongType,
    /// The value is not in the schema's `enum`.
    WrongValue,
    MissingField,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.path, self.description)
    }
}

/// The first violations of `schema` that are among `faults`. A null fits every type: it stands for an absent value.
pub fn violations(value: &Value, schema: &KindSchema, faults: &[Fault]) -> Vec<Violation> {
    let mut search = Search { faults, path: String::new(), found: Vec::new() };
    search.value(value, schema.root(), false);
    search.found
}

struct Search<'a> {
    faults: &'a [Fault],
    /// The path of the value that is being checked.
    path: String,
    found: Vec<Violation>,
}

impl Search<'_> {
    /// `in_open_list` says that `value` is an item of a list that preserves unknown fields, which then holds for it.
    fn value(&mut self, value: &Value, schema: SchemaCursor, in_open_list: bool) {
        if value.is_null() || !schema.is_described() || is_opaque(schema, self.path.is_empty()) {
            return;
        }
        if let Some(description) = type_mismatch(value, schema) {
            return self.report(Fault::WrongType, || description);
        }
        let allowed = schema.find(|node| Some(&*node.allowed_values).filter(|values| !values.is_empty()));
        if let Some(allowed) = allowed.filter(|allowed| !allowed.contains(value)) {
            return self.report(Fault::WrongValue, || format!("must be one of {}", Value::from(allowed)));
        }
        let is_open = in_open_list || schema.find(|node| node.preserves_unknown_fields.then_some(())).is_some();
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.below(format_args!("[{index}]"), |search| search.value(item, schema.item(), is_open));
                }
            }
            Value::Object(fields) => self.fields(fields, schema, is_open),
            _ => {}
        }
    }

    fn fields(&mut self, fields: &Map<String, Value>, schema: SchemaCursor, is_open: bool) {
        let known = schema.find(|node| Some(&node.properties).filter(|properties| !properties.is_empty()));
        let is_embedded = schema.find(|node| node.is_embedded_resource.then_some(())).is_some();
        let is_closed = !is_open && !schema.is_map() && (known.is_some() || type_of(schema) == Some("object"));
        let dot = if self.path.is_empty() { "" } else { "." };
        for (name, value) in fields {
            if is_embedded && matches!(&**name, "apiVersion" | "kind" | "metadata") {
                continue;
            }
            let unknown = if value.is_null() { Fault::UnknownNullField } else { Fault::UnknownField };
            self.below(format_args!("{dot}{name}"), |search| match (schema.field(name), known) {
                (field, _) if field.is_described() || !is_closed => search.value(value, field, false),
                (_, Some(known)) => search.report(unknown, || {
                    format!("is not a known field{}", suggestion(name, known.keys().map(|name| &**name)))
                }),
                (_, None) if value.is_null() => {}
                (_, None) => search.report(Fault::UndescribedField, || {
                    "is not a known field: the schema lists no field there, and does not preserve unknown ones".into()
                }),
            });
        }
        let required = schema.find(|node| Some(&*node.required).filter(|names| !names.is_empty()));
        for name in required.into_iter().flatten() {
            let field = schema.field(name);
            // The server drops a null, unless the field is nullable.
            let is_nullable = field.find(|node| node.nullable.then_some(())).is_some();
            if fields.get(name).is_none_or(|value| value.is_null() && !is_nullable) && field.default().is_none() {
                self.below(format_args!("{dot}{name}"), |it| it.report(Fault::MissingField, || "is missing".into()));
            }
        }
    }

    /// Runs `check` with `segment` added to the path.
    fn below(&mut self, segment: fmt::Arguments, check: impl FnOnce(&mut Self)) {
        if self.found.len() < MOST_VIOLATIONS {
            let length = self.path.len();
            _ = self.path.write_fmt(segment);
            check(self);
            self.path.truncate(length);
        }
    }

    fn report(&mut self, fault: Fault, describe: impl FnOnce() -> String) {
        if self.faults.contains(&fault) {
            let path = self.path[..self.path.floor_char_boundary(LONGEST_PATH)].to_owned();
            self.found.push(Violation { path, fault, description: describe() });
        }
    }
}

fn type_of(schema: SchemaCursor<'_>) -> Option<&str> {
    schema.find(|node| node.value_type.as_deref())
}

/// Whether `schema` is a model without fields, such as `RawExtension`. That stands for a Go type that takes any JSON.
fn is_opaque(schema: SchemaCursor, is_root: bool) -> bool {
    (is_root || schema.is_reference())
        && type_of(schema) == Some("object")
        && schema.find(|node| node.properties.first_key_value()).is_none()
        && !schema.is_map()
}

/// What is wrong with the type of `value`, if anything.
fn type_mismatch(value: &Value, schema: SchemaCursor) -> Option<String> {
    let format = schema.find(|node| node.format.as_deref());
    let is_int_or_string =
        format == Some("int-or-string") || schema.find(|node| node.is_int_or_string.then_some(())).is_some();
    let types = match type_of(schema) {
        _ if is_int_or_string => vec!["integer", "string"],
        Some(only) => vec![only],
        None => {
            let variants = schema.find(|node| Some(&node.one_of).filter(|variants| !variants.is_empty()))?;
            variants.iter().map(|variant| variant.value_type.as_deref()).collect::<Option<_>>()?
        }
    };
    if types.iter().any(|name| has_type(value, name)) {
        // Go's decoder skips line breaks.
        let is_base64 = |text: &str| BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).is_ok();
        let is_wrong = format == Some("byte") && !value.as_str().is_none_or(is_base64);
        return is_wrong.then(|| "must be in base64".into());
    }
    let hint = match value {
        Value::Bool(_) | Value::Number(_) if types == ["string"] => ": quote it",
        Value::String(_) if matches!(types[..], ["integer" | "number" | "boolean"]) => ", not a string",
        _ => "",
    };
    Some(format!("must be of the type {}{hint}", types.join(" or ")))
}

fn has_type(value: &Value, name: &str) -> bool {
    match name {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "number" => value.is_number(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ALL_BUT_NULLS: &[Fault] =
        &[Fault::UnknownField, Fault::UndescribedField, Fault::WrongType, Fault::WrongValue, Fault::MissingField];

    fn found(field: Value, value: Value) -> Vec<String> {
        let schema = KindSchema::from_model(&json!({"properties": {"f": field}})).unwrap();
        violations(&json!({"f": value}), &schema, ALL_BUT_NULLS).iter().map(Violation::to_string).collect()
    }

    #[test]
    fn a_value_is_held_to_what_the_server_would_keep_of_it() {
        let port = json!({"type": "object", "properties": {"targetPort": {"x-kubernetes-int-or-string": true}}});
        let open = json!({"x-kubernetes-preserve-unknown-fields": true, "properties": {"port": port}});
        let embedded = json!({"x-kubernetes-embedded-resource": true, "properties": {"metadata": {"type": "object"}}});
        for (field, value, expected) in [
            (port.clone(), json!({"targetPort": "http", "nothing": null}), ""),
            (port.clone(), json!({"targetPort": 80.0}), ""),
            (port.clone(), json!({"targetPort": true}), "f.targetPort must be of the type integer or string"),
            (port.clone(), json!({"target_port": 1}), "f.target_port is not a known field: did you mean targetPort?"),
            (json!({"items": port}), json!([{}, {"zzz": 1}]), "f[1].zzz is not a known field"),
            (json!({"items": port, "x-kubernetes-preserve-unknown-fields": true}), json!([{"zzz": 1}]), ""),
            (open.clone(), json!({"any": {"thing": 1}}), ""),
            (open, json!({"port": {"zzz": 1}}), "f.port.zzz is not a known field"),
            (embedded, json!({"kind": "A", "metadata": {"name": "a"}}), ""),
            (json!({"type": "object"}), json!({"creationTimestamp": null}), ""),
            (json!({"type": "object"}), json!({"a": 1}), "f.a is not a known field: the schema lists no field"),
            (json!({"type": "object", "additionalProperties": true}), json!({"a": {"b": 1}}), ""),
            (json!({"additionalProperties": {"type": "string"}}), json!({"a": 4}), "f.a must be of the type string: q"),
            (json!({"type": "integer"}), json!("80"), "f must be of the type integer, not a string"),
            (json!({"oneOf": [{"type": "string"}, {"type": "number"}]}), json!(0.5), ""),
            (json!({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}), json!({"a": 1}), ""),
            (json!({"type": "string", "format": "byte"}), json!("aHVu\ndGVy"), ""),
            (json!({"type": "string", "format": "byte"}), json!("hunter2"), "f must be in base64"),
            (json!({"enum": ["a"]}), json!("b"), "f must be one of [\"a\"]"),
            (json!({"required": ["a", "b"], "properties": {"b": {"default": 1}}}), json!({}), "f.a is missing"),
        ] {
            let found = found(field, value.clone());
            assert_eq!(found.len(), usize::from(!expected.is_empty()), "{value}: {found:?}");
            assert!(found.iter().all(|found| found.starts_with(expected)), "{value}: {found:?}");
        }
    }

    #[test]
    fn the_report_is_bounded_however_wrong_the_value_is() {
        let fields = Map::from_iter((0..1000).map(|number| (format!("{number}{}", "x".repeat(1000)), json!(1))));
        let found = found(json!({"properties": {"a": {}}}), fields.into());
        assert!(found.len() == MOST_VIOLATIONS && found.iter().all(|it| it.len() < 2 * LONGEST_PATH));
    }
}

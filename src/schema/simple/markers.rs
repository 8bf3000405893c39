//! Turns the markers of one field into OpenAPI keywords.
//!
//! Patterns and CEL rules are passed on unread. Only the API server knows their exact syntax.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Number, Value, json};

use super::syntax::Marker;
use crate::schema::suggestion::suggestion;

const NAMES: [&str; 16] = [
    "required",
    "default",
    "description",
    "enum",
    "immutable",
    "validation",
    "minimum",
    "maximum",
    "pattern",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "listType",
    "listMapKey",
];

const LIST_TYPE: &str = "x-kubernetes-list-type";
const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
const RULES: &str = "x-kubernetes-validations";

/// The schema of one field, and whether its object must have it.
#[derive(Clone)]
pub struct Field {
    pub schema: Value,
    pub is_required: bool,
}

pub fn apply(field: &mut Field, markers: &[Marker]) -> Result<()> {
    for marker @ Marker { name, .. } in markers {
        ensure!(NAMES.contains(name), "there is no marker {name:?}{}", suggestion(name, NAMES.into_iter()));
        apply_one(field, marker).with_context(|| format!("the marker {name}"))?;
    }
    match (field.schema[LIST_TYPE] == "map", field.schema.get(LIST_KEYS)) {
        (true, None) => bail!("the marker listType=map needs a listMapKey"),
        (false, Some(_)) => bail!("the marker listMapKey needs listType=map"),
        _ => Ok(()),
    }
}

fn apply_one(Field { schema, is_required }: &mut Field, marker: &Marker) -> Result<()> {
    let value = marker.value();
    let field_type = schema["type"].as_str().unwrap_or_default().to_owned();
    if let Some((types, in_words)) = types_that_take(marker.name) {
        ensure!(types.contains(&&*field_type), "it is for {in_words}, and this field is of the type {field_type}");
    }
    match marker.name {
        "required" => *is_required |= boolean(&value)?,
        "default" => schema["default"] = default(&field_type, marker)?,
        "description" if value.is_empty() => {}
        "description" => schema["description"] = value.into(),
        "enum" => schema["enum"] = value.split(',').map(|it| choice(&field_type, it.trim())).collect::<Result<_>>()?,
        "immutable" if boolean(&value)? => {
            push(&mut schema[RULES], json!({"rule": "self == oldSelf", "message": "field is immutable"}));
        }
        // Without a message, the API server quotes the rule.
        "validation" => push(&mut schema[RULES], json!({"rule": not_blank(value)?})),
        "minimum" | "maximum" => schema[marker.name] = number(&value)?,
        "pattern" => schema["pattern"] = not_blank(value)?.into(),
        "minLength" | "maxLength" | "minItems" | "maxItems" => {
            schema[marker.name] = value.parse::<u32>().ok().with_context(|| format!("{value:?} is no count"))?.into();
        }
        "uniqueItems" if boolean(&value)? => set_list_type(schema, "set")?,
        "listType" => set_list_type(schema, &value)?,
        "listMapKey" => {
            ensure!(schema["items"]["properties"].get(&value).is_some(), "the items have no field {value:?}");
            ensure!(
                schema[LIST_KEYS].as_array().into_iter().flatten().all(|key| *key != value),
                "{value} is given twice"
            );
            push(&mut schema[LIST_KEYS], value.into());
        }
        // `immutable=false` and `uniqueItems=false` say nothing.
        _ => {}
    }
    Ok(())
}

/// The OpenAPI types that a marker is limited to, if it is, and their name in an error.
fn types_that_take(marker: &str) -> Option<(&'static [&'static str], &'static str)> {
    match marker {
        "minimum" | "maximum" => Some((&["integer", "number"], "numbers")),
        "enum" => Some((&["string", "integer"], "strings and integers")),
        "pattern" | "minLength" | "maxLength" => Some((&["string"], "strings")),
        "minItems" | "maxItems" | "uniqueItems" | "listType" | "listMapKey" => Some((&["array"], "lists")),
        _ => None,
    }
}

fn default(field_type: &str, marker: &Marker) -> Result<Value> {
    let value = marker.value();
    match field_type {
        // In quotes, it may have the escapes of JSON, such as `\n`.
        "string" => Ok(serde_json::from_str(marker.written).unwrap_or(value).into()),
        "integer" => integer(&value),
        "number" => number(&value),
        "boolean" => boolean(&value).map(Value::from),
        "array" => {
            serde_json::from_str(&value).ok().filter(Value::is_array).context(r#"write a JSON list, as in ["a"]"#)
        }
        _ => {
            serde_json::from_str(&value).ok().filter(Value::is_object).context(r#"write a JSON object, as in {"a": 1}"#)
        }
    }
}

/// One value of an `enum`.
fn choice(field_type: &str, text: &str) -> Result<Value> {
    ensure!(!text.is_empty(), r#"a value is empty: write them as in "a,b,c""#);
    if field_type == "integer" { integer(text) } else { Ok(text.into()) }
}

/// It takes the spellings of Go's `strconv.ParseBool`, as kro does.
fn boolean(text: &str) -> Result<bool> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => bail!("{text:?} is neither true nor false"),
    }
}

fn integer(text: &str) -> Result<Value> {
    Ok(text.parse::<i64>().ok().with_context(|| format!("{text:?} is no integer"))?.into())
}

fn number(text: &str) -> Result<Value> {
    let float = || text.parse().ok().and_then(Number::from_f64).with_context(|| format!("{text:?} is no number"));
    integer(text).or_else(|_| float().map(Value::Number))
}

fn not_blank(value: String) -> Result<String> {
    ensure!(!value.trim().is_empty(), "its value is empty");
    Ok(value)
}

fn set_list_type(schema: &mut Value, list_type: &str) -> Result<()> {
    ensure!(matches!(list_type, "atomic" | "set" | "map"), "{list_type:?} is not atomic, set or map");
    if let Some(earlier) = schema[LIST_TYPE].as_str().filter(|earlier| *earlier != list_type) {
        bail!("it makes the list type {list_type}, and another marker has made it {earlier}");
    }
    schema[LIST_TYPE] = list_type.into();
    Ok(())
}

/// Adds to a list that may not exist yet.
fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

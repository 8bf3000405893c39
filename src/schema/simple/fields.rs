//! Builds the OpenAPI schema of an object from its fields, and puts each named type in the place of its name.

use serde_json::{Map, Value, json};

use super::error::SchemaError;
use super::markers::{self, Field};
use super::syntax::{self, Container};
use crate::schema::suggestion::suggestion;

const BUILT_IN_TYPES: [&str; 5] = ["string", "integer", "float", "boolean", "object"];
/// The limit on objects, lists, maps and named types inside each other. Each is up to two levels of JSON in the CRD,
/// and Boathook reads no JSON that is deeper than 128.
const DEEPEST: usize = 32;
/// The limit on the text of all fields, where a type counts each time that it is used. A few types that each use the
/// next twice would otherwise fill the memory. etcd takes no CRD that is much larger.
const LARGEST_BYTES: usize = 1 << 20;
/// What a field adds to a CRD beside its own text.
const BYTES_PER_FIELD: usize = 20;

type Result<T> = std::result::Result<T, SchemaError>;

pub struct Builder<'a> {
    types: &'a Map<String, Value>,
    /// The named types that are being built, outermost first.
    open_types: Vec<&'a str>,
    /// The named types that have been built.
    used_types: std::collections::HashSet<&'a str>,
    bytes: usize,
}

impl<'a> Builder<'a> {
    pub fn new(types: &'a Map<String, Value>) -> Self {
        Self { types, open_types: Vec::new(), used_types: Default::default(), bytes: 0 }
    }

    /// The schema of `spec` or `status`.
    pub fn root(&mut self, name: &str, fields: &Map<String, Value>) -> Result<Value> {
        self.object(name, fields, 0)
    }

    /// Finds the mistakes in the types that no field has used.
    pub fn check_unused_types(&mut self) -> Result<()> {
        for name in self.types.keys() {
            let path = format!("types.{name}");
            if BUILT_IN_TYPES.contains(&&**name) {
                return Err(SchemaError::new(&path, "this is a built-in type: pick another name"));
            }
            if !self.used_types.contains(&**name) {
                self.named_type(&path, name, 0)?;
            }
        }
        Ok(())
    }

    fn object(&mut self, path: &str, fields: &Map<String, Value>, depth: usize) -> Result<Value> {
        let mut schema = json!({"type": "object"});
        let mut required = Vec::new();
        let mut has_defaults = false;
        for (name, written) in fields {
            self.bytes += name.len();
            let field = self.field(&format!("{path}.{name}"), written, depth + 1)?;
            if field.is_required {
                required.push(&**name);
            }
            has_defaults |= field.schema.get("default").is_some();
            schema["properties"][name] = field.schema;
        }
        // The API server applies defaults only inside an object that exists, so the object gets a default of its own.
        // An empty one would be invalid if a field is required.
        if !required.is_empty() {
            required.sort_unstable();
            schema["required"] = required.into();
        } else if has_defaults {
            schema["default"] = json!({});
        }
        Ok(schema)
    }

    fn field(&mut self, path: &str, written: &Value, depth: usize) -> Result<Field> {
        self.bytes += BYTES_PER_FIELD + written.as_str().map_or(0, str::len);
        if self.bytes > LARGEST_BYTES {
            let cause = format!("with its types written out, the schema is over {} MiB", LARGEST_BYTES >> 20);
            return Err(SchemaError::new(path, cause));
        }
        check_depth(path, depth)?;
        match written {
            Value::Object(fields) => Ok(Field { schema: self.object(path, fields, depth)?, is_required: false }),
            Value::String(line) => self.line(path, line, depth),
            Value::Array(_) => Err(SchemaError::new(path, r#"write a list's type in quotes, as in "[]string""#)),
            _ => Err(SchemaError::new(path, "give a type such as string, or the fields of an object")),
        }
    }

    fn line(&mut self, path: &str, line: &str, depth: usize) -> Result<Field> {
        let line = syntax::parse(line).map_err(|error| SchemaError::new(path, error))?;
        let depth = depth + line.containers.len();
        check_depth(path, depth)?;
        let optional = |schema| Field { schema, is_required: false };
        let mut field = match line.type_name {
            name @ ("string" | "integer" | "boolean") => optional(json!({"type": name})),
            "float" => optional(json!({"type": "number"})),
            "object" => optional(json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})),
            name => self.named_type(path, name, depth)?,
        };
        for container in line.containers.iter().rev() {
            let (container_type, keyword) = match container {
                Container::List => ("array", "items"),
                Container::Map => ("object", "additionalProperties"),
            };
            let mut schema = json!({"type": container_type});
            schema[keyword] = field.schema;
            field = optional(schema);
        }
        markers::apply(&mut field, &line.markers).map_err(|error| SchemaError::new(path, error))?;
        Ok(field)
    }

    /// `path` is that of the field which uses the type.
    fn named_type(&mut self, path: &str, name: &str, depth: usize) -> Result<Field> {
        let Some((name, written)) = self.types.get_key_value(name) else {
            let known = BUILT_IN_TYPES.into_iter().chain(self.types.keys().map(String::as_str));
            let hint = Some(suggestion(name, known)).filter(|hint| !hint.is_empty());
            let hint = hint.unwrap_or_else(|| format!(": use {}, or one of `types`", BUILT_IN_TYPES.join(", ")));
            return Err(SchemaError::new(path, format!("there is no type {name:?}{hint}")));
        };
        if let Some(start) = self.open_types.iter().position(|open| open == name) {
            let circle = self.open_types[start..].join(" → ");
            return Err(SchemaError::new(path, format!("a CRD cannot have a type inside itself: {circle} → {name}")));
        }
        self.open_types.push(name);
        self.used_types.insert(name);
        let field = self.field(&format!("types.{name}"), written, depth + 1);
        self.open_types.pop();
        field
    }
}

fn check_depth(path: &str, depth: usize) -> Result<()> {
    if depth > DEEPEST {
        return Err(SchemaError::new(path, format!("it is nested more than {DEEPEST} levels deep")));
    }
    Ok(())
}

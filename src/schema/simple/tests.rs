use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

use super::definition;
use crate::api::controller::{ControllerKind, Spec};
use crate::schema::stored::conform;

fn crd(schema: Value) -> Result<Value, String> {
    let mut parents = json!({"apiVersion": "example.com/v1", "resource": "things", "schema": {"kind": "Thing"}});
    json_patch::merge(&mut parents, &json!({"schema": schema}));
    let spec = Spec::parse(ControllerKind::Composite, &json!({"parentResource": parents})).unwrap();
    definition(&spec).unwrap().map_err(|error| error.to_string())
}

fn root(schema: Value) -> Result<Value, String> {
    Ok(crd(schema)?["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take())
}

/// The schema of a field with this line, beside a few named types.
fn field(line: &str) -> Result<Value, String> {
    let types = json!({"Port": {"name": "string | required=true"}, "Small": "integer | maximum=9"});
    Ok(root(json!({"spec": {"a": line}, "types": types}))?["properties"]["spec"]["properties"]["a"].take())
}

#[test]
fn each_type_and_marker_has_its_openapi_form() {
    let port = json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
    let strings = json!({"type": "array", "items": {"type": "string"}});
    for (line, expected) in [
        (" boolean ", json!({"type": "boolean"})),
        ("boolean | default=True", json!({"type": "boolean", "default": true})),
        (
            "float | minimum=-0.5 maximum=10 default=1.5",
            json!({"type": "number", "minimum": -0.5, "maximum": 10, "default": 1.5}),
        ),
        ("integer | enum=\"1, 2\" | default=2 ", json!({"type": "integer", "enum": [1, 2], "default": 2})),
        ("string | enum=a,b default=a", json!({"type": "string", "enum": ["a", "b"], "default": "a"})),
        ("string | default=1", json!({"type": "string", "default": "1"})),
        ("string | default=\"\" description=\"\"", json!({"type": "string", "default": ""})),
        (r#"string | default="a \"b\"\n\\c""#, json!({"type": "string", "default": "a \"b\"\n\\c"})),
        (r#"string | description="a | b=c [""#, json!({"type": "string", "description": "a | b=c ["})),
        (r#"string | pattern="^\d\\.(a|b)$""#, json!({"type": "string", "pattern": r"^\d\.(a|b)$"})),
        ("string | minLength=1 maxLength=2", json!({"type": "string", "minLength": 1, "maxLength": 2})),
        (
            r#"string | immutable=true validation="self != 'a'""#,
            json!({"type": "string", "x-kubernetes-validations": [
                {"rule": "self == oldSelf", "message": "field is immutable"},
                {"rule": "self != 'a'"},
            ]}),
        ),
        (
            r#"object | default={"a": [1, "}"]}"#,
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "default": {"a": [1, "}"]}}),
        ),
        ("map[string][]string | immutable=false", json!({"type": "object", "additionalProperties": strings})),
        (
            r#"[]string | uniqueItems=true minItems=1 maxItems=2 default=["a"]"#,
            json!({"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set", "minItems": 1, "maxItems": 2, "default": ["a"]}),
        ),
        (
            "[]Port | listType=map listMapKey=name",
            json!({"type": "array", "items": port, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}),
        ),
        ("Small | minimum=1", json!({"type": "integer", "minimum": 1, "maximum": 9})),
    ] {
        assert_eq!(field(line), Ok(expected), "{line}");
    }
}

#[test]
fn an_error_names_the_field_and_the_marker() {
    for (line, expected) in [
        ("", "the type is missing"),
        ("[]", "the type is missing"),
        ("strnig", "there is no type \"strnig\": did you mean string?"),
        ("number", "there is no type \"number\": use string, integer, float, boolean, object, or one of `types`"),
        ("map[integer]string", "a map's keys are strings"),
        ("string required=true", "put a | between the type and its markers"),
        ("${deployment.status.replicas}", "give a type such as string"),
        ("string | required", "the marker \"required\" has no value"),
        ("string | description=two words", "the marker \"words\" has no value"),
        ("string | requierd=true", "there is no marker \"requierd\": did you mean required?"),
        ("string | required=yes", "the marker required: \"yes\" is neither true nor false"),
        ("string | default=\"a", "the marker default: a quote is not closed"),
        ("[]string | default=[\"a\"", "the marker default: a bracket is not closed"),
        ("[]string | default=]", "the marker default: a bracket is closed and was not opened"),
        ("[]string | default=[a]", "the marker default: write a JSON list"),
        ("integer | default=1.5", "the marker default: \"1.5\" is no integer"),
        ("float | maximum=inf", "the marker maximum: \"inf\" is no number"),
        ("string | minimum=1", "the marker minimum: it is for numbers"),
        ("integer | pattern=a", "the marker pattern: it is for strings"),
        ("string | maxLength=-1", "the marker maxLength: \"-1\" is no count"),
        ("string | enum=a,,b", "the marker enum: a value is empty"),
        ("string | validation=\" \"", "the marker validation: its value is empty"),
        ("[]Port | listType=map", "the marker listType=map needs a listMapKey"),
        ("[]Port | listMapKey=name", "the marker listMapKey needs listType=map"),
        ("[]Port | listType=map listMapKey=id", "the marker listMapKey: the items have no field \"id\""),
        ("[]string | uniqueItems=true listType=atomic", "the marker listType: it makes the list type atomic"),
    ] {
        let error = field(line).unwrap_err();
        assert!(error.starts_with(&format!("parentResource.schema.spec.a: {expected}")), "{line}: {error}");
    }
}

#[test]
fn a_mistake_outside_a_line_is_named_too() {
    let doubling = Map::from_iter((0..14).map(|n| {
        let next = if n == 13 { "string".into() } else { format!("T{}", n + 1) };
        (format!("T{n}"), json!({"a": next, "b": next, "c": next}))
    }));
    for (schema, expected) in [
        (json!({"spec": {"a": {"b": 1}}}), "spec.a.b: give a type"),
        (json!({"spec": {"a": ["string"]}}), "spec.a: write a list's type in quotes"),
        (json!({"status": {"a": "string | required=true"}}), "status.a: the marker required cannot be"),
        (json!({"types": {"Unused": {"a": "strnig"}}}), "types.Unused.a: there is no type"),
        (json!({"types": {"string": "integer"}}), "types.string: this is a built-in type"),
        (json!({"spec": {"a": "A"}, "types": {"A": {"b": "[]B"}, "B": {"a": "A"}}}), "inside itself: A → B → A"),
        (json!({"spec": {"a": "[]".repeat(100_000) + "string"}}), "spec.a: it is nested more than 32 levels"),
        (json!({"spec": {"a": "T0"}, "types": doubling}), "the schema is over 1 MiB"),
        (json!({"kind": "Web App"}), "schema.kind: a kind has up to 59 letters and digits"),
    ] {
        let error = crd(schema).unwrap_err();
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[test]
fn a_required_type_makes_its_fields_required_but_not_lists_of_it() {
    let spec = json!({"a": "Name", "b": "Name | required=true", "c": "[]Name"});
    let root = root(json!({"spec": spec, "types": {"Name": "string | required=true"}})).unwrap();
    assert_eq!(root["properties"]["spec"]["required"], json!(["a", "b"]));
}

/// Nested fields whose leaves are `integer`, with or without a default, and required or not.
fn fields() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        3 => Just(json!("integer")),
        3 => any::<i32>().prop_map(|number| json!(format!("integer | default={number}"))),
        1 => Just(json!("integer | required=true")),
    ];
    let object = |inner| prop::collection::btree_map("[a-d]", inner, 0..4).prop_map(|fields| json!(fields));
    object(leaf.prop_recursive(4, 30, 4, object).boxed())
}

/// What an absent object with these fields must become: its defaults, unless it has none or has a required field.
fn expected_default(written: &Value) -> Option<Value> {
    if let Some(line) = written.as_str() {
        return line.split_once("default=").map(|(_, number)| number.parse().unwrap());
    }
    let fields = written.as_object().unwrap();
    let defaults = Map::from_iter(fields.iter().filter_map(|(name, it)| Some((name.clone(), expected_default(it)?))));
    let has_required = fields.values().any(|field| field == "integer | required=true");
    (!has_required && !defaults.is_empty()).then(|| defaults.into())
}

/// Lines made of the syntax's own pieces, which reach further into the parser than random text does.
fn line() -> impl Strategy<Value = String> {
    let piece = "\\[\\]|map\\[string\\]|string|integer|object|Port|Small| \\| | |default=|enum=|listType=|listMapKey=|\
                 pattern=|required=true|minimum=|[\"\\\\{}\\[\\]=,1aü]|\\PC";
    prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn defaults_apply_at_any_depth_of_absent_objects(spec in fields()) {
        let mut parent = json!({});
        conform(&mut parent, &root(json!({"spec": spec})).unwrap());
        prop_assert_eq!(parent.get("spec").cloned(), expected_default(&spec));
    }

    #[test]
    fn a_named_type_is_the_same_as_its_fields_written_out(fields in fields()) {
        let named = root(json!({"spec": {"a": "T"}, "types": {"T": "U", "U": fields}}));
        prop_assert_eq!(named.unwrap(), root(json!({"spec": {"a": fields}})).unwrap());
    }

    #[test]
    fn any_text_in_quotes_comes_back_as_it_was(text in "[\"\\\\ |=\\[\\]{}a-cü]{1,12}|\\PC{1,12}") {
        let quoted = format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        let schema = field(&format!("string | description={quoted} default={quoted} minLength=1")).unwrap();
        prop_assert_eq!(schema, json!({"type": "string", "description": text, "default": text, "minLength": 1}));
    }

    #[test]
    fn any_line_gives_a_type_or_an_error_about_its_field(line in line()) {
        match field(&line) {
            Ok(schema) => prop_assert!(schema["type"].is_string()),
            Err(error) => prop_assert!(error.starts_with("parentResource.schema.spec.a: "), "{}", error),
        }
    }
}

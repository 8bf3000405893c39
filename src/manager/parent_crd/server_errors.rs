//! Words the API server's objections to a CRD in the terms of the schema that the user wrote.

use crate::cluster::ApiError;
use crate::plan::output::abridged;
use crate::schema::simple::SchemaError;

/// The markers whose OpenAPI keyword has another name.
const MARKERS: [(&str, &str); 3] = [
    ("x-kubernetes-validations", "validation"),
    ("x-kubernetes-list-type", "listType"),
    ("x-kubernetes-list-map-keys", "listMapKey"),
];

pub fn explain(error: &ApiError) -> String {
    let explain_cause = |path: &str, message: &str| {
        // The server quotes a whole rule as a Go struct before it says what is wrong.
        let message = message.split_once("}: ").filter(|_| path.ends_with(".rule")).map_or(message, |(_, rest)| rest);
        // The server names a value as `PATH in body`, and a default has no path.
        let message = message.replace("  in body ", " it ");
        match field_and_marker(path) {
            Some((field, marker)) => SchemaError::new(&field, format!("the marker {marker}: {message}")).to_string(),
            None => format!("the API server refuses the CRD: {path}: {message}"),
        }
    };
    match &error.details.causes[..] {
        [] => format!("the API server refuses the CRD: {error}"),
        causes => abridged(causes.iter().map(|cause| explain_cause(&cause.field, &cause.message))),
    }
}

/// Reads a path such as `spec.validation.openAPIV3Schema.properties[spec].properties[name].pattern`.
fn field_and_marker(path: &str) -> Option<(String, &str)> {
    let (_, mut rest) = path.split_once("openAPIV3Schema")?;
    let mut names = Vec::new();
    loop {
        if let Some((name, after)) = rest.strip_prefix(".properties[").and_then(|rest| rest.split_once(']')) {
            names.push(name);
            rest = after;
        } else if let Some(after) = rest.strip_prefix(".items").or(rest.strip_prefix(".additionalProperties")) {
            rest = after;
        } else {
            break;
        }
    }
    let keyword = rest.strip_prefix('.').filter(|_| !names.is_empty())?.split(['.', '[']).next()?;
    let marker = MARKERS.iter().find(|(other, _)| *other == keyword).map_or(keyword, |(_, marker)| marker);
    Some((names.join("."), marker))
}

//! Checks the objects in users' files by their CRDs' schemas, without a server.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Document, text};
use crate::api::crds;
use crate::schema::{Fault, KindSchema, violations, with_envelope};

static BOATHOOK_CRDS: LazyLock<Vec<Value>> = LazyLock::new(crds::all);

/// The faults for which a patch is refused. `MissingField` is not among them, since a patch is only part of an object.
const FAULTS_OF_A_PATCH: &[Fault] =
    &[Fault::UnknownField, Fault::UnknownNullField, Fault::WrongType, Fault::WrongValue];

/// The entry of `spec.versions` that describes a kind, among `definitions` and Boathook's own.
pub fn version_of<'a>(
    definitions: impl IntoIterator<Item = &'a Value>,
    api_version: &str,
    kind: &str,
) -> Option<&'a Value> {
    let (group, version) = api_version.split_once('/')?;
    let mut specs = definitions.into_iter().chain(&*BOATHOOK_CRDS).map(|definition| &definition["spec"]);
    let spec = specs.find(|spec| spec["group"] == group && spec["names"]["kind"] == kind)?;
    spec["versions"].as_array()?.iter().find(|entry| entry["name"] == version)
}

/// Checks `objects` against the CRDs that are among `known`.
pub fn check_all(objects: &[Document], known: &[Document]) -> Result<()> {
    let definitions: Vec<_> = known.iter().filter(|document| document.is_definition()).map(|crd| &crd.value).collect();
    check_against(objects, &definitions)
}

/// Checks `objects` against these CRDs, and Boathook's own.
pub fn check_against<'a>(objects: impl IntoIterator<Item = &'a Document>, definitions: &[&Value]) -> Result<()> {
    let mut schemas = HashMap::new();
    for object in objects {
        let (api_version, kind) = (object.api_version(), object.kind());
        let schema = match schemas.entry((api_version, kind)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                check_kind(object, definitions)?;
                let version = version_of(definitions.iter().copied(), api_version, kind).unwrap_or_default();
                let schema = KindSchema::from_model(&with_envelope(version["schema"]["openAPIV3Schema"].clone()));
                entry.insert(schema.with_context(|| format!("the CRD of {kind} has an invalid openAPIV3Schema"))?)
            }
        };
        check(object, schema)?;
    }
    Ok(())
}

/// Fails if `object` is meant to be of a kind among `definitions`, and misspells the kind or the version. It would
/// otherwise pass for a kind whose CRD was not given.
fn check_kind(object: &Document, definitions: &[&Value]) -> Result<()> {
    let Some((group, version)) = object.api_version().split_once('/') else { return Ok(()) };
    let specs = definitions.iter().copied().chain(&*BOATHOOK_CRDS).map(|definition| &definition["spec"]);
    let is_named = |spec: &&Value| {
        let names = ["kind", "plural"].map(|name| text(&spec["names"][name]));
        text(&spec["group"]).eq_ignore_ascii_case(group)
            && names.iter().any(|it| it.eq_ignore_ascii_case(object.kind()))
    };
    let Some(spec) = specs.filter(is_named).min_by_key(|spec| spec["names"]["kind"] != object.kind()) else {
        return Ok(());
    };
    let (group_of_crd, kind) = (text(&spec["group"]), text(&spec["names"]["kind"]));
    ensure!(
        kind == object.kind(),
        "{}: {group} has no kind {:?}: did you mean {kind}?",
        object.at("kind"),
        object.kind()
    );
    let versions = Vec::from_iter(spec["versions"].as_array().into_iter().flatten().map(|entry| text(&entry["name"])));
    ensure!(
        group == group_of_crd && versions.contains(&version),
        "{}: the CRD of {kind} has no {}: use {group_of_crd}/{}",
        object.at("apiVersion"),
        object.api_version(),
        versions.join(" or ")
    );
    Ok(())
}

/// Fails at the first violation of `schema`, with its file and line. An object for which the schema lists no field
/// may hold anything.
pub fn check(document: &Document, schema: &KindSchema) -> Result<()> {
    check_for(document, schema, &[FAULTS_OF_A_PATCH, &[Fault::MissingField]].concat())
}

/// As `check`, for a part of an object.
pub fn check_patch(document: &Document, schema: &KindSchema) -> Result<()> {
    check_for(document, schema, FAULTS_OF_A_PATCH)
}

fn check_for(document: &Document, schema: &KindSchema, faults: &[Fault]) -> Result<()> {
    match violations(&document.value, schema, faults).first() {
        Some(violation) => bail!("{}: {violation}", document.at(&violation.path)),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTROLLER: &str = "apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: a
  labels: {app.io/version: one}
spec:
  parentResource: {apiVersion: v1, resource: pods}
  childResources:
    - {apiVersion: v1, resource: pods}
    - apiVersion: v1
      resource: services
      updateStrategy:
        method: InPlace
";

    #[test]
    fn a_mistake_is_pointed_out_with_its_line() {
        for (old, new, expected) in [
            ("", "", ""),
            (
                "method",
                "Methode",
                "f:13: spec.childResources[1].updateStrategy.Methode is not a known field: did you mean method?",
            ),
            ("method: InPlace", "metod:", "f:13: spec.childResources[1].updateStrategy.metod is not a known field"),
            ("InPlace", "Inplace", "f:13: spec.childResources[1].updateStrategy.method must be one of [\"OnDelete\""),
            ("      resource: services\n", "", "f:10: spec.childResources[1].resource is missing"),
            ("labels", "lables", "f:5: metadata.lables is not a known field: did you mean labels?"),
            ("one", "1.0", "f:5: metadata.labels.app.io/version must be of the type string: quote it"),
            (
                "kind: CompositeC",
                "kind: compositec",
                "f:2: metacontroller.k8s.io has no kind \"compositecontroller\": did",
            ),
            (
                "v1alpha1",
                "v1",
                "f:1: the CRD of CompositeController has no metacontroller.k8s.io/v1: use metacontroller",
            ),
            ("spec:", "zzz:", "f:6: zzz is not a known field"),
        ] {
            let documents = Document::parse("f".as_ref(), CONTROLLER.replace(old, new)).unwrap();
            let found = check_all(&documents, &[]).err().map(|error| error.to_string()).unwrap_or_default();
            assert!(found.starts_with(expected) && found.is_empty() == expected.is_empty(), "{found}");
        }
    }
}

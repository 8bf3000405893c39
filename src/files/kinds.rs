//! Discovery without a cluster: the kinds of Kubernetes, of Boathook, and of the CRDs in the user's files.

use anyhow::{Result, bail};
use serde_json::Value;

use super::{Document, schema, text};
use crate::api::crds;
use crate::object::{Resource, built_in, group_of};
use crate::schema::suggestion;

pub struct Kinds {
    definitions: Vec<Value>,
    /// The kinds that have no CRD in the files, and are known only from an object.
    pub guessed: Vec<Resource>,
}

impl Kinds {
    pub fn new(documents: &[Document]) -> Self {
        let given = documents.iter().filter(|document| document.is_definition()).map(|crd| crd.value.clone());
        Self { definitions: given.chain(crds::all()).collect(), guessed: Vec::new() }
    }

    /// Guesses a namespaced resource for the kind of `object`, unless the kind is known. Its plural is the most
    /// similar of `plurals`, or else the conventional plural.
    pub fn learn_from(&mut self, object: &Document, plurals: &[&str]) -> Result<()> {
        let (api_version, kind) = (object.api_version(), object.kind());
        let known = self.of_version(api_version);
        if known.iter().any(|resource| resource.kind == kind) {
            return Ok(());
        }
        if built_in::resources(api_version).next().is_some() {
            let hint = suggestion(kind, known.iter().map(|resource| &*resource.kind));
            bail!("{}: Kubernetes has no kind {kind:?} in {api_version:?}{hint}", object.at("kind"));
        }
        let conventional = built_in::plural_of(kind);
        let similarity = |plural: &&str| strsim::jaro(plural, &conventional);
        let unused = plurals.iter().copied().filter(|plural| known.iter().all(|resource| resource.plural != *plural));
        let plural =
            unused.filter(|plural| similarity(plural) > 0.7).max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
        self.guessed.push(Resource {
            has_status: true,
            ..Resource::new(api_version, kind, plural.unwrap_or(&conventional), true)
        });
        Ok(())
    }

    /// The known resources of a group, each with `api_version` as its version.
    pub fn of_version(&self, api_version: &str) -> Vec<Resource> {
        let specs =
            self.definitions.iter().map(|crd| &crd["spec"]).filter(|spec| spec["group"] == group_of(api_version));
        let custom = specs.map(|spec| {
            let (kind, plural) = (text(&spec["names"]["kind"]), text(&spec["names"]["plural"]));
            let version = schema::version_of(&self.definitions, api_version, kind);
            let has_status = version.is_none_or(|version| version["subresources"]["status"].is_object());
            Resource { has_status, ..Resource::new(api_version, kind, plural, spec["scope"] != "Cluster") }
        });
        let guessed = self.guessed.iter().filter(|resource| resource.api_version == api_version).cloned();
        built_in::resources(api_version).chain(custom).chain(guessed).collect()
    }

    /// Finds a resource. Returns `None` for a custom resource whose CRD was not given, and fails for an unknown
    /// resource in a built-in group.
    pub fn by_plural(&self, api_version: &str, plural: &str) -> Result<Option<Resource>> {
        let known = self.of_version(api_version);
        match known.iter().find(|resource| resource.plural == plural) {
            None if built_in::resources(api_version).next().is_some() => {
                let hint = suggestion(plural, known.iter().map(|resource| &*resource.plural));
                bail!("Kubernetes has no resource {plural:?} in {api_version:?}{hint}")
            }
            found => Ok(found.cloned()),
        }
    }

    /// The CRD of a resource, if it was given.
    pub fn definition(&self, resource: &Resource) -> Option<&Value> {
        let defines = |spec: &Value| spec["group"] == resource.group() && spec["names"]["kind"] == resource.kind;
        self.definitions.iter().find(|definition| defines(&definition["spec"]))
    }

    pub fn schema(&self, resource: &Resource) -> Option<&Value> {
        schema::version_of(&self.definitions, &resource.api_version, &resource.kind)?["schema"].get("openAPIV3Schema")
    }
}

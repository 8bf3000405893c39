//! What the merge needs from the server's OpenAPI v3 schema: list keys, their defaults, and which
//! objects are maps.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::object::Resource;

/// The models of one group version, by name.
#[derive(Default)]
pub struct Schemas(HashMap<String, Node>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Node {
    #[serde(rename = "$ref")]
    reference: Option<Box<str>>,
    all_of: Box<[Node]>,
    properties: BTreeMap<Box<str>, Box<Node>>,
    additional_properties: Option<AdditionalProperties>,
    items: Option<Box<Node>>,
    default: Option<Box<Value>>,
    #[serde(rename = "x-kubernetes-list-type")]
    list_type: Option<Box<str>>,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    list_keys: Box<[String]>,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Box<[GroupKind]>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum AdditionalProperties {
    Allowed(bool),
    Values(Box<Node>),
}

#[derive(Deserialize)]
struct GroupKind {
    group: String,
    kind: String,
}

impl Schemas {
    pub fn parse(document: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Document<'a> {
            #[serde(borrow)]
            components: Components<'a>,
        }
        #[derive(Deserialize)]
        struct Components<'a> {
            #[serde(borrow, default)]
            schemas: HashMap<String, &'a RawValue>,
        }
        // Each model is parsed on its own, so that a model that is nested too deep is the only one lost.
        let models = serde_json::from_slice::<Document>(document)?.components.schemas.into_iter();
        Ok(Self(models.filter_map(|(name, raw)| Some((name, serde_json::from_str(raw.get()).ok()?))).collect()))
    }

    /// The schema of a resource's kind, if this group version has one.
    pub fn kind(self: &Arc<Self>, resource: &Resource) -> Option<KindSchema> {
        let describes =
            |node: &Node| node.kinds.iter().any(|named| (&*named.group, &*named.kind) == resource.group_kind());
        let (model, _) = self.0.iter().find(|(_, node)| describes(node))?;
        Some(KindSchema { schemas: self.clone(), model: model.as_str().into() })
    }
}

/// The schema of one kind.
#[derive(Clone)]
pub struct KindSchema {
    schemas: Arc<Schemas>,
    model: Arc<str>,
}

impl KindSchema {
    /// The schema of only the metadata that every object has, for a kind whose server publishes no schema.
    pub fn metadata_only() -> Self {
        static SCHEMA: LazyLock<KindSchema> = LazyLock::new(|| KindSchema::from_model(json!({})));
        SCHEMA.clone()
    }

    /// Reads a schema that has no references, as a CRD has it.
    ///
    /// # Panics
    /// If `model` is not a schema.
    pub fn from_model(model: Value) -> Self {
        let node = serde_json::from_value(with_metadata(model)).expect("a valid schema");
        Self { schemas: Arc::new(Schemas([(String::new(), node)].into())), model: "".into() }
    }

    pub(super) fn root(&self) -> SchemaCursor<'_> {
        SchemaCursor { schemas: &self.schemas, node: self.schemas.0.get(&*self.model) }
    }
}

/// Adds the schema of `metadata`, as the server does when it publishes a CRD's schema.
pub fn with_metadata(mut model: Value) -> Value {
    model["properties"]["metadata"] = json!({"properties": {
        "labels": {"additionalProperties": true},
        "annotations": {"additionalProperties": true},
        "finalizers": {"x-kubernetes-list-type": "set"},
        "ownerReferences": {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["uid"]},
    }});
    model
}

/// A position in a schema. If the schema does not describe a position, it describes nothing below it either.
#[derive(Clone, Copy)]
pub(super) struct SchemaCursor<'a> {
    schemas: &'a Schemas,
    node: Option<&'a Node>,
}

impl<'a> SchemaCursor<'a> {
    /// The first value that `get` finds along the chain of `$ref` and `allOf`.
    fn find<T>(self, get: impl FnMut(&'a Node) -> Option<T>) -> Option<T> {
        const LONGEST_CHAIN: usize = 8;
        let target = |node: &&'a Node| match &node.reference {
            Some(reference) => self.schemas.0.get(reference.rsplit('/').next()?),
            None => node.all_of.first(),
        };
        std::iter::successors(self.node, target).take(LONGEST_CHAIN).find_map(get)
    }

    pub fn field(self, name: &str) -> Self {
        let node = self.find(|node| match (node.properties.get(name), &node.additional_properties) {
            (Some(field), _) | (None, Some(AdditionalProperties::Values(field))) => Some(&**field),
            _ => None,
        });
        Self { node, ..self }
    }

    pub fn item(self) -> Self {
        Self { node: self.find(|node| node.items.as_deref()), ..self }
    }

    pub fn is_map(self) -> bool {
        self.find(|node| node.additional_properties.as_ref())
            .is_some_and(|additional| !matches!(additional, AdditionalProperties::Allowed(false)))
    }

    pub fn is_set(self) -> bool {
        self.find(|node| node.list_type.as_deref()) == Some("set")
    }

    pub fn list_keys(self) -> Option<&'a [String]> {
        self.find(|node| Some(&*node.list_keys).filter(|keys| !keys.is_empty()))
    }

    pub fn default(self) -> Option<&'a Value> {
        self.find(|node| node.default.as_deref())
    }
}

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
    additional_properties: Option<Additional>,
    items: Option<Box<Node>>,
    default: Option<Box<Value>>,
    #[serde(rename = "x-kubernetes-list-type")]
    list_type: Option<Box<str>>,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    list_keys: Box<[String]>,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Box<[ModelKind]>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Additional {
    Allowed(bool),
    Values(Box<Node>),
}

#[derive(Deserialize)]
struct ModelKind {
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
        // One by one, so that a model nested too deep does not take its neighbours along.
        let models = serde_json::from_slice::<Document>(document)?.components.schemas.into_iter();
        Ok(Self(models.filter_map(|(name, raw)| Some((name, serde_json::from_str(raw.get()).ok()?))).collect()))
    }

    pub fn kind(self: &Arc<Self>, resource: &Resource) -> Option<KindSchema> {
        let describes = |node: &Node| node.kinds.iter().any(|it| (&*it.group, &*it.kind) == resource.group_kind());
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
    /// For a kind whose server publishes no schema: what holds for every object.
    pub fn metadata_only() -> Self {
        static SCHEMA: LazyLock<KindSchema> = LazyLock::new(|| KindSchema::from_model(json!({})));
        SCHEMA.clone()
    }

    /// From a schema without references, as a CRD has it.
    ///
    /// # Panics
    /// If `model` is not a schema.
    pub fn from_model(model: Value) -> Self {
        let node = serde_json::from_value(with_metadata(model)).expect("a valid schema");
        Self { schemas: Arc::new(Schemas([(String::new(), node)].into())), model: "".into() }
    }

    pub(super) fn root(&self) -> Shape<'_> {
        Shape { schemas: &self.schemas, node: self.schemas.0.get(&*self.model) }
    }
}

/// Adds what the server adds to the schema of a CRD.
pub fn with_metadata(mut model: Value) -> Value {
    model["properties"]["metadata"] = json!({"properties": {
        "labels": {"additionalProperties": true},
        "annotations": {"additionalProperties": true},
        "finalizers": {"x-kubernetes-list-type": "set"},
        "ownerReferences": {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["uid"]},
    }});
    model
}

/// A place in a schema. Where the schema is silent, so is every place below.
#[derive(Clone, Copy)]
pub(super) struct Shape<'a> {
    schemas: &'a Schemas,
    node: Option<&'a Node>,
}

impl<'a> Shape<'a> {
    /// The first answer along the chain of references.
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
            (Some(field), _) | (None, Some(Additional::Values(field))) => Some(&**field),
            _ => None,
        });
        Self { node, ..self }
    }

    pub fn item(self) -> Self {
        Self { node: self.find(|node| node.items.as_deref()), ..self }
    }

    pub fn is_map(self) -> bool {
        self.find(|node| node.additional_properties.as_ref())
            .is_some_and(|it| !matches!(it, Additional::Allowed(false)))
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

//! An object as raw JSON, plus a header with the metadata that caches and ownership need.
//!
//! Most objects are only ever filtered by their header or copied into a hook request, so no tree is built for them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Fields, Key, Resource, fingerprint, group_of};

/// Names the DecoratorController that an attachment belongs to.
pub const DECORATOR_ANNOTATION: &str = "metacontroller.k8s.io/decorator-controller";

/// An object as the API server sent it. A cache drops the body of an object that no subscriber wants.
#[derive(Clone)]
pub struct Object {
    key: Key,
    /// The header's strings in one allocation, in the order of `HeaderField`.
    text: Box<str>,
    /// Where each of those strings ends in `text`.
    ends: [u32; HeaderField::Labels as usize + 1],
    version: u64,
    generation: i64,
    terminating: bool,
    grace_is_over: bool,
    has_kind: bool,
    is_paused: bool,
    is_kept: bool,
    body: Option<Box<RawValue>>,
}

#[derive(Clone, Copy)]
enum HeaderField {
    Uid,
    OwnerApiVersion,
    OwnerKind,
    OwnerName,
    OwnerUid,
    Decorator,
    Finalizers,
    Labels,
}

/// The owner reference that has `controller: true`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner<'a> {
    pub group_kind: (&'a str, &'a str),
    pub name: &'a str,
    pub uid: &'a str,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    kind: Option<IgnoredAny>,
    #[serde(borrow)]
    metadata: Metadata<'a>,
}

/// A string that borrows from the input unless it has escapes.
#[derive(Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct CowStr<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
struct Metadata<'a> {
    name: CowStr<'a>,
    namespace: CowStr<'a>,
    uid: CowStr<'a>,
    resource_version: CowStr<'a>,
    generation: i64,
    deletion_timestamp: Option<IgnoredAny>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Option<BTreeMap<CowStr<'a>, CowStr<'a>>>,
    annotations: Option<Annotations<'a>>,
    finalizers: Option<Vec<CowStr<'a>>>,
    owner_references: Option<Vec<OwnerReference<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Annotations<'a> {
    #[serde(rename = "metacontroller.k8s.io/decorator-controller")]
    decorator: CowStr<'a>,
    #[serde(rename = "boathook/paused")]
    paused: CowStr<'a>,
    #[serde(rename = "boathook/deletion-policy")]
    deletion_policy: CowStr<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
struct OwnerReference<'a> {
    api_version: CowStr<'a>,
    kind: CowStr<'a>,
    name: CowStr<'a>,
    uid: CowStr<'a>,
    controller: Option<bool>,
}

impl Object {
    /// Parses the header. The rest is skipped without recursion, so an object may be nested to any depth.
    pub fn parse(raw: &RawValue) -> serde_json::Result<Self> {
        let Envelope { kind, metadata } = serde_json::from_str(raw.get())?;
        let mut owners = metadata.owner_references.into_iter().flatten();
        let owner = owners.find(|owner| owner.controller == Some(true)).unwrap_or_default();
        // The server allows neither `,` nor `=` in finalizers and labels.
        let finalizers = metadata.finalizers.iter().flatten().flat_map(|name| [&*name.0, ","]);
        let labels = metadata.labels.iter().flatten().flat_map(|(key, value)| [&*key.0, "=", &*value.0, ","]);
        let annotations = metadata.annotations.unwrap_or_default();
        let header_fields: [&str; _] = [
            &metadata.uid.0,
            &owner.api_version.0,
            &owner.kind.0,
            &owner.name.0,
            &owner.uid.0,
            &annotations.decorator.0,
            &finalizers.collect::<String>(),
            &labels.collect::<String>(),
        ];
        let mut end = 0;
        Ok(Self {
            key: Key::new(&metadata.namespace.0, &metadata.name.0),
            text: header_fields.concat().into(),
            ends: header_fields.map(|field| {
                end += field.len() as u32;
                end
            }),
            version: metadata.resource_version.0.parse().unwrap_or(0),
            generation: metadata.generation,
            terminating: metadata.deletion_timestamp.is_some(),
            grace_is_over: metadata.deletion_grace_period_seconds == Some(0),
            has_kind: kind.is_some(),
            is_paused: annotations.paused.0 == "true",
            is_kept: annotations.deletion_policy.0 == "Orphan",
            body: Some(raw.to_owned()),
        })
    }

    pub fn from_slice(json: &[u8]) -> serde_json::Result<Self> {
        Self::parse(serde_json::from_slice(json)?)
    }

    pub fn from_tree(tree: &Value) -> serde_json::Result<Self> {
        Self::parse(&serde_json::value::to_raw_value(tree)?)
    }

    /// Adds `apiVersion` and `kind`, which the items in a list of a built-in kind lack.
    pub fn with_kind(mut self, resource: &Resource) -> Self {
        if let Some(body) = &self.body
            && !self.has_kind
        {
            let kind = Value::from(&*resource.kind);
            let api_version = Value::from(&*resource.api_version);
            let start = format!(r#"{{"kind":{kind},"apiVersion":{api_version},"#);
            self.body = RawValue::from_string([&start, &body.get()[1..]].concat()).ok();
            self.has_kind = true;
        }
        self
    }

    /// A copy without the body.
    pub fn header(&self) -> Self {
        Self { key: self.key.clone(), text: self.text.clone(), body: None, ..*self }
    }

    /// Rebuilds as much of the object as the header holds.
    pub fn sketch(&self, resource: &Resource) -> Value {
        let owner = self.controller().map(|Owner { group_kind: (_, kind), name, uid }| {
            let api_version = self.controller_api_version();
            json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}])
        });
        json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {
            "name": self.key.name(),
            "namespace": self.key.namespace(),
            "uid": self.uid(),
            "labels": BTreeMap::from_iter(self.labels()),
            "ownerReferences": owner,
            "annotations": self.is_kept.then(|| json!({"boathook/deletion-policy": "Orphan"})),
        }})
    }

    /// Clears the resourceVersion. A cache then accepts a dry run's reply, although its version is no newer, and a
    /// delete goes through whatever the object's version is by then.
    pub fn without_version(self) -> Self {
        Self { version: 0, ..self }
    }

    fn header_field(&self, field: HeaderField) -> &str {
        let index = field as usize;
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        &self.text[start as usize..self.ends[index] as usize]
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn uid(&self) -> &str {
        self.header_field(HeaderField::Uid)
    }

    /// The resourceVersion, or 0 from a server whose versions are not numbers.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// `metadata.generation`, or 0 for a kind that has none.
    pub fn generation(&self) -> i64 {
        self.generation
    }

    pub fn is_terminating(&self) -> bool {
        self.terminating
    }

    /// Whether nothing holds a terminating object any more, so that the server has removed it.
    pub fn is_removed(&self) -> bool {
        self.terminating && self.grace_is_over && self.header_field(HeaderField::Finalizers).is_empty()
    }

    /// The owner reference that has `controller: true`, if any.
    pub fn controller(&self) -> Option<Owner<'_>> {
        let uid = self.header_field(HeaderField::OwnerUid);
        let group_kind =
            (group_of(self.header_field(HeaderField::OwnerApiVersion)), self.header_field(HeaderField::OwnerKind));
        (!uid.is_empty()).then(|| Owner { group_kind, name: self.header_field(HeaderField::OwnerName), uid })
    }

    /// The `apiVersion` in the owner reference of the controller. It is empty if there is no controller.
    pub fn controller_api_version(&self) -> &str {
        self.header_field(HeaderField::OwnerApiVersion)
    }

    pub fn is_controlled_by(&self, parent: &Object) -> bool {
        self.controller().is_some_and(|owner| owner.uid == parent.uid())
    }

    /// The name of the DecoratorController that this attachment belongs to.
    pub fn decorator(&self) -> Option<&str> {
        Some(self.header_field(HeaderField::Decorator)).filter(|name| !name.is_empty())
    }

    /// Whether the object is annotated with `boathook/paused: "true"`.
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Whether the object is annotated with `boathook/deletion-policy: Orphan`.
    pub fn is_kept(&self) -> bool {
        self.is_kept
    }

    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        self.header_field(HeaderField::Finalizers).split_terminator(',')
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().any(|finalizer| finalizer == name)
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.header_field(HeaderField::Labels).split_terminator(',').filter_map(|label| label.split_once('='))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn has_body(&self) -> bool {
        self.body.is_some()
    }

    pub fn bytes_in_memory(&self) -> usize {
        size_of::<Self>()
            + self.key.as_str().len()
            + self.text.len()
            + self.body.as_ref().map_or(0, |it| it.get().len())
    }

    /// Whether both have a body, and it is the same byte for byte.
    pub fn has_same_body_as(&self, other: &Self) -> bool {
        self.body.as_ref().zip(other.body.as_ref()).is_some_and(|(own, other)| own.get() == other.get())
    }

    pub fn body(&self) -> Result<&RawValue> {
        self.body.as_deref().with_context(|| format!("{} is not in the cache yet", self.key))
    }

    pub fn fields(&self) -> Result<Fields<'_>> {
        Ok(Fields::parse(self.body()?)?)
    }

    /// Reads the part of the object that `T` describes.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_str(self.body()?.get()).with_context(|| format!("cannot read {}", self.key))
    }

    /// The `status`, or null if it is absent or cannot be read.
    pub fn status(&self) -> Value {
        self.fields().ok().and_then(|fields| fields.get("status").ok()).unwrap_or_default()
    }

    pub fn tree(&self) -> Result<Value> {
        self.decode()
    }

    /// `status.observedGeneration`, if it is behind the object's own.
    pub fn lagging_generation(&self) -> Option<i64> {
        #[derive(Deserialize)]
        struct Envelope {
            status: Status,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            observed_generation: i64,
        }
        Some(self.decode::<Envelope>().ok()?.status.observed_generation).filter(|seen| *seen < self.generation)
    }

    pub fn annotations(&self) -> Result<BTreeMap<String, String>> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            annotations: Option<BTreeMap<String, String>>,
        }
        Ok(self.decode::<Envelope>()?.metadata.annotations.unwrap_or_default())
    }

    /// A hash that changes with the spec, the labels or the annotations, and not with the status.
    pub fn edit_fingerprint(&self) -> Result<u64> {
        // A generation stands for the content. Without one, as on a ConfigMap, the content itself is hashed.
        let fields = if self.generation == 0 { self.fields()? } else { Fields::default() };
        let content = fields.iter().filter(|(name, _)| !matches!(*name, "metadata" | "status"));
        let content: Vec<_> = content.map(|(name, value)| (name, value.get())).collect();
        Ok(fingerprint((
            self.uid(),
            self.generation,
            self.header_field(HeaderField::Labels),
            self.annotations()?,
            content,
        )))
    }
}

/// Leaves the body out: it may be a Secret.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.key, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_holds_what_claims_need() {
        let object = Object::from_tree(&json!({"metadata": {
            "name": "a", "namespace": "n", "uid": "u", "resourceVersion": "12", "generation": 3,
            "labels": {"x": "1", "empty": ""}, "finalizers": ["f/one", "f/two"],
            "annotations": {DECORATOR_ANNOTATION: "d", "other": "x"},
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Pod", "name": "not", "uid": "1"},
                {"apiVersion": "apps/v1", "kind": "Deployment", "name": "p\"q", "uid": "2", "controller": true},
            ],
        }}))
        .unwrap();
        assert_eq!((object.key().as_str(), object.uid(), object.version(), object.generation()), ("n/a", "u", 12, 3));
        assert_eq!(object.controller(), Some(Owner { group_kind: ("apps", "Deployment"), name: "p\"q", uid: "2" }));
        assert_eq!(object.labels().collect::<Vec<_>>(), [("empty", ""), ("x", "1")]);
        assert_eq!(object.decorator(), Some("d"));
        assert!(object.has_finalizer("f/two") && !object.has_finalizer("f"));
    }

    #[test]
    fn any_depth_passes_and_can_be_edited() {
        let deep = format!("{}{}", "[".repeat(9_000), "]".repeat(9_000));
        let object = Object::from_slice(format!(r#"{{"metadata":{{"name":"a"}},"spec":{deep}}}"#).as_bytes()).unwrap();
        let mut fields = object.fields().unwrap();
        fields.edit_metadata("finalizers", |names: &mut Vec<String>| names.push("f".into())).unwrap();
        let expected = format!(r#"{{"metadata":{{"finalizers":["f"],"name":"a"}},"spec":{deep}}}"#);
        assert_eq!(serde_json::to_string(&fields).unwrap(), expected);
    }

    #[test]
    fn a_list_item_gets_its_kind() {
        let item = Object::from_slice(br#"{"metadata":{"name":"a"}}"#).unwrap();
        let typed = item.with_kind(&Resource::new("v1", "Pod", "pods", true));
        assert_eq!(typed.tree().unwrap(), json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}));
    }

    #[test]
    fn content_counts_as_an_edit_where_there_is_no_generation() {
        let print = |data: &str, status: &str| {
            let tree = json!({"metadata": {"name": "a"}, "data": data, "status": status});
            Object::from_tree(&tree).unwrap().edit_fingerprint().unwrap()
        };
        assert_eq!(print("a", "x"), print("a", "y"));
        assert_ne!(print("a", "x"), print("b", "x"));
    }
}

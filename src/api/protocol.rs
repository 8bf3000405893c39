//! What hooks are sent and what they answer.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, schema_for};
use serde::de::{Error, Unexpected};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::limits;
use crate::object::selector::LabelSelector;

type AnyObject = Map<String, Value>;
type AnyObjects = BTreeMap<String, BTreeMap<String, AnyObject>>;

/// Objects by `<Kind>.<apiVersion>`, then by `name`, `namespace/name` or `cluster/namespace/name`.
pub type ObjectMaps<'a> = BTreeMap<&'a str, BTreeMap<Cow<'a, str>, &'a RawValue>>;

/// Keys to set, or with null to remove.
pub type MetadataPatch = BTreeMap<String, Option<String>>;

/// The request to a CompositeController's sync or finalize hook.
#[derive(Serialize, JsonSchema)]
pub struct CompositeRequest<'a> {
    /// The CompositeController, as it was when it started.
    #[schemars(with = "AnyObject")]
    pub controller: &'a RawValue,
    #[schemars(with = "AnyObject")]
    pub parent: &'a RawValue,
    /// The observed children, by `<Kind>.<apiVersion>` and then by name.
    #[schemars(with = "AnyObjects")]
    pub children: ObjectMaps<'a>,
    /// The objects that the customize hook asked for, keyed like `children`.
    #[schemars(with = "AnyObjects")]
    pub related: ObjectMaps<'a>,
    /// True exactly when the finalize hook is the one called.
    pub finalizing: bool,
    /// Only if a rule has `anyCluster`: the clusters that cannot be read. Their children are missing from this request.
    #[serde(rename = "unavailableClusters", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>")]
    pub unavailable_clusters: Option<Vec<&'a str>>,
}

/// The request to a DecoratorController's sync or finalize hook.
#[derive(Serialize, JsonSchema)]
pub struct DecoratorRequest<'a> {
    /// The DecoratorController, as it was when it started.
    #[schemars(with = "AnyObject")]
    pub controller: &'a RawValue,
    /// The target.
    #[schemars(with = "AnyObject")]
    pub object: &'a RawValue,
    /// The observed attachments, by `<Kind>.<apiVersion>` and then by name.
    #[schemars(with = "AnyObjects")]
    pub attachments: ObjectMaps<'a>,
    /// The objects that the customize hook asked for, keyed like `attachments`.
    #[schemars(with = "AnyObjects")]
    pub related: ObjectMaps<'a>,
    /// True exactly when the finalize hook is the one called.
    pub finalizing: bool,
    /// Only if a rule has `anyCluster`: the clusters that cannot be read. Their children are missing from this request.
    #[serde(rename = "unavailableClusters", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>")]
    pub unavailable_clusters: Option<Vec<&'a str>>,
}

/// The request to a customize hook.
#[derive(Serialize, JsonSchema)]
pub struct CustomizeRequest<'a> {
    #[schemars(with = "AnyObject")]
    pub controller: &'a RawValue,
    /// The parent, or a decorator's target.
    #[schemars(with = "AnyObject")]
    pub parent: &'a RawValue,
}

/// The reply of a CompositeController's sync or finalize hook.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CompositeReply {
    /// Replaces the parent's status. `observedGeneration` is added.
    pub status: Option<RawObject>,
    /// Every child that should exist. Observed children that are not listed are deleted, also if this key is absent.
    #[serde(default, deserialize_with = "limits::children")]
    pub children: Option<Vec<Child>>,
    /// Sync this parent again after so many seconds, once.
    pub resync_after_seconds: Option<f64>,
    /// From the finalize hook: clean-up is done, so remove the finalizer.
    pub finalized: Option<bool>,
    /// Events to record on the parent.
    #[schemars(with = "Option<Vec<HookEvent>>")]
    pub events: Option<Box<RawValue>>,
}

/// The reply of a DecoratorController's sync or finalize hook.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DecoratorReply {
    /// Labels to set on the target. Null removes one; others stay.
    pub labels: Option<MetadataPatch>,
    /// Annotations to set on the target. Null removes one; others stay.
    pub annotations: Option<MetadataPatch>,
    /// Replaces the target's status. Null leaves it alone.
    pub status: Option<RawObject>,
    /// Every attachment that should exist. Observed ones that are not listed are deleted, also if this key is absent.
    #[serde(default, deserialize_with = "limits::children")]
    pub attachments: Option<Vec<Child>>,
    /// Sync this target again after so many seconds, once.
    pub resync_after_seconds: Option<f64>,
    /// From the finalize hook: clean-up is done, so remove the finalizer.
    pub finalized: Option<bool>,
    /// Events to record on the target.
    #[schemars(with = "Option<Vec<HookEvent>>")]
    pub events: Option<Box<RawValue>>,
}

/// A Kubernetes Event.
#[derive(Clone, Debug, PartialEq, Hash, JsonSchema)]
pub struct HookEvent {
    /// The default is `Normal`.
    #[schemars(rename = "type", with = "Option<EventKind>")]
    pub kind: EventKind,
    /// A short word in CamelCase.
    #[schemars(length(min = 1, max = 128))]
    pub reason: String,
    #[schemars(with = "Option<String>")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, JsonSchema)]
pub enum EventKind {
    Normal,
    Warning,
}

/// A JSON object, left unparsed.
#[derive(Debug, JsonSchema)]
#[schemars(with = "AnyObject", inline)]
pub struct RawObject(pub Box<RawValue>);

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(deserializer)?;
        limits::check_size(raw.get()).map_err(D::Error::custom)?;
        let found = match raw.get().as_bytes() {
            [b'{', ..] => return Ok(Self(raw.to_owned())),
            [b'[', ..] => "list",
            [b'"', ..] => "string",
            [b'n', ..] => "null",
            [b't' | b'f', ..] => "boolean",
            _ => "number",
        };
        Err(D::Error::invalid_type(Unexpected::Other(found), &"an object"))
    }
}

/// A Kubernetes object with the fields that the hook cares about.
#[derive(Debug, JsonSchema)]
#[schemars(with = "ChildHead")]
pub struct Child {
    pub head: ChildHead,
    pub raw: Box<RawValue>,
    /// The name in `head` was made from its `generateName`, and is not in `raw`.
    pub has_generated_name: bool,
}

impl<'de> Deserialize<'de> for Child {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let RawObject(raw) = RawObject::deserialize(deserializer)?;
        let head: ChildHead = match serde_path_to_error::deserialize(&*raw) {
            // Derived code refuses a repeated key, while a tree keeps the later one.
            Err(error) if is_repeated_key(&error) => {
                let tree = serde_json::from_str::<Value>(raw.get()).map_err(D::Error::custom)?;
                serde_path_to_error::deserialize(tree).map_err(D::Error::custom)?
            }
            head => head.map_err(D::Error::custom)?,
        };
        if head.metadata.name.is_none() && head.metadata.generate_name.is_none() {
            return Err(D::Error::custom("metadata: missing field `name` or `generateName`"));
        }
        Ok(Self { head, raw, has_generated_name: false })
    }
}

/// serde has no kind of error for this, only the message.
pub fn is_repeated_key(error: &impl fmt::Display) -> bool {
    error.to_string().contains("duplicate field")
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(inline)]
pub struct ChildHead {
    pub api_version: String,
    pub kind: String,
    pub metadata: ChildMetadata,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct ChildMetadata {
    pub name: Option<String>,
    /// Without a `name`, a new child is created whose name begins with this. Later replies must give that name.
    pub generate_name: Option<String>,
    /// The default is the parent's namespace.
    pub namespace: Option<String>,
    pub labels: Option<MetadataPatch>,
    pub annotations: Option<MetadataPatch>,
}

/// The reply of a customize hook.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomizeReply {
    pub related_resources: Option<Vec<RelatedRule>>,
}

/// Selects related objects. A rule without a filter selects every object of the resource.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct RelatedRule {
    pub api_version: String,
    /// The lower-case plural name, such as `secrets`.
    pub resource: String,
    pub label_selector: Option<LabelSelector>,
    /// Search the namespaces that have these labels. Not together with `namespace` or `names`.
    pub namespace_selector: Option<LabelSelector>,
    pub namespace: Option<String>,
    /// Not together with a selector.
    pub names: Option<Vec<String>>,
}

/// The JSON Schemas, by the name of their file in `hooks/schemas`.
pub fn schemas() -> [(&'static str, Schema); 6] {
    [
        ("composite-request", schema_for!(CompositeRequest)),
        ("composite-reply", schema_for!(CompositeReply)),
        ("decorator-request", schema_for!(DecoratorRequest)),
        ("decorator-reply", schema_for!(DecoratorReply)),
        ("customize-request", schema_for!(CustomizeRequest)),
        ("customize-reply", schema_for!(CustomizeReply)),
    ]
}

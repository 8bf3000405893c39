//! A hook's answer, checked whole before anything is written.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::family::UID_LABEL;
use super::marks::Marks;
use super::{Family, Objects};
use crate::api::annotations::LIFECYCLE_PREFIX;
use crate::api::ledger;
use crate::api::protocol::{Child, CompositeReply, DecoratorReply, MetadataPatch};
use crate::merge::{self, last_applied};
use crate::object::selector::Selector;
use crate::object::{DECORATOR_ANNOTATION, Key, Object, Resource, fingerprint};

/// The reply of either kind of controller.
#[derive(Debug, Default)]
pub struct Answer {
    pub children: Vec<Child>,
    pub status: Option<Box<RawValue>>,
    pub labels: MetadataPatch,
    pub annotations: MetadataPatch,
    pub resync_after: Option<Duration>,
    pub finalized: bool,
    pub events: Option<Box<RawValue>>,
}

impl From<CompositeReply> for Answer {
    fn from(reply: CompositeReply) -> Self {
        Self {
            children: reply.children.unwrap_or_default(),
            status: reply.status.map(|status| status.0),
            resync_after: delay(reply.resync_after_seconds),
            finalized: reply.finalized == Some(true),
            events: reply.events,
            ..Self::default()
        }
    }
}

impl From<DecoratorReply> for Answer {
    fn from(reply: DecoratorReply) -> Self {
        let DecoratorReply { labels, annotations, status, attachments, resync_after_seconds, finalized, events } =
            reply;
        Self {
            labels: labels.unwrap_or_default(),
            annotations: annotations.unwrap_or_default(),
            ..CompositeReply { status, children: attachments, resync_after_seconds, finalized, events }.into()
        }
    }
}

/// Beyond ten years a timer means never, and clock arithmetic would overflow.
fn delay(seconds: Option<f64>) -> Option<Duration> {
    seconds.filter(|seconds| *seconds > 0.0 && *seconds < 3e8).map(Duration::from_secs_f64)
}

/// One child that the hook wants.
#[derive(Debug)]
pub struct Desired {
    /// In the version that the hook used.
    pub resource: Arc<Resource>,
    /// The index into `ResolvedSpec::children`, unless the kind is undeclared.
    pub kind: Option<usize>,
    pub key: Key,
    pub labels: MetadataPatch,
    pub marks: Marks,
    /// Otherwise it is created, and never looked at again.
    pub is_managed: bool,
    /// It is let go instead of deleted, on the hook's word or on that of the live object.
    pub is_kept: bool,
    /// An owner reference could not reach it.
    pub is_outside: bool,
    raw: Box<RawValue>,
}

impl Desired {
    /// Equal for two answers that are the same byte for byte.
    pub fn fingerprint(&self) -> u64 {
        fingerprint(self.raw.get())
    }

    pub fn is_ownerless(&self) -> bool {
        self.is_kept || self.is_outside
    }

    /// Whether its parent's ledger has it.
    pub fn is_listed(&self) -> bool {
        self.is_managed && self.is_ownerless()
    }

    /// `observed` goes with `ResolvedSpec::children`.
    pub fn live_in<'a>(&self, observed: &'a [Objects]) -> Option<&'a Arc<Object>> {
        observed[self.kind?].get(&self.key)
    }

    /// What tells children apart, whatever their version.
    pub fn identity(&self) -> ((&str, &str), &Key) {
        (self.resource.group_kind(), &self.key)
    }
}

impl std::fmt::Display for Desired {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.resource.kind, self.key)
    }
}

impl Family<'_> {
    /// `resources` has the resource of each child. Of two children with one identity the last wins.
    pub fn desire(&self, children: Vec<Child>, resources: Vec<Arc<Resource>>) -> Result<Vec<Desired>> {
        let list = if self.policy.is_composite() { "children" } else { "attachments" };
        let mut desired: Vec<Desired> = Vec::with_capacity(children.len());
        let mut positions = HashMap::with_capacity(children.len());
        for (index, (child, resource)) in children.into_iter().zip(&resources).enumerate() {
            let child = self.identify(child, resource).with_context(|| format!("{list}[{index}]"))?;
            match *positions.entry((resource.group_kind(), child.key.clone())).or_insert(desired.len()) {
                position if position == desired.len() => desired.push(child),
                position => desired[position] = child,
            }
        }
        Ok(desired)
    }

    fn identify(&self, Child { head, raw }: Child, resource: &Arc<Resource>) -> Result<Desired> {
        let metadata = head.metadata;
        let namespace = match metadata.namespace.as_deref() {
            _ if !resource.namespaced => "",
            None | Some("") => self.namespace(),
            Some(namespace) => namespace,
        };
        let is_segment = |text: &str| !matches!(text, "." | "..") && !text.contains(['/', '%']);
        ensure!(!metadata.name.is_empty(), "metadata.name is empty");
        let key = Key::new(namespace, &metadata.name);
        ensure!(is_segment(&metadata.name) && is_segment(namespace), "{:?} is not a valid name", key.as_str());
        ensure!(
            !resource.namespaced || !namespace.is_empty(),
            "{} {} needs a metadata.namespace, since its parent has none",
            resource.kind,
            metadata.name
        );
        let exact = self.policy.children.iter().position(|kind| kind.resource == *resource);
        let kind = exact.or_else(|| self.policy.child_kind(resource.group_kind()));
        let (marks, is_managed) = (
            Marks::desired(&raw)?,
            kind.is_some_and(|kind| self.policy.children[kind].reaches(self.parent.key(), &key)),
        );
        Ok(Desired {
            resource: resource.clone(),
            kind,
            labels: metadata.labels.unwrap_or_default(),
            is_managed,
            is_kept: marks.keeps(),
            is_outside: is_managed && !self.can_own(&key),
            key,
            marks,
            raw,
        })
    }

    /// A child that misses the selector would be released as soon as it is created.
    pub fn check_labels(&self, desired: &[Desired], selector: &Selector) -> Result<()> {
        let added = |key: &str| (self.policy.generates_selector && key == UID_LABEL).then(|| self.parent.uid());
        for child in desired {
            let label = |key: &str| child.labels.get(key).and_then(Option::as_deref).or_else(|| added(key));
            ensure!(selector.matches(label), "the labels of {child} do not match the parent's selector");
        }
        Ok(())
    }

    /// The hook's object as the record holds it: with its namespace and the family's mark.
    pub fn stamped(&self, desired: &Desired) -> Result<Value> {
        let mut object: Value =
            serde_json::from_str(desired.raw.get()).with_context(|| format!("invalid {desired}"))?;
        let Some(metadata) = object["metadata"].as_object_mut() else { bail!("metadata of {desired} is no object") };
        if metadata.get("namespace").and_then(Value::as_str).is_none_or(str::is_empty) {
            match self.namespace() {
                "" => metadata.remove("namespace"),
                namespace => metadata.insert("namespace".into(), namespace.into()),
            };
        }
        // A hook may echo what only Boathook sets.
        metadata.retain(|name, value| match (&**name, value) {
            ("ownerReferences", Value::Array(owners)) if desired.is_ownerless() => {
                owners.retain(|owner| owner["uid"] != self.parent.uid());
                !owners.is_empty()
            }
            ("labels", Value::Object(labels)) => {
                let count = labels.len();
                labels.retain(|key, _| !ledger::LABELS.contains(&&**key));
                !labels.is_empty() || count == 0
            }
            ("annotations", Value::Object(annotations)) => {
                annotations.retain(|key, _| key != last_applied::ANNOTATION && !key.starts_with(LIFECYCLE_PREFIX));
                true
            }
            _ => true,
        });
        let metadata = &mut object["metadata"];
        desired.marks.iter().for_each(|(key, value)| metadata["annotations"][key] = value.into());
        if !self.policy.is_composite() {
            metadata["annotations"][DECORATOR_ANNOTATION] = self.policy.name.as_str().into();
        } else if self.policy.generates_selector && metadata["labels"][UID_LABEL].is_null() {
            metadata["labels"][UID_LABEL] = self.parent.uid().into();
        }
        Ok(object)
    }

    /// As kubectl would take it: with no owner, no record, and a namespace only if its kind has one.
    pub fn stamped_in_place(&self, desired: &Desired) -> Result<Value> {
        let mut object = self.stamped(desired)?;
        if let Some(metadata) = object["metadata"].as_object_mut().filter(|_| !desired.resource.namespaced) {
            metadata.remove("namespace");
        }
        Ok(object)
    }

    /// The body that creates the child, or that server-side apply sends.
    pub fn body(&self, desired: &Desired, server_side: bool) -> Result<Value> {
        let mut body = self.stamped(desired)?;
        if server_side {
            merge::strip_server_fields(&mut body);
            merge::normalize_numbers(&mut body);
        } else {
            body = merge::creation(&body);
        }
        let metadata = &mut body["metadata"];
        metadata["namespace"] = desired.key.namespace().into();
        if desired.is_listed() {
            self.index().into_iter().for_each(|(key, value)| metadata["labels"][key] = value.into());
        }
        if desired.is_ownerless() {
            return Ok(body);
        }
        match &mut metadata["ownerReferences"] {
            Value::Array(owners) if owners.iter().any(|owner| owner["uid"] == self.parent.uid()) => {}
            Value::Array(owners) => owners.push(self.owner_reference()),
            owners @ Value::Null => *owners = json!([self.owner_reference()]),
            _ => bail!("metadata.ownerReferences of {desired} is not a list"),
        }
        Ok(body)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn the_record_has_the_stamps_and_no_owner() {
        let policy = composite(json!({}));
        let family = family(&policy, json!({}));
        let mut child = pod("a");
        child["metadata"]["annotations"] = json!({last_applied::ANNOTATION: "echoed"});
        let body = family.body(&desire(&family, &[child]).unwrap()[0], false).unwrap();
        let metadata = json!({"annotations": {}, "labels": {UID_LABEL: PARENT_UID}, "name": "a", "namespace": "ns"});
        let expected = format!(r#"{{"apiVersion":"v1","kind":"Pod","metadata":{metadata}}}"#);
        assert_eq!(last_applied::text(&body), Some(&*expected));
        assert_eq!(body["metadata"]["ownerReferences"], json!([family.owner_reference()]));
    }

    #[test]
    fn the_last_of_one_identity_wins_in_the_place_of_the_first() {
        let policy = composite(json!({}));
        let family = family(&policy, json!({}));
        let mut again = pod("a");
        again["metadata"]["namespace"] = json!("ns");
        again["spec"] = json!("last");
        let desired = desire(&family, &[pod("a"), pod("b"), again]).unwrap();
        let specs: Vec<_> = desired.iter().map(|child| family.stamped(child).unwrap()["spec"].take()).collect();
        assert_eq!(specs, [json!("last"), json!(null)]);
    }

    #[test]
    fn a_name_that_is_no_path_segment_is_refused() {
        let policy = composite(json!({}));
        for name in ["", "..", "a/status", "a%2F"] {
            let error = desire(&family(&policy, json!({})), &[pod("fine"), pod(name)]).unwrap_err();
            assert_eq!(error.to_string(), "children[1]", "{name}");
        }
    }
}

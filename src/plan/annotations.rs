//! A child's `boathook/` annotations. They are patched in place under every update method, and never merged.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::spec::ApplyStrategy;
use crate::api::annotations::{
    CLUSTER, CREATE_ONLY, DELETION_POLICY, DEPENDS_ON, KNOWN, LIFECYCLE_PREFIX, REPLACES, RESERVED, RUN_ONCE, entries,
};
use crate::api::protocol::MetadataPatch;
use crate::merge::managers::{self, FIELD_MANAGER};
use crate::merge::{Path, create_only, last_applied};
use crate::object::Object;
use crate::schema::closest;

/// It never has one of the `RESERVED` annotations, so a reply neither sets nor removes those.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct LifecycleAnnotations(BTreeMap<String, String>);

impl LifecycleAnnotations {
    /// A quick search that spares most objects from being parsed. Some JSON encoders escape the slash.
    pub fn may_be_in(object: &RawValue) -> bool {
        static NAME: LazyLock<Finder> = LazyLock::new(|| Finder::new("boathook"));
        let text = object.get().as_bytes();
        NAME.find_iter(text).any(|at| matches!(text.get(at + NAME.needle().len()), Some(b'/' | b'\\')))
    }

    fn read(object: &RawValue) -> Result<Self> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            annotations: Option<Map<String, Value>>,
        }
        let mut found = BTreeMap::new();
        if Self::may_be_in(object) {
            let envelope =
                serde_json::from_str::<Envelope>(object.get()).ok().context("metadata.annotations is no object")?;
            for (key, value) in envelope.metadata.annotations.into_iter().flatten() {
                match value {
                    _ if value.is_null() || !key.starts_with(LIFECYCLE_PREFIX) || RESERVED.contains(&&*key) => {}
                    Value::String(text) => _ = found.insert(key, text),
                    _ => bail!("the annotation {key} is not a string"),
                }
            }
        }
        Ok(Self(found))
    }

    /// Reads the annotations of a child in a reply. A misspelt value must not pass for the default, which deletes,
    /// overwrites or runs again.
    pub fn of_desired(child: &RawValue) -> Result<Self> {
        let annotations = Self::read(child)?;
        for (key, value) in annotations.iter() {
            match (key, value) {
                (DELETION_POLICY, "Orphan" | "Delete") | (RUN_ONCE, "true" | "false") => {}
                (DELETION_POLICY, _) => bail!("{key} is {value:?}, and must be Orphan or Delete"),
                (RUN_ONCE, _) => bail!("{key} is {value:?}, and must be \"true\" or \"false\""),
                (CREATE_ONLY, _) => create_only::check(value)?,
                _ => {}
            }
        }
        Ok(annotations)
    }

    pub fn of(live: &Object) -> Self {
        live.body().and_then(Self::read).unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the deletion policy is `Orphan`.
    pub fn keeps(&self) -> bool {
        self.0.get(DELETION_POLICY).is_some_and(|policy| policy == "Orphan")
    }

    /// The value of `boathook/depends-on`.
    pub fn depends_on(&self) -> Option<&str> {
        self.0.get(DEPENDS_ON).map(String::as_str)
    }

    pub fn remove_depends_on(&mut self) {
        self.0.remove(DEPENDS_ON);
    }

    /// The entries of `boathook/depends-on`, as they are written.
    pub fn dependencies(&self) -> impl Iterator<Item = &str> {
        self.depends_on().into_iter().flat_map(entries)
    }

    /// The entries of `boathook/replaces`, as they are written.
    pub fn replaced(&self) -> impl Iterator<Item = &str> {
        self.0.get(REPLACES).into_iter().flat_map(|list| entries(list))
    }

    /// The value of `boathook/create-only`.
    pub fn create_only(&self) -> Option<&str> {
        self.0.get(CREATE_ONLY).map(String::as_str)
    }

    pub(crate) fn remove_cluster(&mut self) {
        self.0.remove(CLUSTER);
    }

    /// The value of `boathook/cluster`.
    pub(crate) fn cluster(&self) -> Option<&str> {
        self.0.get(CLUSTER).map(String::as_str)
    }

    pub fn runs_once(&self) -> bool {
        self.0.get(RUN_ONCE).is_some_and(|value| value == "true")
    }

    pub fn remove_run_once(&mut self) {
        self.0.remove(RUN_ONCE);
    }

    pub fn has_dependencies(&self) -> bool {
        self.dependencies().next().is_some()
    }

    /// The patch that gives `live` these annotations. It removes only annotations that Boathook put there.
    pub fn patch_for(&self, live: &Object, strategy: &ApplyStrategy) -> Result<MetadataPatch> {
        let mut patch: MetadataPatch = self.0.iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
        let surplus = Vec::from_iter(Self::of(live).0.into_keys().filter(|key| !self.0.contains_key(key)));
        if surplus.is_empty() {
            return Ok(patch);
        }
        let tree = live.tree()?;
        let last_applied = last_applied::annotations(&tree);
        for key in surplus {
            let managers = managers::of(&tree, &Path::parse(&format!("metadata.annotations[{key}]")));
            let is_ours = if managers.is_empty() {
                last_applied.get(&key).is_some()
            } else {
                managers.into_iter().all(|name| name == FIELD_MANAGER || Some(name) == strategy.field_manager())
            };
            if is_ours {
                patch.insert(key, None);
            }
        }
        Ok(patch)
    }
}

/// What is wrong with an annotation's key, if it has Boathook's prefix and is none of Boathook's.
pub fn unknown_key_message(key: &str) -> Option<String> {
    let name = key.strip_prefix(LIFECYCLE_PREFIX).filter(|_| !KNOWN.contains(&key))?;
    // The names are compared without the prefix, which would make all of them look alike.
    let meant = closest(name, KNOWN.into_iter().map(|known| &known[LIFECYCLE_PREFIX.len()..]));
    let hint = meant.map(|name| format!(": did you mean {LIFECYCLE_PREFIX}{name}?")).unwrap_or_default();
    Some(format!("metadata.annotations[{key}] is not a known annotation{hint}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_annotation_is_named_with_the_one_that_was_meant() {
        for (key, ending) in [
            ("boathook/depends-on", None),
            ("example.com/dependsOn", None),
            ("boathook/dependsOn", Some("annotation: did you mean boathook/depends-on?")),
            ("boathook/delete-policy", Some("annotation: did you mean boathook/deletion-policy?")),
            ("boathook/xyz", Some("[boathook/xyz] is not a known annotation")),
        ] {
            let complaint = unknown_key_message(key);
            assert_eq!(complaint.is_some(), ending.is_some(), "{key}");
            assert!(complaint.unwrap_or_default().ends_with(ending.unwrap_or_default()), "{key}");
        }
    }

    #[test]
    fn annotations_are_read_however_they_are_spelt_and_checked() {
        for (annotations, expected) in [
            (r#"{"boathook\/deletion-policy": "Orphan"}"#, Ok(true)),
            (r#"{"boathook/deletion-policy": null, "other": 1}"#, Ok(false)),
            (r#"{"boathook/deletion-policy": "orphan"}"#, Err("must be Orphan or Delete")),
            (r#"{"boathook/depends-on": ["Pod/a"]}"#, Err("boathook/depends-on is not a string")),
        ] {
            let child = RawValue::from_string(format!(r#"{{"metadata": {{"annotations": {annotations}}}}}"#)).unwrap();
            match (LifecycleAnnotations::of_desired(&child), expected) {
                (Ok(found), Ok(keeps)) => assert_eq!(found.keeps(), keeps),
                (found, _) => assert!(found.unwrap_err().to_string().ends_with(expected.unwrap_err())),
            }
        }
    }
}

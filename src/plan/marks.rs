//! A child's `boathook/` annotations, and the ownership that they imply. Both change in place under every method.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail};
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Action, Amendment, Desired, Family, MetadataEdit, Objects, UID_LABEL};
use crate::api::annotations::{DELETION_POLICY, DEPENDS_ON, LIFECYCLE_PREFIX};
use crate::api::ledger;
use crate::api::protocol::MetadataPatch;
use crate::merge::managers::{self, FIELD_MANAGER};
use crate::merge::{Path, last_applied};
use crate::object::selector::Selector;
use crate::object::{DECORATOR_ANNOTATION, Object, Resource};

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Marks(BTreeMap<String, String>);

impl Marks {
    /// Most objects have none, and need not be parsed. Some encoders escape the slash.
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
        let mut marks = BTreeMap::new();
        if Self::may_be_in(object) {
            let envelope =
                serde_json::from_str::<Envelope>(object.get()).ok().context("metadata.annotations is no object")?;
            for (key, value) in envelope.metadata.annotations.into_iter().flatten() {
                match value {
                    _ if value.is_null() || !key.starts_with(LIFECYCLE_PREFIX) => {}
                    Value::String(text) => _ = marks.insert(key, text),
                    _ => bail!("the annotation {key} is not a string"),
                }
            }
        }
        Ok(Self(marks))
    }

    /// A misspelt policy must not pass for the one that deletes.
    pub fn desired(child: &RawValue) -> Result<Self> {
        let marks = Self::read(child)?;
        match marks.0.get(DELETION_POLICY).map(String::as_str) {
            None | Some("Orphan" | "Delete") => Ok(marks),
            Some(other) => bail!("{DELETION_POLICY} is {other:?}, and must be Orphan or Delete"),
        }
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

    pub fn keeps(&self) -> bool {
        self.0.get(DELETION_POLICY).is_some_and(|policy| policy == "Orphan")
    }

    /// As they are written.
    pub fn dependencies(&self) -> impl Iterator<Item = &str> {
        self.0.get(DEPENDS_ON).into_iter().flat_map(|list| list.split(',')).map(str::trim).filter(|it| !it.is_empty())
    }

    pub fn has_dependencies(&self) -> bool {
        self.dependencies().next().is_some()
    }

    /// What turns the marks of `live` into these. One that someone else put there stays.
    fn patch(&self, live: &Object, server_side: Option<&str>) -> Result<MetadataPatch> {
        let mut patch: MetadataPatch = self.0.iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
        let surplus = Vec::from_iter(Self::of(live).0.into_keys().filter(|key| !self.0.contains_key(key)));
        if !surplus.is_empty() {
            let tree = live.tree()?;
            let recorded = last_applied::annotations(&tree);
            let is_ours = |key: &String| {
                let managers = managers::of(&tree, &Path::parse(&format!("metadata.annotations[{key}]")));
                match managers.is_empty() {
                    true => recorded.get(key).is_some(),
                    false => managers.into_iter().all(|name| name == FIELD_MANAGER || Some(name) == server_side),
                }
            };
            patch.extend(surplus.into_iter().filter(is_ours).map(|key| (key, None)));
        }
        Ok(patch)
    }
}

/// Marks do not roll: children at older revisions get those of the latest, which comes first.
pub fn spread(versions: &mut [Vec<Desired>]) {
    let Some((latest, older @ [_, ..])) = versions.split_first_mut() else { return };
    let latest: HashMap<_, _> = latest.iter().map(|child| (child.identity(), child)).collect();
    for child in older.iter_mut().flatten() {
        if let Some((marks, is_kept)) = latest.get(&child.identity()).map(|it| (it.marks.clone(), it.is_kept)) {
            (child.marks, child.is_kept) = (marks, is_kept);
        }
    }
}

impl Family<'_> {
    /// Takes note of the children that someone other than the hook has marked as kept.
    pub fn heed_others(&self, desired: &mut [Desired], observed: &[Objects], server_side: Option<&str>) -> Result<()> {
        for child in desired {
            if let Some(live) = child.live_in(observed).filter(|live| live.is_kept()) {
                child.is_kept |= !child.marks.patch(live, server_side)?.contains_key(DELETION_POLICY);
            }
        }
        Ok(())
    }

    /// What gives an observed child the marks and the owner that it should have, unless it has them.
    pub fn marking(&self, child: &Desired, live: &Arc<Object>, server_side: Option<&str>) -> Result<Option<Action>> {
        // A parent that is going takes nothing more with it.
        let was_owned = live.controller().is_some();
        let is_owned = !child.is_ownerless() && (was_owned || !self.parent.is_terminating());
        let is_indexed = is_owned || self.index().into_iter().all(|(key, value)| live.label(key) == Some(value));
        if live.is_terminating() || (is_owned == was_owned && is_indexed && Marks::of(live) == child.marks) {
            return Ok(None);
        }
        let mut edit = MetadataEdit::unmet(live, self.index_labels(!is_owned), child.marks.patch(live, server_side)?)?;
        if edit.paths.is_empty() && is_owned == was_owned {
            return Ok(None);
        }
        // Metacontroller would take a record that lacks them for a change.
        let record =
            last_applied::with_annotations(&live.tree()?, &edit.annotations).filter(|_| !edit.annotations.is_empty());
        edit.annotations.extend(record.map(|text| (last_applied::ANNOTATION.into(), Some(text))));
        edit.paths.extend((is_owned != was_owned).then(|| Path::parse("metadata.ownerReferences")));
        let amendment = Amendment::Mark { verb: "mark", edit, owner: self.owner_reference(), is_owned };
        Ok(Some(Action::amend(&self.policy.children[child.kind.unwrap_or_default()].resource, live, amendment)))
    }

    /// What makes a child of `holder`, which has no controller. Its fields all count as other actors'.
    pub fn takeover(
        &self,
        child: &mut Desired,
        holder: &Arc<Object>,
        selector: Option<&Selector>,
        server_side: Option<&str>,
    ) -> Result<Action> {
        let mut annotations = child.marks.patch(holder, server_side)?;
        child.is_kept |= holder.is_kept() && !annotations.contains_key(DELETION_POLICY);
        annotations.insert(last_applied::ANNOTATION.into(), None);
        annotations
            .insert(DECORATOR_ANNOTATION.into(), (!self.policy.is_composite()).then(|| self.policy.name.clone()));
        let mut labels = MetadataPatch::new();
        if let Some(selector) = selector.filter(|selector| !selector.selects(holder)) {
            match self.policy.generates_selector {
                true => labels.extend([(UID_LABEL.into(), Some(self.parent.uid().into()))]),
                false => labels.extend(
                    child.labels.iter().filter(|(_, it)| it.is_some()).map(|(key, it)| (key.clone(), it.clone())),
                ),
            }
            if !selector.matches(|key| labels.get(key).and_then(Option::as_deref).or(holder.label(key))) {
                bail!("cannot adopt {child}: it has a label that the parent's selector rules out");
            }
        }
        labels.extend(self.index_labels(child.is_ownerless()));
        let edit = MetadataEdit { paths: Vec::new(), ..MetadataEdit::unmet(holder, labels, annotations)? };
        let amendment =
            Amendment::Mark { verb: "adopt", edit, owner: self.owner_reference(), is_owned: !child.is_ownerless() };
        Ok(Action::amend(&self.policy.children[child.kind.unwrap_or_default()].resource, holder, amendment))
    }

    fn index_labels(&self, is_listed: bool) -> MetadataPatch {
        if is_listed {
            self.index().map(|(key, value)| (key.into(), Some(value.into()))).into()
        } else {
            ledger::LABELS.map(|key| (key.into(), None)).into()
        }
    }

    /// Whether the garbage collector alone would miss one of these children, or take them out of order.
    pub fn needs_teardown(&self, desired: &[Desired], observed: &[Objects]) -> bool {
        let is_special = |child: &Desired| child.marks.has_dependencies() || (child.is_outside && !child.is_kept);
        let mut live = observed.iter().flat_map(Objects::values);
        desired.iter().any(|child| child.is_managed && is_special(child))
            || live.any(|live| Marks::of(live).has_dependencies() || !(live.is_kept() || self.can_own(live.key())))
    }
}

/// Cuts a child's ties to its parent. Its marks stay, so that no selector takes it again. So does the controller's
/// label, which leads back to the ledger if Boathook stops before it has struck the child out.
pub fn letting_go(resource: &Arc<Resource>, live: &Arc<Object>) -> Action {
    let labels = [ledger::PARENT_LABEL, ledger::CLAIM_LABEL].map(|key| (key.into(), None)).into();
    let edit = MetadataEdit { labels, ..MetadataEdit::default() };
    let owner = serde_json::json!({"uid": live.controller().map(|owner| owner.uid)});
    Action::amend(resource, live, Amendment::Mark { verb: "let go of", edit, owner, is_owned: false })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::Verb;
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn marks_are_read_however_they_are_spelt_and_checked() {
        for (annotations, expected) in [
            (r#"{"boathook\/deletion-policy": "Orphan"}"#, Ok(true)),
            (r#"{"boathook/deletion-policy": null, "other": 1}"#, Ok(false)),
            (r#"{"boathook/deletion-policy": "orphan"}"#, Err("must be Orphan or Delete")),
            (r#"{"boathook/depends-on": ["Pod/a"]}"#, Err("boathook/depends-on is not a string")),
        ] {
            let child = RawValue::from_string(format!(r#"{{"metadata": {{"annotations": {annotations}}}}}"#)).unwrap();
            match (Marks::desired(&child), expected) {
                (Ok(marks), Ok(keeps)) => assert_eq!(marks.keeps(), keeps),
                (found, _) => assert!(found.unwrap_err().to_string().ends_with(expected.unwrap_err())),
            }
        }
    }

    #[test]
    fn only_a_mark_of_ours_goes_and_the_owner_follows_the_policy() {
        let policy = composite(json!({}));
        let family = family(&policy, json!({}));
        // (desired policy, who set Orphan on the live child) and (is kept, is owned)
        for (input, expected) in [
            ((Some("Orphan"), None), (true, false)),
            ((None, Some(FIELD_MANAGER)), (false, true)),
            ((None, Some("kubectl")), (true, false)),
            ((Some("Delete"), Some("kubectl")), (false, true)),
        ] {
            let fields = json!({"f:metadata": {"f:annotations": {"f:boathook/deletion-policy": {}}}});
            let live = object(patched(
                pod("a"),
                json!({"metadata": {
                    "namespace": "ns",
                    "ownerReferences": [family.owner_reference()],
                    "annotations": {DELETION_POLICY: input.1.map(|_| "Orphan")},
                    "managedFields": [{"manager": input.1, "fieldsV1": fields}],
                }}),
            ));
            let child = patched(pod("a"), json!({"metadata": {"annotations": {DELETION_POLICY: input.0}}}));
            let mut desired = desire(&family, &[child]).unwrap();
            family.heed_others(&mut desired, &[[(live.key().clone(), live.clone())].into()], None).unwrap();
            let Verb::Amend(_, amendment) = family.marking(&desired[0], &live, None).unwrap().unwrap().verb else {
                panic!()
            };
            let marked = object(json!(amendment.apply(&live, &live).unwrap()));
            assert_eq!((marked.is_kept(), marked.controller().is_some()), expected, "{input:?}");
            assert!(family.marking(&desired[0], &marked, None).unwrap().is_none());
        }
    }
}

//! A case of `boathook test`: objects in, and the plan that is expected.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::manifests::objects_among;
use super::{Document, case_text, schema};
use crate::api::case;
use crate::object::ClusterName;
use crate::schema::KindSchema;

pub struct Case {
    pub document: Document,
    pub parent: Document,
    pub children: Vec<Document>,
    pub objects: Vec<Document>,
    pub steps: Vec<CaseStep>,
    pub unavailable_clusters: Vec<ClusterName>,
    text: String,
}

/// What changes once the parent has settled. Its `document` has what is expected then.
pub struct CaseStep {
    pub document: Document,
    pub makes_children_ready: bool,
    /// A merge patch.
    pub parent: Option<Document>,
    /// Merge patches of children that exist.
    pub children: Vec<Document>,
    /// New objects, or merge patches of those that exist.
    pub objects: Vec<Document>,
    pub deleted: Vec<Document>,
    /// `None` if they stay as they were in the step before.
    pub unavailable_clusters: Option<Vec<ClusterName>>,
}

impl CaseStep {
    fn new(document: Document) -> Result<Self> {
        ensure!(document.value.is_object(), "{}: this step is empty", document.at(""));
        Ok(Self {
            makes_children_ready: document.value["ready"] == true,
            parent: Some(document.field("parent")).filter(|parent| !parent.value.is_null()),
            children: objects_among(document.items("children"))?,
            objects: objects_among(document.items("objects"))?,
            deleted: objects_among(document.items("delete"))?,
            unavailable_clusters: unavailable_clusters(&document)?,
            document,
        })
    }
}

/// The `unavailableClusters` of a case or a step, if it has that field.
fn unavailable_clusters(owner: &Document) -> Result<Option<Vec<ClusterName>>> {
    let Some(names) = owner.value["unavailableClusters"].as_array() else { return Ok(None) };
    let names = names.iter().map(|name| ClusterName::parse_either_form(super::text(name)));
    names.collect::<Result<_>>().map(Some).with_context(|| owner.at("unavailableClusters"))
}

impl Case {
    /// Reads a case, and checks its objects against the CRDs among `known`.
    pub fn read(file: &Path, known: &[Document]) -> Result<Self> {
        Self::parse(file, super::read(file)?, known)
    }

    fn parse(file: &Path, text: String, known: &[Document]) -> Result<Self> {
        let [document] = <[_; 1]>::try_from(Document::parse(file, text.clone())?)
            .map_err(|all| anyhow::anyhow!("{} has {} documents, and a case is one", file.display(), all.len()))?;
        schema::check(&document, &KindSchema::from_model(&case::schema())?)?;
        let checked_objects = |documents: Vec<Document>| {
            let objects = objects_among(documents)?;
            schema::check_all(&objects, known).map(|()| objects)
        };
        let Ok([parent]) = <[_; 1]>::try_from(checked_objects(vec![document.field("parent")])?) else {
            bail!("{}: parent must be one object", document.at("parent"))
        };
        let children = checked_objects(document.items("children"))?;
        let objects = checked_objects(document.items("objects"))?;
        let steps = document.items("steps").into_iter().map(CaseStep::new).collect::<Result<_>>()?;
        let unavailable_clusters = unavailable_clusters(&document)?.unwrap_or_default();
        Ok(Self { document, parent, children, objects, steps, unavailable_clusters, text })
    }

    /// Returns the file's text with new plans. Each goes with the index of its step, or with `None` for the first
    /// sync. The rest stays as it was written, comments included.
    pub fn expecting(&self, plans: &[(Option<usize>, Value)]) -> Result<String> {
        let mut wanted = self.document.value.clone();
        let mut text = self.text.clone();
        for (step, plan) in plans {
            text = match step {
                Some(index) => case_text::with_step_expecting(&text, &wanted["steps"], *index, plan)?,
                None => case_text::with_entry(&text, 0, "expect", plan)?,
            };
            let owner = if let Some(index) = step { &mut wanted["steps"][index] } else { &mut wanted };
            owner["expect"] = plan.clone();
        }
        if serde_json::from_str::<Value>(self.text.trim_start_matches('\u{feff}')).is_ok() {
            return Ok(format!("{wanted:#}\n"));
        }
        let check = || {
            let read = Document::parse(self.document.file(), text.clone())?;
            ensure!(read.iter().map(|document| &document.value).eq([&wanted]), "it would not read back the same");
            Ok(())
        };
        check()
            .with_context(|| format!("{}: cannot replace expect, so edit it by hand", self.document.at("expect")))?;
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::yaml;

    const PARENT: &str = "parent: {apiVersion: v1, kind: Pod, metadata: {name: a}} # why";

    #[test]
    fn an_update_changes_nothing_but_what_is_expected() {
        for (text, expected) in [
            ("PARENT", "PARENT\nNEW"),
            ("---\nPARENT\n---\n", "---\nPARENT\nNEW---\n"),
            ("\u{feff}expect:\n- old: 1\n\n  # gone\n- old: 2\n\n# kept\nPARENT\n", "\u{feff}NEW\n# kept\nPARENT\n"),
            ("PARENT\nexpect: []\nsettles: false\n", "PARENT\nNEWsettles: false\n"),
        ] {
            for newline in ["\n", "\r\n"].into_iter().filter(|it| *it == "\n" || text.contains('\n')) {
                let new = yaml(&json!({"expect": [{"action": "a"}]})).unwrap();
                let spell = |text: &str| text.replace("PARENT", PARENT).replace("NEW", &new).replace('\n', newline);
                let case = Case::parse("f".as_ref(), spell(text), &[]).unwrap();
                assert_eq!(case.expecting(&[(None, json!([{"action": "a"}]))]).unwrap(), spell(expected));
            }
        }
    }

    #[test]
    fn an_update_of_steps_keeps_their_comments_and_their_indentation() {
        for (steps, expected) in [
            (
                "steps:\n- ready: true # a\n# b\n- expect: [old]\n  ready: true\n",
                "steps:\n- ready: true # a\n  expect:\n  - new\n# b\n- expect:\n  - new\n  ready: true\n",
            ),
            (
                "steps: # a\n  -\n    ready: true\n    expect:\n      - old\n\n  # b\n  - {ready: true}\nsettles: true",
                "steps: # a\n  -\n    ready: true\n    expect:\n    - new\n\n  # b\n  - ready: true\n    expect:\n    - new\nsettles: true",
            ),
            ("steps: [{ready: true}, {}]\n", "steps:\n- ready: true\n  expect:\n  - new\n- expect:\n  - new\n"),
        ] {
            for newline in ["\n", "\r\n"] {
                let spell = |steps: &str| format!("{PARENT}\n{steps}").replace('\n', newline);
                let case = Case::parse("f".as_ref(), spell(steps), &[]).unwrap();
                let plans = [0, 1].map(|index| (Some(index), json!(["new"])));
                assert_eq!(case.expecting(&plans).unwrap(), spell(expected));
            }
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, expected) in [
            ("PARENT\nchildern: []", "f:2: childern is not a known field: did you mean children?"),
            ("PARENT\nexpcet:", "f:2: expcet is not a known field: did you mean expect?"),
            ("PARENT\nobjects:\n- {apiVersion: v1, kind: Pod}", "f:3: metadata.name is missing or not a string"),
            ("PARENT\napiVersion: boathook/v2", "f:2: apiVersion must be one of [\"boathook/v1\"]"),
            ("PARENT\nsteps:\n- redy: true", "f:3: steps[0].redy is not a known field: did you mean ready?"),
            ("PARENT\nsteps:\n- children: [{kind: Job}]", "f:3: apiVersion is missing or not a string"),
            ("PARENT\n---\nPARENT", "f has 2 documents, and a case is one"),
        ] {
            let error = Case::parse("f".as_ref(), text.replace("PARENT", PARENT), &[]).err().unwrap();
            assert_eq!(error.to_string(), expected);
        }
    }
}

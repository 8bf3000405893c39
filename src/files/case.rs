//! A case of `boathook test`: objects in, and the plan that is expected.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{Document, schema};
use crate::api::{case, yaml};

pub struct Case {
    pub document: Document,
    pub parent: Document,
    pub children: Vec<Document>,
    pub objects: Vec<Document>,
    text: String,
}

impl Case {
    /// Reads a case, and checks its objects against the CRDs among `known`.
    pub fn read(file: &Path, known: &[Document]) -> Result<Self> {
        Self::parse(file, super::read(file)?, known)
    }

    fn parse(file: &Path, text: String, known: &[Document]) -> Result<Self> {
        let [document] = <[_; 1]>::try_from(Document::parse(file, text.clone())?)
            .map_err(|all| anyhow::anyhow!("{} has {} documents, and a case is one", file.display(), all.len()))?;
        schema::check(&document, &case::schema())?;
        let checked_objects = |documents: Vec<Document>| {
            let objects = documents.into_iter().map(Document::into_objects).collect::<Result<Vec<_>>>()?.concat();
            schema::check_all(&objects, known).map(|()| objects)
        };
        let Ok([parent]) = <[_; 1]>::try_from(checked_objects(vec![document.field("parent")])?) else {
            bail!("{}: parent must be one object", document.at("parent"))
        };
        let children = checked_objects(document.items("children"))?;
        let objects = checked_objects(document.items("objects"))?;
        Ok(Self { document, parent, children, objects, text })
    }

    /// Returns the file's text with `plan` as its `expect`. The rest stays as it was written, comments included.
    pub fn expecting(&self, plan: &[Value]) -> Result<String> {
        let mut wanted = self.document.value.clone();
        wanted["expect"] = json!(plan);
        if serde_json::from_str::<Value>(self.text.trim_start_matches('\u{feff}')).is_ok() {
            return Ok(format!("{wanted:#}\n"));
        }
        let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        let (before, after) = around_expect(&self.text);
        let gap = if before.ends_with('\n') || before.trim_start_matches('\u{feff}').is_empty() { "" } else { newline };
        let text = [before, gap, &yaml(&json!({"expect": plan}))?.replace('\n', newline), after].concat();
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

/// The text before and after the top-level entry `expect`. Without that entry, the split is at the end of the
/// document.
fn around_expect(text: &str) -> (&str, &str) {
    let mut offset = 0;
    let mut start = None;
    let mut end = 0;
    for line in text.split_inclusive('\n') {
        let content = line.trim_start_matches('\u{feff}');
        let is_blank_or_comment = content.trim().is_empty() || content.starts_with('#');
        let is_document_marker = content.starts_with("---") || content.starts_with("...");
        if content.starts_with("expect:") {
            start = Some(offset + line.len() - content.len());
        } else if start.is_some() && !is_blank_or_comment && (is_document_marker || !content.starts_with([' ', '-'])) {
            break;
        }
        offset += line.len();
        if !is_blank_or_comment && !is_document_marker {
            end = offset;
        }
    }
    (&text[..start.unwrap_or(end)], &text[end..])
}

#[cfg(test)]
mod tests {
    use super::*;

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
                assert_eq!(case.expecting(&[json!({"action": "a"})]).unwrap(), spell(expected));
            }
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, expected) in [
            ("PARENT\nchildern: []", "f:2: childern is not a known field: did you mean children?"),
            ("PARENT\nobjects:\n- {apiVersion: v1, kind: Pod}", "f:3: metadata.name is missing or not a string"),
            ("PARENT\napiVersion: boathook/v2", "f:2: apiVersion must be one of [\"boathook/v1\"]"),
            ("PARENT\n---\nPARENT", "f has 2 documents, and a case is one"),
        ] {
            let error = Case::parse("f".as_ref(), text.replace("PARENT", PARENT), &[]).err().unwrap();
            assert_eq!(error.to_string(), expected);
        }
    }
}

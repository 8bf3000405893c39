//! Replaces `expect` in the text of a YAML case, and leaves the other lines as they are. The caller checks that the
//! result reads as it should.

use std::ops::Range;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::yaml;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// One line of a text.
struct Line<'a> {
    /// Its place in the text, with its line break and without a byte order mark.
    range: Range<usize>,
    indent: usize,
    /// What follows the indentation.
    content: &'a str,
}

impl Line<'_> {
    fn is_blank(&self) -> bool {
        self.content.trim().is_empty()
    }

    fn is_comment(&self) -> bool {
        self.content.starts_with('#')
    }

    /// Whether the line says nothing to a mapping that is indented by `indent`. A comment that is indented further
    /// belongs to the value that it stands in.
    fn is_filler(&self, indent: usize) -> bool {
        self.is_blank() || (self.is_comment() && self.indent <= indent)
    }

    fn is_document_marker(&self) -> bool {
        self.indent == 0 && (self.content.starts_with("---") || self.content.starts_with("..."))
    }
}

fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    text.split_inclusive('\n').scan(0, |offset, whole| {
        *offset += whole.len();
        let line = whole.trim_start_matches(BYTE_ORDER_MARK);
        let content = line.trim_start_matches(' ');
        Some(Line { range: *offset - line.len()..*offset, indent: line.len() - content.len(), content })
    })
}

/// Where a mapping that is indented by `indent` ends, before any blank lines, comments and markers that follow it.
fn end_of_mapping(text: &str, indent: usize) -> usize {
    let own_lines = lines(text).filter(|line| !line.is_filler(indent) && !line.is_document_marker());
    own_lines.last().map_or(0, |line| line.range.end)
}

/// Where the entry `key` is in a block mapping that is indented by `indent`. Without that entry, it is the empty range
/// at the mapping's end.
fn find_entry(text: &str, indent: usize, key: &str) -> Range<usize> {
    let mut start = None;
    let mut end = 0;
    for line in lines(text).filter(|line| !line.is_filler(indent)) {
        let continues_entry = line.indent > indent || (line.content.starts_with('-') && !line.is_document_marker());
        if line.indent == indent && line.content.strip_prefix(key).is_some_and(|rest| rest.starts_with(':')) {
            start = Some(line.range.start);
        } else if start.is_some() && !continues_entry {
            break;
        }
        if !line.is_document_marker() {
            end = line.range.end;
        }
    }
    start.unwrap_or(end)..end
}

/// Replaces `range` of `text` by `value` in block style, indented by `indent` and with the text's own line breaks.
fn splice(text: &str, range: Range<usize>, indent: usize, value: &Value) -> Result<String> {
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let before = &text[..range.start];
    let is_at_line_start = before.ends_with('\n') || before.trim_start_matches(BYTE_ORDER_MARK).is_empty();
    let mut spliced = format!("{before}{}", if is_at_line_start { "" } else { newline });
    for line in yaml(value)?.lines() {
        spliced += &format!("{:width$}{line}{newline}", "", width = if line.is_empty() { 0 } else { indent });
    }
    Ok(spliced + &text[range.end..])
}

/// `text`, which is a block mapping that is indented by `indent`, with `value` as its entry `key`.
pub fn with_entry(text: &str, indent: usize, key: &str, value: &Value) -> Result<String> {
    splice(text, find_entry(text, indent, key), indent, &json!({key: value}))
}

/// `text`, whose entry `steps` has the value `steps`, with `plan` as the `expect` of one of them.
pub fn with_step_expecting(text: &str, steps: &Value, index: usize, plan: &Value) -> Result<String> {
    let entry = find_entry(text, 0, "steps");
    let dashes = Vec::from_iter(lines(&text[entry.clone()]).filter(|line| line.content.starts_with('-')));
    let mut items = dashes.iter().filter(|line| line.indent == dashes[0].indent).skip(index);
    let Some(first_line) = items.next() else {
        // The list is in flow style. It is written anew, unless that would lose a comment.
        let is_rewritable = !entry.is_empty() && dashes.is_empty() && !text[entry].contains('#');
        let block = with_entry(text, 0, "steps", steps)?;
        return if is_rewritable { with_step_expecting(&block, steps, index, plan) } else { Ok(text.to_owned()) };
    };
    let start = entry.start + first_line.range.start;
    let end = items.next().map_or(entry.end, |next| entry.start + next.range.start);

    // Without its dash, an item is a mapping like any other.
    let dash = first_line.indent..first_line.indent + 1;
    let mut item = text[start..end].to_owned();
    item.replace_range(dash.clone(), " ");
    let first_key = lines(&item).find(|line| !line.is_blank() && !line.is_comment());
    let (indent, is_flow) = first_key.map_or((dash.end + 1, false), |it| (it.indent, it.content.starts_with('{')));
    let content = 0..end_of_mapping(&item, indent);
    if is_flow && !item[content.clone()].contains('#') {
        let is_empty = steps[index] == json!({});
        item = splice(&item, content, indent, &if is_empty { json!({"expect": []}) } else { steps[index].clone() })?;
    }
    item = with_entry(&item, indent, "expect", plan)?;
    if item.get(dash.clone()) == Some(" ") {
        item.replace_range(dash, "-");
    }
    Ok([&text[..start], &item, &text[end..]].concat())
}

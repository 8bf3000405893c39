//! Splits the line of one field into its type and its markers.

use anyhow::{Context, Result, bail, ensure};

#[derive(Debug, PartialEq)]
pub struct Line<'a> {
    /// What the named type is inside of, outermost first. `[]map[string]Port` has a list and a map.
    pub containers: Vec<Container>,
    pub type_name: &'a str,
    pub markers: Vec<Marker<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Container {
    List,
    Map,
}

#[derive(Debug, PartialEq)]
pub struct Marker<'a> {
    pub name: &'a str,
    /// As written, with any quotes around it.
    pub written: &'a str,
}

pub fn parse(line: &str) -> Result<Line<'_>> {
    ensure!(!line.trim_start().starts_with("${"), "give a type such as string. The hook computes the value");
    let (written_type, markers) = line.split_once('|').unwrap_or((line, ""));
    let mut containers = Vec::new();
    let mut type_name = written_type.trim();
    loop {
        let (container, rest) = if let Some(rest) = type_name.strip_prefix("[]") {
            (Container::List, rest)
        } else if let Some(rest) = type_name.strip_prefix("map[") {
            (Container::Map, rest.strip_prefix("string]").context("a map's keys are strings: write map[string]TYPE")?)
        } else {
            break;
        };
        containers.push(container);
        type_name = rest.trim_start();
    }
    ensure!(!type_name.is_empty(), "the type is missing, as in string, []string or map[string]string");
    ensure!(!type_name.contains('='), "put a | between the type and its markers");
    Ok(Line { containers, type_name, markers: parse_markers(markers)? })
}

fn parse_markers(mut rest: &str) -> Result<Vec<Marker<'_>>> {
    let mut markers = Vec::new();
    loop {
        rest = rest.trim_start_matches(|it: char| it.is_whitespace() || it == '|');
        if rest.is_empty() {
            return Ok(markers);
        }
        let (name, after_name) =
            rest.split_at(rest.find(|it: char| it == '=' || it.is_whitespace()).unwrap_or(rest.len()));
        let Some(value) = after_name.strip_prefix('=') else {
            bail!(
                "the marker {name:?} has no value. Write name=value, with double quotes around a value that has spaces"
            )
        };
        let (written, after_value) = value.split_at(value_length(value).with_context(|| format!("the marker {name}"))?);
        markers.push(Marker { name, written });
        rest = after_value;
    }
}

/// The length of the value at the start of `text`. It ends at white space outside of quotes and brackets.
fn value_length(text: &str) -> Result<usize> {
    let mut is_quoted = false;
    let mut open_brackets = 0_usize;
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => drop(characters.next()),
            _ if is_quoted => {}
            '{' | '[' => open_brackets += 1,
            '}' | ']' => {
                open_brackets = open_brackets.checked_sub(1).context("a bracket is closed and was not opened")?
            }
            _ if character.is_whitespace() && open_brackets == 0 => return Ok(index),
            _ => {}
        }
    }
    ensure!(!is_quoted, "a quote is not closed");
    ensure!(open_brackets == 0, "a bracket is not closed");
    Ok(text.len())
}

impl Marker<'_> {
    /// The value without its quotes. Inside quotes, `\"` and `\\` stand for one character. Any other backslash stays,
    /// so that a pattern can have `\d`.
    pub fn value(&self) -> String {
        let Some(quoted) = self.written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
            return self.written.to_owned();
        };
        let mut value = String::with_capacity(quoted.len());
        let mut characters = quoted.chars().peekable();
        while let Some(character) = characters.next() {
            let escaped = characters.next_if(|next| character == '\\' && matches!(next, '"' | '\\'));
            value.push(escaped.unwrap_or(character));
        }
        value
    }
}

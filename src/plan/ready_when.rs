//! `readyWhen`: a controller's own rule for when children of one kind are ready, as an RFC 9535 filter.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use jsonpath_rust::parser::model::{JpQuery, Segment, Selector};
use jsonpath_rust::parser::parse_json_path;
use jsonpath_rust::query::js_path_process;
use serde_json::Value;

const LONGEST_FILTER: usize = 1024;
/// The parser backtracks, so each level multiplies its time.
const DEEPEST_FILTER: i32 = 6;

#[derive(Clone, Debug)]
pub struct ReadyWhen {
    text: String,
    query: Arc<JpQuery>,
}

impl ReadyWhen {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(text.len() <= LONGEST_FILTER, "a filter can have {LONGEST_FILTER} bytes at most");
        ensure!(deepest_nesting(text) <= DEEPEST_FILTER, "a filter can nest {DEEPEST_FILTER} brackets at most");
        let invalid = || anyhow!("{text:?} is not an RFC 9535 filter, such as @.status.phase == 'Bound'");
        let query = parse_json_path(&format!("$[?{}]", text.trim())).map_err(|_| invalid())?;
        ensure!(matches!(query.segments[..], [Segment::Selector(Selector::Filter(_))]), invalid());
        Ok(Self { text: text.trim().into(), query: query.into() })
    }

    /// Why `object` is not ready, unless the filter matches it.
    pub fn not_ready_reason(&self, object: Value) -> Result<Option<String>> {
        let matches = !js_path_process(&self.query, &Value::Array(vec![object]))?.is_empty();
        Ok(if matches { None } else { Some(format!("{} does not hold", self.text)) })
    }
}

/// How deeply the brackets outside strings are nested.
fn deepest_nesting(text: &str) -> i32 {
    let mut depth = 0;
    let mut deepest = 0;
    let mut quote = None;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(open), _) => quote = Some(open).filter(|open| *open != byte),
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b'(' | b'[') => depth += 1,
            (None, b')' | b']') => depth = (depth - 1).max(0),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

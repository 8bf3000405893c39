//! The `Warning` headers of the API server's replies, which kubectl prints after `Warning:`.

use std::sync::Arc;

use http::HeaderMap;
use http::header::WARNING;
use parking_lot::Mutex;

/// Gathers the warnings in the replies to one client. Its clones share what they gather.
#[derive(Clone, Default)]
pub struct WarningSink(Arc<Mutex<Vec<String>>>);

impl WarningSink {
    pub(super) fn gather(&self, headers: &HeaderMap) {
        for header in headers.get_all(WARNING) {
            self.0.lock().extend(texts(&String::from_utf8_lossy(header.as_bytes())));
        }
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}

/// The texts in a header such as `299 - "text"`. A proxy may have joined several with commas, or added its own under
/// another code.
fn texts(mut header: &str) -> Vec<String> {
    let mut texts = Vec::new();
    while let Some((before, quoted)) = header.split_once('"') {
        let mut text = String::new();
        let mut chars = quoted.chars();
        while let Some(char) = chars.next().filter(|char| *char != '"') {
            text.extend(if char == '\\' { chars.next() } else { Some(char) });
        }
        if before.trim_start_matches([',', ' ']).starts_with("299 ") {
            texts.push(text);
        }
        header = chars.as_str();
    }
    texts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_warnings_are_unquoted() {
        for (header, expected) in [
            (r#"299 - "unknown field \"spec.x\"""#, &[r#"unknown field "spec.x""#][..]),
            (r#"299 - "a, ü" "Sat, 25 Aug 2012 23:34:45 GMT", 110 cache "stale", 299 - "b\\""#, &["a, ü", r"b\"]),
            ("299 - no quotes", &[]),
        ] {
            assert_eq!(texts(header), expected);
        }
    }
}

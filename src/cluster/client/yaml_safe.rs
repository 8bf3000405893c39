//! Makes JSON mean the same to a YAML parser. The API server reads the body of a server-side apply as YAML.

use std::fmt::Write;

/// Escapes the characters that JSON allows in a string, and that YAML refuses or takes for a line break. It folds a
/// line break, together with the spaces around it.
pub fn escape(json: String) -> String {
    let is_special =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if !json.contains(is_special) {
        return json;
    }
    json.chars().fold(String::with_capacity(json.len()), |mut escaped, c| {
        if is_special(c) {
            _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
        escaped
    })
}

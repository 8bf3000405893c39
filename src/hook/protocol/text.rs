//! Makes a reply valid Unicode, as Go's JSON decoder does.
//!
//! A hook in JavaScript that cuts a string in the middle of an emoji sends half of a surrogate pair, such as
//! `\ud83d`. serde_json refuses that, and Go reads it as U+FFFD.

use std::borrow::Cow;
use std::ops::RangeInclusive;

const HIGH_SURROGATES: RangeInclusive<u16> = 0xd800..=0xdbff;
const LOW_SURROGATES: RangeInclusive<u16> = 0xdc00..=0xdfff;
const ESCAPE_LENGTH: usize = r"\u0000".len();

/// Replaces each byte that is not UTF-8, and each escape of a lone surrogate, by U+FFFD.
pub fn repaired(body: &[u8]) -> Cow<'_, str> {
    let mut text = String::from_utf8_lossy(body);
    let mut position = 0;
    while let Some(offset) = text.as_bytes().get(position..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        position += offset;
        let next = position + ESCAPE_LENGTH;
        let is_in = |range: RangeInclusive<u16>, at| code_unit(&text, at).is_some_and(|unit| range.contains(&unit));
        if is_in(HIGH_SURROGATES, position) && is_in(LOW_SURROGATES, next) {
            position = next + ESCAPE_LENGTH;
        } else if is_in(HIGH_SURROGATES, position) || is_in(LOW_SURROGATES, position) {
            text.to_mut().replace_range(position..next, r"\ufffd");
            position = next;
        } else {
            // The escaped character may be a backslash itself.
            position += 2;
        }
    }
    text
}

/// The value of the `\uXXXX` at `position`, if there is one.
fn code_unit(text: &str, position: usize) -> Option<u16> {
    u16::from_str_radix(text.get(position..position + ESCAPE_LENGTH)?.strip_prefix(r"\u")?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_not_unicode_is_replaced() {
        for (body, expected) in [
            (&br"a\ud83d"[..], r"a\ufffd"),
            (br"\uDE00\ud83d\u0041", r"\ufffd\ufffd\u0041"),
            (br"\ud83d\ud83d\ude00", r"\ufffd\ud83d\ude00"),
            (br"\\ud83d \\\ud83d", r"\\ud83d \\\ufffd"),
            (b"\xff\\\xc3\xa9\\", "\u{fffd}\\é\\"),
        ] {
            assert_eq!(repaired(body), expected);
        }
    }
}

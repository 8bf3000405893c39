//! Decodes a reply. Errors name the place and the cause, and never quote a value: it may be secret.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::text::repaired;
use crate::api::limits::check_size;
use crate::api::protocol::{CustomizeReply, is_repeated_key};
use crate::api::webhook::Decoding;
use crate::object::Shape;

/// Safely under the limit of the parser that builds trees.
const DEEPEST: usize = 120;

pub(super) fn is_null(body: &[u8]) -> bool {
    body.trim_ascii() == b"null"
}

/// Reads the reply of a sync or finalize hook, whose children and status each have a limit on their size.
pub(super) fn decode<R: DeserializeOwned>(body: &[u8], decoding: Decoding) -> Result<R> {
    read(&repaired(body), decoding, |text| {
        Ok(serde_json::to_string(&serde_json::from_str::<BTreeMap<String, &RawValue>>(text)?)?)
    })
}

/// Reads the reply of a customize hook, which is remembered whole, and so is limited as one object is.
pub fn decode_rules(body: &[u8], decoding: Decoding) -> Result<CustomizeReply> {
    let text = repaired(body);
    check_size(&text)?;
    read(&text, decoding, |text| Ok(serde_json::from_str::<Value>(text)?.to_string()))
}

/// Reads a reply whole, or fails. A body of `null` is an empty reply, as it is for Go's decoder.
///
/// Derived code refuses a repeated key, while Go keeps the later one. So does `without_repeats`.
fn read<R: DeserializeOwned>(text: &str, decoding: Decoding, without_repeats: fn(&str) -> Result<String>) -> Result<R> {
    let text = match text.as_bytes().trim_ascii() {
        body if is_null(body) => "{}",
        [b'{', ..] => text,
        [] => bail!("the body is empty"),
        [b'<', ..] => bail!("the body is HTML or XML, not JSON"),
        _ => bail!("the body is not a JSON object"),
    };
    ensure!(!is_too_deep(text.as_bytes()), "the body is nested more than {DEEPEST} levels deep");
    if decoding == Decoding::Strict {
        UniqueKeys { is_top: true }.deserialize(&mut Deserializer::from_str(text))?;
    }
    match typed(text, decoding) {
        Err(error) if is_repeated_key(&error) => typed(&without_repeats(text)?, decoding),
        reply => reply,
    }
}

fn typed<R: DeserializeOwned>(text: &str, decoding: Decoding) -> Result<R> {
    let mut unknown = None;
    let mut note_unknown = |path: serde_ignored::Path| _ = unknown.get_or_insert_with(|| path.to_string());
    let mut json = Deserializer::from_str(text);
    let reply = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&mut json, &mut note_unknown))
        .map_err(|error| anyhow!(without_values(&error.to_string())))?;
    json.end()?;
    match unknown {
        Some(path) if decoding == Decoding::Strict => bail!("unknown key {:?}", path.replace("?.", "")),
        _ => Ok(reply),
    }
}

/// Turns `a: invalid type: string "x", expected b` into `a: invalid type: string, expected b`.
fn without_values(message: &str) -> String {
    let cut = || {
        let start = message.find("invalid type: ").or_else(|| message.find("invalid value: "))?;
        let end = message.rfind(", expected ")?;
        let quote = start + message.get(start..end)?.find(['"', '`'])?;
        Some([message[..quote].trim_end(), &message[end..]].concat())
    };
    cut().unwrap_or_else(|| message.to_owned())
}

fn is_too_deep(body: &[u8]) -> bool {
    // Most replies have too few brackets to be worth the scan.
    memchr::memchr2_iter(b'{', b'[', body).count() > DEEPEST && Shape::of(body).depth > DEEPEST
}

/// Refuses a repeated key anywhere but inside children.
#[derive(Clone, Copy)]
struct UniqueKeys {
    is_top: bool,
}

impl<'de> DeserializeSeed<'de> for UniqueKeys {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = fields.next_key::<String>()? {
            if self.is_top && matches!(&*key, "children" | "attachments") {
                fields.next_value::<IgnoredAny>()?;
            } else {
                fields.next_value_seed(Self { is_top: false })?;
            }
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format!("repeated key {key:?}")));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::protocol::CompositeReply;

    const POD: &str = r#""apiVersion":"v1","kind":"Pod""#;

    fn error(body: &str, decoding: Decoding) -> Option<String> {
        decode::<CompositeReply>(body.replace("POD", POD).as_bytes(), decoding).err().map(|error| format!("{error:#}"))
    }

    #[test]
    fn a_malformed_reply_is_refused_with_its_place_and_without_its_values() {
        let deep = format!(r#"{{"status":{}{}}}"#, r#"{"a":"#.repeat(200), "}".repeat(200));
        for (body, expected) in [
            ("", "the body is empty"),
            ("<html>", "HTML"),
            ("[null,null,null,null]", "not a JSON object"),
            (r#"{"children":[{POD,"#, "children[0]: EOF while parsing"),
            ("{} {}", "trailing characters"),
            (r#"{"children":[null]}"#, "children[0]: invalid type: null, expected an object"),
            (r#"{"children":{}}"#, "children: invalid type: map, expected a sequence"),
            (r#"{"children":[{POD,"metadata":{}}]}"#, "children[0]: metadata: missing field `name`"),
            (r#"{"children":[{"apiVersion":"v1","metadata":{"name":"a"}}]}"#, "children[0]: missing field `kind`"),
            (
                r#"{"children":[{POD,"metadata":{"name":"a","annotations":{"n":42}}}]}"#,
                "annotations.n: invalid type: integer,",
            ),
            (r#"{"status":"hunter2"}"#, "status: invalid type: string, expected an object"),
            (r#"{"finalized":"hunter2, expected"}"#, "finalized: invalid type: string, expected a boolean"),
            (&deep, "nested more than 120 levels"),
        ] {
            for decoding in [Decoding::Loose, Decoding::Strict] {
                let error = error(body, decoding).unwrap_or_default();
                assert!(
                    error.contains(expected) || (decoding == Decoding::Strict && error.contains("EOF")),
                    "{body}: {error}"
                );
            }
        }
    }

    #[test]
    fn a_reply_past_a_limit_is_refused_and_white_space_does_not_count() {
        let child = |spec: String| format!(r#"{{POD,"metadata":{{"name":"a"}},"spec":{spec}}}"#);
        let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
        for (children, expected) in [
            (list(&child(format!("{}1", " ".repeat(4 << 20))), 1), ""),
            (list(&child(format!(r#""{}""#, r"\u003c".repeat(1 << 20))), 1), ""),
            (list(&child(format!(r#""{}""#, "x".repeat(3 << 20))), 1), "children[0]: larger than 3 MiB"),
            (list(&child(list("0", 1_000_000)), 1), "children[0]: it has over 1000000 JSON values"),
            (list(&child(list("{}", 100_000)), 1), "children[0]: it has over 100000 JSON objects and lists"),
            (list(&child("1".into()), 100_001), "children: over 100000 children"),
        ] {
            let found = error(&format!(r#"{{"children":{children}}}"#), Decoding::Loose).unwrap_or_default();
            assert!(found.starts_with(expected) && found.is_empty() == expected.is_empty(), "{expected}: {found}");
        }
    }

    #[test]
    fn only_strict_decoding_minds_unknown_and_repeated_keys() {
        let brackets = format!(r#"{{"status":{{"text":"\"{}"}}}}"#, "[".repeat(200));
        for (body, strict) in [
            (" null\n", None),
            (r#"{"status":null,"children":null}"#, None),
            (r#"{"children":[{POD,POD,"metadata":{"name":"a","x":1},"y":1}]}"#, None),
            (&brackets, None),
            (r#"{"Children":[]}"#, Some(r#"unknown key "Children""#)),
            (r#"{"finalized":true,"finalized":false}"#, Some(r#"repeated key "finalized""#)),
            (r#"{"status":{"a":[{"b":1,"b":2}]}}"#, Some(r#"repeated key "b""#)),
        ] {
            assert_eq!(error(body, Decoding::Loose), None, "{body}");
            let error = error(body, Decoding::Strict);
            assert_eq!(error.as_ref().map(|error| error.split(" at line").next().unwrap()), strict, "{body}");
        }
        let later: CompositeReply = decode(br#"{"finalized":true,"finalized":false}"#, Decoding::Loose).unwrap();
        assert_eq!(later.finalized, Some(false));
        let rule = br#"{"relatedResources":[{"apiVersion":"v1","resource":"pods","labelSelector":{"app":"a"}}]}"#;
        let error = decode_rules(rule, Decoding::Strict).unwrap_err();
        assert_eq!(error.to_string(), r#"unknown key "relatedResources.0.labelSelector.app""#);
    }
}

//! Decodes a reply. Errors name the place and the cause, and never quote a value: it may be secret.

use std::collections::HashSet;
use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Deserializer, Value};

use crate::api::webhook::Decoding;

/// Safely under the limit of the parser that builds trees.
const DEEPEST: usize = 120;

pub(super) fn is_null(body: &[u8]) -> bool {
    body.trim_ascii() == b"null"
}

/// Reads a reply whole, or fails. A body of `null` is an empty reply, as it is for Go's decoder.
pub fn decode<R: DeserializeOwned>(body: &[u8], decoding: Decoding) -> Result<R> {
    let body = match body.trim_ascii() {
        _ if is_null(body) => b"{}",
        [b'{', ..] => body,
        [] => bail!("the body is empty"),
        [b'<', ..] => bail!("the body is HTML or XML, not JSON"),
        _ => bail!("the body is not a JSON object"),
    };
    ensure!(!is_too_deep(body), "the body is nested more than {DEEPEST} levels deep");
    if decoding == Decoding::Strict {
        let mut json = Deserializer::from_slice(body);
        UniqueKeys { is_top: true }.deserialize(&mut json)?;
    }
    typed(body, decoding).or_else(|error| {
        // Derived code refuses a repeated key, while a tree keeps the later one.
        ensure!(error.to_string().contains("duplicate field"), error);
        typed(&serde_json::to_vec(&serde_json::from_slice::<Value>(body)?)?, decoding)
    })
}

fn typed<R: DeserializeOwned>(body: &[u8], decoding: Decoding) -> Result<R> {
    let mut unknown = None;
    let mut note_unknown = |path: serde_ignored::Path| _ = unknown.get_or_insert_with(|| path.to_string());
    let mut json = Deserializer::from_slice(body);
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
    let mut depth = 0;
    let mut in_string = false;
    let mut is_escaped = false;
    // Most replies have too few brackets to be worth the scan.
    memchr::memchr2_iter(b'{', b'[', body).count() > DEEPEST
        && body.iter().any(|byte| {
            match byte {
                _ if is_escaped => is_escaped = false,
                b'\\' => is_escaped = true,
                b'"' => in_string = !in_string,
                b'{' | b'[' if !in_string => depth += 1,
                b'}' | b']' if !in_string => depth -= usize::from(depth > 0),
                _ => {}
            }
            depth > DEEPEST
        })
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
    use crate::api::protocol::{CompositeReply, CustomizeReply};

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
        let error = decode::<CustomizeReply>(rule, Decoding::Strict).unwrap_err();
        assert_eq!(error.to_string(), r#"unknown key "relatedResources.0.labelSelector.app""#);
    }
}

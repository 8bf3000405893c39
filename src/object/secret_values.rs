//! Finds Secrets and their values in other text, such as a password that a hook has copied into a Deployment.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use memchr::memmem;
use serde_json::Value;

use super::fingerprint;

/// What stands in for a secret value.
pub const MASK: &str = "***";
/// `MASK` in base64.
pub const ENCODED_MASK: &str = "Kioq";
/// A shorter value, such as `true`, `5432` or `admin`, is no secret, and masking it would garble much else.
const SHORTEST_SECRET: usize = 6;

/// The spellings of some values, by their first bytes. A certificate can be a megabyte long, which rules out an
/// automaton over whole values.
#[derive(Default)]
pub struct SecretValues {
    spellings: HashMap<[u8; SHORTEST_SECRET], BTreeSet<Spelling>>,
    /// The fingerprints of the values, since a hook may copy one Secret into a thousand namespaces.
    known: HashSet<u64>,
    /// How many more bytes the spellings may take, if that is limited.
    room: Option<usize>,
}

/// These are sorted with the longest first, so that no rest of a longer value is left showing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Spelling {
    length: Reverse<usize>,
    text: String,
    is_base64: bool,
}

impl SecretValues {
    /// Takes about `bytes` of memory at most, and ignores the values that do not fit. No value gets more than an
    /// eighth of what is left, so that large files do not crowd out passwords.
    pub fn within(bytes: usize) -> Self {
        Self { room: Some(bytes), ..Self::default() }
    }

    /// Adds the values in `data` and `stringData` of a Secret.
    pub fn add(&mut self, secret: &Value) {
        let texts = |field: &str| secret[field].as_object().into_iter().flatten().filter_map(|(_, it)| it.as_str());
        // A hook may have forgotten to encode a value.
        let decoded = texts("data").map(|text| BASE64_STANDARD.decode(text).unwrap_or_else(|_| text.into()));
        // A ServiceAccount's token has its namespace among its values.
        let is_public = |value: &[u8]| {
            ["name", "namespace"]
                .iter()
                .any(|field| secret["metadata"][field].as_str().map(str::as_bytes) == Some(value))
        };
        for value in decoded.chain(texts("stringData").map(Vec::from)) {
            // A value that was made by `echo` ends in a line break, which a hook is likely to strip.
            for value in BTreeSet::from([&value[..], value.trim_ascii()]) {
                if value.len() >= SHORTEST_SECRET && !is_public(value) {
                    self.add_value(value);
                }
            }
        }
    }

    /// Adds one value, in each spelling that it may be copied in.
    pub fn add_value(&mut self, value: &[u8]) {
        // There are up to six spellings, four of them a third longer than the value.
        let cost = 8 * (value.len() + size_of::<Spelling>());
        if self.room.is_some_and(|room| cost > room / 8) || !self.known.insert(fingerprint(value)) {
            return;
        }
        self.room = self.room.map(|room| room - cost);
        if let Ok(text) = str::from_utf8(value) {
            let quoted = Value::from(text).to_string();
            self.add_spelling(&quoted[1..quoted.len() - 1], false);
            self.add_spelling(text, false);
        }
        self.add_spelling(&BASE64_STANDARD.encode(value), true);
        // Inside a longer text, such as `user:password`, the encoding depends on how many bytes come before it. The
        // characters at both ends also hold bits of the neighbours.
        for (offset, shared_at_start) in [0, 2, 3].into_iter().enumerate() {
            let encoded = BASE64_STANDARD_NO_PAD.encode([&[0, 0][..offset], value].concat());
            let shared_at_end = usize::from(!(offset + value.len()).is_multiple_of(3));
            self.add_spelling(&encoded[shared_at_start..encoded.len() - shared_at_end], true);
        }
    }

    fn add_spelling(&mut self, text: &str, is_base64: bool) {
        if let Some(start) = text.as_bytes().first_chunk() {
            let spelling = Spelling { length: Reverse(text.len()), text: text.into(), is_base64 };
            self.spellings.entry(*start).or_default().insert(spelling);
        }
    }

    /// Replaces each value in `text` by `MASK`.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace(text, MASK)
    }

    /// As `mask`, but a value in base64 becomes `ENCODED_MASK`, so that it can still be decoded.
    pub fn mask_decodably<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace(text, ENCODED_MASK)
    }

    fn replace<'a>(&self, text: &'a str, for_base64: &str) -> Cow<'a, str> {
        if self.spellings.is_empty() {
            return text.into();
        }
        let mut masked = String::new();
        let mut copied = 0;
        for (position, _) in text.char_indices() {
            let rest = &text[position..];
            if position >= copied
                && let Some(spellings) = rest.as_bytes().first_chunk().and_then(|start| self.spellings.get(start))
                && let Some(found) = spellings.iter().find(|spelling| rest.starts_with(&spelling.text))
            {
                masked.extend([&text[copied..position], if found.is_base64 { for_base64 } else { MASK }]);
                copied = position + found.text.len();
            }
        }
        if copied == 0 { text.into() } else { (masked + &text[copied..]).into() }
    }
}

/// Whether `text` may have a Secret object in it, as JSON, as YAML or as a hook's language prints an object. It looks
/// for the kind, so a sentence about a Secret does not count, and neither does a Pod's `secret` volume.
pub fn may_have_a_secret(text: &[u8]) -> bool {
    const QUOTES: &[u8] = b"\"'\\";
    let is_quoted = |before: &[u8], after: &[u8]| {
        [before.last(), after.first()].iter().all(|byte| byte.is_some_and(|byte| QUOTES.contains(byte)))
    };
    let is_value_of_kind = |before: &[u8], after: &[u8]| {
        let is_separator = |byte: &&u8| QUOTES.contains(byte) || b":=".contains(byte) || byte.is_ascii_whitespace();
        let key = &before[..before.len() - before.iter().rev().take_while(is_separator).count()];
        (key.ends_with(b"kind") || key.ends_with(b"Kind")) && !after.first().is_some_and(u8::is_ascii_alphanumeric)
    };
    let around = |word: &'static str| {
        memmem::find_iter(text, word).map(move |start| (&text[..start], &text[start + word.len()..]))
    };
    around("Secret").any(|(before, after)| is_value_of_kind(before, after) || is_quoted(before, after))
        // A hook may have misspelt the kind.
        || around("secret").any(|(before, after)| is_value_of_kind(before, after))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn values(secret: Value) -> SecretValues {
        let mut values = SecretValues::default();
        values.add(&secret);
        values
    }

    #[test]
    fn a_value_is_masked_in_every_spelling_unless_it_is_short_or_public() {
        let values = values(json!({
            "metadata": {"namespace": "default"},
            "data": {"echoed": BASE64_STANDARD.encode("hunter2\n"), "binary": "//79/Pv6+Q==", "unencoded": "top secret"},
            "stringData": {"longer": "hunter2-too", "quoted": "a\"b\nc\\ü", "user": "admin", "namespace": "default"},
        }));
        for (text, plain, decodable) in [
            ("pg://admin:hunter2@db.default", "pg://admin:***@db.default", "pg://admin:***@db.default"),
            ("ühunter2-toohunter2ü", "ü******ü", "ü******ü"),
            ("aHVudGVyMg== //79/Pv6+Q==", "*** ***", "Kioq Kioq"),
            (r#"{"k":"a\"b\nc\\ü"} top secret"#, r#"{"k":"***"} ***"#, r#"{"k":"***"} ***"#),
        ] {
            assert_eq!([values.mask(text), values.mask_decodably(text)], [plain, decodable]);
        }
    }

    #[test]
    fn large_values_and_copies_leave_room_for_a_password() {
        let mut values = SecretValues::within(1 << 20);
        let large = |number: u32| format!("{number:04}").repeat(2000);
        for number in 0..1000 {
            values.add(&json!({"stringData": {"large": large(number), "copy": "the same each time"}}));
        }
        values.add(&json!({"stringData": {"password": "hunter2"}}));
        assert_eq!(values.mask(&format!("{} hunter2", large(0))), "*** ***");
        assert!(values.spellings.values().flatten().map(|it| it.text.len()).sum::<usize>() < 1 << 20);
    }

    #[test]
    fn a_secret_is_noticed_however_a_hook_prints_it() {
        for (text, expected) in [
            (r#"{"kind":"Secret"}"#, true),
            (r#"{"kind" : "secret", "stringData": {"k": "cut o"#, true),
            (r#"{"error": "bad child {\"kind\": \"Secret\"}"}"#, true),
            ("KeyError in {'kind': 'Secret'}", true),
            ("children:\n- kind: Secret", true),
            ("map[apiVersion:v1 kind:Secret]", true),
            ("{TypeMeta:{Kind:Secret APIVersion:v1}}", true),
            (r#"Object {"kind": String("Secret")}"#, true),
            ("the Secret db has no key url", false),
            (r#"{"volumes": [{"secret": {"secretName": "db"}}], "imagePullSecrets": []}"#, false),
            (r#"{"kind": "SecretStore"}, {"kind": "ExternalSecret"}"#, false),
            ("Secret", false),
        ] {
            assert_eq!(may_have_a_secret(text.as_bytes()), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_value_is_found_inside_any_base64(before in ".{0,5}", value in "[!-~]{6,20}", after in ".{0,5}") {
            let encoded = BASE64_STANDARD.encode(format!("{before}{value}{after}"));
            let values = values(json!({"stringData": {"k": value}}));
            prop_assert!(values.mask(&encoded).contains(MASK));
        }
    }
}

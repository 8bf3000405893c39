//! The line of each key and item of a document.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// The fields or items of a value.
#[derive(Default)]
pub struct Lines(Vec<Member>);

struct Member {
    /// A field's name, or an item's index as in `[2]`.
    segment: String,
    line: u64,
    inner: Lines,
}

impl Lines {
    /// The line of the longest prefix of `path` that exists.
    pub fn find(&self, path: &str) -> Option<u64> {
        self.0.iter().find_map(|Member { segment, line, inner }| {
            let rest = path.strip_prefix(segment).or_else(|| path.strip_prefix(&format!("[{segment}]")))?;
            let is_whole_segment = rest.is_empty() || rest.starts_with(['.', '[']);
            if !is_whole_segment {
                return None;
            }
            Some(inner.find(rest.trim_start_matches('.')).unwrap_or(*line))
        })
    }
}

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Lines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("YAML")
    }

    scalars!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            let segment = format!("[{}]", self.0.len());
            self.0.push(Member { segment, line: item.referenced.line(), inner: item.value });
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, inner)) = fields.next_entry::<Spanned<String>, Self>()? {
            self.0.push(Member { segment: key.value, line: key.referenced.line(), inner });
        }
        Ok(self)
    }
}

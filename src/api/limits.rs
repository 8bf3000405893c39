//! The limits on the children and the status in a reply. They are checked on the text, before a tree is built.

use std::fmt;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::object::Shape;

/// The largest request that an API server takes.
const LARGEST_OBJECT_BYTES: usize = 3 << 20;
/// More values than this do not fit into etcd, which takes 1.5 MiB.
const MOST_VALUES: usize = 1_000_000;
/// The limit on the objects and lists in one child, each of which takes hundreds of bytes in a tree.
const MOST_CONTAINERS: usize = 100_000;
const MOST_CHILDREN: usize = 100_000;

/// Refuses an object that is too large to be stored, before a tree is built of it.
pub fn check_size(json: &str) -> anyhow::Result<()> {
    // A container takes two bytes at least, so a short text cannot pass any limit.
    if json.len() <= 2 * MOST_CONTAINERS {
        return Ok(());
    }
    let Shape { compact_bytes, values, containers, .. } = Shape::of(json.as_bytes());
    let excess = if compact_bytes > LARGEST_OBJECT_BYTES {
        format!("larger than {} MiB, which is all that an API server takes", LARGEST_OBJECT_BYTES >> 20)
    } else if values > MOST_VALUES {
        format!("it has over {MOST_VALUES} JSON values")
    } else if containers > MOST_CONTAINERS {
        format!("it has over {MOST_CONTAINERS} JSON objects and lists")
    } else {
        return Ok(());
    };
    anyhow::bail!("{excess}. Split it, or keep the data outside the cluster")
}

/// Reads a list of children, and stops as soon as there are too many.
pub(super) fn children<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    struct List<T>(Vec<T>);
    impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_seq(List(Vec::new()))
        }
    }
    impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
        type Value = Self;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a sequence")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
            while let Some(child) = items.next_element()? {
                if self.0.len() == MOST_CHILDREN {
                    return Err(A::Error::custom(format!(
                        "over {MOST_CHILDREN} children. Split them among several parents"
                    )));
                }
                self.0.push(child);
            }
            Ok(self)
        }
    }
    Ok(Option::<List<T>>::deserialize(deserializer)?.map(|list| list.0))
}

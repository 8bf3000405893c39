//! Measures a JSON text without parsing it, to learn what parsing it would cost.
//!
//! A tree takes about ten times the size of a real object, and up to a hundred times that of text such as
//! `[{"a":0},{"a":0},…]`. So the size alone says little.

/// About what a tree takes for each value, and on top of that for each object or list.
const TREE_BYTES_PER_VALUE: usize = 100;
const TREE_BYTES_PER_CONTAINER: usize = 600;

/// The measures of a text. They mean nothing for one that is not JSON, which the parser then refuses.
#[derive(Debug, Default, PartialEq)]
pub struct Shape {
    /// The least size that any spelling has: no white space, and one byte for each escape.
    pub compact_bytes: usize,
    /// An empty object or list counts twice.
    pub values: usize,
    /// Objects and lists.
    pub containers: usize,
    pub depth: usize,
    /// The fields of the outermost object, where a list counts once for each element. In a reply, those are the
    /// status and the children.
    pub items: usize,
    /// The `tree_bytes` of the item that has the most.
    pub largest_item_tree_bytes: usize,
}

impl Shape {
    pub fn of(json: &[u8]) -> Self {
        let mut shape = Self { values: 1, ..Self::default() };
        let mut depth = 0_usize;
        let mut is_field_a_list = false;
        let mut tree_bytes_before_item = 0;
        let mut rest = json;
        while let [byte, after @ ..] = rest {
            rest = after;
            shape.compact_bytes += usize::from(!byte.is_ascii_whitespace());
            let ends_an_item = match byte {
                b'"' => {
                    rest = shape.skip_string(rest);
                    false
                }
                b'{' | b'[' => {
                    depth += 1;
                    if depth == 2 {
                        is_field_a_list = *byte == b'[';
                    }
                    shape.depth = shape.depth.max(depth);
                    shape.containers += 1;
                    shape.values += 1;
                    false
                }
                b'}' | b']' => {
                    depth = depth.saturating_sub(1);
                    depth == 0
                }
                b',' => {
                    shape.values += 1;
                    depth == 1 || (depth == 2 && is_field_a_list)
                }
                _ => false,
            };
            if ends_an_item {
                let tree_bytes = shape.tree_bytes();
                shape.items += 1;
                shape.largest_item_tree_bytes = shape.largest_item_tree_bytes.max(tree_bytes - tree_bytes_before_item);
                tree_bytes_before_item = tree_bytes;
            }
        }
        shape
    }

    /// About what a tree of the whole text takes, without the content of its strings.
    pub fn tree_bytes(&self) -> usize {
        self.values * TREE_BYTES_PER_VALUE + self.containers * TREE_BYTES_PER_CONTAINER
    }

    /// Counts the string whose opening quote came just before `text`, and returns what follows it.
    fn skip_string<'a>(&mut self, mut text: &'a [u8]) -> &'a [u8] {
        while let Some(position) = memchr::memchr2(b'"', b'\\', text) {
            self.compact_bytes += position + 1;
            let length = match &text[position..] {
                [b'"', after @ ..] => return after,
                [_, b'u', ..] => 6,
                _ => 2,
            };
            text = text.get(position + length..).unwrap_or_default();
        }
        &[]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structure_counts_only_outside_strings() {
        // (compact bytes, values, containers, depth, items)
        for (json, expected) in [
            (r#"{ "a" : 1 }"#, (7, 2, 1, 1, 1)),
            (r#"{"a":"[{,\"\u0041 \\"}"#, (15, 2, 1, 1, 1)),
            (r#"{"children":[{"a":[1,2]},{"b":3}],"status":{"c":4,"d":5}}"#, (57, 11, 6, 4, 3)),
            (r#"]]"open"#, (3, 1, 0, 0, 2)),
        ] {
            let Shape { compact_bytes, values, containers, depth, items, .. } = Shape::of(json.as_bytes());
            assert_eq!((compact_bytes, values, containers, depth, items), expected, "{json}");
        }
    }

    #[test]
    fn many_children_do_not_make_the_largest_one_larger() {
        let largest = |count| {
            let reply = format!(r#"{{"children":[{}]}}"#, vec![r#"{"a":[1,2]}"#; count].join(","));
            Shape::of(reply.as_bytes()).largest_item_tree_bytes
        };
        assert_eq!(largest(2), largest(2000));
    }
}

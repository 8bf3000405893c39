//! Field paths, spelt as in the API server's errors: `spec.ports[1].name`, `data[tls.crt]`.

use std::fmt;

use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path(pub(super) Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Segment {
    Field(String),
    Index(usize),
}

impl Segment {
    pub(super) fn get<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Field(name) => value.get(name),
            Self::Index(index) => value.get(index),
        }
    }

    fn get_mut<'a>(&self, value: &'a mut Value) -> Option<&'a mut Value> {
        match self {
            Self::Field(name) => value.get_mut(name),
            Self::Index(index) => value.get_mut(index),
        }
    }
}

impl Path {
    pub fn parse(text: &str) -> Self {
        let mut segments = Vec::new();
        let mut rest = text;
        while !rest.is_empty() {
            if let Some((inside, tail)) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                segments.push(inside.parse().map_or_else(|_| Segment::Field(inside.to_owned()), Segment::Index));
                rest = tail;
            } else {
                let name = rest.trim_start_matches(['.', '[']);
                let (name, tail) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
                segments.push(Segment::Field(name.to_owned()));
                rest = tail;
            }
        }
        Self(segments)
    }

    /// The path `levels_up` levels above this path, or `None` if that is a top-level field or the root.
    pub fn ancestor(&self, levels_up: usize) -> Option<Self> {
        let length = self.0.len().checked_sub(levels_up).filter(|length| *length > 1)?;
        Some(Self(self.0[..length].to_vec()))
    }

    /// Whether one of the two paths is the other, or lies inside it.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a == b)
    }

    pub fn get<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, segment| segment.get(value))
    }

    pub fn get_mut<'a>(&self, root: &'a mut Value) -> Option<&'a mut Value> {
        self.0.iter().try_fold(root, |value, segment| segment.get_mut(value))
    }

    /// Copies the value at this path from `from` to `to`, or removes it from `to` if `from` has none. Nothing
    /// happens if `to` lacks the path's parent.
    pub fn copy(&self, from: &Value, to: &mut Value) {
        let (Some(value), Some((last, segments))) = (self.get(from), self.0.split_last()) else {
            return self.remove_from(to);
        };
        match (segments.iter().try_fold(to, |value, segment| segment.get_mut(value)), last) {
            (Some(Value::Object(fields)), Segment::Field(name)) => _ = fields.insert(name.clone(), value.clone()),
            (Some(parent), _) => {
                if let Some(item) = last.get_mut(parent) {
                    *item = value.clone();
                }
            }
            (None, _) => {}
        }
    }

    /// Sets the value at this path, and makes the objects on the way to it. Nothing happens if the way leads through a
    /// missing item of a list, or through a value that is no object.
    pub(super) fn set(&self, root: &mut Value, value: Value) {
        let place = self.0.iter().try_fold(root, |place, segment| match segment {
            Segment::Field(name) if place.is_object() || place.is_null() => Some(&mut place[name]),
            _ => segment.get_mut(place),
        });
        if let Some(place) = place {
            *place = value;
        }
    }

    pub fn remove_from(&self, root: &mut Value) {
        let Some((last, segments)) = self.0.split_last() else { return };
        let parent = segments.iter().try_fold(root, |value, segment| segment.get_mut(value));
        match (parent, last) {
            (Some(Value::Object(fields)), Segment::Field(name)) => _ = fields.remove(name),
            (Some(Value::Array(items)), Segment::Index(index)) if *index < items.len() => _ = items.remove(*index),
            _ => {}
        }
    }

    /// The outermost paths that hold different values, sorted. Lists of unequal length differ whole.
    pub fn differences(a: &Value, b: &Value) -> Vec<Self> {
        let mut found = Vec::new();
        Self::default().collect_differences(Some(a), Some(b), &mut found);
        found.sort();
        found
    }

    /// The paths at which `actual` lacks something that `wanted` has. Extra fields and items in `actual` do not
    /// count.
    pub fn unmet(wanted: &Value, actual: &Value) -> Vec<Self> {
        let mut paths = Self::differences(wanted, actual);
        paths.retain(|path| path.get(wanted).is_some_and(|part| !contains(path.get(actual).unwrap_or_default(), part)));
        paths
    }

    fn collect_differences(&mut self, a: Option<&Value>, b: Option<&Value>, found: &mut Vec<Self>) {
        let segments: Vec<_> = match (a, b) {
            _ if a == b => return,
            (Some(Value::Object(a)), Some(Value::Object(b))) => {
                let added = b.keys().filter(|name| !a.contains_key(*name));
                a.keys().chain(added).cloned().map(Segment::Field).collect()
            }
            (Some(Value::Array(a)), Some(Value::Array(b))) if a.len() == b.len() => {
                (0..a.len()).map(Segment::Index).collect()
            }
            _ => return found.push(self.clone()),
        };
        for segment in segments {
            let (a, b) = (a.and_then(|a| segment.get(a)), b.and_then(|b| segment.get(b)));
            self.0.push(segment);
            self.collect_differences(a, b, found);
            self.0.pop();
        }
    }

    /// Joins the first few paths into one line.
    pub fn summary(paths: &[Self]) -> String {
        const SHOWN: usize = 5;
        let mut shown: Vec<_> = paths.iter().take(SHOWN).map(Self::to_string).collect();
        if paths.len() > SHOWN {
            shown.push(format!("and {} more", paths.len() - SHOWN));
        }
        shown.join(", ")
    }
}

/// Whether `whole` has every field and list item of `part`.
fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, value)| contains(&whole[name], value)),
        (Value::Array(all), Value::Array(some)) => {
            some.iter().all(|item| all.iter().any(|other| contains(other, item)))
        }
        _ => part.is_null() || whole == part,
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, segment)| match segment {
            Segment::Index(index) => write!(f, "[{index}]"),
            Segment::Field(name) if name.contains(['.', '/']) => write!(f, "[{}]", name.escape_debug()),
            Segment::Field(name) => write!(f, "{}{}", if position == 0 { "" } else { "." }, name.escape_debug()),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths_read_and_print_alike() {
        for text in ["spec.ports[1].name", "data[tls.crt]", "metadata.labels[example.com/a]", "a[0][1]"] {
            assert_eq!(Path::parse(text).to_string(), text);
        }
        assert_eq!(Path::parse("a[b").to_string(), "a.b");
    }

    #[test]
    fn a_top_level_field_is_no_ancestor() {
        let ancestors: Vec<_> = (0..5).filter_map(|up| Path::parse("spec.ports[1].name").ancestor(up)).collect();
        assert_eq!(Path::summary(&ancestors), "spec.ports[1].name, spec.ports[1], spec.ports");
    }

    #[test]
    fn differences_are_the_outermost_unequal_values() {
        let a = json!({"same": 1, "gone": {"x": 1}, "list": [{"a": 1}, 2], "longer": [1]});
        let b = json!({"same": 1, "new": 1, "list": [{"a": 2}, 2], "longer": [1, 2]});
        assert_eq!(Path::summary(&Path::differences(&a, &b)), "gone, list[0].a, longer, new");
    }
}

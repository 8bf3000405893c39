//! Field paths, spelt as in the API server's errors: `spec.ports[1].name`, `data[tls.crt]`.

use std::fmt;

use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path(pub(super) Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Step {
    Field(String),
    Index(usize),
}

impl Step {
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
        let mut steps = Vec::new();
        let mut rest = text;
        while !rest.is_empty() {
            if let Some((inside, tail)) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                steps.push(inside.parse().map_or_else(|_| Step::Field(inside.to_owned()), Step::Index));
                rest = tail;
            } else {
                let name = rest.trim_start_matches(['.', '[']);
                let (name, tail) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
                steps.push(Step::Field(name.to_owned()));
                rest = tail;
            }
        }
        Self(steps)
    }

    /// The path so many levels up, unless that is a top-level field.
    pub fn ancestor(&self, levels_up: usize) -> Option<Self> {
        let length = self.0.len().checked_sub(levels_up).filter(|length| *length > 1)?;
        Some(Self(self.0[..length].to_vec()))
    }

    pub fn get<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, step| step.get(value))
    }

    pub fn get_mut<'a>(&self, root: &'a mut Value) -> Option<&'a mut Value> {
        self.0.iter().try_fold(root, |value, step| step.get_mut(value))
    }

    /// Makes `to` have at this path what `from` has there, as far as `to` has the way to it.
    pub fn copy(&self, from: &Value, to: &mut Value) {
        let (Some(value), Some((last, steps))) = (self.get(from), self.0.split_last()) else {
            return self.remove_from(to);
        };
        match (steps.iter().try_fold(to, |value, step| step.get_mut(value)), last) {
            (Some(Value::Object(fields)), Step::Field(name)) => _ = fields.insert(name.clone(), value.clone()),
            (parent, _) => parent.and_then(|it| last.get_mut(it)).into_iter().for_each(|it| *it = value.clone()),
        }
    }

    pub fn remove_from(&self, root: &mut Value) {
        let Some((last, steps)) = self.0.split_last() else { return };
        let parent = steps.iter().try_fold(root, |value, step| step.get_mut(value));
        match (parent, last) {
            (Some(Value::Object(fields)), Step::Field(name)) => _ = fields.remove(name),
            (Some(Value::Array(items)), Step::Index(index)) if *index < items.len() => _ = items.remove(*index),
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

    /// Where `actual` lacks something that `wanted` has. What it has besides does not count.
    pub fn unmet(wanted: &Value, actual: &Value) -> Vec<Self> {
        let mut paths = Self::differences(wanted, actual);
        paths.retain(|path| path.get(wanted).is_some_and(|part| !contains(path.get(actual).unwrap_or_default(), part)));
        paths
    }

    fn collect_differences(&mut self, a: Option<&Value>, b: Option<&Value>, found: &mut Vec<Self>) {
        let steps: Vec<_> = match (a, b) {
            _ if a == b => return,
            (Some(Value::Object(a)), Some(Value::Object(b))) => {
                let added = b.keys().filter(|name| !a.contains_key(*name));
                a.keys().chain(added).cloned().map(Step::Field).collect()
            }
            (Some(Value::Array(a)), Some(Value::Array(b))) if a.len() == b.len() => {
                (0..a.len()).map(Step::Index).collect()
            }
            _ => return found.push(self.clone()),
        };
        for step in steps {
            let (a, b) = (a.and_then(|a| step.get(a)), b.and_then(|b| step.get(b)));
            self.0.push(step);
            self.collect_differences(a, b, found);
            self.0.pop();
        }
    }

    /// A list short enough for one line.
    pub fn summary(paths: &[Self]) -> String {
        const SHOWN: usize = 5;
        let shown = paths.iter().take(SHOWN).map(Self::to_string);
        let rest = (paths.len() > SHOWN).then(|| format!("and {} more", paths.len() - SHOWN));
        shown.chain(rest).collect::<Vec<_>>().join(", ")
    }
}

fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, value)| contains(&whole[name], value)),
        (Value::Array(all), Value::Array(some)) => some.iter().all(|item| all.iter().any(|it| contains(it, item))),
        _ => part.is_null() || whole == part,
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Index(index) => write!(f, "[{index}]"),
            Step::Field(name) if name.contains(['.', '/']) => write!(f, "[{}]", name.escape_debug()),
            Step::Field(name) => write!(f, "{}{}", if position == 0 { "" } else { "." }, name.escape_debug()),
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

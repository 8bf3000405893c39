//! Label and annotation selectors.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Object;

/// Matches if all of its parts do. An empty selector matches everything.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct LabelSelector {
    pub match_labels: Option<BTreeMap<String, String>>,
    pub match_expressions: Option<Vec<Expression>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
pub struct Expression {
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: String,
    pub values: Option<Vec<String>>,
}

/// A validated selector: keys, each with a requirement on its value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<(String, Requirement)>);

#[derive(Clone, Debug, PartialEq)]
enum Requirement {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

impl Selector {
    pub fn for_labels(selector: &LabelSelector) -> Result<Self> {
        let pairs = selector.match_labels.iter().flatten();
        Self::for_annotations(pairs, selector.match_expressions.as_deref().unwrap_or_default())?
            .with_valid_label_values()
    }

    /// Builds a selector without validating its values. Annotation values, unlike label values, can be any text.
    pub fn for_annotations<'a>(
        pairs: impl IntoIterator<Item = (&'a String, &'a String)>,
        expressions: &[Expression],
    ) -> Result<Self> {
        let mut selector = pairs.into_iter().fold(Self::default(), |selector, (key, value)| selector.and(key, value));
        for Expression { key, operator, values } in expressions {
            let values: BTreeSet<_> = values.iter().flatten().cloned().collect();
            let requirement = match (operator.as_str(), values.is_empty()) {
                ("In", false) => Requirement::In(values.into_iter().collect()),
                ("NotIn", false) => Requirement::NotIn(values.into_iter().collect()),
                ("Exists", true) => Requirement::Exists,
                ("DoesNotExist", true) => Requirement::DoesNotExist,
                ("In" | "NotIn", true) => bail!("{operator} on {key:?} needs values"),
                ("Exists" | "DoesNotExist", false) => bail!("{operator} on {key:?} takes no values"),
                _ => bail!("unknown operator {operator:?} on {key:?}: use In, NotIn, Exists or DoesNotExist"),
            };
            selector.0.push((key.clone(), requirement));
        }
        selector.with_valid_keys()
    }

    /// Reads kubectl's syntax: `a=b,c!=d,e in (f,g),!h`.
    pub fn parse(text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = c == '(' || (in_list && c != ')');
            c == ',' && !in_list
        });
        Self(terms.map(parse_requirement).collect::<Result<_>>()?).with_valid_keys()?.with_valid_label_values()
    }

    /// Adds the requirement that `key` is `value`.
    pub fn and(mut self, key: &str, value: &str) -> Self {
        self.0.reserve_exact(1);
        self.0.push((key.to_owned(), Requirement::In(vec![value.to_owned()])));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether every requirement holds. `value_of` looks up a label or an annotation.
    pub fn matches<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|(key, requirement)| {
            let value = value_of(key);
            let listed = |values: &[String]| values.iter().any(|listed| Some(listed.as_str()) == value);
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match requirement {
                Requirement::In(values) => listed(values),
                Requirement::NotIn(values) => !listed(values),
                Requirement::Exists => value.is_some(),
                Requirement::DoesNotExist => value.is_none(),
                Requirement::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
                Requirement::LessThan(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }

    /// Whether the object's labels match.
    pub fn selects(&self, object: &Object) -> bool {
        self.matches(|key| object.label(key))
    }

    /// Each key that a match must have, with the values that it may take. A cache looks these up in its label index.
    pub fn anchors(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.0.iter().filter_map(|(key, requirement)| match requirement {
            Requirement::In(values) => Some((key.as_str(), values.as_slice())),
            _ => None,
        })
    }

    fn with_valid_keys(self) -> Result<Self> {
        for (key, _) in &self.0 {
            let (prefix, name) = key.split_once('/').unwrap_or(("x", key));
            ensure!(is_label_text(prefix, 253) && is_label_text(name, 63), "{key:?} is not a valid key");
        }
        Ok(self)
    }

    fn with_valid_label_values(self) -> Result<Self> {
        for (key, requirement) in &self.0 {
            if let Requirement::In(values) | Requirement::NotIn(values) = requirement {
                let valid = values.iter().all(|value| value.is_empty() || is_label_text(value, 63));
                ensure!(valid, "a value for {key:?} is not a valid label value");
            }
        }
        Ok(self)
    }
}

fn is_label_text(text: &str, longest: usize) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

fn parse_requirement(term: &str) -> Result<(String, Requirement)> {
    let term = term.trim();
    if let Some(key) = term.strip_prefix('!') {
        return Ok((key.trim().to_owned(), Requirement::DoesNotExist));
    }
    let (key, rest) = term.split_at(term.find([' ', '=', '!', '<', '>']).unwrap_or(term.len()));
    let after = |operator: &str| rest.trim_start().strip_prefix(operator).map(str::trim);
    let list = |operator: &str| {
        let values = after(operator)?.strip_prefix('(')?.strip_suffix(')')?;
        Some(values.split(',').map(|value| value.trim().to_owned()).collect())
    };
    let bound = |operator: &str| after(operator)?.parse().ok();
    let requirement = (rest.is_empty().then_some(Requirement::Exists))
        .or_else(|| after("==").or(after("=")).map(|value| Requirement::In(vec![value.to_owned()])))
        .or_else(|| after("!=").map(|value| Requirement::NotIn(vec![value.to_owned()])))
        .or_else(|| list("in").map(Requirement::In))
        .or_else(|| list("notin").map(Requirement::NotIn))
        .or_else(|| bound(">").map(Requirement::GreaterThan))
        .or_else(|| bound("<").map(Requirement::LessThan));
    match requirement {
        Some(requirement) => Ok((key.to_owned(), requirement)),
        None => bail!("cannot read {term:?} as a label requirement"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn kubectl_syntax_selects() {
        let labels = BTreeMap::from([("app", "web"), ("example.com/tier", "3")]);
        for (text, expected) in [
            ("", true),
            ("app=web", true),
            (" app == web , example.com/tier ", true),
            ("app!=web", false),
            ("missing!=web", true),
            ("app in (db, web),!missing", true),
            ("app notin (db,web)", false),
            ("!app", false),
            ("example.com/tier>2,example.com/tier<4", true),
            ("app>2", false),
        ] {
            assert_eq!(Selector::parse(text).unwrap().matches(|key| labels.get(key).copied()), expected, "{text}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in ["a b", "a in b", "a=b c", "=b", "a,,b", "a in (b", "a>x"] {
            assert!(Selector::parse(text).is_err(), "{text}");
        }
        for expression in [
            json!({"key": "a", "operator": "In"}),
            json!({"key": "a", "operator": "Exists", "values": ["x"]}),
            json!({"key": "a", "operator": "in", "values": ["x"]}),
            json!({"key": "a", "operator": "In", "values": ["not a label"]}),
        ] {
            let selector = serde_json::from_value(json!({"matchExpressions": [expression]})).unwrap();
            assert!(Selector::for_labels(&selector).is_err(), "{expression}");
        }
    }

    #[test]
    fn annotation_values_can_be_any_text() {
        let pairs = BTreeMap::from([("url".to_owned(), "https://example.com/a b".to_owned())]);
        assert!(Selector::for_annotations(&pairs, &[]).unwrap().matches(|_| Some("https://example.com/a b")));
    }
}

//! Puts the user's kind and group in the place of the starter's.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::object::built_in::{self, plural_of};
use crate::object::{is_dns_label, is_dns_name};

/// The starter's own names.
pub const KIND: &str = "Note";
pub const GROUP: &str = "starter.example.com";

/// Parses `--kind`.
pub fn kind(text: &str) -> Result<String> {
    let is_camel_case =
        text.starts_with(|it: char| it.is_ascii_uppercase()) && text.chars().all(|it| it.is_ascii_alphanumeric());
    ensure!(is_camel_case, "a kind has only letters and digits, and begins with a capital, as in WebApp");
    // The server holds the kind of its lists to the same limit.
    ensure!(is_dns_label(&format!("{}list", text.to_lowercase())), "a kind can have at most 59 characters");
    for name in [text.to_lowercase(), plural_of(text)] {
        ensure!(matches!(serde_saphyr::from_str(&name), Ok(Value::String(_))), "YAML does not read {name} as text");
    }
    Ok(text.to_owned())
}

/// Parses `--group`.
pub fn group(text: &str) -> Result<String> {
    let is_domain = is_dns_name(text) && text.contains('.') && !text.ends_with(|it: char| it.is_ascii_digit());
    ensure!(is_domain, "a group is a domain name in lower case, without a version, as in platform.example.com");
    let is_reserved = ["k8s.io", "kubernetes.io"].iter().any(|it| format!(".{text}").ends_with(&format!(".{it}")));
    ensure!(
        !is_reserved && built_in::resources(&format!("{text}/v1")).next().is_none(),
        "Kubernetes keeps this group for itself: use a domain of your own"
    );
    Ok(text.to_owned())
}

/// Pairs of a name in the starter and the user's name for it. A name comes before any shorter name that it contains,
/// since the first match wins.
pub struct Names([(&'static str, String); 4]);

impl Names {
    pub fn new(kind: &str, group: &str) -> Result<Self> {
        let plural = plural_of(kind);
        ensure!(is_dns_name(&format!("{plural}.{group}")), "--kind and --group are too long for the name of a CRD");
        Ok(Self([(GROUP, group.into()), (KIND, kind.into()), ("notes", plural), ("note", kind.to_lowercase())]))
    }

    /// Replaces the starter's names in one pass, since one of the user's names may contain one of the starter's.
    pub fn fill_in(&self, mut text: &str) -> String {
        let mut filled = String::new();
        while let Some(first) = text.chars().next() {
            if let Some((old, new)) = self.0.iter().find(|(old, _)| text.starts_with(old)) {
                filled += new;
                text = &text[old.len()..];
            } else {
                filled.push(first);
                text = &text[first.len_utf8()..];
            }
        }
        filled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_contains_the_starters_is_filled_in_once() {
        let names = Names::new("NotebookPolicy", "notes.example.com").unwrap();
        assert_eq!(
            names.fill_in("notes.starter.example.com: Note, note"),
            "notebookpolicies.notes.example.com: NotebookPolicy, notebookpolicy"
        );
    }

    #[test]
    fn names_that_a_cluster_would_refuse_are_refused() {
        assert!(kind("WebApp2").is_ok() && group("a.example.com").is_ok());
        for text in ["", "webApp", "Web-App", "Web App", "No", "Null", "Ü", &"A".repeat(60)] {
            assert!(kind(text).is_err(), "{text}");
        }
        for text in ["", "example", "Example.com", "example.com/v1", "a.k8s.io", "kubernetes.io", "1.2"] {
            assert!(group(text).is_err(), "{text}");
        }
    }
}

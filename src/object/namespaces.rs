//! The namespaces given with `--namespace`, and the syntax of names.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

/// The namespaces that namespaced kinds are confined to. The default is no confinement.
#[derive(Clone, Debug, Default)]
pub struct Namespaces(BTreeSet<String>);

impl Namespaces {
    pub fn only(names: impl IntoIterator<Item = String>) -> Self {
        Self(names.into_iter().collect())
    }

    pub fn is_confined(&self) -> bool {
        !self.0.is_empty()
    }

    /// Fails if `namespace` is outside the confinement. The empty namespace is cluster scope, which is always
    /// allowed.
    pub fn check(&self, namespace: &str) -> Result<()> {
        let is_within = !self.is_confined() || namespace.is_empty() || self.0.contains(namespace);
        ensure!(is_within, "the namespace {namespace:?} is not among those given with --namespace");
        Ok(())
    }

    /// The namespaces in which to list a kind. An empty namespace means all namespaces.
    pub fn scopes(&self, is_namespaced: bool) -> Vec<&str> {
        if is_namespaced && self.is_confined() { self.0.iter().map(String::as_str).collect() } else { vec![""] }
    }
}

/// Whether `text` is an RFC 1123 label, as the name of a namespace or a resource is.
pub fn is_dns_label(text: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) && text.trim_matches('-') == text
}

/// Whether `text` is an RFC 1123 subdomain, as the names of most objects are.
pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

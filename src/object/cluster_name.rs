//! The name by which a parent refers to another cluster.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::key::Key;
use super::namespaces::{is_dns_label, is_dns_name};

/// Cluster API stores the kubeconfig of the cluster `NAME` in the Secret `NAME-kubeconfig`.
const SECRET_SUFFIX: &str = "-kubeconfig";

/// `NAME` for a namespaced parent, and `NAMESPACE/NAME` for a cluster-scoped parent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterName(Arc<str>);

impl ClusterName {
    /// Reads a name in the form that `parent` must use.
    pub(crate) fn parse(text: &str, parent: &Key) -> Result<Self> {
        match (text.contains('/'), parent.namespace().is_empty()) {
            (true, false) => {
                bail!("a namespaced parent can use only the Secrets in its own namespace, so give NAME alone")
            }
            (false, true) => {
                bail!("a cluster-scoped parent must give the namespace of the Secret too, as NAMESPACE/NAME")
            }
            _ => Self::parse_either_form(text),
        }
    }

    /// Reads `NAME` or `NAMESPACE/NAME`, for a command that has no parent at hand.
    pub(crate) fn parse_either_form(text: &str) -> Result<Self> {
        let (namespace, name) = text.split_once('/').map_or((None, text), |(namespace, name)| (Some(namespace), name));
        let is_valid =
            namespace.is_none_or(is_dns_label) && is_dns_name(name) && is_dns_name(&format!("{name}{SECRET_SUFFIX}"));
        ensure!(
            is_valid,
            "the name of a cluster is that of its Secret without {SECRET_SUFFIX}, in lower case, such as east"
        );
        Ok(Self(text.into()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The Secret that has the cluster's kubeconfig. For a namespaced parent it is always in `parent_namespace`.
    pub(crate) fn secret(&self, parent_namespace: &str) -> Key {
        let (given_namespace, name) = self.0.split_once('/').unwrap_or(("", &self.0));
        let namespace = if parent_namespace.is_empty() { given_namespace } else { parent_namespace };
        Key::new(namespace, &format!("{name}{SECRET_SUFFIX}"))
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_to_a_secret_that_the_parent_may_use() {
        let too_long = vec!["a".repeat(60); 5].join(".");
        for (parent_namespace, text, expected) in [
            ("shop", "east", Ok("shop/east-kubeconfig")),
            ("shop", "eu.east-1", Ok("shop/eu.east-1-kubeconfig")),
            ("", "fleet/east", Ok("fleet/east-kubeconfig")),
            ("shop", "fleet/east", Err("its own namespace")),
            ("shop", "shop/east", Err("its own namespace")),
            ("", "east", Err("NAMESPACE/NAME")),
            ("", "/east", Err("such as east")),
            ("", "fleet/../east", Err("such as east")),
            ("shop", "", Err("such as east")),
            ("shop", "East", Err("such as east")),
            ("shop", "east,west", Err("such as east")),
            ("shop", &too_long, Err("such as east")),
        ] {
            let parsed = ClusterName::parse(text, &Key::new(parent_namespace, "p"));
            match (parsed, expected) {
                (Ok(name), Ok(secret)) => assert_eq!(name.secret(parent_namespace).as_str(), secret),
                (Err(error), Err(part)) => assert!(error.to_string().contains(part), "{text}: {error}"),
                (parsed, _) => panic!("{text}: {parsed:?}"),
            }
        }
    }
}

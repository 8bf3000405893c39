//! The annotations that Boathook reads on controllers and children. `boathook/paused` is parsed with every object's
//! header instead.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result};

use super::hook_rollout::{ABORT_ANNOTATION, PROMOTE_ANNOTATION};
use crate::object::{Object, is_dns_label, is_dns_name};

/// The prefix of a child's lifecycle annotations. They are patched in place, and never merged.
pub const LIFECYCLE_PREFIX: &str = "boathook/";
pub const DEPENDS_ON: &str = "boathook/depends-on";
pub const DELETION_POLICY: &str = "boathook/deletion-policy";
pub const RUN_ONCE: &str = "boathook/run-once";
pub const CREATE_ONLY: &str = "boathook/create-only";
pub const REPLACES: &str = "boathook/replaces";
pub(crate) const CLUSTER: &str = "boathook/cluster";

/// On a parent: the `run-once` children that have succeeded.
pub const COMPLETED: &str = "boathook/completed";
/// On a parent: the clusters whose children it forgets, and no longer waits for.
pub(crate) const ABANDON_CLUSTERS: &str = "boathook/abandon-clusters";
/// On a child: its own UID, by which a person approves its held deletion.
pub const DELETION_APPROVED: &str = "boathook/deletion-approved";
/// The annotations that only people and Boathook may set. They are dropped from every reply.
pub const RESERVED: [&str; 3] = [COMPLETED, DELETION_APPROVED, ABANDON_CLUSTERS];

/// On a child: the desired object that the hook last returned. See `merge::last_applied`.
pub const LAST_APPLIED: &str = "metacontroller.k8s.io/last-applied-configuration";

/// A label on an object that has no controller: the UID of a parent which may take it over, if its hook names it.
pub const ADOPTED_BY_LABEL: &str = "boathook/adopted-by";

const SERVICE_ACCOUNT: &str = "boathook/service-account";
const SYNC_REQUESTED: &str = "boathook/sync-requested";

/// Every annotation that a hook may mean to set. A child can itself be a parent or a controller.
pub const KNOWN: [&str; 11] = [
    DEPENDS_ON,
    DELETION_POLICY,
    RUN_ONCE,
    CREATE_ONLY,
    REPLACES,
    CLUSTER,
    "boathook/paused",
    SERVICE_ACCOUNT,
    SYNC_REQUESTED,
    PROMOTE_ANNOTATION,
    ABORT_ANNOTATION,
];

/// The entries of an annotation whose value is a list.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

/// The annotations of a controller that affect how it runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Annotations {
    pub service_account: Option<String>,
    pub sync_requested: Option<String>,
    pub rollout: RolloutRequests,
}

/// The values of the annotations that steer a rollout. Each names the rollout that it is for, so one that is left
/// behind has no effect on a later rollout.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RolloutRequests {
    pub promote: Option<String>,
    pub abort: Option<String>,
}

impl Annotations {
    pub fn of(controller: &Object) -> Result<Self> {
        let mut all = controller.annotations()?;
        let rollout = RolloutRequests { promote: all.remove(PROMOTE_ANNOTATION), abort: all.remove(ABORT_ANNOTATION) };
        Ok(Self { service_account: all.remove(SERVICE_ACCOUNT), sync_requested: all.remove(SYNC_REQUESTED), rollout })
    }

    /// The account that the controller is confined to, if any.
    pub fn account(&self) -> Result<Option<Account>> {
        self.service_account.as_deref().map(str::parse).transpose().context(SERVICE_ACCOUNT)
    }
}

/// A ServiceAccount, written as `NAMESPACE:NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Account {
    pub namespace: String,
    pub name: String,
}

impl FromStr for Account {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once(':').filter(|(namespace, name)| is_dns_label(namespace) && is_dns_name(name));
        let (namespace, name) = parts.with_context(|| format!("{text:?} is not NAMESPACE:NAME"))?;
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_is_a_namespace_and_a_name_and_nothing_else() {
        for text in ["a:b", "team-1:hooks.v2"] {
            assert_eq!(text.parse::<Account>().unwrap().to_string(), text);
        }
        for text in
            ["", "a", "a:", ":b", "a/b", "a:b:c", "A:b", "a.b:c", " a:b", "a:b\n", "-a:b", "system:serviceaccount:a:b"]
        {
            assert!(text.parse::<Account>().is_err(), "{text:?}");
        }
    }
}

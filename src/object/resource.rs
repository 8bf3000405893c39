//! API resources, and the paths of their objects.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{ClusterName, Key};

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

/// The groups under `k8s.io` in which Kubernetes itself defines kinds that have a status.
const BUILT_IN_GROUPS: [&str; 10] = [
    "apiextensions",
    "apiregistration",
    "admissionregistration",
    "certificates",
    "flowcontrol.apiserver",
    "internal.apiserver",
    "networking",
    "resource",
    "storage",
    "storagemigration",
];

/// One version of a resource, as discovery describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    /// Whether the resource has a status subresource.
    pub has_status: bool,
    /// `<Kind>.<apiVersion>`, the outer key in hook requests.
    pub hook_key: String,
    /// The other cluster that serves the resource, as a parent names it. `None` is the parent's own cluster.
    pub cluster: Option<ClusterName>,
}

impl Resource {
    pub fn new(api_version: &str, kind: &str, plural: &str, namespaced: bool) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            plural: plural.into(),
            namespaced,
            has_status: false,
            hook_key: format!("{kind}.{api_version}"),
            cluster: None,
        }
    }

    /// The same resource in another cluster.
    pub(crate) fn in_cluster(&self, cluster: &ClusterName) -> Self {
        Self { cluster: Some(cluster.clone()), ..self.clone() }
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.cluster.is_some()
    }

    /// Whether both are one kind in one cluster, in whatever versions.
    pub(crate) fn is_same_kind_as(&self, other: &Self) -> bool {
        self.group_kind() == other.group_kind() && self.cluster == other.cluster
    }

    /// What follows the name of one of these objects in messages and lists: `@CLUSTER`, or nothing for a local object.
    pub(crate) fn cluster_suffix(&self) -> String {
        self.cluster.as_ref().map(|cluster| format!("@{cluster}")).unwrap_or_default()
    }

    pub fn events() -> Self {
        Self::new("v1", "Event", "events", true)
    }

    pub fn config_maps() -> Self {
        Self::new("v1", "ConfigMap", "configmaps", true)
    }

    pub(crate) fn secrets() -> Self {
        Self::new("v1", "Secret", "secrets", true)
    }

    pub fn definitions() -> Self {
        Self::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", false)
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// The group and the kind, which are the same in every version of the resource.
    pub fn group_kind(&self) -> (&str, &str) {
        (self.group(), &self.kind)
    }

    pub fn is_secret(&self) -> bool {
        self.group_kind() == ("", "Secret")
    }

    pub fn is_job_or_pod(&self) -> bool {
        matches!(self.group_kind(), ("batch", "Job") | ("", "Pod"))
    }

    /// Whether Kubernetes itself defines a kind that has a status. CRDs use groups under `k8s.io` too.
    pub fn is_built_in(&self) -> bool {
        let group = self.group();
        !group.contains('.') || group.strip_suffix(".k8s.io").is_some_and(|name| BUILT_IN_GROUPS.contains(&name))
    }

    /// The path of the objects in `namespace`, or of all objects if it is empty.
    pub fn collection_path(&self, namespace: &str) -> String {
        let base = version_path(&self.api_version);
        let plural = &self.plural;
        if namespace.is_empty() {
            format!("{base}/{plural}")
        } else {
            format!("{base}/namespaces/{}/{plural}", escape_segment(namespace))
        }
    }

    pub fn object_path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection_path(key.namespace()), escape_segment(key.name()))
    }
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// The path under which a group version is served, such as `/apis/apps/v1`.
pub fn version_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape_segment(group), escape_segment(version)),
        None => format!("/api/{}", escape_segment(api_version)),
    }
}

fn escape_segment(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, ESCAPED_IN_PATH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_a_path() {
        let roles = Resource::new("rbac.authorization.k8s.io/v1", "Role", "roles", true);
        assert_eq!(
            roles.object_path(&Key::new("a b", "x:y?dryRun=All#z")),
            "/apis/rbac.authorization.k8s.io/v1/namespaces/a%20b/roles/x:y%3FdryRun%3DAll%23z"
        );
        assert_eq!(version_path("apps/v1/../../x"), "/apis/apps/v1%2F..%2F..%2Fx");
        assert_eq!(Resource::new("v1", "Node", "nodes", false).object_path(&Key::new("", "n")), "/api/v1/nodes/n");
    }
}

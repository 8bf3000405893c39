//! Every resource of a cluster, for commands that take a kind as kubectl does or search all kinds.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;

use super::Api;
use super::discovery::{ApiResource, fetch_resources};
use crate::object::Resource;

const CONCURRENT_REQUESTS: usize = 16;

/// The result of one full discovery.
pub struct Catalog {
    /// Each resource in its preferred version, in the server's order of groups.
    resources: Vec<ApiResource>,
    /// The error of each group version that could not be discovered.
    pub gaps: Vec<String>,
}

impl Catalog {
    pub async fn fetch(api: &Api) -> Result<Self> {
        let list: APIGroupList =
            serde_json::from_slice(&api.fetch("/apis").await.context("cannot discover resources")?)?;
        let versions = list.groups.into_iter().flat_map(|group| group.versions).map(|version| version.group_version);
        let fetches = ["v1".to_owned()].into_iter().chain(versions).map(async |version| {
            fetch_resources(api, &version).await.map_err(|error| format!("cannot discover {version}: {error:#}"))
        });
        let mut catalog = Self { resources: Vec::new(), gaps: Vec::new() };
        let mut seen = HashSet::new();
        for result in stream::iter(fetches).buffered(CONCURRENT_REQUESTS).collect::<Vec<_>>().await {
            let is_new = |served: &ApiResource| {
                seen.insert((served.resource.group().to_owned(), served.resource.plural.clone()))
            };
            match result {
                Ok(resources) => catalog.resources.extend(resources.into_iter().filter(is_new)),
                Err(gap) => catalog.gaps.push(gap),
            }
        }
        Ok(catalog)
    }

    /// Finds a resource by its kind, plural or short name, in any case. `.group` or `.version.group` may follow.
    pub fn by_alias(&self, alias: &str) -> Result<&Arc<Resource>> {
        let lower = alias.to_lowercase();
        let (name, qualifier) = lower.split_once('.').unwrap_or((&lower, ""));
        let matches = |ApiResource { resource, short_names, .. }: &&ApiResource| {
            let after_version = qualifier.split_once('.').map(|(_, group)| group);
            (qualifier.is_empty() || qualifier == resource.group() || after_version == Some(resource.group()))
                && short_names
                    .iter()
                    .chain([&resource.plural, &resource.kind])
                    .any(|known| known.eq_ignore_ascii_case(name))
        };
        match self.resources.iter().find(matches) {
            Some(served) => Ok(&served.resource),
            None if self.gaps.is_empty() => bail!("the API server has no kind {alias:?}"),
            None => bail!("the API server has no kind {alias:?}, unless it is missing here: {}", self.gaps.join("; ")),
        }
    }

    pub fn by_group_kind(&self, group_kind: (&str, &str)) -> Option<&Arc<Resource>> {
        self.resources.iter().map(|served| &served.resource).find(|resource| resource.group_kind() == group_kind)
    }

    /// The resources for which discovery lists all of `verbs`. While a CRD is being deleted, discovery omits
    /// `create`, `update` and `patch`, although the server refuses only `create`.
    pub fn supporting<'a>(&'a self, verbs: &'a [&str]) -> impl Iterator<Item = &'a Arc<Resource>> {
        let supports =
            |served: &&ApiResource| verbs.iter().all(|verb| served.verbs.iter().any(|listed| listed == verb));
        self.resources.iter().filter(supports).map(|served| &served.resource)
    }
}

//! Every resource of a cluster, for commands that take a kind as kubectl does or search all kinds.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;

use super::Api;
use super::discovery::{Entry, entries};
use crate::object::Resource;

const CONCURRENT_REQUESTS: usize = 16;

pub struct Catalog {
    /// Each in its preferred version, and in the server's order of groups.
    entries: Vec<Entry>,
    /// Why some group versions are missing.
    pub gaps: Vec<String>,
}

impl Catalog {
    pub async fn fetch(api: &Api) -> Result<Self> {
        let list: APIGroupList =
            serde_json::from_slice(&api.fetch("/apis").await.context("cannot discover resources")?)?;
        let versions = list.groups.into_iter().flat_map(|group| group.versions).map(|it| it.group_version);
        let fetches = ["v1".to_owned()].into_iter().chain(versions).map(async |version| {
            entries(api, &version).await.map_err(|error| format!("cannot discover {version}: {error:#}"))
        });
        let (mut catalog, mut seen) = (Self { entries: Vec::new(), gaps: Vec::new() }, HashSet::new());
        for result in stream::iter(fetches).buffered(CONCURRENT_REQUESTS).collect::<Vec<_>>().await {
            let is_new = |it: &Entry| seen.insert((it.resource.group().to_owned(), it.resource.plural.clone()));
            match result {
                Ok(entries) => catalog.entries.extend(entries.into_iter().filter(is_new)),
                Err(gap) => catalog.gaps.push(gap),
            }
        }
        Ok(catalog)
    }

    /// By kind, plural or short name in any case, with `.group` or `.version.group` if several have it.
    pub fn by_alias(&self, alias: &str) -> Result<&Arc<Resource>> {
        let lower = alias.to_lowercase();
        let (name, qualifier) = lower.split_once('.').unwrap_or((&lower, ""));
        let is_it = |Entry { resource, short_names, .. }: &&Entry| {
            let after_version = qualifier.split_once('.').map(|(_, group)| group);
            (qualifier.is_empty() || qualifier == resource.group() || after_version == Some(resource.group()))
                && short_names.iter().chain([&resource.plural, &resource.kind]).any(|it| it.eq_ignore_ascii_case(name))
        };
        match self.entries.iter().find(is_it) {
            Some(entry) => Ok(&entry.resource),
            None if self.gaps.is_empty() => bail!("the API server has no kind {alias:?}"),
            None => bail!("the API server has no kind {alias:?}, unless it is missing here: {}", self.gaps.join("; ")),
        }
    }

    pub fn supporting<'a>(&'a self, verbs: &'a [&str]) -> impl Iterator<Item = &'a Arc<Resource>> {
        let supports = |entry: &&Entry| verbs.iter().all(|verb| entry.verbs.iter().any(|it| it == verb));
        self.entries.iter().filter(supports).map(|entry| &entry.resource)
    }
}

//! Paged lists.

use http::HeaderValue;
use http::header::ACCEPT;
use serde::Deserialize;
use serde_json::value::RawValue;
use tracing::warn;
use url::form_urlencoded::Serializer;

use super::api::{get_request, read};
use super::{Api, ApiError};
use crate::object::{Key, Object, Resource};

/// A page is in memory whole, with the bodies that nobody wants.
const PAGE_SIZE: &str = "250";
const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// A part of a resource's objects. The default is all of them, whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    /// Empty is everywhere.
    pub namespace: String,
    pub field_selector: String,
    pub label_selector: String,
    pub metadata_only: bool,
}

#[derive(Deserialize)]
pub(in crate::cluster) struct Page<'a> {
    pub metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::cluster) struct PageMetadata {
    pub resource_version: String,
    r#continue: String,
}

impl Scope {
    pub fn within(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..Self::default() }
    }

    pub fn one(key: &Key) -> Self {
        let name = key.name().replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { field_selector: format!("metadata.name={name}"), ..Self::within(key.namespace()) }
    }

    pub(in crate::cluster) fn path(&self, resource: &Resource, parameters: &[(&str, &str)]) -> String {
        let selectors = [("fieldSelector", &*self.field_selector), ("labelSelector", &*self.label_selector)];
        let parameters = parameters.iter().copied().chain(selectors);
        let query = Serializer::new(String::new()).extend_pairs(parameters.filter(|it| !it.1.is_empty())).finish();
        format!("{}?{query}", resource.collection_path(&self.namespace))
    }
}

impl Api {
    /// Hands each page to `take`, with the version of the list, and returns that version as the server spelt it.
    pub async fn list(
        &self,
        resource: &Resource,
        scope: &Scope,
        mut take: impl FnMut(u64, &mut dyn Iterator<Item = Object>),
    ) -> Result<String, ApiError> {
        let mut next = String::new();
        loop {
            let mut request = get_request(&scope.path(resource, &[("limit", PAGE_SIZE), ("continue", &next)]))?;
            if scope.metadata_only {
                request.headers_mut().insert(ACCEPT, HeaderValue::from_static(METADATA));
            }
            let body = read(self.open(request).await?).await?;
            let Page { metadata, items } = serde_json::from_slice(&body).map_err(ApiError::no_reply)?;
            let objects = items.into_iter().flatten().filter_map(|item| decode(resource, item));
            take(metadata.resource_version.parse().unwrap_or(0), &mut objects.map(|it| it.with_kind(resource)));
            next = metadata.r#continue;
            if next.is_empty() {
                return Ok(metadata.resource_version);
            }
        }
    }

    pub async fn list_where(
        &self,
        resource: &Resource,
        scope: &Scope,
        is_kept: impl Fn(&Object) -> bool,
    ) -> Result<Vec<Object>, ApiError> {
        let mut kept = Vec::new();
        self.list(resource, scope, |_, objects| kept.extend(objects.filter(&is_kept))).await?;
        Ok(kept)
    }
}

pub(in crate::cluster) fn decode(resource: &Resource, raw: &RawValue) -> Option<Object> {
    let resource = &resource.hook_key;
    Object::parse(raw).inspect_err(|error| warn!(resource, "skipped an object with bad metadata: {error}")).ok()
}

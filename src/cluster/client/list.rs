//! What a list or a watch asks for, and the form of a list's reply.

use serde::Deserialize;
use serde_json::value::RawValue;
use tracing::warn;
use url::form_urlencoded::Serializer;

use crate::object::{Key, Object, Resource};

/// Which objects of a resource to list or watch. The default is all of them, with their bodies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    /// Empty means all namespaces.
    pub namespace: String,
    pub field_selector: String,
    pub label_selector: String,
    pub metadata_only: bool,
}

/// One page of a list.
#[derive(Deserialize)]
pub(in crate::cluster) struct Page<'a> {
    pub metadata: PageMetadata,
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::cluster) struct PageMetadata {
    pub resource_version: String,
    pub r#continue: String,
}

impl Scope {
    pub fn within(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..Self::default() }
    }

    /// The scope that holds only the object with this key.
    pub fn one(key: &Key) -> Self {
        let name = key.name().replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { field_selector: format!("metadata.name={name}"), ..Self::within(key.namespace()) }
    }

    /// The path and query of a request for this scope. Parameters with empty values are left out.
    pub(in crate::cluster) fn path(&self, resource: &Resource, parameters: &[(&str, &str)]) -> String {
        let selectors = [("fieldSelector", &*self.field_selector), ("labelSelector", &*self.label_selector)];
        let parameters = parameters.iter().copied().chain(selectors);
        let query =
            Serializer::new(String::new()).extend_pairs(parameters.filter(|(_, value)| !value.is_empty())).finish();
        format!("{}?{query}", resource.collection_path(&self.namespace))
    }
}

/// Parses an item of a list or a watch. An item with bad metadata is logged and skipped, so that it does not block
/// the rest.
pub(in crate::cluster) fn decode(resource: &Resource, raw: &RawValue) -> Option<Object> {
    let resource = &resource.hook_key;
    Object::parse(raw).inspect_err(|error| warn!(resource, "skipped an object with bad metadata: {error}")).ok()
}

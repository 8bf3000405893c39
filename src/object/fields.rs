//! Reads and edits the top level of a JSON object without parsing the rest.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Result;
use serde_json::value::{RawValue, to_raw_value};

/// One level of a JSON object, with its values left raw.
///
/// Editing through this keeps whatever else the object holds, however deep it is nested.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Fields<'a>(BTreeMap<String, Cow<'a, RawValue>>);

impl<'a> Fields<'a> {
    pub fn parse(object: &'a RawValue) -> Result<Self> {
        let fields = BTreeMap::<String, &RawValue>::deserialize(object)?;
        Ok(Self(fields.into_iter().map(|(name, value)| (name, Cow::Borrowed(value))).collect()))
    }

    pub fn raw(&self, name: &str) -> Option<&RawValue> {
        self.0.get(name).map(Cow::as_ref)
    }

    /// Parses the value of a field. A null or absent field gives the default.
    pub fn get<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let value = self.raw(name).map(Option::<T>::deserialize).transpose()?;
        Ok(value.flatten().unwrap_or_default())
    }

    pub fn set(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.0.insert(name.to_owned(), Cow::Owned(to_raw_value(value)?));
        Ok(())
    }

    /// Changes one field of `metadata`.
    pub fn edit_metadata<T: DeserializeOwned + Serialize + Default>(
        &mut self,
        name: &str,
        edit: impl FnOnce(&mut T),
    ) -> Result<()> {
        let before: Option<Box<RawValue>> = self.get("metadata")?;
        let mut metadata = before.as_deref().map(Fields::parse).transpose()?.unwrap_or_default();
        let mut value = metadata.get(name)?;
        edit(&mut value);
        metadata.set(name, &value)?;
        self.set("metadata", &metadata)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_ref()))
    }
}

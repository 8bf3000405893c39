//! Trees that are kept as JSON text until they are needed.
//!
//! A plan has a body for every child that it writes, and a tree takes ten to a hundred times the memory of its text.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::Merge;
use crate::schema::KindSchema;

/// A tree as text. It serializes as the tree does.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Packed(Box<RawValue>);

impl Packed {
    pub fn new(tree: &Value) -> Self {
        Self(to_raw_value(tree).expect("every tree can be written as JSON"))
    }

    pub fn tree(&self) -> Value {
        serde_json::from_str(self.0.get()).expect("our trees are no deeper than the objects that were parsed for them")
    }

    pub fn raw(&self) -> &RawValue {
        &self.0
    }

    pub fn edited(&self, edit: impl FnOnce(&mut Value)) -> Self {
        let mut tree = self.tree();
        edit(&mut tree);
        Self::new(&tree)
    }
}

/// The inputs of a merge, from which it can be made again.
pub struct PackedMerge {
    pub live: Packed,
    sent: Packed,
    schema: KindSchema,
    updates_last_applied: bool,
    /// See `Merge::is_echo`.
    pub is_echo: bool,
}

impl PackedMerge {
    pub fn new(merge: &Merge) -> Self {
        Self {
            live: Packed::new(&merge.live),
            sent: Packed::new(&merge.sent),
            schema: merge.schema.clone(),
            updates_last_applied: merge.updates_last_applied,
            is_echo: merge.is_echo(),
        }
    }

    pub fn unpack(&self) -> Result<Merge> {
        let merge = Merge::new(self.live.tree(), self.sent.tree(), self.schema.clone())?;
        Ok(Merge { updates_last_applied: self.updates_last_applied, ..merge })
    }
}

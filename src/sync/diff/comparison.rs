//! One live child and one desired form of it, with the reads and dry runs that both apply strategies use.

use std::sync::Arc;

use serde_json::Value;

use crate::cluster::{ApiError, Mode};
use crate::object::{Key, Object, ObjectRef};
use crate::plan::body;
use crate::plan::desired::Desired;
use crate::plan::parent::ParentContext;
use crate::plan::spec::ChildKind;
use crate::sync::error::Result;
use crate::sync::replacement;
use crate::sync::target::Destination;

/// With its random suffix, a scratch name is then short enough for every kind.
const LONGEST_SCRATCH_STEM: usize = 40;

pub struct Comparison<'a> {
    pub parent: &'a ParentContext<'a>,
    pub desired: &'a Desired,
    pub kind: &'a ChildKind,
    pub live: &'a Arc<Object>,
    pub destination: Destination<'a>,
}

impl Comparison<'_> {
    /// The live child in the API version that the hook used.
    pub async fn live_tree(&self) -> Result<Value> {
        let ObjectRef { resource, key } = &self.desired.object;
        if *resource == self.kind.resource {
            return Ok(self.live.tree()?);
        }
        match self.destination.api.get(resource, key).await? {
            Some(converted) if converted.uid() == self.live.uid() && converted.version() == self.live.version() => {
                Ok(converted.tree()?)
            }
            _ => Err(self.destination.conflict()),
        }
    }

    /// Fails unless the child could be recreated, now that the server has answered its update with `refusal`.
    pub async fn check_replacement(&self, refusal: &ApiError) -> Result<()> {
        let checked = replacement::check(&self.destination, self.live, body::whole(self.parent, self.desired)?).await;
        checked.map_err(|error| error.context(format!("its update is refused ({refusal})")))
    }

    /// The child as the server would create it now, by a dry run under another name. `None` if the server refuses.
    pub async fn scratch_copy(&self) -> Result<Option<Value>> {
        let ObjectRef { resource, key } = &self.desired.object;
        let stem: String = key.name().chars().take(LONGEST_SCRATCH_STEM).collect();
        let name = format!("{}-{:08x}", stem.trim_end_matches(['.', '-']), fastrand::u32(..));
        let key = Key::new(key.namespace(), &name);
        let mut body = body::whole(self.parent, self.desired)?;
        body["metadata"]["name"] = name.into();
        let api = &self.destination.api;
        let reply = match self.parent.spec.apply_strategy.field_manager() {
            Some(field_manager) => api.apply(resource, &key, &body, field_manager, Mode::DryRun).await,
            None => api.create(resource, key.namespace(), &body, Mode::DryRun).await,
        };
        match reply {
            Err(error) if error.is_refusal() => Ok(None),
            reply => Ok(Some(reply?.tree()?)),
        }
    }
}

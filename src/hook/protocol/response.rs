//! The reply of a sync or finalize hook, in one form for both kinds of controller.

use std::time::Duration;

use anyhow::Result;
use serde_json::value::RawValue;

use super::decode::{decode, is_null};
use crate::api::controller::ControllerKind;
use crate::api::protocol::{Child, CompositeReply, DecoratorReply, MetadataPatch};
use crate::api::webhook::Decoding;

/// Beyond about ten years a timer means never, and clock arithmetic would overflow.
const LONGEST_RESYNC_SECONDS: f64 = 3e8;

#[derive(Debug, Default)]
pub struct SyncResponse {
    /// A composite's children, or a decorator's attachments.
    pub children: Vec<Child>,
    pub status: Option<Box<RawValue>>,
    pub labels: MetadataPatch,
    pub annotations: MetadataPatch,
    pub resync_after: Option<Duration>,
    pub finalized: bool,
    pub events: Option<Box<RawValue>>,
    /// The whole body was `null`, as from a handler that forgot to return.
    pub is_null: bool,
}

impl SyncResponse {
    pub fn decode(kind: ControllerKind, body: &[u8], decoding: Decoding) -> Result<Self> {
        let response: Self = match kind {
            ControllerKind::Composite => decode::<CompositeReply>(body, decoding)?.into(),
            ControllerKind::Decorator => decode::<DecoratorReply>(body, decoding)?.into(),
        };
        Ok(Self { is_null: is_null(body), ..response })
    }
}

impl From<CompositeReply> for SyncResponse {
    fn from(reply: CompositeReply) -> Self {
        let seconds = reply.resync_after_seconds.filter(|seconds| *seconds > 0.0 && *seconds < LONGEST_RESYNC_SECONDS);
        Self {
            children: reply.children.unwrap_or_default(),
            status: reply.status.map(|status| status.0),
            resync_after: seconds.map(Duration::from_secs_f64),
            finalized: reply.finalized == Some(true),
            events: reply.events,
            ..Self::default()
        }
    }
}

impl From<DecoratorReply> for SyncResponse {
    fn from(reply: DecoratorReply) -> Self {
        let DecoratorReply { labels, annotations, status, attachments, resync_after_seconds, finalized, events } =
            reply;
        Self {
            labels: labels.unwrap_or_default(),
            annotations: annotations.unwrap_or_default(),
            ..CompositeReply { status, children: attachments, resync_after_seconds, finalized, events }.into()
        }
    }
}

//! The seam between `Api` and whatever answers its requests.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

pub type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

/// Something that answers requests as an API server does. A request's URI is only a path and a query.
pub trait Transport: Send + Sync {
    fn send(&self, request: Request<Bytes>, traffic: Traffic) -> BoxFuture<'_, Result<Response<Body>>>;

    /// Makes later requests open new connections, since the present ones may be dead.
    fn reconnect(&self) {}

    /// Returns a transport to the same server that shares no connection with this one.
    fn fork(self: Arc<Self>) -> Arc<dyn Transport>;
}

/// Watches have connections of their own, so that a short request never waits for a watch to end.
#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Short,
    Watch,
}

/// The error of a body that a transport has cut off, with the limit in bytes.
#[derive(Debug, thiserror::Error)]
#[error("the server's reply is larger than {} MiB", .0 >> 20)]
pub struct ReplyTooLarge(pub usize);

pub fn whole_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

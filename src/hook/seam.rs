//! The seam between a sync and whatever runs a hook.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::HeaderValue;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::memory::{CacheReservation, Reservation};
use crate::api::webhook::{Decoding, HookVersion};
use crate::object::secret_values::may_have_a_secret;

/// Something that turns a request into a reply.
pub trait Hook: Send + Sync {
    fn dialect(&self) -> Dialect;

    fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Result<Reply, HookError>>;
}

/// The hooks that serve a parent. Each sync is handed its own, so two parents of one controller can have different ones.
pub struct Hooks {
    /// The controller's object as these hooks are sent it.
    pub controller: Box<RawValue>,
    pub sync: Option<Box<dyn Hook>>,
    pub finalize: Option<Box<dyn Hook>>,
    pub customize: Option<Box<dyn Hook>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookName {
    Sync,
    Finalize,
    Customize,
}

/// How requests for a hook are built, and how strictly its replies are read.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub version: HookVersion,
    pub decoding: Decoding,
}

pub struct Call<'a> {
    pub request: Bytes,
    /// What the hook's last usable reply about this parent and revision asked us to remember.
    pub cached: Option<&'a CachedReply>,
    /// The request may hold a Secret's values, so no body may be logged or quoted.
    pub involves_secrets: bool,
    /// The hook calls `grow_for_reading` on this before it holds the bytes of a reply.
    pub memory: &'a mut Reservation,
    /// Where a script's `console` writes to, if anybody will read it.
    pub console: Option<&'a mut Vec<String>>,
}

pub struct Reply {
    pub body: Bytes,
    /// What to pass as `Call::cached` next time, if the body turns out to be usable.
    pub to_cache: Option<CachedReply>,
}

/// A reply that the hook may refer to by its ETag, instead of sending it again.
#[derive(Clone)]
pub struct CachedReply {
    pub etag: HeaderValue,
    pub body: Bytes,
    pub received: Instant,
    _memory: CacheReservation,
}

impl CachedReply {
    /// `None` if there is no room to keep the reply.
    pub(super) fn new(etag: &HeaderValue, body: &Bytes) -> Option<Self> {
        let _memory = CacheReservation::try_new(body.len())?;
        Some(Self { etag: etag.clone(), body: body.clone(), received: Instant::now(), _memory })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum HookError {
    /// The hook is busy and said when to come back. Zero means that it named no time.
    #[error("the hook asked for a pause of {0:?}")]
    Throttled(Duration),
    /// See `WithheldHook`.
    #[error("this hook is not called here")]
    Withheld,
    /// No connection to the hook could be opened.
    #[error("{0:#}")]
    Unreachable(anyhow::Error),
    /// The hook answered with an error, or a script threw one. Traces record this text, so it leaves out the summary.
    #[error("the hook answered with an error")]
    Refused(Refusal),
    /// No whole reply came.
    #[error("{0:#}")]
    Failed(anyhow::Error),
}

#[derive(Debug)]
pub struct Refusal {
    /// What the hook answered, with its own explanation if that may be published once Secrets are masked in it.
    pub summary: String,
    /// Whole. It may hold a Secret's values.
    pub body: Bytes,
}

/// Stands in for a hook that a command must not call, such as the finalize hook under `boathook diff`.
pub struct WithheldHook(pub Dialect);

impl Hook for WithheldHook {
    fn dialect(&self) -> Dialect {
        self.0
    }

    fn call<'a>(&'a self, _: Call<'a>) -> BoxFuture<'a, Result<Reply, HookError>> {
        Box::pin(async { Err(HookError::Withheld) })
    }
}

/// Stands in for a hook that cannot be built, while another version of the hooks serves other parents. It counts as
/// down, with this cause.
pub struct UnloadedHook(pub String);

impl Hook for UnloadedHook {
    fn dialect(&self) -> Dialect {
        Dialect { version: HookVersion::V1, decoding: Decoding::Loose }
    }

    fn call<'a>(&'a self, _: Call<'a>) -> BoxFuture<'a, Result<Reply, HookError>> {
        Box::pin(async { Err(HookError::Unreachable(anyhow::anyhow!("{}", self.0))) })
    }
}

impl Hooks {
    pub fn get(&self, name: HookName) -> Option<&dyn Hook> {
        match name {
            HookName::Sync => self.sync.as_deref(),
            HookName::Finalize => self.finalize.as_deref(),
            HookName::Customize => self.customize.as_deref(),
        }
    }
}

impl HookName {
    pub const ALL: [Self; 3] = [Self::Sync, Self::Finalize, Self::Customize];
}

/// As in a controller's `spec.hooks`.
impl fmt::Display for HookName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sync => "sync",
            Self::Finalize => "finalize",
            Self::Customize => "customize",
        })
    }
}

impl From<anyhow::Error> for HookError {
    fn from(cause: anyhow::Error) -> Self {
        Self::Failed(cause)
    }
}

/// Refuses a reply of `length` bytes if that passes `limit`, which is the flag's value.
pub(super) fn check_reply_size(length: usize, limit: usize) -> anyhow::Result<()> {
    anyhow::ensure!(length <= limit, "the reply is larger than --max-hook-response-bytes, which is {limit}");
    Ok(())
}

/// Whether a reply may hold a Secret's values. A hook can make a Secret although its request had none.
pub fn is_sensitive_reply(request_involves_secrets: bool, reply: &[u8]) -> bool {
    request_involves_secrets || may_have_a_secret(reply)
}

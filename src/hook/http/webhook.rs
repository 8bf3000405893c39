//! Calls a web hook: one POST, with a time limit, a size limit and an optional ETag.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{ACCEPT, AUTHORIZATION, CONNECTION, CONTENT_TYPE, ETAG, IF_NONE_MATCH, RETRY_AFTER};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Body;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tracing::field::Empty;
use tracing::{info_span, trace};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::credentials::Keyring;
use super::endpoint::Endpoint;
use super::refusal::refusal;
use super::transport::{PendingCall, ReplyBody, Reuse, Transport};
use crate::hook::memory::Reservation;
use crate::hook::meters::Meters;
use crate::hook::seam::{
    CachedReply, Call, Dialect, Hook, HookError, HookName, Reply, check_reply_size, is_sensitive_reply,
};
use crate::net;
use crate::trace::{TRACES, traced};

pub struct Webhook {
    pub name: HookName,
    pub endpoint: Endpoint,
    pub keyring: Mutex<Keyring>,
    pub meters: Arc<Meters>,
    pub largest_reply: usize,
}

impl Hook for Webhook {
    fn dialect(&self) -> Dialect {
        self.endpoint.dialect
    }

    fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Result<Reply, HookError>> {
        let span = info_span!(
            target: TRACES,
            "hook",
            otel.name = format!("{} hook", self.name),
            otel.kind = "client",
            otel.status_description = Empty,
            url.full = self.endpoint.label,
        );
        Box::pin(traced(span, self.post(call)))
    }
}

impl Webhook {
    async fn post(&self, Call { request, cached, involves_secrets, memory, .. }: Call<'_>) -> Result<Reply, HookError> {
        let Endpoint { etag_lifetime, timeout: time_limit, .. } = self.endpoint;
        let transport = self.keyring.lock().await.transport().await;
        let cached =
            cached.filter(|cached| etag_lifetime.is_some_and(|lifetime| cached.received.elapsed() <= lifetime));
        let mut deadline = Deadline { time_limit, rest: time_limit };
        let reply = deadline.run(self.send(&transport, &request, cached.map(|it| &it.etag))).await??;
        let (Parts { status, headers, .. }, body) = reply.into_parts();
        let body = self.read(body, &mut deadline, memory).await?;
        if tracing::enabled!(tracing::Level::TRACE) && !is_sensitive_reply(involves_secrets, &body) {
            trace!(request = for_the_log(&request), reply = %String::from_utf8_lossy(&body), "called the hook");
        }
        match (status, cached) {
            (StatusCode::OK, _) => {
                let etag = headers.get(ETAG).filter(|_| etag_lifetime.is_some());
                let fresh = etag.and_then(|etag| CachedReply::new(etag, &body));
                Ok(Reply { body, to_cache: fresh.or_else(|| cached.cloned()) })
            }
            (StatusCode::NOT_MODIFIED | StatusCode::PRECONDITION_FAILED, Some(cached)) => {
                Ok(Reply { body: cached.body.clone(), to_cache: Some(cached.clone()) })
            }
            (StatusCode::TOO_MANY_REQUESTS, _) => Err(HookError::Throttled(retry_after(&headers).unwrap_or_default())),
            _ => Err(HookError::Refused(refusal(status, &headers, body, involves_secrets))),
        }
    }

    /// Sends the request, and returns the reply with its body unread.
    async fn send(
        &self,
        transport: &Transport,
        body: &Bytes,
        tag: Option<&HeaderValue>,
    ) -> Result<Response<ReplyBody>, HookError> {
        let send = async |reuse| {
            let pending = PendingCall::begin(&self.endpoint.url);
            let request = self.request(transport, body, tag, pending.keeps_others_waiting)?;
            anyhow::Ok(self.meters.measure(transport.send(request, reuse)).await)
        };
        let reply = match send(Reuse::Allowed).await? {
            // A server may close a kept-alive connection at any moment. Hooks have no side effects to repeat.
            Err(error) if !error.is_connect() => send(Reuse::Never).await?,
            reply => reply,
        };
        reply.map_err(|error| {
            let is_unreachable = error.is_connect();
            // hyper's own message names only the phase.
            let causes = Vec::from_iter(anyhow::Error::from(error).chain().skip(1).map(ToString::to_string)).join(": ");
            let server = net::address(&self.endpoint.url);
            if is_unreachable {
                HookError::Unreachable(anyhow!("cannot connect to {server}: {causes}"))
            } else {
                anyhow!("no reply from {server}: {causes}").into()
            }
        })
    }

    fn request(
        &self,
        transport: &Transport,
        body: &Bytes,
        tag: Option<&HeaderValue>,
        closes_connection: bool,
    ) -> Result<Request<Full<Bytes>>> {
        let mut request =
            Request::post(&self.endpoint.url).header(CONTENT_TYPE, "application/json").header(ACCEPT, "*/*");
        if let Some(value) = &transport.authorization {
            request = request.header(AUTHORIZATION, value);
        } else if let Some(login) = &self.endpoint.login {
            request = request.header(AUTHORIZATION, net::secret_header(login.basic())?);
        }
        for (name, value) in trace_context() {
            request = request.header(name, value);
        }
        if let Some(tag) = tag {
            request = request.header(IF_NONE_MATCH, tag);
        }
        if closes_connection {
            request = request.header(CONNECTION, "close");
        }
        Ok(request.body(Full::new(body.clone()))?)
    }

    /// Reads a body, and reserves memory for it first. Waiting for memory is not the hook's fault, so the deadline
    /// leaves that time out.
    async fn read(&self, mut body: ReplyBody, deadline: &mut Deadline, memory: &mut Reservation) -> Result<Bytes> {
        let limit = self.largest_reply;
        let mut bytes = Vec::new();
        let mut reserved = 0;
        let mut make_room = async |bytes: &mut Vec<u8>, length: usize| {
            check_reply_size(length, limit)?;
            if length > reserved {
                memory.grow_for_reading(reserved, length).await;
                bytes.reserve(length - bytes.len());
                reserved = length;
            }
            anyhow::Ok(())
        };
        make_room(&mut bytes, body.size_hint().lower().try_into()?).await?;
        while let Some(frame) = deadline.run(body.frame()).await? {
            let Ok(chunk) = frame.map_err(anyhow::Error::from_boxed)?.into_data() else { continue };
            let length = bytes.len() + chunk.len();
            make_room(&mut bytes, length).await?;
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }
}

/// The time that a hook has left for one call.
struct Deadline {
    time_limit: Duration,
    rest: Duration,
}

impl Deadline {
    async fn run<T>(&mut self, step: impl Future<Output = T>) -> Result<T> {
        let started = Instant::now();
        let result = timeout(self.rest, step).await;
        self.rest = self.rest.saturating_sub(started.elapsed());
        result.map_err(|_| anyhow!("no reply within {:?}", self.time_limit))
    }
}

/// The request without its `controller`, whose hooks' URLs may hold a token.
fn for_the_log(request: &[u8]) -> String {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(request).unwrap_or_default();
    fields.remove("controller");
    serde_json::to_string(&fields).unwrap_or_default()
}

/// The `traceparent` header, if traces are on.
fn trace_context() -> Vec<(String, String)> {
    let span = tracing::Span::current();
    let mut headers = HashMap::new();
    if !span.is_disabled() {
        TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    }
    headers.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// Reads `Retry-After`: whole seconds, or a date that is rounded up.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = |date: SystemTime| Some(date.duration_since(SystemTime::now()).ok()?.as_secs_f64().ceil() as u32);
    let seconds = text.parse().ok().or_else(|| until(httpdate::parse_http_date(text).ok()?))?;
    Some(Duration::from_secs(u32::into(seconds)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_to_come() {
        let seconds = |text: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            retry_after(&headers).map(|wait| wait.as_secs())
        };
        assert_eq!(
            ["7", "-1", "1.5", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"].map(seconds),
            [Some(7), None, None, None, None]
        );
        let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!(seconds(&in_an_hour).is_some_and(|wait| (3500..=3600).contains(&wait)));
    }
}

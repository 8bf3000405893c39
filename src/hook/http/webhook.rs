//! Calls a web hook: one POST, with a time limit, a size limit and an optional ETag.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{CONNECTION, CONTENT_TYPE, ETAG, IF_NONE_MATCH, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, StatusCode};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tracing::field::Empty;
use tracing::{info_span, trace};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::credentials::Keyring;
use super::endpoint::Endpoint;
use super::timing::Meters;
use super::transport::{PendingCall, Reuse, Transport};
use crate::hook::seam::{CachedReply, Call, Dialect, Hook, HookError, HookName, Reply, may_hold_secrets};
use crate::trace::{TRACES, traced};

/// How much of an error reply is quoted in the Event.
const QUOTED_BYTES: usize = 300;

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
    async fn post(&self, Call { request, cached, involves_secrets }: Call<'_>) -> Result<Reply, HookError> {
        let Endpoint { etag_lifetime, timeout: time_limit, .. } = self.endpoint;
        let transport = self.keyring.lock().await.transport().await;
        let cached =
            cached.filter(|cached| etag_lifetime.is_some_and(|lifetime| cached.received.elapsed() <= lifetime));
        let exchange = timeout(time_limit, self.exchange(&transport, request.clone(), cached.map(|it| &it.etag))).await;
        let (status, headers, body) = exchange.map_err(|_| anyhow!("no reply within {time_limit:?}"))??;
        if tracing::enabled!(tracing::Level::TRACE) && !may_hold_secrets(involves_secrets, &body) {
            trace!(request = %String::from_utf8_lossy(&request), reply = %String::from_utf8_lossy(&body), "called the hook");
        }
        match (status, cached) {
            (StatusCode::OK, _) => {
                let etag = headers.get(ETAG).filter(|_| etag_lifetime.is_some());
                let fresh =
                    etag.map(|etag| CachedReply { etag: etag.clone(), body: body.clone(), received: Instant::now() });
                Ok(Reply { body, to_cache: fresh.or_else(|| cached.cloned()) })
            }
            (StatusCode::NOT_MODIFIED | StatusCode::PRECONDITION_FAILED, Some(cached)) => {
                Ok(Reply { body: cached.body.clone(), to_cache: Some(cached.clone()) })
            }
            (StatusCode::TOO_MANY_REQUESTS, _) => Err(HookError::Throttled(retry_after(&headers).unwrap_or_default())),
            _ => Err(error_reply(status, body, involves_secrets)),
        }
    }

    /// Sends the request, and reads the whole reply.
    async fn exchange(
        &self,
        transport: &Transport,
        body: Bytes,
        tag: Option<&HeaderValue>,
    ) -> Result<(StatusCode, HeaderMap, Bytes)> {
        let send = async |reuse| {
            let pending = PendingCall::begin(&self.endpoint.url);
            let mut request = transport.post(&self.endpoint.url, reuse)?.header(CONTENT_TYPE, "application/json");
            for (name, value) in trace_context() {
                request = request.header(name, value);
            }
            if let Some(tag) = tag {
                request = request.header(IF_NONE_MATCH, tag);
            }
            if pending.keeps_others_waiting {
                request = request.header(CONNECTION, "close");
            }
            anyhow::Ok(self.meters.measure(request.body(body.clone()).send()).await)
        };
        let mut reply = match send(Reuse::Allowed).await? {
            // A server may close a kept-alive connection at any moment. Hooks have no side effects to repeat.
            Err(error) if error.is_request() && !error.is_connect() => send(Reuse::Never).await?,
            reply => reply,
        }
        .map_err(reqwest::Error::without_url)?;

        let limit = self.largest_reply;
        let too_large = || format!("the reply is larger than --max-hook-response-bytes, which is {limit}");
        let announced = reply.content_length().unwrap_or_default();
        ensure!(announced <= limit as u64, too_large());
        let mut body = Vec::with_capacity(announced as usize);
        while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
            ensure!(body.len() + chunk.len() <= limit, too_large());
            body.extend_from_slice(&chunk);
        }
        Ok((reply.status(), std::mem::take(reply.headers_mut()), body.into()))
    }
}

/// Describes a reply whose status is an error, quoting the start of its body unless that may leak a Secret.
fn error_reply(status: StatusCode, body: Bytes, involves_secrets: bool) -> HookError {
    if body.is_empty() {
        return anyhow!("it answered {status}").into();
    }
    if may_hold_secrets(involves_secrets, &body) {
        return anyhow!("it answered {status} (the body is withheld, since Secrets are involved)").into();
    }
    let start = String::from_utf8_lossy(&body[..body.len().min(QUOTED_BYTES)]);
    let rest = if body.len() > QUOTED_BYTES { "…" } else { "" };
    HookError::Failed { cause: anyhow!("it answered {status}: {:?}{rest}", start.trim()), body: Some(body) }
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

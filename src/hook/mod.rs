//! The hook client: one POST, and a reply that is either decoded whole or an error.

mod decode;
mod endpoint;
mod timing;
mod transport;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, ETAG, IF_NONE_MATCH, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, StatusCode};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tracing::trace;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub use endpoint::Endpoint;
pub use timing::Meters;
pub use transport::{Credentials, Transport};
use transport::{Reuse, Turn};

const QUOTED_BYTES: usize = 300;

pub struct Hook {
    pub endpoint: Endpoint,
    pub meters: Arc<Meters>,
    pub largest_reply: usize,
}

/// A reply that the hook may refer to by its ETag.
#[derive(Clone)]
pub struct Tagged {
    tag: HeaderValue,
    body: Bytes,
    stored: Instant,
}

pub struct Call<'a> {
    pub transport: &'a Transport,
    pub body: Bytes,
    /// Gets the body of the reply, unless that is refused and may hold a Secret's values.
    pub heard: &'a mut Option<Bytes>,
    /// The last tagged reply for this parent and revision. The call updates it.
    pub tagged: &'a mut Option<Tagged>,
    /// Secrets are involved, so no body may be quoted.
    pub is_sensitive: bool,
}

/// The hook answered 429 and said when to come back. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("the hook asked for a pause of {0:?}")]
pub struct Throttled(pub Duration);

impl Hook {
    pub async fn call<R: DeserializeOwned>(&self, call: Call<'_>) -> Result<R> {
        let Call { transport, body, heard, tagged, is_sensitive } = call;
        let Endpoint { etag_lifetime, timeout, decoding, .. } = self.endpoint;
        tagged.take_if(|tagged| etag_lifetime.is_none_or(|lifetime| tagged.stored.elapsed() > lifetime));
        let exchange = self.exchange(transport, body.clone(), tagged.as_ref().map(|tagged| &tagged.tag));
        let exchange = tokio::time::timeout(timeout, exchange).await;
        let (status, headers, reply) = exchange.map_err(|_| anyhow!("no reply within {timeout:?}"))??;
        let is_sensitive = || is_sensitive || memchr::memmem::find(&reply, b"\"Secret\"").is_some();
        if tracing::enabled!(tracing::Level::TRACE) && !is_sensitive() {
            trace!(request = %String::from_utf8_lossy(&body), reply = %String::from_utf8_lossy(&reply), "called the hook");
        }
        let result = match (status, &tagged) {
            (StatusCode::OK, _) => decode::decode(&reply, decoding).context("invalid reply").inspect(|_| {
                if let Some(tag) = headers.get(ETAG).filter(|_| etag_lifetime.is_some()) {
                    *tagged = Some(Tagged { tag: tag.clone(), body: reply.clone(), stored: Instant::now() });
                }
            }),
            (StatusCode::NOT_MODIFIED | StatusCode::PRECONDITION_FAILED, Some(tagged)) => {
                decode::decode(&tagged.body, decoding)
            }
            (StatusCode::TOO_MANY_REQUESTS, _) => Err(Throttled(retry_after(&headers).unwrap_or_default()).into()),
            _ if reply.is_empty() => bail!("it answered {status}"),
            _ if is_sensitive() => bail!("it answered {status} (the body is withheld, since Secrets are involved)"),
            _ => {
                let start = String::from_utf8_lossy(&reply[..reply.len().min(QUOTED_BYTES)]);
                let rest = if reply.len() > QUOTED_BYTES { "…" } else { "" };
                Err(anyhow!("it answered {status}: {:?}{rest}", start.trim()))
            }
        };
        *heard = (result.is_ok() || !is_sensitive()).then_some(reply);
        result
    }

    async fn exchange(
        &self,
        transport: &Transport,
        body: Bytes,
        tag: Option<&HeaderValue>,
    ) -> Result<(StatusCode, HeaderMap, Bytes)> {
        let send = async |reuse| {
            let turn = Turn::take(&self.endpoint.url);
            let mut request = transport.post(&self.endpoint.url, reuse)?.header(CONTENT_TYPE, "application/json");
            for (name, value) in trace_context() {
                request = request.header(name, value);
            }
            if let Some(tag) = tag {
                request = request.header(IF_NONE_MATCH, tag);
            }
            if turn.keeps_others_waiting {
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

/// `traceparent`, if traces are on.
fn trace_context() -> Vec<(String, String)> {
    let (span, mut headers) = (tracing::Span::current(), HashMap::new());
    if !span.is_disabled() {
        TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    }
    headers.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// Whole seconds, or a date that is rounded up.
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

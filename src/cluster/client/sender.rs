//! What every request to the API server goes through: impersonation, the limits, the fence, a deadline, and retries
//! while the server throttles.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::{HeaderValue, RETRY_AFTER};
use http::{Method, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::ApiError;
use super::fence::Fence;
use super::seats::{Flow, Seat, Seats};
use super::warnings::WarningSink;
use crate::cluster::connection::{Body, Traffic, Transport};
use crate::metrics::METRICS;
use crate::object::{Resource, fingerprint};
use crate::pace::Bucket;

/// A little longer than the 60 s after which the server gives up on a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);
const TRIES_WHEN_THROTTLED: u32 = 10;

type Result<T> = std::result::Result<T, ApiError>;

/// What holds a client's requests back. The default is nothing.
#[derive(Clone, Default)]
pub struct Limits {
    pub rate: Option<Arc<Mutex<Bucket>>>,
    pub seats: Option<Arc<Seats>>,
    /// Writes are sent only while it is open.
    pub fence: Option<Fence>,
}

#[derive(Clone)]
pub struct Sender {
    pub transport: Arc<dyn Transport>,
    pub limits: Limits,
    /// The label of this client's request metrics.
    pub host: String,
    /// Whom to impersonate.
    pub user: Option<HeaderValue>,
    /// Whether the last reply came over HTTP/2.
    pub is_http2: Arc<AtomicBool>,
    /// Without one, the server's warnings are dropped.
    pub warnings: Option<WarningSink>,
}

impl Sender {
    /// Sends a request about `resource`, and reads the whole reply.
    pub async fn call(&self, request: Request<Bytes>, resource: Option<&Resource>) -> Result<Response<Bytes>> {
        let resource = resource.map_or(0, |resource| fingerprint(resource.group_kind()));
        let flow = Flow { resource, is_write: request.method() != Method::GET };
        let (reply, _seat) = self.open(request, Some(flow)).await?;
        let (head, body) = reply.into_parts();
        Ok(Response::from_parts(head, read(body).await?))
    }

    /// Starts a watch. It takes no seat: the server too leaves long-running requests out of its limit.
    pub async fn watch(&self, request: Request<Bytes>) -> Result<Response<Body>> {
        Ok(self.open(request, None).await?.0)
    }

    /// Returns a successful reply whose body is unread, and the seat to keep until it is read.
    async fn open(&self, mut request: Request<Bytes>, flow: Option<Flow>) -> Result<(Response<Body>, Option<Seat>)> {
        if let Some(user) = &self.user {
            request.headers_mut().insert("impersonate-user", user.clone());
        }
        let traffic = if flow.is_some() { Traffic::Short } else { Traffic::Watch };
        let mut tries = 1;
        loop {
            let seat = self.wait_for_turn(flow).await?;
            let reply = with_timeout(self.transport.send(request.clone(), traffic)).await;
            let code = reply.as_ref().map_or("<error>".into(), |reply| reply.status().as_str().to_owned());
            let labels = vec![("code", code), ("method", request.method().to_string()), ("host", self.host.clone())];
            METRICS.api_requests.get_or_create(&labels).inc();
            let reply = reply?;
            self.is_http2.store(reply.version() == Version::HTTP_2, Ordering::Relaxed);
            if let Some(warnings) = &self.warnings {
                warnings.gather(reply.headers());
            }
            let status = reply.status();
            if status.is_success() || status == StatusCode::NOT_MODIFIED {
                return Ok((reply, seat));
            }
            let retry_after = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let error = ApiError::from_reply(status, &read(reply.into_body()).await?);
            if status != StatusCode::TOO_MANY_REQUESTS || tries == TRIES_WHEN_THROTTLED {
                return Err(error);
            }
            drop(seat);
            sleep(Duration::from_secs(retry_after.unwrap_or(1)).min(REQUEST_TIMEOUT)).await;
            tries += 1;
        }
    }

    /// Waits for the rate limit and for a seat. The fence is checked last, since the Lease may run out meanwhile.
    async fn wait_for_turn(&self, flow: Option<Flow>) -> Result<Option<Seat>> {
        let Limits { rate, seats, fence } = &self.limits;
        if let Some(wait) = rate.as_ref().map(|rate| rate.lock().reserve()) {
            sleep(wait).await;
        }
        let Some(flow) = flow else { return Ok(None) };
        let seat = match seats {
            Some(seats) => Some(seats.take(flow).await),
            None => None,
        };
        if flow.is_write
            && let Some(fence) = fence
        {
            fence.check().map_err(ApiError::no_reply)?;
        }
        Ok(seat)
    }
}

async fn read(body: Body) -> Result<Bytes> {
    Ok(with_timeout(body.collect()).await?.to_bytes())
}

async fn with_timeout<T>(future: impl Future<Output = anyhow::Result<T>>) -> Result<T> {
    timeout(REQUEST_TIMEOUT, future).await.map_err(ApiError::no_reply)?.map_err(ApiError::no_reply)
}

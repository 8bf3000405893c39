//! Lets the requests of a session through only while the cluster is known to be the one that the session began with.
//!
//! After any sign of a broken connection, another cluster may answer at the same address, and its empty lists would
//! make every child seem gone. So such a sign holds all requests until a probe has identified the cluster again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::cluster::connection::{Body, Traffic, Transport};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    /// A probe is due, or under way.
    InDoubt,
    /// The session is over. A gate that has closed stays closed.
    Closed,
}

#[derive(Clone)]
pub struct Gate {
    transport: Arc<dyn Transport>,
    state: watch::Sender<State>,
}

impl Gate {
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport, state: watch::Sender::new(State::Open) }
    }

    /// Asks for a probe, and holds requests until it has ended.
    pub fn doubt(&self) {
        self.state.send_if_modified(|state| {
            let was_open = *state == State::Open;
            if was_open {
                *state = State::InDoubt;
            }
            was_open
        });
    }

    pub async fn wait_for_doubt(&self) {
        _ = self.state.subscribe().wait_for(|state| *state == State::InDoubt).await;
    }

    pub fn reopen(&self) {
        self.state.send_replace(State::Open);
    }

    pub fn close(&self) {
        self.state.send_replace(State::Closed);
    }

    pub fn is_open(&self) -> bool {
        *self.state.borrow() == State::Open
    }

    /// Waits for the end of a probe, if there is one. Returns whether the gate is open then.
    pub async fn wait_for_probe(&self) -> bool {
        self.state.subscribe().wait_for(|state| *state != State::InDoubt).await.is_ok_and(|state| *state == State::Open)
    }

    /// Raises a doubt if the watch with this `body` breaks, or ends before it is `due` to.
    fn follow_watch(&self, body: Body, due: Instant) -> Body {
        let (on_error, on_end) = (self.clone(), self.clone());
        let end = stream::once(async move {
            if Instant::now() < due {
                on_end.doubt();
            }
        });
        let frames = TryStreamExt::inspect_err(BodyStream::new(body), move |_| on_error.doubt());
        StreamBody::new(frames.chain(end.filter_map(|()| async { None }))).boxed_unsync()
    }
}

impl Transport for Gate {
    fn send(&self, request: Request<Bytes>, traffic: Traffic) -> BoxFuture<'_, Result<Response<Body>>> {
        Box::pin(async move {
            ensure!(self.wait_for_probe().await, "the connection to the cluster is lost");
            let watch_end = (traffic == Traffic::Watch).then(|| Instant::now() + duration_of_watch(&request));
            let reply = self.transport.send(request, traffic).await.inspect_err(|_| self.doubt())?;
            // A gateway in front of a dead server answers 502, 503 or 504.
            if matches!(reply.status().as_u16(), 401 | 502..=504) {
                self.doubt();
            }
            Ok(match watch_end.filter(|_| reply.status().is_success()) {
                Some(due) => reply.map(|body| self.follow_watch(body, due)),
                None => reply,
            })
        })
    }

    fn reconnect(&self) {
        self.doubt();
    }

    fn fork(self: Arc<Self>) -> Arc<dyn Transport> {
        Arc::new(Self { transport: self.transport.clone().fork(), state: self.state.clone() })
    }
}

fn duration_of_watch(request: &Request<Bytes>) -> Duration {
    let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let seconds = query.find(|(name, _)| name == "timeoutSeconds").and_then(|(_, value)| value.parse().ok());
    Duration::from_secs(seconds.unwrap_or_default())
}

//! Connections to hooks, with their certificates and credentials.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::HeaderValue;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy;
use parking_lot::Mutex;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::decompression::{DecompressionBody, DecompressionLayer};
use tower_http::follow_redirect::FollowRedirectLayer;
use tower_http::follow_redirect::policy::{FilterCredentials, Limited, PolicyExt, clone_body_fn};

use crate::hook::meters;
use crate::net::{self, Client, ClientOptions, Proxies, Tls, secret_header};

const MOST_REDIRECTS: usize = 10;
/// A single-threaded server answers nobody else while a connection to it is kept alive. So an idle
/// one is closed after this long, and a busy one once another call has waited this long.
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) type ReplyBody = DecompressionBody<Incoming>;

/// The values that a `Connection` refers to.
#[derive(Default, PartialEq)]
pub struct Credentials {
    pub tls: Tls,
    pub authorization: Option<Vec<u8>>,
}

#[derive(Clone)]
pub struct Transport {
    /// One client per `Reuse`.
    clients: [Client; 2],
    pub authorization: Option<HeaderValue>,
}

/// Whether a call may go over a connection that was kept alive.
#[derive(Clone, Copy)]
pub(super) enum Reuse {
    Allowed,
    Never,
}

/// For all hooks without TLS settings, so that two of them on one server share its connections.
static SHARED: LazyLock<[Client; 2]> = LazyLock::new(|| clients(&Tls::default()).expect("the defaults are valid"));

impl Transport {
    pub fn new(Credentials { tls, authorization }: &Credentials) -> Result<Self> {
        let clients =
            if *tls == Tls::default() { SHARED.clone() } else { clients(tls).context("caBundle or clientTLS")? };
        Ok(Self { clients, authorization: authorization.as_ref().map(secret_header).transpose()? })
    }

    /// Sends a request, follows redirects, and undoes gzip.
    pub(super) async fn send(
        &self,
        request: Request<Full<Bytes>>,
        reuse: Reuse,
    ) -> Result<Response<ReplyBody>, legacy::Error> {
        let client = self.clients[reuse as usize].clone();
        let redirects = Limited::new(MOST_REDIRECTS)
            .and::<_, Full<Bytes>, legacy::Error>(FilterCredentials::new())
            .and::<_, Full<Bytes>, legacy::Error>(clone_body_fn(clone_body));
        let layers =
            ServiceBuilder::new().layer(DecompressionLayer::new()).layer(FollowRedirectLayer::with_policy(redirects));
        layers.service(client).oneshot(request).await
    }
}

fn clone_body(body: &Full<Bytes>) -> Option<Full<Bytes>> {
    Some(body.clone())
}

fn clients(tls: &Tls) -> Result<[Client; 2]> {
    // The hook's own timeout covers connecting. A single-threaded server may take long to get to a handshake.
    let options = ClientOptions {
        proxies: Proxies::from_environment(),
        idle_timeout: PATIENCE,
        connect_timeout: Duration::MAX,
        on_event: meters::mark,
    };
    Ok([
        Client::new(tls, options.clone())?,
        Client::new(tls, ClientOptions { idle_timeout: Duration::ZERO, ..options })?,
    ])
}

/// When a call began, and a random number that tells it from others of the same instant.
type Ticket = (Instant, u64);

/// The calls that wait for each server, the oldest first.
static WAITING: LazyLock<Mutex<HashMap<String, BTreeSet<Ticket>>>> = LazyLock::new(Mutex::default);

/// A call that waits for a server's reply.
pub(super) struct PendingCall {
    server: String,
    ticket: Ticket,
    /// An older call has waited too long, so this one must not keep its connection alive.
    pub keeps_others_waiting: bool,
}

impl PendingCall {
    pub fn begin(url: &Uri) -> Self {
        let server = net::address(url).to_owned();
        let ticket = (Instant::now(), fastrand::u64(..));
        let mut waiting = WAITING.lock();
        let tickets = waiting.entry(server.clone()).or_default();
        let keeps_others_waiting = tickets.first().is_some_and(|(since, _)| ticket.0 - *since > PATIENCE);
        tickets.insert(ticket);
        Self { server, ticket, keeps_others_waiting }
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        let mut waiting = WAITING.lock();
        if let Some(tickets) = waiting.get_mut(&self.server) {
            tickets.remove(&self.ticket);
            if tickets.is_empty() {
                waiting.remove(&self.server);
            }
        }
    }
}

//! Connections to hooks, with their certificates and credentials.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use http::header::{AUTHORIZATION, HeaderValue};
use parking_lot::Mutex;
use reqwest::{Certificate, Client, ClientBuilder, Identity, RequestBuilder};
use url::{Origin, Url};

use super::timing;

/// A single-threaded server answers nobody else while a connection to it is kept alive. So an idle
/// one is closed after this long, and a busy one once another call has waited this long.
const PATIENCE: Duration = Duration::from_millis(500);

/// The values that a `Connection` refers to.
#[derive(Default, PartialEq)]
pub struct Credentials {
    pub ca_bundle: Option<Vec<u8>>,
    /// A certificate and its key, in PEM.
    pub identity: Option<Vec<u8>>,
    pub authorization: Option<Vec<u8>>,
}

#[derive(Clone)]
pub struct Transport {
    /// One client per `Reuse`. Hooks without TLS settings share `SHARED` instead, since loading the system's
    /// root certificates takes time and memory.
    clients: Option<[Client; 2]>,
    authorization: Option<HeaderValue>,
}

/// Whether a call may go over a connection that was kept alive.
#[derive(Clone, Copy)]
pub(super) enum Reuse {
    Allowed,
    Never,
}

static SHARED: [LazyLock<reqwest::Result<Client>>; 2] =
    [LazyLock::new(|| builder(Reuse::Allowed).build()), LazyLock::new(|| builder(Reuse::Never).build())];

impl Transport {
    pub fn new(credentials: &Credentials) -> Result<Self> {
        let client = |reuse| {
            let mut builder = builder(reuse);
            if let Some(pem) = &credentials.ca_bundle {
                let certificates = Certificate::from_pem_bundle(pem).context("invalid caBundle")?;
                ensure!(!certificates.is_empty(), "caBundle holds no PEM certificate");
                builder = builder.tls_certs_only(certificates);
            }
            if let Some(pem) = &credentials.identity {
                let identity = Identity::from_pem(pem).context("clientTLS needs a certificate and its key, in PEM")?;
                builder = builder.identity(identity);
            }
            builder.build().context("invalid TLS settings")
        };
        let has_own = credentials.ca_bundle.is_some() || credentials.identity.is_some();
        let clients = if has_own { Some([client(Reuse::Allowed)?, client(Reuse::Never)?]) } else { None };
        let authorization = credentials.authorization.as_deref().map(HeaderValue::from_bytes).transpose();
        let mut authorization = authorization.context("the credentials have a character that no header can hold")?;
        if let Some(value) = &mut authorization {
            value.set_sensitive(true);
        }
        Ok(Self { clients, authorization })
    }

    pub(super) fn post(&self, url: &Url, reuse: Reuse) -> Result<RequestBuilder> {
        let client = match &self.clients {
            Some(own) => &own[reuse as usize],
            None => SHARED[reuse as usize].as_ref().map_err(|error| anyhow!("cannot set up TLS: {error:?}"))?,
        };
        // `headers` replaces the Basic credentials from the URL, where `header` would add to them.
        let headers = self.authorization.clone().map(|value| (AUTHORIZATION, value));
        Ok(client.post(url.clone()).headers(headers.into_iter().collect()))
    }
}

fn builder(reuse: Reuse) -> ClientBuilder {
    // Hand-written servers often look for `Content-Length` in exactly this spelling.
    let builder = Client::builder().http1_title_case_headers().referer(false);
    let builder = match reuse {
        Reuse::Allowed => builder.pool_idle_timeout(PATIENCE),
        Reuse::Never => builder.pool_max_idle_per_host(0),
    };
    timing::instrument(builder.user_agent(concat!("boathook/", env!("CARGO_PKG_VERSION"))))
}

/// When a call began, and a random number that tells it from others of the same instant.
type Ticket = (Instant, u64);

/// The calls that wait for each server, the oldest first.
static WAITING: LazyLock<Mutex<HashMap<Origin, BTreeSet<Ticket>>>> = LazyLock::new(Mutex::default);

/// A call that waits for a server's reply.
pub(super) struct PendingCall {
    server: Origin,
    ticket: Ticket,
    /// An older call has waited too long, so this one must not keep its connection alive.
    pub keeps_others_waiting: bool,
}

impl PendingCall {
    pub fn begin(url: &Url) -> Self {
        let server = url.origin();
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
        if let Some(tickets) = WAITING.lock().get_mut(&self.server) {
            tickets.remove(&self.ticket);
        }
    }
}

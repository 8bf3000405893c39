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
    client: Client,
    authorization: Option<HeaderValue>,
}

impl Transport {
    pub fn new(credentials: &Credentials) -> Result<Self> {
        // Loading the system's roots takes milliseconds and memory, so hooks without TLS settings share them.
        static SHARED: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| builder().build());

        let mut own = None;
        if let Some(pem) = &credentials.ca_bundle {
            let certificates = Certificate::from_pem_bundle(pem).context("invalid caBundle")?;
            ensure!(!certificates.is_empty(), "caBundle holds no PEM certificate");
            own = Some(builder().tls_certs_only(certificates));
        }
        if let Some(pem) = &credentials.identity {
            let identity = Identity::from_pem(pem).context("clientTLS needs a certificate and its key, in PEM")?;
            own = Some(own.unwrap_or_else(builder).identity(identity));
        }
        let client = match own {
            Some(own) => own.build().context("invalid TLS settings")?,
            None => SHARED.as_ref().map_err(|error| anyhow!("cannot set up TLS: {error:?}"))?.clone(),
        };
        let authorization = credentials.authorization.as_deref().map(HeaderValue::from_bytes).transpose();
        let mut authorization = authorization.context("the credentials have a character that no header can hold")?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        Ok(Self { client, authorization })
    }

    pub(super) fn post(&self, url: &Url) -> RequestBuilder {
        // `headers` replaces the Basic credentials from the URL, where `header` would add to them.
        let headers = self.authorization.clone().map(|value| (AUTHORIZATION, value));
        self.client.post(url.clone()).headers(headers.into_iter().collect())
    }
}

fn builder() -> ClientBuilder {
    // Hand-written servers often look for `Content-Length` in exactly this spelling.
    let builder = Client::builder().http1_title_case_headers().pool_idle_timeout(PATIENCE).referer(false);
    timing::instrument(builder.user_agent(concat!("boathook/", env!("CARGO_PKG_VERSION"))))
}

type Ticket = (Instant, u64);

static WAITING: LazyLock<Mutex<HashMap<Origin, BTreeSet<Ticket>>>> = LazyLock::new(Mutex::default);

/// A call that waits for a server's reply.
pub(super) struct Turn {
    server: Origin,
    ticket: Ticket,
    pub keeps_others_waiting: bool,
}

impl Turn {
    pub fn take(url: &Url) -> Self {
        let (server, ticket) = (url.origin(), (Instant::now(), fastrand::u64(..)));
        let mut waiting = WAITING.lock();
        let tickets = waiting.entry(server.clone()).or_default();
        let keeps_others_waiting = tickets.first().is_some_and(|(since, _)| ticket.0 - *since > PATIENCE);
        tickets.insert(ticket);
        Self { server, ticket, keeps_others_waiting }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        WAITING.lock().get_mut(&self.server).map(|tickets| tickets.remove(&self.ticket));
    }
}

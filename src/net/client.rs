//! An HTTP client with a pool of connections. It speaks HTTP/2 where TLS agrees on it, and otherwise HTTP/1.1.

use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::{PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::timeout;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, service_fn};

use super::connector::{ConnectEvent, Connector};
use super::stream::Stream;
use super::{Login, Proxies, Tls, secret_header};

/// An HTTP/2 connection is pinged after this long without a frame, and closed if the answer takes as long again. So a
/// connection that a load balancer has dropped fails its requests within 20 s. TCP would not notice, where a relay
/// still acknowledges the packets.
const PING_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct ClientOptions {
    pub proxies: Proxies,
    /// For how long an unused connection is kept. Zero is not at all.
    pub idle_timeout: Duration,
    /// The limit on opening a connection, with all its handshakes.
    pub connect_timeout: Duration,
    pub on_event: fn(ConnectEvent),
}

/// Its clones share their connections.
#[derive(Clone)]
pub struct Client {
    pool: legacy::Client<BoxCloneSyncService<Uri, TokioIo<Stream>, BoxError>, Full<Bytes>>,
    connector: Arc<Connector>,
    options: Arc<ClientOptions>,
}

impl Client {
    /// Fails if a certificate or the key is unusable.
    pub fn new(tls: &Tls, options: ClientOptions) -> Result<Self> {
        let connector = Connector::new(tls, options.proxies.clone(), options.on_event)?;
        Ok(Self::with_connector(connector.into(), options.into()))
    }

    /// Returns a client with the same settings, and with connections of its own.
    pub fn fork(&self) -> Self {
        Self::with_connector(self.connector.clone(), self.options.clone())
    }

    fn with_connector(connector: Arc<Connector>, options: Arc<ClientOptions>) -> Self {
        let limit = options.connect_timeout;
        let shared = connector.clone();
        let connect = service_fn(move |target: Uri| {
            let connector = shared.clone();
            async move {
                let stream = timeout(limit, connector.connect(&target)).await;
                Ok(TokioIo::new(stream.ok().with_context(|| format!("no connection within {limit:?}"))??))
            }
        });
        let pool = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(options.idle_timeout)
            .pool_max_idle_per_host(if options.idle_timeout.is_zero() { 0 } else { usize::MAX })
            // Hand-written servers often look for `Content-Length` in exactly this spelling.
            .http1_title_case_headers(true)
            .http2_keep_alive_interval(PING_PERIOD)
            .http2_keep_alive_timeout(PING_PERIOD)
            .http2_keep_alive_while_idle(true)
            .build(BoxCloneSyncService::new(connect));
        Self { pool, connector, options }
    }

    /// Sends a request whose URI is absolute, and has no `user:password@`.
    pub fn send(&self, mut request: Request<Full<Bytes>>) -> legacy::ResponseFuture {
        let login = self.connector.forwarding_proxy(request.uri()).and_then(Login::of);
        let headers = request.headers_mut();
        headers.insert(USER_AGENT, HeaderValue::from_static(concat!("boathook/", env!("CARGO_PKG_VERSION"))));
        headers.extend(login.and_then(|login| secret_header(login.basic()).ok()).map(|it| (PROXY_AUTHORIZATION, it)));
        self.pool.request(request)
    }
}

impl Service<Request<Full<Bytes>>> for Client {
    type Response = Response<Incoming>;
    type Error = legacy::Error;
    type Future = legacy::ResponseFuture;

    fn poll_ready(&mut self, _: &mut task::Context) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Full<Bytes>>) -> Self::Future {
        self.send(request)
    }
}

//! Opens a connection: TCP, then the proxy's handshake if there is a proxy, then TLS for `https`.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tower::{ServiceExt, service_fn};

use super::stream::Stream;
use super::{Login, Proxies, Tls, address, host, is_https, port, secret_header};

/// After how long without traffic TCP asks whether the other end is still there, and how often it asks again.
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);
/// For all addresses of a name together, so that one that does not answer leaves time for the next.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);

/// A step in opening a connection.
#[derive(Clone, Copy)]
pub enum ConnectEvent {
    DnsStart,
    DnsDone,
    TlsStart,
    TlsDone,
}

pub struct Connector {
    proxies: Proxies,
    /// Offers HTTP/2 and HTTP/1.1.
    server_tls: Arc<ClientConfig>,
    /// Offers no protocol, since a proxy is spoken to in HTTP/1.1.
    proxy_tls: Arc<ClientConfig>,
    server_name: Option<String>,
    on_event: fn(ConnectEvent),
}

impl Connector {
    pub fn new(tls: &Tls, proxies: Proxies, on_event: fn(ConnectEvent)) -> Result<Self> {
        let proxy_tls = tls.config()?;
        let mut server_tls = proxy_tls.clone();
        server_tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self {
            proxies,
            server_tls: server_tls.into(),
            proxy_tls: proxy_tls.into(),
            server_name: tls.server_name.clone(),
            on_event,
        })
    }

    /// The proxy that is sent the requests for `target` themselves, as opposed to carrying a tunnel.
    pub fn forwarding_proxy(&self, target: &Uri) -> Option<&Uri> {
        self.proxies.for_target(target).filter(|proxy| !is_https(target) && !is_socks(proxy))
    }

    pub async fn connect(&self, target: &Uri) -> Result<Stream> {
        let stream = match self.proxies.for_target(target) {
            None => self.dial(target).await?,
            Some(proxy) => {
                let stream = self.connect_through(proxy, target).await;
                stream.with_context(|| format!("through the proxy {}", address(proxy)))?
            }
        };
        if !is_https(target) {
            return Ok(stream);
        }
        self.handshake(stream, &self.server_tls, self.server_name.as_deref().unwrap_or(host(target))).await
    }

    async fn connect_through(&self, proxy: &Uri, target: &Uri) -> Result<Stream> {
        let mut stream = self.dial(proxy).await?;
        if is_https(proxy) {
            stream = self.handshake(stream, &self.proxy_tls, host(proxy)).await?;
        }
        if self.forwarding_proxy(target).is_some() {
            return Ok(Stream { is_forwarded: true, ..stream });
        }

        // hyper's handshakes want to open the connection themselves, so they are handed the one that is open.
        let mut stream = Some(TokioIo::new(stream));
        let opened = service_fn(move |_| ready(stream.take().context("the connection is in use")));
        let stream = if is_socks(proxy) {
            let mut socks = SocksV5::new(proxy.clone(), opened);
            if let Some(Login { user, password }) = Login::of(proxy) {
                socks = socks.with_auth(String::from_utf8(user)?, String::from_utf8(password)?);
            }
            socks.oneshot(with_port(target)?).await?
        } else {
            let mut tunnel = Tunnel::new(proxy.clone(), opened);
            if let Some(login) = Login::of(proxy) {
                tunnel = tunnel.with_auth(secret_header(login.basic())?);
            }
            tunnel.oneshot(with_port(target)?).await?
        };
        Ok(stream.into_inner())
    }

    async fn dial(&self, uri: &Uri) -> Result<Stream> {
        let on_event = self.on_event;
        let resolver = service_fn(move |name: Name| async move {
            on_event(ConnectEvent::DnsStart);
            let addresses = tokio::net::lookup_host((name.as_str().to_owned(), 0)).await;
            on_event(ConnectEvent::DnsDone);
            addresses
        });
        let mut tcp = HttpConnector::new_with_resolver(resolver);
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(TCP_TIMEOUT));
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        tcp.set_keepalive_interval(Some(TCP_KEEPALIVE));
        Ok(Stream::new(tcp.oneshot(with_port(uri)?).await?.into_inner()))
    }

    async fn handshake(&self, stream: Stream, config: &Arc<ClientConfig>, name: &str) -> Result<Stream> {
        let name = match ServerName::try_from(name.to_owned()) {
            Ok(name) => name,
            Err(_) => anyhow::bail!(
                "no certificate can be checked against the name {name:?}. If it ends in a namespace that is a \
                 number, use a url with .svc after it"
            ),
        };
        (self.on_event)(ConnectEvent::TlsStart);
        let stream = TlsConnector::from(config.clone()).connect(name, stream).await?;
        (self.on_event)(ConnectEvent::TlsDone);
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Stream { is_http2, ..Stream::new(stream) })
    }
}

fn is_socks(proxy: &Uri) -> bool {
    matches!(proxy.scheme_str(), Some("socks5" | "socks5h"))
}

/// The host and port of `uri`. hyper assumes 443 for a tunnel without a port, whatever the scheme.
fn with_port(uri: &Uri) -> Result<Uri> {
    Ok(format!("tcp://{}:{}", uri.host().unwrap_or_default(), port(uri)).parse()?)
}

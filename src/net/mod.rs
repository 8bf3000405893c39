//! HTTP connections that behave as Go's do, for hooks and for the API server.
//!
//! Clusters are set up for programs written in Go: their proxy variables follow Go's rules, and their certificates are
//! whatever Go accepts. hyper and rustls do the work, and this folder holds the places where their defaults differ.

mod client;
mod connector;
mod proxy;
mod stream;
mod tls;
mod verifier;

pub use client::{Client, ClientOptions};
pub use connector::ConnectEvent;
pub use proxy::Proxies;
pub use tls::{Identity, Tls, Trust};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use percent_encoding::percent_decode_str;
use url::{ParseError, Url};

/// Parses an absolute URL, and escapes what a request cannot carry, such as a space in the path.
pub fn parse_url(text: &str) -> anyhow::Result<Uri> {
    match Url::parse(text) {
        Ok(url) => Ok(url.as_str().parse()?),
        // Browsers take a host that ends in a number for an IPv4 address, but `hook.1234` is the name of a Service.
        Err(ParseError::InvalidIpv4Address) => Ok(text.parse()?),
        Err(error) => Err(error.into()),
    }
}

/// The host of `uri`, without the brackets around an IPv6 address.
fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub fn is_https(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

/// The port of `uri`, or else that of its scheme.
pub fn port(uri: &Uri) -> u16 {
    uri.port_u16().unwrap_or(match uri.scheme_str() {
        Some("https") => 443,
        Some("socks5" | "socks5h") => 1080,
        _ => 80,
    })
}

/// The `host[:port]` of `uri`, which unlike its authority holds no password.
pub fn address(uri: &Uri) -> &str {
    uri.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

/// A URL or a path for display: its password and the values in its query are replaced, since either may be a token.
/// So is a user that has no password.
pub fn without_credentials(url: &str) -> String {
    const HIDDEN: &str = "xxxxx";
    let hide_after = |text: &str, separator: char| match text.split_once(separator) {
        Some((name, _)) => format!("{name}{separator}{HIDDEN}"),
        None => HIDDEN.to_owned(),
    };
    let (base, query) = url.split_once('?').map_or((url, None), |(base, query)| (base, Some(query)));
    let mut shown = base.to_owned();
    if let Some((scheme, rest)) = base.split_once("://")
        && let Some((login, _)) = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'))
    {
        shown = format!("{scheme}://{}{}", hide_after(login, ':'), &rest[login.len()..]);
    }
    match query {
        Some(query) => format!("{shown}?{}", Vec::from_iter(query.split('&').map(|it| hide_after(it, '='))).join("&")),
        None => shown,
    }
}

/// The `user:password@` of a URL, decoded.
pub struct Login {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

impl Login {
    pub fn of(uri: &Uri) -> Option<Self> {
        let (login, _) = uri.authority()?.as_str().rsplit_once('@')?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        Some(Self { user: percent_decode_str(user).collect(), password: percent_decode_str(password).collect() })
    }

    /// The value of a header for Basic authentication.
    pub fn basic(&self) -> String {
        format!("Basic {}", BASE64_STANDARD.encode([&*self.user, &self.password].join(&b':')))
    }
}

/// A header value that is left out of debug output and of HTTP/2's compression table.
pub fn secret_header(value: impl AsRef<[u8]>) -> anyhow::Result<http::HeaderValue> {
    let value = http::HeaderValue::from_bytes(value.as_ref());
    let mut value = anyhow::Context::context(value, "the credentials have a character that no header can hold")?;
    value.set_sensitive(true);
    Ok(value)
}
